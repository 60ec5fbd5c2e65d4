package cudalike

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/ebitengine/purego"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// api is every function that the engine calls. The tag is its symbol in
// libcuda; a library must have those that are not marked optional.
type api struct {
	Init          function `c:"cuInit"`
	DeviceCount   function `c:"cuDeviceGetCount"`
	DeviceGet     function `c:"cuDeviceGet"`
	DeviceName    function `c:"cuDeviceGetName"`
	DeviceUUID    function `c:"cuDeviceGetUuid_v2"`
	DevicePCI     function `c:"cuDeviceGetPCIBusId"`
	DeviceMemory  function `c:"cuDeviceTotalMem_v2"`
	Attribute     function `c:"cuDeviceGetAttribute"`
	ErrorName     function `c:"cuGetErrorName,optional"`
	ContextRetain function `c:"cuDevicePrimaryCtxRetain,optional"`
	ContextFree   function `c:"cuDevicePrimaryCtxRelease_v2,optional"`
	ContextSet    function `c:"cuCtxSetCurrent,optional"`

	RuntimeErrorName function `c:"cudaGetErrorName,optional"`
	RuntimeSetDevice function `c:"cudaSetDevice,optional"`
	RuntimeReset     function `c:"cudaDeviceReset,optional"`
	RuntimeCopy      function `c:"cudaMemcpyAsync,optional"`

	MemoryInfo     function `c:"cuMemGetInfo_v2"`
	Alloc          function `c:"cuMemAlloc_v2"`
	Free           function `c:"cuMemFree_v2"`
	HostAlloc      function `c:"cuMemHostAlloc"`
	HostFree       function `c:"cuMemFreeHost"`
	HostRegister   function `c:"cuMemHostRegister_v2"`
	HostUnregister function `c:"cuMemHostUnregister"`
	HostAddress    function `c:"cuMemHostGetDevicePointer_v2"`
	ExternalImport function `c:"cuImportExternalMemory"`
	ExternalMap    function `c:"cuExternalMemoryGetMappedBuffer"`
	ExternalFree   function `c:"cuDestroyExternalMemory"`

	Granularity    function `c:"cuMemGetAllocationGranularity,optional"`
	PhysicalCreate function `c:"cuMemCreate,optional"`
	PhysicalExport function `c:"cuMemExportToShareableHandle,optional"`
	PhysicalImport function `c:"cuMemImportFromShareableHandle,optional"`
	PhysicalFree   function `c:"cuMemRelease,optional"`
	AddressReserve function `c:"cuMemAddressReserve,optional"`
	AddressFree    function `c:"cuMemAddressFree,optional"`
	Map            function `c:"cuMemMap,optional"`
	Unmap          function `c:"cuMemUnmap,optional"`
	SetAccess      function `c:"cuMemSetAccess,optional"`

	StreamCreate function `c:"cuStreamCreateWithPriority"`
	StreamFree   function `c:"cuStreamDestroy_v2"`
	StreamQuery  function `c:"cuStreamQuery"`
	StreamWait   function `c:"cuStreamSynchronize,optional"`
	StreamFollow function `c:"cuStreamWaitEvent,optional"`
	StreamWrite  function `c:"cuStreamWriteValue64_v2,optional"`
	Copy         function `c:"cuMemcpyAsync,optional"`
	CopyOnDevice function `c:"cuMemcpyDtoDAsync_v2,optional"`
	Fill         function `c:"cuMemsetD8Async"`
	EventCreate  function `c:"cuEventCreate"`
	EventFree    function `c:"cuEventDestroy_v2"`
	EventRecord  function `c:"cuEventRecord"`
	EventQuery   function `c:"cuEventQuery"`
	EventWait    function `c:"cuEventSynchronize"`
	EventElapsed function `c:"cuEventElapsedTime"`

	CopyRegion        function `c:"cuMemcpy3DAsync_v2,optional"`
	RuntimeCopyRegion function `c:"cudaMemcpy2DAsync,optional"`

	ModuleLoad        function `c:"cuModuleLoadDataEx"`
	ModuleFree        function `c:"cuModuleUnload"`
	GlobalGet         function `c:"cuModuleGetGlobal_v2,optional"`
	FunctionGet       function `c:"cuModuleGetFunction"`
	FunctionAttribute function `c:"cuFuncGetAttribute"`
	FunctionSet       function `c:"cuFuncSetAttribute,optional"`
	FunctionLoad      function `c:"cuFuncLoad,optional"`
	FunctionParam     function `c:"cuFuncGetParamInfo,optional"`
	Launch            function `c:"cuLaunchKernel"`

	LaunchCooperative function `c:"cuLaunchCooperativeKernel,optional"`
	LaunchConfigured  function `c:"cuLaunchKernelEx,optional"`
	ResidentBlocks    function `c:"cuOccupancyMaxActiveBlocksPerMultiprocessor,optional"`
	ResidentClusters  function `c:"cuOccupancyMaxActiveClusters,optional"`

	GraphCreate    function `c:"cuGraphCreate,optional"`
	GraphFree      function `c:"cuGraphDestroy,optional"`
	GraphAddLaunch function `c:"cuGraphAddKernelNode_v2,optional"`
	GraphAddCopy   function `c:"cuGraphAddMemcpyNode,optional"`
	GraphAddFill   function `c:"cuGraphAddMemsetNode,optional"`
	NodeSet        function `c:"cuGraphKernelNodeSetAttribute,optional"`
	ExecCreate     function `c:"cuGraphInstantiateWithFlags,optional"`
	ExecFree       function `c:"cuGraphExecDestroy,optional"`
	ExecUpdate     function `c:"cuGraphExecKernelNodeSetParams_v2,optional"`
	ExecLaunch     function `c:"cuGraphLaunch,optional"`

	CaptureBegin  function `c:"cuStreamBeginCapture_v2,optional"`
	CaptureEnd    function `c:"cuStreamEndCapture,optional"`
	GraphAddChild function `c:"cuGraphAddChildGraphNode,optional"`

	SemaphoreImport function `c:"cuImportExternalSemaphore,optional"`
	SemaphoreFree   function `c:"cuDestroyExternalSemaphore,optional"`
	SemaphoreWait   function `c:"cuWaitExternalSemaphoresAsync,optional"`
	SemaphoreSignal function `c:"cuSignalExternalSemaphoresAsync,optional"`
}

