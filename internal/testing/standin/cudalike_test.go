package standin

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/ebitengine/purego"
)

// The compiler refuses a definition that differs from the header's prototype.
func TestEntryPointsHaveTheVendorsPrototypes(t *testing.T) {
	build := func(t *testing.T, h Headers, hip int) {
		t.Helper()
		flags := []string{"-DVENDOR_HEADERS", fmt.Sprint("-DHIP=", hip), "-w", "-I", h.folder}
		Build(t, cudalikeSources(t), "library.so", slices.Concat(driverSources, compilerSources, flags)...)
	}
	t.Run("cuda", func(t *testing.T) { build(t, CUDAMathHeaders(t), 0) })
	t.Run("hip", func(t *testing.T) {
		h := HIPHeaders(t)
		if !h.Holds("HIP_VERSION_MAJOR == 5") {
			t.Skip("the stand-in follows the spelling of HIP 5's headers")
		}
		build(t, h, 602)
	})
}

func TestCUDAReportsMisuseAndLeaks(t *testing.T) {
	env := CUDA(t)
	Attach(t, env)
	library, err := purego.Dlopen(os.Getenv("GPUHOST_CUDA_LIBRARY"), purego.RTLD_NOW)
	if err != nil {
		t.Fatal(err)
	}
	var (
		initialize, release, setCurrent, free func(uintptr) int32
		retain, alloc                         func(*uintptr, uintptr) int32
		context, pointer                      uintptr
	)
	for name, fn := range map[string]any{
		"cuInit": &initialize, "cuDevicePrimaryCtxRetain": &retain, "cuDevicePrimaryCtxRelease_v2": &release,
		"cuCtxSetCurrent": &setCurrent, "cuMemAlloc_v2": &alloc, "cuMemFree_v2": &free,
	} {
		purego.RegisterLibFunc(fn, library, name)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	initialize(0)
	retain(&context, 0)
	alloc(&pointer, 16)
	setCurrent(context)
	alloc(&pointer, 16)
	free(pointer + 1)
	release(0)

	path := filepath.Join(os.Getenv("GPUHOST_STANDIN_DIR"), "violations")
	report, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"cuMemAlloc_v2: no device is current", "cuMemFree_v2: needs", "leaked 1 of kind allocation"} {
		if !strings.Contains(string(report), want) {
			t.Errorf("the report lacks %q:\n%s", want, report)
		}
	}
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
}
