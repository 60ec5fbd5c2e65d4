package backend

import (
	"cmp"

	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/spirv"
	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// descriptorSet is one set of a kernel. Vulkan lets a kernel push one, which is
// cheapest. The others are allocated for each launch from a [descriptorPools].
type descriptorSet struct {
	layout   vk.DescriptorSetLayout
	from, to int // in the kernel's bindings
	pushed   bool
}

var descriptorTypes = [...]uint32{
	spirv.Buffer: vk.DescriptorTypeStorageBuffer, spirv.StorageImage: vk.DescriptorTypeStorageImage, spirv.SampledImage: vk.DescriptorTypeSampledImage,
	spirv.CombinedImage: vk.DescriptorTypeCombinedImageSampler, spirv.Sampler: vk.DescriptorTypeSampler,
}

func descriptorType(b *spirv.Binding) uint32 {
	if b.Uniform {
		return vk.DescriptorTypeUniformBuffer
	}
	return descriptorTypes[b.Resource]
}

// planSets leaves a set empty if the kernel skips its number, and pushes the largest that can be.
func planSets(bindings []spirv.Binding, maxPushed uint32) (sets []descriptorSet) {
	for i, b := range bindings {
		for len(sets) <= int(b.Set) {
			sets = append(sets, descriptorSet{from: i, to: i})
		}
		sets[b.Set].to++
	}
	var best, size int
	for i, set := range sets {
		if n := set.to - set.from; n > size && n <= int(maxPushed) {
			best, size = i, n
		}
	}
	if size > 0 {
		sets[best].pushed = true
	}
	return sets
}

func (k *kernel) createSets() (layouts []vk.DescriptorSetLayout, err error) {
	d := k.d
	for _, set := range planSets(k.bindings, d.maxPushed) {
		var bindings []vk.DescriptorSetLayoutBinding
		for _, b := range k.bindings[set.from:set.to] {
			if b.Element == 0 {
				bindings = append(bindings, vk.DescriptorSetLayoutBinding{
					Binding: b.Number, DescriptorType: descriptorType(&b), StageFlags: vk.ShaderStageComputeBit,
				})
			}
			bindings[len(bindings)-1].DescriptorCount++
		}
		info := &vk.DescriptorSetLayoutCreateInfo{BindingCount: uint32(len(bindings)), PBindings: vk.First(bindings)}
		if set.pushed {
			info.Flags = vk.DescriptorSetLayoutCreatePushDescriptorBit
		}
		if err := check("vkCreateDescriptorSetLayout", d.vk.CreateDescriptorSetLayout(d.handle, info, &set.layout)); err != nil {
			return nil, err
		}
		k.sets, layouts = append(k.sets, set), append(layouts, set.layout)
	}
	return layouts, nil
}

// poolSize is how many descriptors a pool has of each type, and so the most sets that it can need.
const poolSize = 4 * driver.MaxArgs

// descriptorPools holds the sets of one command buffer, until that is encoded again.
type descriptorPools struct {
	handles []vk.DescriptorPool
	inUse   int // how many of them have sets
	left    int // descriptors, in the last of those
}

func (p *descriptorPools) reset(d *device) error {
	for _, handle := range p.handles[:p.inUse] {
		if err := check("vkResetDescriptorPool", d.vk.ResetDescriptorPool(d.handle, handle, 0)); err != nil {
			return err
		}
	}
	p.inUse, p.left = 0, 0
	return nil
}

// reserve returns a pool that has room for a set of n descriptors.
func (p *descriptorPools) reserve(d *device, n int) (vk.DescriptorPool, error) {
	if n > p.left {
		if p.inUse == len(p.handles) {
			if err := p.grow(d); err != nil {
				return 0, err
			}
		}
		p.inUse, p.left = p.inUse+1, poolSize
	}
	p.left -= n
	return p.handles[p.inUse-1], nil
}

func (p *descriptorPools) grow(d *device) error {
	sizes := []vk.DescriptorPoolSize{{Type: vk.DescriptorTypeUniformBuffer, DescriptorCount: poolSize}}
	for _, typ := range descriptorTypes {
		sizes = append(sizes, vk.DescriptorPoolSize{Type: typ, DescriptorCount: poolSize})
	}
	var handle vk.DescriptorPool
	info := &vk.DescriptorPoolCreateInfo{MaxSets: poolSize, PoolSizeCount: uint32(len(sizes)), PPoolSizes: vk.First(sizes)}
	if err := check("vkCreateDescriptorPool", d.vk.CreateDescriptorPool(d.handle, info, &handle)); err != nil {
		return err
	}
	p.handles = append(p.handles, handle)
	return nil
}

func (p *descriptorPools) destroy(d *device) {
	for _, handle := range p.handles {
		d.vk.DestroyDescriptorPool(d.handle, handle)
	}
}

// makeAbsent makes what a binding gets in place of a buffer. That is the null
// descriptor, or on a device without one a few bytes that nothing else uses.
func (d *device) makeAbsent() error {
	const size = 256
	if d.features.robustness.NullDescriptor != 0 {
		d.absent = span{memory: &memory{d: d}}
		return nil
	}
	m, err := d.allocate(size, coherentUse, 0)
	if err == nil {
		clear(m.info.Bytes)
		d.absent = span{memory: m, end: size, write: true}
	}
	return err
}

func (e *encoder) bind(k *kernel, spans []span) error {
	for number := range k.sets {
		set := &k.sets[number]
		switch writes := e.describe(k.bindings[set.from:set.to], spans[set.from:set.to]); {
		case set.pushed:
			e.vk.CmdPushDescriptorSetKHR(e.cb, vk.PipelineBindPointCompute, k.layout, uint32(number), writes)
		case len(writes) > 0:
			if err := e.allocateSet(set, writes); err != nil {
				return err
			}
			e.vk.CmdBindDescriptorSets(e.cb, vk.PipelineBindPointCompute, k.layout, uint32(number), e.set[:], nil)
		}
	}
	return nil
}

// describe gives an array of bindings one write, as older lavapipe pushes every write to the first element.
func (e *encoder) describe(bindings []spirv.Binding, spans []span) []vk.WriteDescriptorSet {
	if n := len(bindings); n > len(e.writes) {
		e.buffers, e.writes = make([]vk.DescriptorBufferInfo, n), make([]vk.WriteDescriptorSet, n)
		e.views = make([]vk.DescriptorImageInfo, n)
	}
	writes := e.writes[:0]
	for i := range bindings {
		b, s := &bindings[i], &spans[i]
		if b.Resource == spirv.Buffer {
			e.buffers[i] = vk.DescriptorBufferInfo{Buffer: s.memory.buffer, Offset: s.start, Range: cmp.Or(s.end-s.start, vk.WholeSize)}
		} else {
			e.views[i] = e.d.describeImage(b, s)
		}
		if b.Element == 0 { // The type says which of the two the driver reads.
			writes = append(writes, vk.WriteDescriptorSet{
				DstBinding: b.Number, DescriptorType: descriptorType(b), PBufferInfo: &e.buffers[i], PImageInfo: &e.views[i],
			})
		}
		writes[len(writes)-1].DescriptorCount++
	}
	return writes
}

func (d *device) describeImage(b *spirv.Binding, s *span) (info vk.DescriptorImageInfo) {
	if s.image != nil {
		info.ImageView, info.ImageLayout = s.image.view, vk.ImageLayoutGeneral
	}
	if takesSampler(*b) {
		info.Sampler = d.samplers.handles[s.sampler]
	}
	return info
}

func takesSampler(b spirv.Binding) bool {
	return b.Resource == spirv.Sampler || b.Resource == spirv.CombinedImage
}

// allocateSet leaves a filled set in e.set.
func (e *encoder) allocateSet(set *descriptorSet, writes []vk.WriteDescriptorSet) error {
	pool, err := e.descriptors.reserve(e.d, set.to-set.from)
	if err != nil {
		return err
	}
	e.setInfo = vk.DescriptorSetAllocateInfo{DescriptorPool: pool, DescriptorSetCount: 1, PSetLayouts: &set.layout}
	if err := check("vkAllocateDescriptorSets", e.vk.AllocateDescriptorSets(e.d.handle, &e.setInfo, &e.set[0])); err != nil {
		return err
	}
	for i := range writes {
		writes[i].DstSet = e.set[0]
	}
	e.vk.UpdateDescriptorSets(e.d.handle, writes, nil)
	return nil
}
