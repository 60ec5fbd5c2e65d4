package standin

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

//go:embed cudalike
var cudalikeFiles embed.FS

var (
	driverSources = []string{
		"blas.c", "calls.c", "device.c", "fft.c", "graph.c", "launch.c", "memory.c", "module.c", "region.c", "stream.c", "sync.c", "virtual.c",
	}
	compilerSources = []string{"rtc.c", "translate.c"}
)

// NoDevice is an entry for the environment that makes CUDA or HIP find no device.
const NoDevice = "GPUHOST_STANDIN_NO_DEVICE=1"

// Results that a call of CUDA or HIP can be made to return.
const (
	InvalidValue   = 1
	OutOfMemory    = 2
	IllegalAddress = 700 // sticky: every later call returns it too
	Unknown        = 999
)

// AnyCall stands for every call but the queries, whose number depends on timing.
const AnyCall = "*"

// Fail returns an entry for the environment that makes the nth call of a CUDA
// or HIP function, counted from 1 in each process, return a result.
func Fail(call string, nth, result int) string {
	return fmt.Sprintf("GPUHOST_STANDIN_FAIL=%s:%d:%d", call, nth, result)
}

// CUDA returns the environment that puts the cuda plugin on stand-ins for
// libcuda, NVRTC, cuBLAS and cuFFT, with two devices of 2 GiB. The test fails if a
// process breaks a rule of the API, or closes a device and leaves something open. Call
// it before opening the runtime, so that the check runs after that has closed.
//
// Kernels are C with CUDA's qualifiers and index variables: no templates, shared
// memory or barriers. PTX does not run. As with the real driver, loading a
// kernel waits for all work on its device.
func CUDA(t testing.TB) []string {
	t.Helper()
	library := buildCUDALike(t, "libcuda.so.1", 0, driverSources, compilerSources)
	return append(naming(library, "CUDA", "NVRTC", "CUBLAS", "CUFFT"), workFolder(t))
}

// HIP is [CUDA] for the hip plugin. The version is "5.2", "6.2", "6.3", "7.1" or "8.0".
// Like the real one, its hipMemMap reports success when it has been made to fail.
func HIP(t testing.TB, version string) []string {
	t.Helper()
	number, ok := map[string]int{"5.2": 502, "6.2": 602, "6.3": 603, "7.1": 701, "8.0": 800}[version]
	if !ok {
		t.Fatalf("there is no stand-in for HIP %s", version)
	}
	if number < 600 { // The compiler is part of the runtime.
		library := buildCUDALike(t, "libamdhip64.so", number, driverSources, compilerSources)
		return append(naming(library, "HIP", "HIPBLAS", "HIPFFT"), "GPUHOST_HIPRTC_LIBRARY=", workFolder(t))
	}
	return slices.Concat(
		naming(buildCUDALike(t, "libamdhip64.so", number, driverSources), "HIP", "HIPBLAS", "HIPFFT"),
		naming(buildCUDALike(t, "libhiprtc.so", number, compilerSources), "HIPRTC"),
		[]string{workFolder(t)},
	)
}

// naming returns the entries that name one file as each of some libraries.
func naming(path string, libraries ...string) (env []string) {
	for _, library := range libraries {
		env = append(env, "GPUHOST_"+library+"_LIBRARY="+path)
	}
	return env
}

func cudalikeSources(t testing.TB) fs.FS {
	t.Helper()
	sources, err := fs.Sub(cudalikeFiles, "cudalike")
	if err != nil {
		t.Fatal(err)
	}
	return sources
}

func buildCUDALike(t testing.TB, name string, hip int, args ...[]string) string {
	t.Helper()
	return buildShared(t, cudalikeSources(t), name, append(slices.Concat(args...), fmt.Sprint("-DHIP=", hip))...)
}

// workFolder returns the entry that names where a stand-in compiles kernels and
// reports violations.
func workFolder(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	prelude, err := fs.ReadFile(cudalikeSources(t), "prelude.h")
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "prelude.h"), prelude, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if report, err := os.ReadFile(filepath.Join(dir, "violations")); err == nil {
			t.Errorf("the stand-in driver was misused:\n%s", report)
		} else if !errors.Is(err, fs.ErrNotExist) {
			t.Error(err)
		}
	})
	return "GPUHOST_STANDIN_DIR=" + dir
}
