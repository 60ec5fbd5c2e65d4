package backend

import (
	"slices"

	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
)

// features are the optional features that a device is created with.
type features struct {
	all vk.PhysicalDeviceFeatures2
	v11 vk.PhysicalDeviceVulkan11Features
	v12 vk.PhysicalDeviceVulkan12Features
	v13 vk.PhysicalDeviceVulkan13Features

	atomics       vk.PhysicalDeviceShaderAtomicFloatFeaturesEXT
	atomics2      vk.PhysicalDeviceShaderAtomicFloat2FeaturesEXT
	clock         vk.PhysicalDeviceShaderClockFeaturesKHR
	robustness    vk.PhysicalDeviceRobustness2FeaturesKHR
	matrix        vk.PhysicalDeviceCooperativeMatrixFeaturesKHR
	oldMatrix     vk.PhysicalDeviceCooperativeMatrixFeaturesNV
	matrix2       vk.PhysicalDeviceCooperativeMatrix2FeaturesNV
	bfloat        vk.PhysicalDeviceShaderBfloat16FeaturesKHR
	float8        vk.PhysicalDeviceShaderFloat8FeaturesEXT
	floatControls vk.PhysicalDeviceShaderFloatControls2Features
	rotate        vk.PhysicalDeviceShaderSubgroupRotateFeatures
	assume        vk.PhysicalDeviceShaderExpectAssumeFeatures
	replicated    vk.PhysicalDeviceShaderReplicatedCompositesFeaturesEXT
	sharedLayout  vk.PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR
	uniformFlow   vk.PhysicalDeviceShaderSubgroupUniformControlFlowFeaturesKHR
	reconvergence vk.PhysicalDeviceShaderMaximalReconvergenceFeaturesKHR
}

// extension is one that has features.
type extension struct {
	name     string
	features vk.Struct
}

func (f *features) extensions() []extension {
	return []extension{
		{vk.EXTShaderAtomicFloatExtensionName, &f.atomics},
		{vk.EXTShaderAtomicFloat2ExtensionName, &f.atomics2},
		{vk.KHRShaderClockExtensionName, &f.clock},
		{vk.EXTRobustness2ExtensionName, &f.robustness},
		{vk.KHRCooperativeMatrixExtensionName, &f.matrix},
		{vk.NVCooperativeMatrixExtensionName, &f.oldMatrix},
		{vk.NVCooperativeMatrix2ExtensionName, &f.matrix2},
		{vk.KHRShaderBfloat16ExtensionName, &f.bfloat},
		{vk.EXTShaderFloat8ExtensionName, &f.float8},
		{vk.KHRShaderFloatControls2ExtensionName, &f.floatControls},
		{vk.KHRShaderSubgroupRotateExtensionName, &f.rotate},
		{vk.KHRShaderExpectAssumeExtensionName, &f.assume},
		{vk.EXTShaderReplicatedCompositesExtensionName, &f.replicated},
		{vk.KHRWorkgroupMemoryExplicitLayoutExtensionName, &f.sharedLayout},
		{vk.KHRShaderSubgroupUniformControlFlowExtensionName, &f.uniformFlow},
		{vk.KHRShaderMaximalReconvergenceExtensionName, &f.reconvergence},
	}
}

// readFeatures returns all that the device has, since any shader may come
// later, less those that no shader needs and that change how memory is placed.
func (p *physicalDevice) readFeatures() *features {
	f := new(features)
	vk.Extend(&f.all, &f.v11, &f.v12)
	extendIf(p.atLeast(1, 3), &f.all, &f.v13)
	for _, x := range f.extensions() {
		extendIf(p.extensions[x.name], &f.all, x.features)
	}
	p.vk.GetPhysicalDeviceFeatures2(p.physical, &f.all)
	f.v11.ProtectedMemory = 0
	f.v12.BufferDeviceAddressCaptureReplay = 0
	f.v12.BufferDeviceAddressMultiDevice = 0
	f.v13.Synchronization2 = 0                                               // unused, and the validation layer checks barriers less with it
	f.robustness.RobustBufferAccess2, f.robustness.RobustImageAccess2 = 0, 0 // Exact bounds slow every shader.
	// Not every device allows these together with robust access.
	f.v12.DescriptorBindingUniformBufferUpdateAfterBind = 0
	f.v12.DescriptorBindingStorageBufferUpdateAfterBind = 0
	f.v12.DescriptorBindingUniformTexelBufferUpdateAfterBind = 0
	f.v12.DescriptorBindingStorageTexelBufferUpdateAfterBind = 0
	return f
}

// usedExtensions lists the extensions that the backend uses and the device has.
func (d *device) usedExtensions() []string {
	names := []string{
		vk.KHRExternalMemoryFdExtensionName, vk.EXTExternalMemoryDmaBufExtensionName,
		vk.EXTExternalMemoryHostExtensionName, vk.KHRExternalSemaphoreFdExtensionName,
		vk.EXTMemoryBudgetExtensionName, vk.KHRPushDescriptorExtensionName, vk.KHRShaderNonSemanticInfoExtensionName,
	}
	if d.extensions[vk.EXTExternalMemoryDmaBufExtensionName] {
		names = append(names, vk.EXTQueueFamilyForeignExtensionName)
	}
	for _, x := range d.features.extensions() {
		names = append(names, x.name)
	}
	return slices.DeleteFunc(names, func(name string) bool { return !d.extensions[name] })
}
