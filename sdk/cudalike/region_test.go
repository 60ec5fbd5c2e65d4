package cudalike

import (
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/standin/rig"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// A refusal would only make CopyRegion slow, so no test of the bytes would notice it.
func TestTheDriverTakesARegionInOneCall(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig.Rig) {
		shape := &driver.CopyShape{Width: 33, Height: 6, Depth: 4, DstPitch: 41, DstSlicePitch: 410, SrcPitch: 64, SrcSlicePitch: 384}
		q, kinds := r.Queue.(*queue), []driver.MemoryKind{driver.DeviceMemory, driver.MappedMemory}
		for i := range 4 {
			dst, src, calls := r.Alloc(kinds[i/2], ""), r.Alloc(kinds[i%2], ""), 0
			dst.Offset += 3
			q.begin()
			for box := range boxes(dst, src, shape, true) {
				if err := q.copyBox(box); err != nil {
					t.Errorf("to %s from %s memory, with %+v: %v", kinds[i/2], kinds[i%2], box, err)
				}
				calls++
			}
			if calls != 1 {
				t.Errorf("it took %d calls", calls)
			}
		}
		r.Finish(r.Queue)
	})
}
