package backend

import (
	"testing"

	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// The conformance suite skips an image that a device refuses, so this holds that the usual one is not.
func TestAnImageOfRGBA8LiesInSharedDeviceMemory(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		l, err := r.ImageLayout(driver.ImageShape{Format: driver.RGBA8, Width: 1918, Height: 1080})
		t.Logf("%+v", l)
		if err != nil || !l.Storage || !l.Filtered || l.VulkanUsage&vk.ImageUsageTransferDstBit == 0 {
			t.Fatalf("got %+v, %v", l, err)
		}
		img, err := r.NewImage(r.alloc(l.Size, driver.AllocRequest{Kind: driver.DeviceMemory, Export: driver.OpaqueFD}), l)
		ok(t, err)
		ok(t, img.Free())
	})
}

func TestImagesAvoidTheMemoryThatNVIDIACompresses(t *testing.T) {
	r := newRig(t, standIn(t))
	l := must(r.ImageLayout(driver.ImageShape{Format: driver.RGBA8, Width: 64, Height: 64}))
	own := r.alloc(l.Size, driver.AllocRequest{Kind: driver.DeviceMemory, Export: driver.OpaqueFD})
	ok(t, must(r.NewImage(own, l)).Free())
	exported := must(own.Memory.(*memory).Export())
	defer exported.File.Close()
	if !exported.Dedicated {
		t.Error("shared device memory is not a dedicated allocation")
	}

	for _, c := range []struct {
		api              string
		dedicated, holds bool
	}{{apiName, true, true}, {"cuda", false, true}, {apiName, false, false}, {"", false, false}} {
		h := exported
		h.API, h.Dedicated = c.api, c.dedicated
		m := must(r.Import(h, driver.ImportOptions{}))
		if img, err := r.NewImage(driver.Range{Memory: m, Size: l.Size}, l); c.holds {
			ok(t, err)
			ok(t, img.Free())
		} else {
			refused(t, err, driver.ErrUnsupported, "compresses shared device memory")
		}
		ok(t, m.Free())
	}
}

func TestImagesKeepToWhatTheDriverAllows(t *testing.T) {
	r := newRig(t, standIn(t))
	r.properties12.DriverID = 0 // Only NVIDIA's takes an image in a dedicated allocation.
	l := must(r.ImageLayout(driver.ImageShape{Format: driver.BGRA8, Width: 100, Height: 100}))
	if l.Storage || !l.Sampled || l.VulkanUsage&vk.ImageUsageColorAttachmentBit != 0 {
		t.Errorf("got %+v, want an image that is sampled, and neither stored nor drawn to", l)
	}
	for words, req := range map[string]driver.AllocRequest{
		"dedicated allocation": {Kind: driver.DeviceMemory, Export: driver.DMABuf},
		"memory of type 3":     {Kind: driver.MappedMemory, Export: driver.OpaqueFD},
	} {
		_, err := r.NewImage(r.alloc(l.Size, req), l)
		refused(t, err, driver.ErrUnsupported, words)
	}
}
