package cuda

import (
	"encoding/binary"
	"errors"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/kernels"
	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/standin/rig"
	"github.com/gpuhost/gpuhost/sdk/cudalike"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

var (
	pointer = driver.Param{Kind: driver.ParamPointer, Size: 8}
	integer = driver.Param{Kind: driver.ParamInteger, Size: 4}
	float   = driver.Param{Kind: driver.ParamFloat, Size: 4}
	double  = driver.Param{Kind: driver.ParamFloat, Size: 8}

	scalarsParams = []driver.Param{pointer, integer, pointer, float, double, integer, pointer, pointer}
)

func scalars(format driver.KernelFormat) []byte {
	src, _ := kernels.InFormat(format, kernels.Scalars)
	return src.Code
}

// named returns the zero value for a name that is not there.
func named(symbols []cudalike.Symbol, name string) cudalike.Symbol {
	if i := slices.IndexFunc(symbols, func(s cudalike.Symbol) bool { return s.Name == name }); i >= 0 {
		return symbols[i]
	}
	return cudalike.Symbol{}
}

func TestSymbolsOfPTX(t *testing.T) {
	got := symbolsOfPTX([]byte(`.version 8.0
		.visible .const .align 4 .b8 table[8] = {1, 2};
		.global .attribute(.managed) .align 8 .v2 .u32 pair;
		.extern .shared .align 16 .b8 scratch[];
		.func (.param .b32 r) abort() { trap; }
		.func wait(.param .u64 .ptr .global p) { mov.u32 %r1, %envreg1; { call.uni (r), abort, (); } }
		.entry waits() .reqntid 128 { call.uni wait, (p); }
		.entry asks() .reqntid 8, 4, 2 { mov.u32 %r1, %envreg1; }
		.entry traps() .maxntid 64, 1, 1 { mov.u32 %r1, %envreg10; ld.global.u32 r, [pair]; trap; }`))
	want := []cudalike.Symbol{
		{Name: "table", Variable: true},
		{Name: "pair", Variable: true},
		{Name: "waits", Signature: driver.Signature{Known: true, Threads: driver.Dim{X: 128, Y: 1, Z: 1}}, Cooperative: true},
		{Name: "asks", Signature: driver.Signature{Known: true, Threads: driver.Dim{X: 8, Y: 4, Z: 2}}},
		{Name: "traps", Signature: driver.Signature{Known: true}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestSignatureOfPTX(t *testing.T) {
	for _, c := range []struct {
		ptx   string
		known bool
		want  []driver.Param
	}{
		{strings.ReplaceAll(string(scalars(driver.FormatPTX)), "scalars", "k"), true, scalarsParams},
		{".entry k() {}", true, nil},
		{".entry k\n{ call f(a); }", true, nil},
		{".entry k2(.param .f32 a) {} .entry k(.param .s32 a) {}", true, []driver.Param{integer}},
		{"// .entry k(.param .f32 a)\n.entry k(/* ), */ .param .f64 a // x,\n) {}", true, []driver.Param{double}},
		{`.file 1 "/*" .entry k(.param .u64 .ptr .global .align 16 a) {} /**/`, true, []driver.Param{pointer}},
		{".entry k(.param .align 4 .b8 a[12], .param .b32 b) {}", true, []driver.Param{{Size: 12}, {Size: 4}}},
		{".entry k(.param .u8 a) {}", true, []driver.Param{{Kind: driver.ParamInteger, Size: 1}}},
		{".entry k(.param .b64 .ptr .align 1 a, .param .b16 b) {}", true, []driver.Param{pointer, {Size: 2}}},
		{".entry k(.param .u32 a); .entry k(.param .u32 a) .pragma \"nounroll\"; {}", true, []driver.Param{integer}},
		{".entry k(.param .texref a) {}", false, nil},
		{".entry other() {}", false, nil},
	} {
		if got := named(symbolsOfPTX([]byte(c.ptx)), "k").Signature; got.Known != c.known || !slices.Equal(got.Params, c.want) {
			t.Errorf("%s\ngives %+v, want %v", c.ptx, got, c.want)
		}
	}
}

func TestPTXIsToldFromSource(t *testing.T) {
	for code, want := range map[string]bool{
		string(scalars(driver.FormatPTX)):    true,
		"/* a **/ \n.version 8.0":            true,
		string(scalars(driver.FormatCUDA)):   false,
		"// .version 8.0\nint a;":            false,
		"/* a */ int a; /* b */ .version = ": false,
	} {
		if isPTX([]byte(code)) != want {
			t.Errorf("isPTX(%q) is not %v", code, want)
		}
	}
}

func TestCutImagesAreRefused(t *testing.T) {
	fatbin := append(binary.LittleEndian.AppendUint64([]byte(fatbinMagic+"\x01\x00\x10\x00"), 4), "body"...)
	for _, image := range [][]byte{fatbin, pair([]byte("\x7fELF body"), nil)} {
		for size := range len(image) + 1 {
			if _, _, err := inspect(image[:size]); errors.Is(err, driver.ErrCompile) != (size < len(image)) {
				t.Errorf("%q gives %v", image[:size], err)
			}
		}
	}
}

func TestWithoutNVRTCOnlySourceIsRefused(t *testing.T) {
	standin.Attach(t, append(standin.CUDA(t), "GPUHOST_NVRTC_LIBRARY="+filepath.Join(t.TempDir(), "none")))
	if err := rig.Run(New(), func(r *rig.Rig) {
		if slices.Contains(r.Caps.KernelFormats, driver.FormatCUDA) {
			t.Error("CUDA C is claimed")
		}
		loader := r.Device.(driver.KernelLoader)
		_, err := loader.Compile(scalars(driver.FormatCUDA), "")
		if !errors.Is(err, driver.ErrUnsupported) || errors.Is(err, driver.ErrAbsent) || !strings.Contains(err.Error(), "GPUHOST_NVRTC_LIBRARY") {
			t.Errorf("source gives %v", err)
		}
		_, err = loader.Compile(scalars(driver.FormatPTX), "")
		r.Check(err)
	}); err != nil {
		t.Fatal(err)
	}
}

func onStandIn(t *testing.T, scenario func(*rig.Rig)) {
	t.Helper()
	standin.Attach(t, standin.CUDA(t))
	if err := rig.Run(New(), scenario); err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, class error, part string) {
	t.Helper()
	if !errors.Is(err, class) || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v; want %q with %q", err, class, part)
	}
}

// The stand-in compiles C, so its kernels spell out what C++ would call them.
func TestCppNamesReachTheirKernels(t *testing.T) {
	onStandIn(t, func(r *rig.Rig) {
		m := r.Module(driver.ModuleSource{Entries: []string{"set<float>", "set"}, Code: []byte(`
			__global__ void _Z3setPj(unsigned *x) { *x = 1; }
			__global__ void _Z3setPi(int *x) { *x = 2; }
			__global__ void set_float_(unsigned *x) { *x = 3; }`)})
		word := r.Alloc(driver.MappedMemory, "")
		for entry, want := range map[string]uint32{"set(unsigned *)": 1, "set(int*)": 2, "set< float >": 3} {
			r.Launch([]driver.Launch{r.LaunchOf(m, entry, driver.KernelOptions{}, word)})
			r.Expect(word, want)
		}
		_, err := m.Kernel(driver.KernelRequest{Entry: "set"})
		wantError(t, err, driver.ErrInvalid, `"set(int*)", "set(unsigned int*)"`)
		_, err = m.Kernel(driver.KernelRequest{Entry: "get"})
		wantError(t, err, driver.ErrCompile, `it has "set(int*)"`)
		_, err = m.Kernel(driver.KernelRequest{Entry: "set<int>"})
		wantError(t, err, driver.ErrCompile, "among the source's entries")
	})
}

func TestCompiledCodeTakesNoOptions(t *testing.T) {
	onStandIn(t, func(r *rig.Rig) {
		_, err := r.Device.(driver.ModuleLoader).CompileModule(driver.ModuleSource{Code: scalars(driver.FormatPTX), Options: []string{"-DA"}})
		wantError(t, err, driver.ErrInvalid, "compiled already")
	})
}
