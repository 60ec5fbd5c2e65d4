package cudalike

import (
	"strings"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/standin/rig"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

func TestVirtualMemoryIsClaimedOnlyIfAllOfItWorks(t *testing.T) {
	c := standin.Attach(t, standin.CUDA(t))
	for call, result := range map[string]int32{
		"cuMemGetAllocationGranularity": standin.InvalidValue, "cuMemCreate": standin.OutOfMemory, "cuMemAddressReserve": standin.Unknown,
		"cuMemMap": standin.Unknown, "cuMemSetAccess": standin.Unknown, "cuMemExportToShareableHandle": standin.InvalidValue,
	} {
		c.Fail(call, 1, result)
		run(t, New(loadStandIn), func(r *rig.Rig) {
			if f := r.Caps.Fallbacks; len(r.Caps.DeviceExports) != 0 || len(f) != 1 || f[0].Lost != "virtual memory" || !strings.Contains(f[0].Reason, call) {
				t.Errorf("with %s failing, the capabilities are %+v", call, r.Caps)
			}
			made := c.Calls("cuMemCreate")
			word := r.Alloc(driver.DeviceMemory, "")
			r.Check(r.Queue.Fill(word, 1))
			r.Expect(word, 0x01010101)
			wantCalls(t, c, map[string]int{"cuMemCreate": made})
		})
	}
}

func TestAFullDeviceKeepsItsVirtualMemory(t *testing.T) {
	onStandIn(t, func(first *rig.Rig, _ *standin.Controls) {
		free, err := first.Device.(driver.MemoryReporter).FreeMemory()
		first.Check(err)
		first.Keep(first.Device.Alloc(driver.AllocRequest{Size: free, Kind: driver.DeviceMemory}))
		backend := New(loadStandIn)
		_, err = backend.Devices()
		first.Check(err)
		second, err := backend.Open(0)
		first.Check(err)
		first.Defer(second.Close)
		for _, caps := range []driver.Capabilities{first.Caps, second.Capabilities()} {
			if len(caps.DeviceExports) != 1 || len(caps.Fallbacks) != 0 || caps.Granularity != 2<<20 {
				t.Errorf("the capabilities are %+v", caps)
			}
		}
	})
}
