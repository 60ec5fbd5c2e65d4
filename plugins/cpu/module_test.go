package cpu

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

func loadModule(t testing.TB, d *device, src driver.ModuleSource) *module {
	t.Helper()
	m := must(d.LoadModule(must(d.CompileModule(src))(t).Code))(t)
	t.Cleanup(func() { check(t, m.Close()) })
	return m.(*module)
}

// result returns what a module's kernel writes to its only argument.
func result(t *testing.T, d *device, m *module, entry string) uint32 {
	t.Helper()
	out := alloc(t, d, 4)
	launch(t, must(m.Kernel(driver.KernelRequest{Entry: entry}))(t), row(1), buffer(out))
	return word(out, 0)
}

func TestHeadersAreFoundInOrder(t *testing.T) {
	d, root := openDevice(t), filepath.Join(t.TempDir(), "a b#$,")
	t.Setenv("TMPDIR", t.TempDir())
	check(t, os.WriteFile(filepath.Join(os.TempDir(), "d.h"), []byte("#error a stranger's file"), 0o600))
	check(t, writeFiles(root, map[string][]byte{
		"x/dir/a.h": []byte("#define A 9"), "first/a.h": []byte("#define A 9"),
		"x/dir/b.h": []byte("#define B 2"), "first/b.h": []byte("#define B 9"),
		"first/c.h": []byte("#define C 3"), "second/c.h": []byte("#define C 9"),
		"d.h": []byte("#define D 4"),
	}))
	src := driver.ModuleSource{
		Code: []byte(`
#include "sub/all.h"
#include "b.h"
#include <c.h>
#include "../../d.h"
NOTHING void k(void *b, int *out) { *out = A * 10000 + B * 1000 + C * 100 + D * 10 + E; }`),
		Defines: map[string]string{"E": "(2 + 3)", "NOTHING": ""},
		Headers: map[string][]byte{"sub/all.h": []byte(`#include "a.h"`), "a.h": []byte("#define A 1")},
		Dir:     root + "/x/dir",
		Include: []string{root + "/first", root + "/second"},
	}
	if got := result(t, d, loadModule(t, d, src), "k"); got != 12345 {
		t.Errorf("got %d, want 12345", got)
	}
	inputs := must(d.CompileModule(src))(t).Inputs
	for _, want := range []string{root + "/x/dir/b.h", root + "/first/c.h", d.compiler.path} {
		if !slices.Contains(inputs, want) {
			t.Errorf("%s is not among the inputs %q", want, inputs)
		}
	}
	for _, path := range inputs {
		must(os.Stat(path))(t)
	}
}

func TestLibraryIsLinkedAndFoundAgain(t *testing.T) {
	d, dir := openDevice(t), t.TempDir()
	library := filepath.Join(dir, "libanswer.so")
	check(t, os.WriteFile(library, prebuild(t, "int answer(void) { return 42; }"), 0o600))
	for _, options := range [][]string{{"-L" + dir, "-lanswer"}, {"-lanswer", "-L", dir}, {library}} {
		t.Run("", func(t *testing.T) {
			src := driver.ModuleSource{Code: []byte("int answer(void); void k(void *b, int *out) { *out = answer(); }"), Options: options}
			if got := result(t, d, loadModule(t, d, src), "k"); got != 42 {
				t.Errorf("with %q: got %d", options, got)
			}
			if inputs := must(d.CompileModule(src))(t).Inputs; !slices.Contains(inputs, library) {
				t.Errorf("with %q the inputs are %q", options, inputs)
			}
		})
	}
	image := must(d.CompileModule(driver.ModuleSource{
		Code: []byte("int answer(void); void k(void) { answer(); }"), Options: []string{"-L" + dir, "-lanswer"},
	}))(t)
	check(t, os.Remove(library))
	_, err := d.LoadModule(image.Code)
	wantError(t, err, driver.ErrCompile, "libanswer.so")
}

