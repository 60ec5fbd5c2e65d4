package check

import (
	"fmt"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// Region checks the rows of one side of a copy, and returns the bytes from the
// start of the first to the end of the last.
func Region(s *driver.CopyShape, pitch, slicePitch int64) (int64, error) {
	if s.Width <= 0 || s.Height <= 0 || s.Depth <= 0 || max(s.Width, s.Height, s.Depth) > MaxSize {
		return 0, Invalid("a region cannot have %d slices of %d rows of %d bytes", s.Depth, s.Height, s.Width)
	}
	if pitch < s.Width {
		return 0, Invalid("the pitch %d is less than a row's %d bytes", pitch, s.Width)
	}
	if pitch > MaxSize/s.Height {
		return 0, Invalid("%d rows at a pitch of %d are above the limit of %d bytes", s.Height, pitch, MaxSize)
	}
	slice := (s.Height-1)*pitch + s.Width
	if slicePitch < slice {
		return 0, Invalid("the slice pitch %d is less than the %d bytes that a slice's rows span", slicePitch, slice)
	}
	if slicePitch > MaxSize/s.Depth {
		return 0, Invalid("%d slices at a pitch of %d are above the limit of %d bytes", s.Depth, slicePitch, MaxSize)
	}
	return (s.Depth-1)*slicePitch + slice, nil
}

// RegionCopy checks a shape against the two sides of a copy, which may be in the same memory.
func RegionCopy(dstOffset, dstSize, srcOffset, srcSize int64, s *driver.CopyShape, sameMemory bool) error {
	dstSpan, err := Region(s, s.DstPitch, s.DstSlicePitch)
	if err != nil {
		return fmt.Errorf("the destination: %w", err)
	}
	srcSpan, err := Region(s, s.SrcPitch, s.SrcSlicePitch)
	switch {
	case err != nil:
		return fmt.Errorf("the source: %w", err)
	case dstSpan != dstSize || srcSpan != srcSize:
		return Invalid("the rows span %d and %d bytes, but the ranges have %d and %d", dstSpan, srcSpan, dstSize, srcSize)
	case s.Height*s.Depth > driver.MaxRows:
		return Invalid("%d rows are above the limit of %d for one copy", s.Height*s.Depth, driver.MaxRows)
	case sameMemory && dstOffset < srcOffset+srcSize && srcOffset < dstOffset+dstSize && rowsOverlap(dstOffset, srcOffset, s):
		return Invalid("the two sides of the copy overlap")
	}
	return nil
}

// rowsOverlap walks both sides in rising order.
func rowsOverlap(dstOffset, srcOffset int64, s *driver.CopyShape) bool {
	for i, j, rows := int64(0), int64(0), s.Height*s.Depth; i < rows && j < rows; {
		dst, _ := s.Row(i)
		_, src := s.Row(j)
		switch ahead := srcOffset + src - dstOffset - dst; {
		case ahead >= s.Width:
			i++
		case ahead <= -s.Width:
			j++
		default:
			return true
		}
	}
	return false
}
