package backend

import (
	"sync"

	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

var addressModes = [...]uint32{
	driver.EdgeClamp: vk.SamplerAddressModeClampToEdge, driver.EdgeRepeat: vk.SamplerAddressModeRepeat,
	driver.EdgeMirror: vk.SamplerAddressModeMirroredRepeat, driver.EdgeZero: vk.SamplerAddressModeClampToBorder,
}

// samplers has a VkSampler for every [driver.Sampler], once a kernel has needed any.
type samplers struct {
	mu      sync.Mutex // held while they are made
	handles [2 * len(addressModes)]vk.Sampler
}

func (s *samplers) make(d *device) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, existing := range s.handles {
		if existing != 0 {
			continue
		}
		// The zero filter is the nearest pixel, and the zero border is transparent black.
		mode := addressModes[driver.Sampler(i)&^driver.FilterLinear]
		info := &vk.SamplerCreateInfo{AddressModeU: mode, AddressModeV: mode, AddressModeW: mode}
		if driver.Sampler(i)&driver.FilterLinear != 0 {
			info.MagFilter, info.MinFilter = vk.FilterLinear, vk.FilterLinear
		}
		var made vk.Sampler
		if err := check("vkCreateSampler", d.vk.CreateSampler(d.handle, info, &made)); err != nil {
			return err
		}
		s.handles[i] = made
	}
	return nil
}

func (s *samplers) destroy(d *device) {
	for _, handle := range s.handles {
		d.vk.DestroySampler(d.handle, handle)
	}
}
