package cuda

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/gpuhost/gpuhost/internal/testing/kernels"
	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/standin/rig"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
	"github.com/gpuhost/gpuhost/sdk/cudalike"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// These tests need no GPU. They use the toolkit's NVRTC, or GPUHOST_NVRTC_LIBRARY.

var hopper = cudalike.Target{Major: 9}

func realCompilers(t *testing.T) *compilerSet {
	t.Helper()
	t.Setenv("CUDA_HOME", standin.CUDAToolkit(t))
	s := newCompilerSet(anyVersion)
	if err := s.findAny(); err != nil {
		testenv.Skip(t, "cuda-toolkit", "%v", err)
	}
	return s
}

// compiled is what a real compiler has made.
type compiled struct {
	driver.Compiled
	names   map[string]string
	module  []byte
	symbols []cudalike.Symbol
}

func compileForReal(t *testing.T, src driver.ModuleSource, target cudalike.Target) (c compiled) {
	t.Helper()
	var err error
	c.Compiled, c.names, err = realCompilers(t).compile(src, target)
	if err == nil {
		c.module, c.symbols, err = inspect(c.Code)
	}
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestRealNVRTC(t *testing.T) {
	for target, wantPTX := range map[cudalike.Target]bool{hopper: false, {Major: 99}: true} {
		c := compileForReal(t, driver.ModuleSource{Code: scalars(driver.FormatCUDA)}, target)
		params := named(c.symbols, kernels.Scalars).Signature.Params
		if isPTX(c.module) != wantPTX || len(params) != len(scalarsParams) || (!wantPTX && !slices.Equal(params, scalarsParams)) {
			t.Errorf("for %v: PTX %v, with the parameters %v", target, isPTX(c.module), params)
		}
	}
	own := driver.ModuleSource{Code: scalars(driver.FormatCUDA), Options: []string{"-arch=compute_80", "-default-device"}}
	if !isPTX(compileForReal(t, own, hopper).module) {
		t.Error("the source's own architecture was not used")
	}
}

func TestRealNVRTCNamesTheCause(t *testing.T) {
	for want, src := range map[string]driver.ModuleSource{
		`bad.cu(2): error: identifier "nonsense"`: {Code: []byte("\n__global__ void k() { nonsense; }"), Filename: "bad.cu"},
		`"lost.h"`:     {Code: []byte("#include <lost.h>")},
		"--no-such":    {Code: []byte(" "), Options: []string{"--no-such"}},
		`"lost" is un`: {Code: []byte(" "), Entries: []string{"lost<int>"}},
	} {
		_, _, err := realCompilers(t).compile(src, hopper)
		wantError(t, err, driver.ErrCompile, want)
	}
}

func TestRealNVRTCTakesTheStandardHeaders(t *testing.T) {
	testenv.Long(t)
	const vendor = `
		#include <cuda.h>
		#include <cuda_runtime.h>
		#include <cuda_fp16.h>
		#include <cuda_bf16.h>
		#include <cooperative_groups.h>
		#include <cooperative_groups/reduce.h>
		#include <cub/block/block_reduce.cuh>
	`
	standard := string(rig.StandardHeaders)
	compileForReal(t, driver.ModuleSource{Code: []byte(standard + vendor)}, hopper)
	c := compileForReal(t, driver.ModuleSource{Code: []byte(vendor + standard)}, hopper)
	if !slices.ContainsFunc(c.Inputs, func(path string) bool { return filepath.Base(path) == versionHeader }) {
		t.Errorf("the inputs are %q", c.Inputs)
	}

	alone := realCompilers(t)
	alone.loaded[0].toolkit = func() toolkit { return toolkit{} }
	if _, _, err := alone.compile(driver.ModuleSource{Code: rig.StandardHeaders}, hopper); err != nil {
		t.Errorf("without a toolkit: %v", err)
	}
	_, _, err := alone.compile(driver.ModuleSource{Code: []byte(vendor)}, hopper)
	wantError(t, err, driver.ErrCompile, "CUDA_HOME")
}

func TestRealNVRTCFindsIncludesInOrder(t *testing.T) {
	dir, folder := t.TempDir(), t.TempDir()
	t.Chdir(t.TempDir())
	for path, text := range map[string]string{
		"b.h": "#error", dir + "/a.h": "+ 1", dir + "/m.h": "#error", folder + "/a.h": "+ 10", folder + "/b.h": "+ 100",
		folder + "/limits.h": `#include "math.h"`, folder + "/math.h": "+ 1000",
	} {
		if err := os.WriteFile(path, []byte(text+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	compileForReal(t, driver.ModuleSource{
		Code: []byte("\ufeffstatic_assert(TOTAL ==\n" + `#include "a.h"
			#include <a.h>
			#include "b.h"
			#include <limits.h>
			#include "./m.h"
			, "");`),
		Defines: map[string]string{"TOTAL": "11112"}, Dir: dir, Include: []string{folder},
		Headers: map[string][]byte{
			"m.h": []byte(`#include "lib/n.h"`), "lib/n.h": []byte(`#include "o.h"`), "lib/o.h": []byte("#include \"a.h\"\n+ 10000"),
		},
	}, hopper)
}

const cppSource = `
	#include <cuda_fp16.h>
	#include <cooperative_groups.h>
	struct Terms { float a; char b; double *p; };
	namespace n { __constant__ float table[4]; }
	template <class T> __global__ void apply(T *x, Terms t, __half h, bool b, short s) { *x = n::table[b] + t.a + float(h) + s; }
	template <class T> __global__ void apply(T *x) { *x = 0; }
	extern "C" __global__ void waits() { cooperative_groups::this_grid().sync(); }
	extern "C" __global__ void ranks(int *x) { *x = cooperative_groups::this_grid().thread_rank(); }
`

func TestRealNVRTCMakesATemplatesInstance(t *testing.T) {
	testenv.Long(t)
	const entry = "apply<float>(float*, Terms, __half, bool, short)"
	// With -G the wait for the grid is in a function of its own.
	for _, options := range [][]string{nil, {"-G"}} {
		c := compileForReal(t, driver.ModuleSource{Code: []byte(cppSource), Options: options, Entries: []string{entry, "waits"}}, hopper)
		want := []driver.Param{pointer, {Size: 16}, {Size: 2}, {Kind: driver.ParamInteger, Size: 1}, {Kind: driver.ParamInteger, Size: 2}}
		if got := named(c.symbols, c.names[entry]).Signature.Params; !slices.Equal(got, want) {
			t.Errorf("the parameters are %v, want %v", got, want)
		}
		if !named(c.symbols, "waits").Cooperative || named(c.symbols, "ranks").Cooperative {
			t.Errorf("with %q, the wrong kernels are cooperative", options)
		}
	}
}

// fatbinOf is a fatbin of one part, which is packed as the flags say.
func fatbinOf(t *testing.T, code []byte, flags uint64) []byte {
	t.Helper()
	packed := code
	switch flags {
	case packedByLZ4:
		packed = make([]byte, lz4.CompressBlockBound(len(code)))
		n, err := lz4.CompressBlock(code, packed, nil)
		if err != nil {
			t.Fatal(err)
		}
		packed = packed[:n]
	case packedByZstd:
		encoder, _ := zstd.NewWriter(nil)
		packed = encoder.EncodeAll(code, nil)
	}
	header, _ := binary.Append(nil, binary.LittleEndian, fatbinPart{
		HeaderSize: 64, Size: uint64(len(packed)), PackedSize: uint32(len(packed)), Flags: flags, PlainSize: uint64(len(code)),
	})
	return slices.Concat(binary.LittleEndian.AppendUint64([]byte(fatbinMagic+"\x01\x00\x10\x00"), uint64(len(header)+len(packed))), header, packed)
}

func TestNamesAreReadFromRealBinaries(t *testing.T) {
	testenv.Long(t)
	cubin := compileForReal(t, driver.ModuleSource{Code: []byte(cppSource)}, hopper).module
	for i, image := range [][]byte{cubin, fatbinOf(t, cubin, 0), fatbinOf(t, cubin, packedByLZ4), fatbinOf(t, cubin, packedByZstd)} {
		_, symbols, err := inspect(image)
		if err != nil || named(symbols, "ranks").Name == "" || named(symbols, "ranks").Variable || !named(symbols, "_ZN1n5tableE").Variable {
			t.Errorf("image %d lacks a kernel or a variable: %v", i, err)
		}
		for at := 16; at < 128; at++ { // Damaged headers must not make the plugin panic.
			damaged := slices.Clone(image)
			damaged[at] ^= 0x80
			_, _, _ = inspect(damaged)
		}
	}
}

// The stand-in cannot run a cubin, but only a whole one gets as far as the driver.
func TestARealCubinPassesTheLengthCheck(t *testing.T) {
	const source = `extern "C" __global__ void k(int *x) { __shared__ volatile int s[8192]; s[*x] = 1; *x = s[1]; }`
	c := compileForReal(t, driver.ModuleSource{Code: []byte(source)}, hopper)
	controls := standin.Attach(t, standin.CUDA(t))
	if err := rig.Run(New(), func(r *rig.Rig) {
		for i, image := range [][]byte{c.module[:len(c.module)/2], c.Code, c.module} {
			_, err := r.Device.(driver.KernelLoader).Load(image, "k")
			if calls := controls.Calls("cuModuleLoadDataEx"); calls != i {
				t.Errorf("image %d: %d loads, %v", i, calls, err)
			}
		}
	}); err != nil {
		t.Fatal(err)
	}
}