// function is an entry point, or a missing one if its address is 0.
type function struct {
	explain explainer
	name    string
	address uintptr
}

// explainer returns the name of a library's result, and its class if it has one.
type explainer func(result) (name string, class error)

func bind(d *Dialect) (*api, error) {
	a := &api{}
	if lacks := fill(a, d.Library, d.Symbols, a.explain); lacks != "" {
		return nil, fmt.Errorf("%w: %s has no %s, so it is too old or not a %s driver", driver.ErrAbsent, d.Library, lacks, d.API)
	}
	return a, nil
}

// fill sets each function of a table, or returns the first that the library must have and lacks.
func fill(table any, library *Library, symbols map[string]string, explain explainer) (lacks string) {
	for field, value := range reflect.ValueOf(table).Elem().Fields() {
		symbol, optional := strings.CutSuffix(field.Tag.Get("c"), ",optional")
		f := function{explain: explain, name: symbol}
		if own, listed := symbols[symbol]; listed {
			f.name, f.address = own, library.address(own)
		} else if symbols == nil {
			f.address = library.address(symbol)
		}
		if f.address == 0 && !optional {
			return f.name
		}
		value.Set(reflect.ValueOf(f))
	}
	return ""
}

func present(functions ...function) bool {
	for _, f := range functions {
		if f.address == 0 {
			return false
		}
	}
	return true
}

func (a *api) hasVirtualMemory() bool {
	return present(a.Granularity, a.PhysicalCreate, a.PhysicalExport, a.PhysicalFree,
		a.AddressReserve, a.AddressFree, a.Map, a.Unmap, a.SetAccess)
}

func (a *api) hasGraphs() bool {
	return present(a.GraphCreate, a.GraphFree, a.GraphAddLaunch, a.GraphAddCopy, a.GraphAddFill,
		a.ExecCreate, a.ExecFree, a.ExecUpdate, a.ExecLaunch)
}

func (a *api) hasSemaphores() bool {
	return present(a.SemaphoreImport, a.SemaphoreFree, a.SemaphoreWait, a.SemaphoreSignal)
}

// call takes the arguments of [Library.Call].
func (f *function) call(args ...any) error {
	if f.address == 0 {
		return f.missing()
	}
	return f.check(invoke(f.address, args))
}

// later returns the call as a step of an undo list.
func (f *function) later(args ...any) func() error {
	return func() error { return f.call(args...) }
}

const (
	// maxWords is the arguments of cuLaunchKernel, which has the most of the driver's functions.
	maxWords = 11
	// frameWords is those of cublasGemmStridedBatchedEx.
	frameWords = 23
)

// frame makes one thread's calls on the hot paths, without allocating.
type frame struct{ words [frameWords]uintptr }

func (fr *frame) call(f *function, args ...uintptr) error { return f.check(fr.try(f, args...)) }

func (fr *frame) try(f *function, args ...uintptr) result {
	if f.address == 0 {
		return notSupported
	}
	r, _, _ := purego.SyscallN(f.address, fr.words[:copy(fr.words[:], args)]...)
	return result(r)
}

// query reports whether a stream or an event has finished.
func (fr *frame) query(f *function, handle uintptr) (bool, error) {
	r := fr.try(f, handle)
	if r == notReady {
		return false, nil
	}
	return r == success, f.check(r)
}
