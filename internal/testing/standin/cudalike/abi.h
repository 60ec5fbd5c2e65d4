/* The types of the entry points. With VENDOR_HEADERS they are the vendor's, so
 * that the compiler checks every prototype. HIP is 0 for CUDA, or HIP's version
 * as major * 100 + minor. */
#include <stddef.h>
#include <stdint.h>

#if HIP
#define API(cuda, hip) hip
#else
#define API(cuda, hip) cuda
#endif

#ifdef VENDOR_HEADERS

#if HIP
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#else
#include <cuda.h>
#include <cublas_v2.h>
#include <cufft.h>
#endif

#define TYPE(name, cuda, hip, own) typedef API(cuda, hip) name
#define HANDLE_TYPES API(requestedHandleTypes, requestedHandleType)

#else

#define TYPE(name, cuda, hip, own) typedef own name
#define HANDLE_TYPES handleTypes

struct uuid { char bytes[16]; };
struct location { int type, id; };
struct allocation_properties { int type, handleTypes; struct location location; uint64_t unused[2]; };
struct access { struct location location; int flags; };
union os_handle { int fd; void *unused[2]; };
struct external_memory { int type; union os_handle handle; uint64_t size; unsigned flags; };
struct external_buffer { uint64_t offset, size; unsigned flags; };
struct external_semaphore { int type; union os_handle handle; unsigned flags; };
struct semaphore_value { struct { struct { uint64_t value; } fence; } params; char unused[136]; };

struct kernel_node {
	void *func;
	unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
	void **kernelParams, **extra, *kern, *ctx;
};
union attribute_value { char unused[64]; int cooperative; struct { unsigned x, y, z; } clusterDim; };
struct launch_attribute { int id, unused; union attribute_value value; };
struct launch_config {
	unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
	void *hStream;
	struct launch_attribute *attrs;
	unsigned numAttrs;
};
struct fill_node { uint64_t dst, pitch; unsigned value, elementSize; size_t width, height; };
struct copy_node {
	size_t unused0[4];
	int srcMemoryType;
	uint64_t srcHost, srcDevice, unused1[2], srcPitch, srcHeight, unused2[4];
	int dstMemoryType;
	uint64_t dstHost, dstDevice, unused3[2], dstPitch, dstHeight;
	size_t WidthInBytes, Height, Depth;
};

#endif

TYPE(Result, CUresult, hipError_t, int);
TYPE(Pointer, CUdeviceptr, void *, uintptr_t);
TYPE(Uuid, CUuuid, hipUUID, struct uuid);
TYPE(DeviceAttribute, CUdevice_attribute, hipDeviceAttribute_t, int);
TYPE(Stream, CUstream, hipStream_t, void *);
TYPE(Event, CUevent, hipEvent_t, void *);
TYPE(Module, CUmodule, hipModule_t, void *);
TYPE(Function, CUfunction, hipFunction_t, void *);
TYPE(FunctionAttribute, CUfunction_attribute, hipFunction_attribute, int);
TYPE(JitOption, CUjit_option, hipJitOption, int);
TYPE(Physical, CUmemGenericAllocationHandle, hipMemGenericAllocationHandle_t, uintptr_t);
TYPE(Properties, CUmemAllocationProp, hipMemAllocationProp, struct allocation_properties);
TYPE(Granularity, CUmemAllocationGranularity_flags, hipMemAllocationGranularity_flags, int);
TYPE(HandleType, CUmemAllocationHandleType, hipMemAllocationHandleType, int);
TYPE(Access, CUmemAccessDesc, hipMemAccessDesc, struct access);
TYPE(External, CUexternalMemory, hipExternalMemory_t, void *);
TYPE(ExternalDesc, CUDA_EXTERNAL_MEMORY_HANDLE_DESC, hipExternalMemoryHandleDesc, struct external_memory);
TYPE(BufferDesc, CUDA_EXTERNAL_MEMORY_BUFFER_DESC, hipExternalMemoryBufferDesc, struct external_buffer);

#if HIP
TYPE(CopyKind, , hipMemcpyKind, int);
TYPE(DeviceProperties, , hipDeviceProp_t, void);
#else
TYPE(Context, CUcontext, , void *);
TYPE(Graph, CUgraph, , void *);
TYPE(Node, CUgraphNode, , void *);
TYPE(CaptureMode, CUstreamCaptureMode, , int);
TYPE(Exec, CUgraphExec, , void *);
TYPE(KernelNode, CUDA_KERNEL_NODE_PARAMS, , struct kernel_node);
TYPE(AttributeID, CUlaunchAttributeID, , int);
TYPE(AttributeValue, CUlaunchAttributeValue, , union attribute_value);
TYPE(LaunchConfig, CUlaunchConfig, , struct launch_config);
TYPE(FillNode, CUDA_MEMSET_NODE_PARAMS, , struct fill_node);
TYPE(CopyNode, CUDA_MEMCPY3D, , struct copy_node);
TYPE(Semaphore, CUexternalSemaphore, , void *);
TYPE(SemaphoreDesc, CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC, , struct external_semaphore);
TYPE(SignalParams, CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS, , struct semaphore_value);
TYPE(WaitParams, CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS, , struct semaphore_value);
TYPE(Uint64, cuuint64_t, , uint64_t);
#endif

/* HIP's packages in Debian have no headers of hipBLAS and hipFFT. */
#if defined VENDOR_HEADERS && !HIP
#define MATH_TYPE(name, cuda, own) typedef cuda name
#else
#define MATH_TYPE(name, cuda, own) typedef own name
#endif

MATH_TYPE(BlasStatus, cublasStatus_t, int);
MATH_TYPE(BlasHandle, cublasHandle_t, void *);
MATH_TYPE(BlasOperation, cublasOperation_t, int);
MATH_TYPE(BlasAlgorithm, cublasGemmAlgo_t, int);
MATH_TYPE(BlasMode, cublasMath_t, int);
MATH_TYPE(BlasStride, long long, long long);
MATH_TYPE(DataType, cudaDataType, int);
MATH_TYPE(ComputeType, cublasComputeType_t, int);
MATH_TYPE(FftResult, cufftResult, int);
MATH_TYPE(FftHandle, cufftHandle, API(int, void *));
MATH_TYPE(FftType, cufftType, int);
MATH_TYPE(Complex, cufftComplex, void);
MATH_TYPE(DoubleComplex, cufftDoubleComplex, void);
