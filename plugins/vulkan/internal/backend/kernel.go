package backend

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/spirv"
	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// kernel is a compute pipeline, or only its description while the local size is open.
type kernel struct {
	d         *device
	bindings  []spirv.Binding
	scalars   []spirv.Scalar
	localSize [3]uint32
	open      bool
	// packedSize is where the last push constant ends, and pushSize is that in whole words.
	packedSize, pushSize uint32
	// usesAddresses says that the kernel can reach memory that no argument names.
	usesAddresses bool
	hasUniforms   bool

	sets     []descriptorSet // by number
	layout   vk.PipelineLayout
	pipeline vk.Pipeline
}

func newKernel(d *device, code *spirv.Kernel, usesAddresses bool) *kernel {
	k := &kernel{d: d, bindings: code.Bindings, scalars: code.Scalars, localSize: code.LocalSize, open: code.Open, usesAddresses: usesAddresses}
	for _, s := range k.scalars {
		k.packedSize = max(k.packedSize, s.Offset+s.Size)
	}
	k.pushSize = uint32(roundUp(uint64(k.packedSize), 4))
	k.hasUniforms = slices.ContainsFunc(k.bindings, func(b spirv.Binding) bool { return b.Uniform })
	return k
}

func (k *kernel) hasLayoutOf(other *kernel) bool {
	return k == other || (k.pushSize == other.pushSize && slices.Equal(k.bindings, other.bindings))
}

func threadsIn(size [3]uint32) uint64 { return uint64(size[0]) * uint64(size[1]) * uint64(size[2]) }

func (k *kernel) checkLimits(code *spirv.Kernel) error {
	d, size := k.d, code.LocalSize
	limits := &d.properties.Limits
	var uniforms, lastSet, lastBinding uint64
	var count [len(descriptorTypes)]uint64
	for _, b := range k.bindings {
		if b.Uniform {
			uniforms++
		}
		count[b.Resource]++
		lastSet, lastBinding = uint64(b.Set), max(lastBinding, uint64(b.Number))
	}
	for _, c := range []struct {
		what  string
		value uint64
		limit uint32
	}{
		{"local size in x", uint64(size[0]), limits.MaxComputeWorkGroupSize[0]},
		{"local size in y", uint64(size[1]), limits.MaxComputeWorkGroupSize[1]},
		{"local size in z", uint64(size[2]), limits.MaxComputeWorkGroupSize[2]},
		{"number of threads in a block", threadsIn(size), limits.MaxComputeWorkGroupInvocations},
		{"size of shared memory", code.SharedBytes, limits.MaxComputeSharedMemorySize},
		{"size of push constants", uint64(k.pushSize), d.maxPackedBytes()},
		{"highest set", lastSet, limits.MaxBoundDescriptorSets - 1},
		{"highest binding", lastBinding, d.properties11.MaxPerSetDescriptors - 1},
		{"number of uniform buffers", uniforms, limits.MaxPerStageDescriptorUniformBuffers},
		{"number of storage buffers", count[spirv.Buffer] - uniforms, limits.MaxPerStageDescriptorStorageBuffers},
		{"number of storage images", count[spirv.StorageImage], limits.MaxPerStageDescriptorStorageImages},
		{"number of sampled images", count[spirv.SampledImage] + count[spirv.CombinedImage], limits.MaxPerStageDescriptorSampledImages},
		{"number of samplers", count[spirv.Sampler] + count[spirv.CombinedImage], limits.MaxPerStageDescriptorSamplers},
		{"number of parameters", uint64(len(k.bindings) + min(len(k.scalars), 1)), driver.MaxArgs},
	} {
		if c.value > uint64(c.limit) {
			return fmt.Errorf("its %s is %d, and the limit is %d", c.what, c.value, c.limit)
		}
	}
	return nil
}

func (d *device) maxPackedBytes() uint32 {
	return min(d.properties.Limits.MaxPushConstantsSize, driver.MaxArgBytes)
}

func (k *kernel) createLayout() error {
	if slices.ContainsFunc(k.bindings, takesSampler) {
		if err := k.d.samplers.make(k.d); err != nil {
			return err
		}
	}
	setLayouts, err := k.createSets()
	if err != nil {
		return err
	}
	info := &vk.PipelineLayoutCreateInfo{SetLayoutCount: uint32(len(setLayouts)), PSetLayouts: vk.First(setLayouts)}
	if k.pushSize > 0 {
		info.PushConstantRangeCount = 1
		info.PPushConstantRanges = &vk.PushConstantRange{StageFlags: vk.ShaderStageComputeBit, Size: k.pushSize}
	}
	return check("vkCreatePipelineLayout", k.d.vk.CreatePipelineLayout(k.d.handle, info, &k.layout))
}

