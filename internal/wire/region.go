package wire

import "github.com/gpuhost/gpuhost/sdk/driver"

// shapeSize is what an OpCopyRegion has after its two ranges.
const shapeSize = 7 * word

func shapeWords(s *driver.CopyShape) [shapeSize / word]*int64 {
	return [...]*int64{&s.Width, &s.Height, &s.Depth, &s.DstPitch, &s.SrcPitch, &s.DstSlicePitch, &s.SrcSlicePitch}
}

func putShape(b []byte, s *driver.CopyShape) {
	for i, field := range shapeWords(s) {
		le.PutUint64(b[i*word:], uint64(*field))
	}
}

func decodeShape(b []byte) *driver.CopyShape {
	s := new(driver.CopyShape)
	for i, field := range shapeWords(s) {
		*field = int64(le.Uint64(b[i*word:]))
	}
	return s
}
