package backend

import (
	"fmt"

	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// capabilityAddresses is PhysicalStorageBufferAddresses in SPIR-V.
const capabilityAddresses = 5347

// shaderCapability is a SPIR-V capability, and whether the device offers it.
type shaderCapability struct {
	name    string
	offered uint32
}

// shaderCapabilities lists the capabilities that make sense in a compute shader on buffers and 2-D images.
func (d *device) shaderCapabilities() map[uint32]shaderCapability {
	f, core, subgroup := d.features, &d.features.all.Features, d.properties11.SubgroupSupportedOperations
	var perFormat uint32 // Vulkan 1.3 lets any shader leave an image's format open, and each format says whether that works.
	if d.atLeast(1, 3) {
		perFormat = 1
	}
	return map[uint32]shaderCapability{
		0:    {"Matrix", 1},
		1:    {"Shader", 1},
		9:    {"Float16", f.v12.ShaderFloat16},
		10:   {"Float64", core.ShaderFloat64},
		11:   {"Int64", core.ShaderInt64},
		12:   {"Int64Atomics", f.v12.ShaderBufferInt64Atomics | f.v12.ShaderSharedInt64Atomics},
		22:   {"Int16", core.ShaderInt16},
		25:   {"ImageGatherExtended", core.ShaderImageGatherExtended},
		28:   {"UniformBufferArrayDynamicIndexing", core.ShaderUniformBufferArrayDynamicIndexing},
		29:   {"SampledImageArrayDynamicIndexing", core.ShaderSampledImageArrayDynamicIndexing},
		30:   {"StorageBufferArrayDynamicIndexing", core.ShaderStorageBufferArrayDynamicIndexing},
		31:   {"StorageImageArrayDynamicIndexing", core.ShaderStorageImageArrayDynamicIndexing},
		39:   {"Int8", f.v12.ShaderInt8},
		49:   {"StorageImageExtendedFormats", 1},
		50:   {"ImageQuery", 1},
		55:   {"StorageImageReadWithoutFormat", core.ShaderStorageImageReadWithoutFormat | perFormat},
		56:   {"StorageImageWriteWithoutFormat", core.ShaderStorageImageWriteWithoutFormat | perFormat},
		61:   {"GroupNonUniform", subgroup & vk.SubgroupFeatureBasicBit},
		62:   {"GroupNonUniformVote", subgroup & vk.SubgroupFeatureVoteBit},
		63:   {"GroupNonUniformArithmetic", subgroup & vk.SubgroupFeatureArithmeticBit},
		64:   {"GroupNonUniformBallot", subgroup & vk.SubgroupFeatureBallotBit},
		65:   {"GroupNonUniformShuffle", subgroup & vk.SubgroupFeatureShuffleBit},
		66:   {"GroupNonUniformShuffleRelative", subgroup & vk.SubgroupFeatureShuffleRelativeBit},
		67:   {"GroupNonUniformClustered", subgroup & vk.SubgroupFeatureClusteredBit},
		68:   {"GroupNonUniformQuad", subgroup & vk.SubgroupFeatureQuadBit},
		4212: {"Float8EXT", f.float8.ShaderFloat8},
		4213: {"Float8CooperativeMatrixEXT", f.float8.ShaderFloat8CooperativeMatrix},
		4428: {"WorkgroupMemoryExplicitLayoutKHR", f.sharedLayout.WorkgroupMemoryExplicitLayout},
		4429: {"WorkgroupMemoryExplicitLayout8BitAccessKHR", f.sharedLayout.WorkgroupMemoryExplicitLayout8BitAccess},
		4430: {"WorkgroupMemoryExplicitLayout16BitAccessKHR", f.sharedLayout.WorkgroupMemoryExplicitLayout16BitAccess},
		4433: {"StorageBuffer16BitAccess", f.v11.StorageBuffer16BitAccess},
		4434: {"UniformAndStorageBuffer16BitAccess", f.v11.UniformAndStorageBuffer16BitAccess},
		4435: {"StoragePushConstant16", f.v11.StoragePushConstant16},
		4441: {"VariablePointersStorageBuffer", f.v11.VariablePointersStorageBuffer},
		4442: {"VariablePointers", f.v11.VariablePointers},
		4448: {"StorageBuffer8BitAccess", f.v12.StorageBuffer8BitAccess},
		4449: {"UniformAndStorageBuffer8BitAccess", f.v12.UniformAndStorageBuffer8BitAccess},
		4450: {"StoragePushConstant8", f.v12.StoragePushConstant8},
		4464: {"DenormPreserve", d.properties12.ShaderDenormPreserveFloat32 | d.properties12.ShaderDenormPreserveFloat16},
		4465: {"DenormFlushToZero", d.properties12.ShaderDenormFlushToZeroFloat32},
		4466: {"SignedZeroInfNanPreserve", d.properties12.ShaderSignedZeroInfNanPreserveFloat32},
		4467: {"RoundingModeRTE", d.properties12.ShaderRoundingModeRTEFloat32},
		4468: {"RoundingModeRTZ", d.properties12.ShaderRoundingModeRTZFloat32},
		5055: {"ShaderClockKHR", f.clock.ShaderSubgroupClock | f.clock.ShaderDeviceClock},
		5116: {"BFloat16TypeKHR", f.bfloat.ShaderBFloat16Type},
		5117: {"BFloat16DotProductKHR", f.bfloat.ShaderBFloat16DotProduct},
		5118: {"BFloat16CooperativeMatrixKHR", f.bfloat.ShaderBFloat16CooperativeMatrix},
		5301: {"ShaderNonUniform", 1},
		5302: {"RuntimeDescriptorArray", f.v12.RuntimeDescriptorArray},
		5306: {"UniformBufferArrayNonUniformIndexing", f.v12.ShaderUniformBufferArrayNonUniformIndexing},
		5307: {"SampledImageArrayNonUniformIndexing", f.v12.ShaderSampledImageArrayNonUniformIndexing},
		5308: {"StorageBufferArrayNonUniformIndexing", f.v12.ShaderStorageBufferArrayNonUniformIndexing},
		5309: {"StorageImageArrayNonUniformIndexing", f.v12.ShaderStorageImageArrayNonUniformIndexing},
		5345: {"VulkanMemoryModel", f.v12.VulkanMemoryModel},
		5346: {"VulkanMemoryModelDeviceScope", f.v12.VulkanMemoryModelDeviceScope},
		5357: {"CooperativeMatrixNV", f.oldMatrix.CooperativeMatrix},
		5430: {"CooperativeMatrixReductionsNV", f.matrix2.CooperativeMatrixReductions},
		5431: {"CooperativeMatrixConversionsNV", f.matrix2.CooperativeMatrixConversions},
		5432: {"CooperativeMatrixPerElementOperationsNV", f.matrix2.CooperativeMatrixPerElementOperations},
		5433: {"CooperativeMatrixTensorAddressingNV", f.matrix2.CooperativeMatrixTensorAddressing},
		5434: {"CooperativeMatrixBlockLoadsNV", f.matrix2.CooperativeMatrixBlockLoads},
		5439: {"TensorAddressingNV", f.matrix2.CooperativeMatrixTensorAddressing},
		5612: {"AtomicFloat32MinMaxEXT", f.atomics2.ShaderBufferFloat32AtomicMinMax | f.atomics2.ShaderSharedFloat32AtomicMinMax},
		5613: {"AtomicFloat64MinMaxEXT", f.atomics2.ShaderBufferFloat64AtomicMinMax | f.atomics2.ShaderSharedFloat64AtomicMinMax},
		5616: {"AtomicFloat16MinMaxEXT", f.atomics2.ShaderBufferFloat16AtomicMinMax | f.atomics2.ShaderSharedFloat16AtomicMinMax},
		5629: {"ExpectAssumeKHR", f.assume.ShaderExpectAssume},
		6016: {"DotProductInputAll", f.v13.ShaderIntegerDotProduct},
		6017: {"DotProductInput4x8Bit", f.v13.ShaderIntegerDotProduct},
		6018: {"DotProductInput4x8BitPacked", f.v13.ShaderIntegerDotProduct},
		6019: {"DotProduct", f.v13.ShaderIntegerDotProduct},
		6022: {"CooperativeMatrixKHR", f.matrix.CooperativeMatrix},
		6024: {"ReplicatedCompositesEXT", f.replicated.ShaderReplicatedComposites},
		6026: {"GroupNonUniformRotateKHR", f.rotate.ShaderSubgroupRotate},
		6029: {"FloatControls2", f.floatControls.ShaderFloatControls2},
		6033: {"AtomicFloat32AddEXT", f.atomics.ShaderBufferFloat32AtomicAdd | f.atomics.ShaderSharedFloat32AtomicAdd},
		6034: {"AtomicFloat64AddEXT", f.atomics.ShaderBufferFloat64AtomicAdd | f.atomics.ShaderSharedFloat64AtomicAdd},
		6095: {"AtomicFloat16AddEXT", f.atomics2.ShaderBufferFloat16AtomicAdd | f.atomics2.ShaderSharedFloat16AtomicAdd},

		capabilityAddresses: {"PhysicalStorageBufferAddresses", f.v12.BufferDeviceAddress},
	}
}

func (d *device) checkCapabilities(needed []uint32) error {
	table := d.shaderCapabilities()
	for _, number := range needed {
		switch c, known := table[number]; {
		case !known:
			return fmt.Errorf("%w: the module needs SPIR-V capability %d, which this backend does not enable", driver.ErrUnsupported, number)
		case c.offered == 0:
			return fmt.Errorf("%w: the module needs the SPIR-V capability %s, which %s lacks", driver.ErrUnsupported, c.name, d.info.Name)
		}
	}
	return nil
}
