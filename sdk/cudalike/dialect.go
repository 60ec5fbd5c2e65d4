// Package cudalike is a whole backend for any library that follows CUDA's
// driver API: memory and its sharing, streams, kernels, graphs, semaphores
// and operations.
// An adapter loads the library and says in a [Dialect] how it differs.
//
// Everything here is named as cuda.h names it. A feature whose functions or
// attributes the library lacks is left out of the device's capabilities.
package cudalike

import "github.com/gpuhost/gpuhost/sdk/driver"

// Dialect describes a library. It may gain fields, so fill it by name.
type Dialect struct {
	// Library is the loaded driver.
	Library *Library
	// API is the [driver.Handle.API] of exported memory.
	API string
	// Driver is the [driver.DeviceInfo.Driver] of every device.
	Driver string

	// Symbols maps CUDA's symbols, such as "cuMemAlloc_v2", to the library's
	// functions of the same shape. What it does not list is not called; nil
	// means CUDA's own names. A library without contexts lists cudaSetDevice,
	// cudaDeviceReset, cudaMemcpyAsync and cudaGetErrorName of the runtime API,
	// and cudaMemcpy2DAsync if it has that.
	Symbols map[string]string
	// Attributes maps values of CUdevice_attribute to the library's. What it
	// does not list is 0; nil means CUDA's own numbers.
	Attributes map[int]int

	// Handle is what the library's descriptors of device memory are.
	Handle driver.HandleKind
	// BorrowsFDs says that importing external memory leaves the descriptor to
	// the caller, who keeps it open meanwhile. CUDA takes it over.
	BorrowsFDs bool
	// NoVirtualMemory is why this library's virtual memory is not used, if it is not.
	NoVirtualMemory string
	// UnmapWaits says that unmapping virtual memory can wait for other streams,
	// so that it is put off while the device is busy.
	UnmapWaits bool
	// IsMapped is for a library whose cuMemMap can fail in silence, and whose
	// cuMemUnmap then crashes. It is asked when cuMemSetAccess has failed.
	IsMapped func(address uint64, size int64) bool

	// Formats are the kernel formats that the library takes. With any, the
	// dialect has the next three functions, or else Compile and Inspect.
	Formats []driver.KernelFormat
	// Compiler is [driver.ModuleLoader.Compiler]. The target device is current.
	Compiler func(Target) string
	// CompileModule is [driver.ModuleLoader.CompileModule]. It also returns the
	// names from [Library.CompileModule], which the engine keeps with the image.
	// The target device is current.
	CompileModule func(driver.ModuleSource, Target) (image driver.Compiled, names map[string]string, err error)
	// InspectModule returns the part of an image that the library loads, and
	// those of its symbols that it can read. The library takes no length, so it
	// must refuse what is cut short, unless that is text or a plain ELF file.
	InspectModule func(image []byte) (module []byte, symbols []Symbol, err error)

	// Compile is [driver.KernelLoader.Compile], the short form of CompileModule.
	// With it, a device refuses options for the compiler and has no globals.
	Compile func(code []byte, filename string, target Target) (image []byte, err error)
	// Inspect is the short form of InspectModule. It returns the Known and
	// Params of one entry point.
	Inspect func(image []byte, entry string) (module []byte, sig driver.Signature, err error)

	// BLAS and FFT serve the operations "matmul" and "fft". With nil there is no such operation.
	BLAS, FFT *MathLibrary
	// Operations are further ones. One named "matmul" or "fft" takes the library's place.
	Operations []Operation
}

func (d *Dialect) hasModules() bool { return d.InspectModule != nil }

// Symbol is a kernel or a variable of a module.
type Symbol struct {
	// Name is the one that the library knows, so it is mangled in C++.
	Name     string
	Variable bool
	// Signature has a kernel's Known, Params and Threads, as far as its code tells.
	Signature driver.Signature
	// Cooperative says that the kernel waits for its whole grid.
	Cooperative bool
}

// Target describes the device that a kernel is compiled for.
type Target struct {
	// Major and Minor are its compute capability.
	Major, Minor int
}

// New returns the backend. It calls load once, when its devices are listed; an
// error that wraps [driver.ErrAbsent] says what to install.
func New(load func() (Dialect, error)) driver.Backend {
	return &backend{load: load, fusion: defaultFusion}
}
