package hip

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/standin/rig"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
	"github.com/gpuhost/gpuhost/sdk/cudalike"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// These tests need no GPU. They use the installed HIP, or GPUHOST_HIP_LIBRARY.

func realRuntime(t *testing.T) (*cudalike.Library, version) {
	t.Helper()
	library, v, err := loadRuntime()
	if err != nil {
		testenv.Skip(t, "hip-runtime", "%v", err)
	}
	t.Log(v, "in", library)
	return library, v
}

func TestRealLibraryHasEverySymbol(t *testing.T) {
	library, v := realRuntime(t)
	for _, symbol := range slices.AppendSeq([]string{"hipGetDevice", "hipMemGetAddressRange", propertiesOf(v).symbol}, maps.Values(symbols(exportsFrom))) {
		if !library.Has(symbol) && (v >= cooperatesFrom || symbol != "hipModuleLaunchCooperativeKernel") {
			t.Errorf("%s has no %s", library, symbol)
		}
	}
}

func TestRealLibraryIsAbsentWithoutADevice(t *testing.T) {
	realRuntime(t)
	if _, err := os.Stat("/dev/kfd"); err == nil {
		t.Skip("this machine has AMD's kernel driver")
	}
	if _, err := New().Devices(); !errors.Is(err, driver.ErrAbsent) || !strings.Contains(err.Error(), "hipInit: hipError") {
		t.Errorf("got %v, want ErrAbsent and its reason", err)
	}
}

func compileForReal(t *testing.T, src driver.ModuleSource) (driver.Compiled, map[string]string, error) {
	t.Helper()
	c := findCompiler(realRuntime(t))
	c.architecture = func() (string, error) { return "gfx90a:sramecc+:xnack-", nil } // There may be no device.
	return c.compile(src, cudalike.Target{})
}

var buffer = driver.Param{Kind: driver.ParamPointer, Size: 8}

func TestRealCompilerBuildsTheDemo(t *testing.T) {
	for _, name := range []string{"blur", "edges"} {
		source, err := os.ReadFile(filepath.Join("../../../../examples/demo/kernels", name+".cu"))
		if err != nil {
			t.Fatal(err)
		}
		image, _, err := compileForReal(t, driver.ModuleSource{Code: source})
		if err != nil {
			t.Fatal(err)
		}
		got, want := symbolIn(t, image.Code, name).Signature.Params, []driver.Param{buffer, buffer, {Size: 4}, {Size: 4}}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %+v, want %v", name, got, want)
		}
	}
	for code, want := range map[string]string{"\n__global__ void k() { nonsense; }": "bad.cu:2:", `#include "lost.h"`: "lost.h"} {
		_, _, err := compileForReal(t, driver.ModuleSource{Code: []byte(code), Filename: "bad.cu"})
		if !errors.Is(err, driver.ErrCompile) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v", code, err)
		}
	}
}

func TestRealCompilerNeedsNoFolderOrNamesTMPDIR(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "gone"))
	_, _, err := compileForReal(t, driver.ModuleSource{Code: []byte("__global__ void k() {}")})
	if t.Log(err); err != nil && !strings.Contains(err.Error(), "set TMPDIR") {
		t.Error("the error does not name TMPDIR")
	}
}

func TestRealCompilerTakesTheStandardHeaders(t *testing.T) {
	if _, _, err := compileForReal(t, driver.ModuleSource{Code: rig.StandardHeaders}); err != nil {
		t.Error(err)
	}
}

func TestRealCompilerMakesATemplatesInstance(t *testing.T) {
	const entry = "n::apply<__half, unsigned int>"
	image, names, err := compileForReal(t, driver.ModuleSource{
		Code: []byte(`#include <hip/hip_runtime.h>
			#include <hip/hip_fp16.h>
			#include "lib/terms.h"
			namespace n {
			__constant__ float table[SIZE];
			template <class T, class N> __global__ void apply(T *x, Terms t, bool b, N i) { *x = T(table[i] * t.a + b); }
			}`),
		Defines: map[string]string{"SIZE": "2 + 2"},
		Headers: map[string][]byte{
			"lib/terms.h": []byte("#include \"empty.h\"\nstruct Terms { float a; char b[300]; };"), "lib/empty.h": nil,
		},
		Options: []string{"-O1"},
		Entries: []string{entry, "n::table"},
	})
	if err != nil {
		t.Fatal(err)
	}
	got, want := symbolIn(t, image.Code, names[entry]).Signature.Params, []driver.Param{buffer, {Size: 304}, {Size: 1}, {Size: 4}}
	if !slices.Equal(got, want) || !symbolIn(t, image.Code, "_ZN1n5tableE").Variable {
		t.Errorf("the parameters are %v, want %v and a variable", got, want)
	}
	if _, err := os.Stat(image.Inputs[0]); err != nil || !filepath.IsAbs(image.Inputs[0]) {
		t.Errorf("the compiler is given as %s: %v", image.Inputs[0], err)
	}
}

func TestRealHeadersHaveTheAttributesAndProperties(t *testing.T) {
	headers, p := standin.HIPHeaders(t), propertiesOf5
	newer := headers.Holds("HIP_VERSION_MAJOR >= 6")
	if newer {
		p = propertiesOf6
	}
	claims := map[string]int{"sizeof(hipDeviceProp_t)": p.size, "offsetof(hipDeviceProp_t, gcnArchName)": p.architecture}
	for _, a := range attributeTable {
		if a.from == oldest || newer {
			claims["hipDeviceAttribute"+a.name] = a.hip
		}
	}
	headers.Compare(t, claims)
}
