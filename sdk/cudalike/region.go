package cudalike

import (
	"iter"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

func (a *api) copiesRegions() bool { return present(a.CopyRegion) || present(a.RuntimeCopyRegion) }

// boxes yields a region as the driver's copies: one, or else one for each slice.
// The driver counts a slice pitch in rows, so it takes only a multiple of the pitch.
func boxes(dst, src driver.Range, s *driver.CopyShape, whole bool) iter.Seq[*copyNode] {
	return func(yield func(*copyNode) bool) {
		// The driver would do a copy within the host's memory on the spot; see Copy.
		kind := int32(memoryUnified)
		if onHost(&dst) && onHost(&src) {
			kind = memoryDevice
		}
		depth, dstRows, srcRows := int64(1), s.Height, s.Height
		if whole && s.Depth > 1 && s.DstSlicePitch%s.DstPitch == 0 && s.SrcSlicePitch%s.SrcPitch == 0 {
			depth, dstRows, srcRows = s.Depth, s.DstSlicePitch/s.DstPitch, s.SrcSlicePitch/s.SrcPitch
		}
		for z := int64(0); z < s.Depth; z += depth {
			box := &copyNode{
				dst:   copySide{kind: kind, address: addressOf(&dst) + uintptr(z*s.DstSlicePitch), pitch: uintptr(s.DstPitch), height: uintptr(dstRows)},
				src:   copySide{kind: kind, address: addressOf(&src) + uintptr(z*s.SrcSlicePitch), pitch: uintptr(s.SrcPitch), height: uintptr(srcRows)},
				width: uintptr(s.Width), height: uintptr(s.Height), depth: uintptr(depth),
			}
			if !yield(box) {
				return
			}
		}
	}
}

// CopyRegion leaves to the SDK what the driver refuses, as it may a pitch above
// its limit or one that it has not chosen itself.
func (q *queue) CopyRegion(dst, src driver.Range, shape *driver.CopyShape) error {
	q.begin()
	for box := range boxes(dst, src, shape, present(q.api.CopyRegion)) {
		err := q.copyBox(box)
		if returned(err, invalidValue, invalidPitch, notSupported) {
			return as(driver.ErrUnsupported, err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (q *queue) copyBox(b *copyNode) error {
	if present(q.api.CopyRegion) {
		return q.api.CopyRegion.call(b, q.stream)
	}
	return q.call(&q.api.RuntimeCopyRegion, b.dst.address, b.dst.pitch, b.src.address, b.src.pitch, b.width, b.height, copyAnyDirection, q.stream)
}

func (g *graph) addRegion(c *driver.Command) error {
	for box := range boxes(c.Dst, c.Src, c.Shape, true) {
		if _, err := g.add(&g.device.api.GraphAddCopy, box, g.device.context); err != nil {
			return err
		}
	}
	return nil
}