func (k *kernel) createPipeline(m *spirv.Module, code *spirv.Kernel, groups subgroups) error {
	d := k.d
	var module vk.ShaderModule
	r := d.vk.CreateShaderModule(d.handle,
		&vk.ShaderModuleCreateInfo{CodeSize: uintptr(4 * len(m.Words)), PCode: vk.First(m.Words)}, &module)
	if err := checkImport(driver.ErrCompile, "vkCreateShaderModule", r); err != nil {
		return err
	}
	defer d.vk.DestroyShaderModule(d.handle, module)

	stage := vk.Tag(&vk.PipelineShaderStageCreateInfo{
		Stage: vk.ShaderStageComputeBit, Module: module, PName: vk.CString(code.Entry), PSpecializationInfo: specialization(code.Constants),
	})
	groups.applyTo(stage)
	pipelines := make([]vk.Pipeline, 1)
	r = d.vk.CreateComputePipelines(d.handle, 0,
		[]vk.ComputePipelineCreateInfo{{Stage: *stage, Layout: k.layout, BasePipelineIndex: -1}}, pipelines)
	k.pipeline = pipelines[0]
	return checkImport(driver.ErrCompile, "vkCreateComputePipelines", r)
}

func specialization(constants []spirv.Constant) *vk.SpecializationInfo {
	if len(constants) == 0 {
		return nil
	}
	var (
		entries []vk.SpecializationMapEntry
		data    []byte
	)
	for _, c := range constants {
		entries = append(entries, vk.SpecializationMapEntry{ConstantID: c.ID, Offset: uint32(len(data)), Size: uintptr(c.Size)})
		data = binary.LittleEndian.AppendUint64(data, c.Bits)
	}
	return &vk.SpecializationInfo{
		MapEntryCount: uint32(len(entries)), PMapEntries: vk.First(entries), DataSize: uintptr(len(data)), PData: vk.First(data),
	}
}

var bindingKinds = [...]driver.ParamKind{
	spirv.Buffer: driver.ParamBuffer, spirv.StorageImage: driver.ParamStorageImage, spirv.SampledImage: driver.ParamSampledImage,
	spirv.CombinedImage: driver.ParamSampledImage, spirv.Sampler: driver.ParamSampler,
}

func (k *kernel) Signature() driver.Signature {
	s := driver.Signature{
		Known: true, Separate: true, NumbersBindings: true, PerBlock: k.open, Threads: toDim(k.localSize),
		PackedBytes: k.packedSize, MaxPackedBytes: k.d.maxPackedBytes(),
	}
	for _, b := range k.bindings {
		p := driver.Param{Kind: bindingKinds[b.Resource], Size: 8, Set: b.Set, Binding: b.Number, Format: b.Format, Integer: b.Integer}
		if b.ReadOnly {
			p.Access = driver.Read
		} else if b.WriteOnly {
			p.Access = driver.Write
		}
		s.Params = append(s.Params, p)
	}
	if k.onlyPacked() {
		s.Params = append(s.Params, driver.Param{Kind: driver.ParamAny, Size: k.packedSize})
		return s
	}
	for _, scalar := range k.scalars {
		s.Params = append(s.Params, driver.Param{Kind: paramKind(scalar.Kind), Size: scalar.Size})
	}
	return s
}

// onlyPacked reports whether the push constants are too many to be an argument each.
func (k *kernel) onlyPacked() bool { return len(k.bindings)+len(k.scalars) > driver.MaxArgs }

func paramKind(kind spirv.Kind) driver.ParamKind {
	switch kind {
	case spirv.Float:
		return driver.ParamFloat
	case spirv.BFloat:
		return driver.ParamBFloat
	default: // An 8-bit float has no type of argument, and is given by its bits.
		return driver.ParamInteger
	}
}

func (k *kernel) Close() error {
	d := k.d
	d.vk.DestroyPipeline(d.handle, k.pipeline)
	d.vk.DestroyPipelineLayout(d.handle, k.layout)
	for _, set := range k.sets {
		d.vk.DestroyDescriptorSetLayout(d.handle, set.layout)
	}
	return nil
}
