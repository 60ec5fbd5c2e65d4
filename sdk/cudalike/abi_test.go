package cudalike

import (
	"fmt"
	"maps"
	"reflect"
	"strings"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/standin"
)

// constants has each value with its name in cuda.h and in HIP, where it is used there.
var constants = []struct {
	value     any
	cuda, hip string
}{
	{success, "CUDA_SUCCESS", "hipSuccess"},
	{invalidValue, "CUDA_ERROR_INVALID_VALUE", "hipErrorInvalidValue"},
	{outOfMemory, "CUDA_ERROR_OUT_OF_MEMORY", "hipErrorOutOfMemory"},
	{deinitialized, "CUDA_ERROR_DEINITIALIZED", "hipErrorDeinitialized"},
	{invalidConfiguration, "", "hipErrorInvalidConfiguration"},
	{invalidPitch, "", "hipErrorInvalidPitchValue"},
	{stubLibrary, "CUDA_ERROR_STUB_LIBRARY", ""},
	{noDevice, "CUDA_ERROR_NO_DEVICE", "hipErrorNoDevice"},
	{invalidDevice, "CUDA_ERROR_INVALID_DEVICE", "hipErrorInvalidDevice"},
	{eccUncorrectable, "CUDA_ERROR_ECC_UNCORRECTABLE", "hipErrorECCNotCorrectable"},
	{nvlinkUncorrectable, "CUDA_ERROR_NVLINK_UNCORRECTABLE", ""},
	{contained, "CUDA_ERROR_CONTAINED", ""},
	{notFound, "CUDA_ERROR_NOT_FOUND", "hipErrorNotFound"},
	{notReady, "CUDA_ERROR_NOT_READY", "hipErrorNotReady"},
	{illegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS", "hipErrorIllegalAddress"},
	{launchOutOfResources, "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", "hipErrorLaunchOutOfResources"},
	{launchTimeout, "CUDA_ERROR_LAUNCH_TIMEOUT", "hipErrorLaunchTimeOut"},
	{contextDestroyed, "CUDA_ERROR_CONTEXT_IS_DESTROYED", "hipErrorContextIsDestroyed"},
	{assertion, "CUDA_ERROR_ASSERT", "hipErrorAssert"},
	{stackError, "CUDA_ERROR_HARDWARE_STACK_ERROR", ""},
	{illegalInstruction, "CUDA_ERROR_ILLEGAL_INSTRUCTION", ""},
	{misalignedAddress, "CUDA_ERROR_MISALIGNED_ADDRESS", ""},
	{invalidAddressSpace, "CUDA_ERROR_INVALID_ADDRESS_SPACE", ""},
	{invalidPC, "CUDA_ERROR_INVALID_PC", ""},
	{launchFailed, "CUDA_ERROR_LAUNCH_FAILED", "hipErrorLaunchFailure"},
	{cooperativeTooLarge, "CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE", "hipErrorCooperativeLaunchTooLarge"},
	{invalidClusterSize, "CUDA_ERROR_INVALID_CLUSTER_SIZE", ""},
	{tensorMemoryLeak, "CUDA_ERROR_TENSOR_MEMORY_LEAK", ""},
	{notSupported, "CUDA_ERROR_NOT_SUPPORTED", "hipErrorNotSupported"},
	{mpsClientTerminated, "CUDA_ERROR_MPS_CLIENT_TERMINATED", ""},
	{externalDevice, "CUDA_ERROR_EXTERNAL_DEVICE", ""},

	{attrMaxThreadsX, "CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X", ""},
	{attrMaxThreadsX + 1, "CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y", ""},
	{attrMaxThreadsX + 2, "CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z", ""},
	{attrMaxBlocksX, "CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X", ""},
	{attrMaxBlocksX + 1, "CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y", ""},
	{attrMaxBlocksX + 2, "CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z", ""},
	{attrMaxShared, "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK", ""},
	{attrWarpSize, "CU_DEVICE_ATTRIBUTE_WARP_SIZE", ""},
	{attrMultiprocessors, "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT", ""},
	{attrCooperative, "CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH", ""},
	{attrClusters, "CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH", ""},
	{attrMajor, "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR", ""},
	{attrMinor, "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR", ""},
	{attrMaxSharedOptIn, "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN", ""},
	{attrHostRegister, "CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED", ""},
	{attrVirtualMemory, "CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED", ""},
	{attrExportsFDs, "CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED", ""},
	{attrReadOnlyRegister, "CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED", ""},
	{attrTimelines, "CU_DEVICE_ATTRIBUTE_TIMELINE_SEMAPHORE_INTEROP_SUPPORTED", ""},
	{attrStreamWrites, "CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS", ""},

	{functionMaxThreads, "CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK", "HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK"},
	{functionStaticShared, "CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES", "HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES"},
	{functionDynamicShared, "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES", ""},
	{functionNeedsCluster, "CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET", ""},
	{functionClusterX, "CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH", ""},
	{functionClusterX + 1, "CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT", ""},
	{functionClusterX + 2, "CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH", ""},
	{functionLargeClusters, "CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED", ""},
	{launchCooperative, "CU_LAUNCH_ATTRIBUTE_COOPERATIVE", ""},
	{launchCluster, "CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION", ""},
	{jitErrorLog, "CU_JIT_ERROR_LOG_BUFFER", "hipJitOptionErrorLogBuffer"},
	{jitErrorLogSize, "CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES", "hipJitOptionErrorLogBufferSizeBytes"},
	{streamNonBlocking, "CU_STREAM_NON_BLOCKING", "hipStreamNonBlocking"},
	{captureRelaxed, "CU_STREAM_CAPTURE_MODE_RELAXED", ""},
	{eventNoTiming, "CU_EVENT_DISABLE_TIMING", "hipEventDisableTiming"},
	{copyAnyDirection, "", "hipMemcpyDefault"},
	{memoryDevice, "CU_MEMORYTYPE_DEVICE", ""},
	{memoryUnified, "CU_MEMORYTYPE_UNIFIED", ""},
	{hostAllocMapped, "CU_MEMHOSTALLOC_DEVICEMAP", "hipHostMallocMapped"},
	{registerMapped, "CU_MEMHOSTREGISTER_DEVICEMAP", "hipHostRegisterMapped"},
	{registerReadOnly, "CU_MEMHOSTREGISTER_READ_ONLY", ""},
	{allocationPinned, "CU_MEM_ALLOCATION_TYPE_PINNED", "hipMemAllocationTypePinned"},
	{handlePOSIXFD, "CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR", "hipMemHandleTypePosixFileDescriptor"},
	{locationDevice, "CU_MEM_LOCATION_TYPE_DEVICE", "hipMemLocationTypeDevice"},
	{accessRead, "CU_MEM_ACCESS_FLAGS_PROT_READ", ""},
	{accessReadWrite, "CU_MEM_ACCESS_FLAGS_PROT_READWRITE", "hipMemAccessFlagsProtReadWrite"},
	{granularityLeast, "CU_MEM_ALLOC_GRANULARITY_MINIMUM", "hipMemAllocationGranularityMinimum"},
	{externalOpaqueFD, "CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD", "hipExternalMemoryHandleTypeOpaqueFd"},
	{externalDedicated, "CUDA_EXTERNAL_MEMORY_DEDICATED", ""},
	{semaphoreTimeline, "CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_FD", ""},
}

// layout returns the claims that a C structure is laid out as T. Its members
// match T's named fields in order, with nested fields spelled out.
func layout[T any](name, members string) map[string]int {
	claims := map[string]int{fmt.Sprintf("sizeof(%s)", name): int(reflect.TypeFor[T]().Size())}
	left := strings.Fields(members)
	var walk func(t reflect.Type, offset uintptr)
	walk = func(t reflect.Type, offset uintptr) {
		switch t.Kind() {
		case reflect.Struct:
			for f := range t.Fields() {
				if f.Name != "_" {
					walk(f.Type, offset+f.Offset)
				}
			}
		case reflect.Array:
			for i := range uintptr(t.Len()) {
				walk(t.Elem(), offset+i*t.Elem().Size())
			}
		default:
			claims[fmt.Sprintf("offsetof(%s, %s)", name, left[0])] = int(offset)
			claims[fmt.Sprintf("sizeof(((%s *)0)->%s)", name, left[0])] = int(t.Size())
			left = left[1:]
		}
	}
	walk(reflect.TypeFor[T](), 0)
	return claims
}

func compare(t *testing.T, h standin.Headers, parts ...map[string]int) {
	t.Helper()
	all := map[string]int{}
	for _, part := range parts {
		maps.Copy(all, part)
	}
	h.Compare(t, all)
}

func TestABIOfCUDA(t *testing.T) {
	claims := map[string]int{"sizeof(CUuuid)": 16, "sizeof(CUdevice)": 4, "sizeof(CUdeviceptr)": 8, "sizeof(CUjit_option)": 4}
	for _, c := range constants {
		if c.cuda != "" {
			claims[c.cuda] = int(word(c.value))
		}
	}
	compare(t, standin.CUDAHeaders(t), claims,
		layout[allocationProperties]("CUmemAllocationProp", "type requestedHandleTypes location.type location.id"),
		layout[accessDesc]("CUmemAccessDesc", "location.type location.id flags"),
		layout[externalMemoryDesc]("CUDA_EXTERNAL_MEMORY_HANDLE_DESC", "type handle.fd size flags"),
		layout[externalBufferDesc]("CUDA_EXTERNAL_MEMORY_BUFFER_DESC", "size"),
		layout[semaphoreDesc]("CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC", "type handle.fd"),
		layout[semaphoreParams]("CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS", "params.fence.value"),
		layout[semaphoreParams]("CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS", "params.fence.value"),
		layout[launchNode]("CUDA_KERNEL_NODE_PARAMS_v2",
			"func gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ sharedMemBytes kernelParams"),
		layout[launchConfig]("CUlaunchConfig", "gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ sharedMemBytes hStream attrs numAttrs"),
		layout[launchAttribute]("CUlaunchAttribute", "id value.clusterDim.x value.clusterDim.y value.clusterDim.z"),
		layout[fillNode]("CUDA_MEMSET_NODE_PARAMS", "dst pitch value elementSize width height"),
		layout[copyNode]("CUDA_MEMCPY3D",
			"srcMemoryType srcDevice srcPitch srcHeight dstMemoryType dstDevice dstPitch dstHeight WidthInBytes Height Depth"),
	)
}

func TestABIOfHIP(t *testing.T) {
	headers := standin.HIPHeaders(t)
	claims := map[string]int{"sizeof(hipUUID)": 16, "sizeof(hipDevice_t)": 4, "sizeof(hipJitOption)": 4}
	for _, c := range constants {
		if c.hip != "" {
			claims[c.hip] = int(word(c.value))
		}
	}
	maps.Copy(claims, layout[accessDesc]("hipMemAccessDesc", "location.type location.id flags"))
	maps.Copy(claims, layout[externalMemoryDesc]("hipExternalMemoryHandleDesc", "type handle.fd size flags"))
	maps.Copy(claims, layout[externalBufferDesc]("hipExternalMemoryBufferDesc", "size"))
	if headers.Holds("HIP_VERSION_MAJOR >= 6") {
		claims["hipExternalMemoryDedicated"] = externalDedicated
		maps.Copy(claims, layout[allocationProperties]("hipMemAllocationProp", "type requestedHandleType location.type location.id"))
	} else { // These have no reserved words at their ends yet, so ours need only be as long.
		for _, size := range []string{"sizeof(hipExternalMemoryHandleDesc)", "sizeof(hipExternalMemoryBufferDesc)"} {
			claims[fmt.Sprintf("(%s <= %d)", size, claims[size])] = 1
			delete(claims, size)
		}
	}
	headers.Compare(t, claims)
}
