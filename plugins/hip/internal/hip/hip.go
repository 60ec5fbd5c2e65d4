// Package hip adapts libamdhip64, hiprtc, hipBLAS and hipFFT of ROCm 5, 6 and 7 to package cudalike.
package hip

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/gpuhost/gpuhost/sdk"
	"github.com/gpuhost/gpuhost/sdk/cudalike"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// New returns the backend.
func New() driver.Backend { return Extended(nil) }

// Extended returns the backend with some further operations.
func Extended(operations []cudalike.Operation) driver.Backend {
	return cudalike.New(func() (cudalike.Dialect, error) {
		dialect, err := load()
		dialect.Operations = operations
		return dialect, err
	})
}

// version is as hipRuntimeGetVersion gives it.
type version int32

const (
	minorStep version = 100_000
	majorStep version = 10_000_000

	oldest         = 5*majorStep + 2*minorStep
	cooperatesFrom = 5*majorStep + 5*minorStep
	exportsFrom    = 6*majorStep + 2*minorStep
	// ROCm 6.4.0 and 6.4.1 call themselves 6.4.43482 and 6.4.43483.
	rocm642 = 6*majorStep + 4*minorStep + 43484
	// unknownFrom is the first version whose structures have not been checked.
	unknownFrom = 8 * majorStep
)

func (v version) major() int { return int(v / majorStep) }

func (v version) String() string { return fmt.Sprintf("HIP %d.%d", v.major(), v%majorStep/minorStep) }

func (v version) check(library string) error {
	if v < oldest || v >= unknownFrom {
		return fmt.Errorf("%w: %s is %v, but the plugin needs at least %v and less than %v", driver.ErrAbsent, library, v, oldest, unknownFrom)
	}
	return nil
}

// virtualMemoryFault says what is wrong with a release's virtual memory, if anything is.
// No probe at the start could show a leak, as other programs change what is free.
func (v version) virtualMemoryFault() string {
	switch release := v - v%minorStep; {
	case v < exportsFrom:
		return fmt.Sprintf("%v cannot export it", v)
	case release == exportsFrom, release == rocm642-rocm642%minorStep && v < rocm642:
		return "ROCm 6.2, 6.4.0 and 6.4.1 never free it; use 6.3, or 6.4.2 or later"
	}
	return ""
}

// candidates lists the loader's own search for each name, then ROCm's folders.
func candidates(names ...string) []string {
	all := slices.Clone(names)
	for _, folder := range rocmFolders() {
		for _, name := range names {
			all = append(all, filepath.Join(folder, name))
		}
	}
	return all
}

func rocmFolders() (folders []string) {
	for _, root := range []string{os.Getenv("ROCM_PATH"), "/opt/rocm"} {
		if filepath.IsAbs(root) {
			folders = append(folders, filepath.Join(root, "lib"))
		}
	}
	return folders
}

var (
	knownNames = []string{"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"}
	// newerNames are looked for too, so that a refusal can name what is there.
	newerNames = []string{"libamdhip64.so.8", "libamdhip64.so.9", "libamdhip64.so.10"}
)

func loadRuntime() (*cudalike.Library, version, error) {
	names := slices.Concat(candidates(knownNames...), candidates(newerNames...), candidates("libamdhip64.so"))
	library, err := cudalike.Load("GPUHOST_HIP_LIBRARY", names...)
	if err != nil {
		return nil, 0, fmt.Errorf("%w; install ROCm's HIP runtime, or name its libamdhip64 in GPUHOST_HIP_LIBRARY", err)
	}
	var v version
	if err := library.Call("hipRuntimeGetVersion", &v); err != nil {
		return nil, 0, fmt.Errorf("%w: %s does not tell its version: %s", driver.ErrAbsent, library, err.Error())
	}
	return library, v, v.check(library.Path())
}

// isMapped asks for the range of an address. With XNACK, one that HIP does not know lies in a range of all memory.
func isMapped(library *cudalike.Library, address uint64, size int64) bool {
	var base, length uint64
	return library.Call("hipMemGetAddressRange", &base, &length, address) == nil && base == address && length == uint64(size)
}

func load() (cudalike.Dialect, error) {
	library, v, err := loadRuntime()
	if err != nil {
		return cudalike.Dialect{}, err
	}
	compiler := findCompiler(library, v)
	formats := []driver.KernelFormat{driver.FormatCodeObject}
	if compiler.missing == nil {
		formats = append(formats, driver.FormatHIP)
	} else {
		sdk.Logger().Debug("HIP C cannot be compiled", "reason", compiler.missing)
	}
	return cudalike.Dialect{
		Library:       library,
		API:           "hip",
		Driver:        v.String(),
		Symbols:       symbols(v),
		Attributes:    attributes(v),
		Handle:        driver.DMABuf,
		BorrowsFDs:    true,
		Formats:       formats,
		Compiler:      compiler.describe,
		CompileModule: compiler.compile,
		InspectModule: inspect,
		BLAS:          blasLibrary(v),
		FFT:           fftLibrary(),

		NoVirtualMemory: v.virtualMemoryFault(),
		UnmapWaits:      true, // It goes through the null stream, which shares a hardware queue with others.
		IsMapped:        func(address uint64, size int64) bool { return isMapped(library, address, size) },
	}, nil
}
