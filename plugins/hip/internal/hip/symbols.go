package hip

import "maps"

// symbols maps CUDA's functions to HIP's. Some that HIP has are left out on
// purpose: external semaphores do not work on Linux, and
// hipMemImportFromShareableHandle changed its argument's meaning in 7.1.
func symbols(v version) map[string]string {
	all := map[string]string{
		"cuInit":               "hipInit",
		"cuDeviceGetCount":     "hipGetDeviceCount",
		"cuDeviceGet":          "hipDeviceGet",
		"cuDeviceGetName":      "hipDeviceGetName",
		"cuDeviceGetUuid_v2":   "hipDeviceGetUuid",
		"cuDeviceGetPCIBusId":  "hipDeviceGetPCIBusId",
		"cuDeviceTotalMem_v2":  "hipDeviceTotalMem",
		"cuDeviceGetAttribute": "hipDeviceGetAttribute",
		"cudaGetErrorName":     "hipGetErrorName",
		"cudaSetDevice":        "hipSetDevice",
		"cudaDeviceReset":      "hipDeviceReset",

		"cuMemGetInfo_v2":                 "hipMemGetInfo",
		"cuMemAlloc_v2":                   "hipMalloc",
		"cuMemFree_v2":                    "hipFree",
		"cuMemHostAlloc":                  "hipHostMalloc",
		"cuMemFreeHost":                   "hipHostFree",
		"cuMemHostRegister_v2":            "hipHostRegister",
		"cuMemHostUnregister":             "hipHostUnregister",
		"cuMemHostGetDevicePointer_v2":    "hipHostGetDevicePointer",
		"cuImportExternalMemory":          "hipImportExternalMemory",
		"cuExternalMemoryGetMappedBuffer": "hipExternalMemoryGetMappedBuffer",
		"cuDestroyExternalMemory":         "hipDestroyExternalMemory",

		"cuStreamCreateWithPriority": "hipStreamCreateWithPriority",
		"cuStreamDestroy_v2":         "hipStreamDestroy",
		"cuStreamQuery":              "hipStreamQuery",
		"cuStreamSynchronize":        "hipStreamSynchronize",
		"cuStreamWaitEvent":          "hipStreamWaitEvent",
		"cudaMemcpyAsync":            "hipMemcpyAsync",
		"cudaMemcpy2DAsync":          "hipMemcpy2DAsync",
		"cuMemsetD8Async":            "hipMemsetD8Async",
		"cuEventCreate":              "hipEventCreateWithFlags",
		"cuEventDestroy_v2":          "hipEventDestroy",
		"cuEventRecord":              "hipEventRecord",
		"cuEventQuery":               "hipEventQuery",
		"cuEventSynchronize":         "hipEventSynchronize",
		"cuEventElapsedTime":         "hipEventElapsedTime",

		"cuModuleLoadDataEx":   "hipModuleLoadDataEx",
		"cuModuleUnload":       "hipModuleUnload",
		"cuModuleGetFunction":  "hipModuleGetFunction",
		"cuModuleGetGlobal_v2": "hipModuleGetGlobal",
		"cuFuncGetAttribute":   "hipFuncGetAttribute",
		"cuLaunchKernel":       "hipModuleLaunchKernel",
	}
	if v >= cooperatesFrom {
		all["cuLaunchCooperativeKernel"] = "hipModuleLaunchCooperativeKernel"
		all["cuOccupancyMaxActiveBlocksPerMultiprocessor"] = "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor"
	}
	// Earlier versions have these symbols too, but cannot export, and 5.2 lays
	// their structure out differently.
	if v >= exportsFrom {
		maps.Copy(all, map[string]string{
			"cuMemGetAllocationGranularity": "hipMemGetAllocationGranularity",
			"cuMemCreate":                   "hipMemCreate",
			"cuMemExportToShareableHandle":  "hipMemExportToShareableHandle",
			"cuMemRelease":                  "hipMemRelease",
			"cuMemAddressReserve":           "hipMemAddressReserve",
			"cuMemAddressFree":              "hipMemAddressFree",
			"cuMemMap":                      "hipMemMap",
			"cuMemUnmap":                    "hipMemUnmap",
			"cuMemSetAccess":                "hipMemSetAccess",
		})
	}
	return all
}

// attributeTable pairs values of CUdevice_attribute with those of hipDeviceAttribute_t.
var attributeTable = []struct {
	cuda, hip int
	name      string // HIP's, after "hipDeviceAttribute"
	from      version
}{
	{2, 26, "MaxBlockDimX", oldest},
	{3, 27, "MaxBlockDimY", oldest},
	{4, 28, "MaxBlockDimZ", oldest},
	{5, 29, "MaxGridDimX", oldest},
	{6, 30, "MaxGridDimY", oldest},
	{7, 31, "MaxGridDimZ", oldest},
	{8, 74, "MaxSharedMemoryPerBlock", oldest},
	{10, 87, "WarpSize", oldest},
	{16, 63, "MultiprocessorCount", oldest},
	{95, 10, "CooperativeLaunch", oldest},
	{99, 3, "CanMapHostMemory", oldest},
	{102, 89, "VirtualMemoryManagementSupported", exportsFrom},
	{103, 89, "VirtualMemoryManagementSupported", exportsFrom}, // All such memory can be exported.
}

func attributes(v version) map[int]int {
	all := map[int]int{}
	for _, a := range attributeTable {
		if v >= a.from {
			all[a.cuda] = a.hip
		}
	}
	return all
}