func TestAnotherLibraryOfTheSameNameIsRefused(t *testing.T) {
	d, root := openDevice(t), t.TempDir()
	one, two := prebuild(t, "int twin(void) { return 1; }"), prebuild(t, "int twin(void) { return 2; }")
	check(t, writeFiles(root, map[string][]byte{"one/libtwin.so": one, "copy/libtwin.so": one, "two/libtwin.so": two, "new": two}))
	source := func(folder string) driver.ModuleSource {
		return driver.ModuleSource{
			Code:    []byte("int twin(void); void k(void *b, int *out) { *out = twin(); }"),
			Options: []string{"-L" + filepath.Join(root, folder), "-ltwin"},
		}
	}
	refused := func(t *testing.T, folder string) {
		t.Helper()
		_, err := d.LoadModule(must(d.CompileModule(source(folder)))(t).Code)
		wantError(t, err, driver.ErrCompile, folder+"/libtwin.so, but a different library called libtwin.so is loaded")
	}
	t.Run("while the first is loaded", func(t *testing.T) {
		for _, folder := range []string{"one", "one", "copy"} {
			if got := result(t, d, loadModule(t, d, source(folder)), "k"); got != 1 {
				t.Errorf("%s: got %d, want 1", folder, got)
			}
		}
		refused(t, "two")
		check(t, os.Rename(root+"/new", root+"/one/libtwin.so"))
		refused(t, "one")
	})
	if got := result(t, d, loadModule(t, d, source("two")), "k"); got != 2 {
		t.Errorf("once the first is closed: got %d, want 2", got)
	}
}

func TestCompileModuleRefuses(t *testing.T) {
	d := openDevice(t)
	code := []byte("void k(void) {}")
	for _, c := range []struct {
		src   driver.ModuleSource
		class error
		want  string
	}{
		{driver.ModuleSource{Code: []byte(`#include "absent.h"`)}, driver.ErrCompile, "absent.h"},
		{driver.ModuleSource{Code: code, Options: []string{"-labsent"}}, driver.ErrCompile, "-labsent"},
		{driver.ModuleSource{Code: code, Options: []string{"-fsyntax-only"}}, driver.ErrCompile, "wrote no shared object"},
		{driver.ModuleSource{Code: code, Defines: map[string]string{"N": "1\n+ 1"}}, driver.ErrInvalid, "the define N has several lines"},
		{driver.ModuleSource{Code: prebuild(t, string(code)), Options: []string{"-lm"}}, driver.ErrInvalid, "compiled already"},
	} {
		_, err := d.CompileModule(c.src)
		wantError(t, err, c.class, c.want)
	}
}

func TestKernelOptionsAreNeverIgnored(t *testing.T) {
	m := loadModule(t, openDevice(t), driver.ModuleSource{Code: []byte("void k(void) {}")})
	_, err := m.Kernel(driver.KernelRequest{Entry: "k", KernelOptions: driver.KernelOptions{Constants: map[uint32]any{7: true}}})
	wantError(t, err, driver.ErrInvalid, "no constant 7")
	_, err = m.Kernel(driver.KernelRequest{Entry: "k", KernelOptions: driver.KernelOptions{SubgroupSize: 32}})
	wantError(t, err, driver.ErrUnsupported, "subgroup")
}

func TestKernelsShareTheirModulesGlobals(t *testing.T) {
	d := openDevice(t)
	src := driver.ModuleSource{Code: []byte(`
int count = 5, zeroed[3];
const int limit = 9;
int *const where = &count;
static int hidden;
__thread int local;
void add(void *b, int *out) { *out = ++count + hidden++; }
void get(void *b, int *out) { *out = count; }`)}
	m, other := loadModule(t, d, src), loadModule(t, d, src)
	check(t, m.SetGlobal("count", []byte{20, 0, 0, 0}))
	if got := []uint32{result(t, d, m, "add"), result(t, d, m, "get"), result(t, d, other, "get")}; !slices.Equal(got, []uint32{21, 21, 5}) {
		t.Errorf("the kernels saw %v", got)
	}
	for name, want := range map[string][]byte{"count": {21, 0, 0, 0}, "limit": {9, 0, 0, 0}, "zeroed": make([]byte, 12)} {
		if got := must(m.Global(name))(t); !bytes.Equal(got, want) {
			t.Errorf("%s is %v, want %v", name, got, want)
		}
	}
	wantError(t, m.SetGlobal("limit", make([]byte, 4)), driver.ErrInvalid, "is const")
	wantError(t, m.SetGlobal("where", make([]byte, 8)), driver.ErrInvalid, "is const")
	wantError(t, m.SetGlobal("count", make([]byte, 8)), driver.ErrInvalid, "has 4 bytes, and the value has 8")
	for _, name := range []string{"hidden", "local", "add", "environ"} {
		_, err := m.Global(name)
		wantError(t, err, driver.ErrInvalid, `only ["count" "limit" "where" "zeroed"]`)
	}
}

func TestCompilerChangesWithItsFlags(t *testing.T) {
	before := openDevice(t).Compiler()
	if again := openDevice(t).Compiler(); again != before {
		t.Errorf("the compiler was %q and is now %q", before, again)
	}
	t.Setenv("CC", findCompiler().path+" -ffast-math")
	if openDevice(t).Compiler() == before {
		t.Error("a flag in CC makes no difference")
	}
}
