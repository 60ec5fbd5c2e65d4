package imagecache

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// bench is a source with its files, and a compiler whose images are serial numbers.
type bench struct {
	driver.ModuleLoader
	*testing.T
	dir, compiler string
	src           driver.ModuleSource
	compiled      int
	meanwhile     func()
}

func newBench(t *testing.T) *bench {
	b := &bench{T: t, dir: t.TempDir(), compiler: "cc 1"}
	b.write("first/other.h", "")
	b.write("second/a.h", `#include "deep/b.h"`)
	b.write("second/deep/b.h", "#include \"../a.h\"\n  #  include <c.h>\n#if __has_include(\"optional.h\")\n#endif")
	b.write("option/c.h", "c")
	b.write("beside/near.h", "near")
	b.write("system/libm.a", "m")
	b.src = driver.ModuleSource{
		Code: []byte("#include \"a.h\"\r\n#include \"given.h\"\r\n"), Headers: map[string][]byte{"given.h": []byte(`#include "near.h"`)},
		Dir: b.dir + "/beside", Include: []string{b.dir + "/first", b.dir + "/second"}, Options: []string{"-I" + b.dir + "/option"},
	}
	return b
}

func (b *bench) write(name, text string) {
	path := filepath.Join(b.dir, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		b.Fatal(err)
	}
}

func (b *bench) Compiler() string { return b.compiler }

func (b *bench) CompileModule(driver.ModuleSource) (driver.Compiled, error) {
	b.compiled++
	if b.meanwhile != nil {
		b.meanwhile()
	}
	return driver.Compiled{Code: fmt.Append(nil, b.compiled), Inputs: []string{b.dir + "/system/libm.a"}}, nil
}

// expect loads the source, which must give the image of that compilation.
func (b *bench) expect(serial int, wantCached bool) {
	b.Helper()
	image, cached, err := Compile(b.dir+"/cache", b, b.src, hclog.NewNullLogger())
	if err != nil || cached != wantCached || string(image) != fmt.Sprint(serial) || b.compiled != serial {
		b.Fatalf("got image %s of %d, cached %v, %v; want %d, cached %v", image, b.compiled, cached, err, serial, wantCached)
	}
}

func TestEverythingThatGoesIntoAnImageIsInItsKey(t *testing.T) {
	for name, change := range map[string]func(*bench){
		"the code":                      func(b *bench) { b.src.Code = append(b.src.Code, ' ') },
		"a define":                      func(b *bench) { b.src.Defines = map[string]string{"N": ""} },
		"an option":                     func(b *bench) { b.src.Options = append(b.src.Options, "-O1") },
		"an entry":                      func(b *bench) { b.src.Entries = []string{"k<int>"} },
		"the compiler":                  func(b *bench) { b.compiler = "cc 2" },
		"a header in memory":            func(b *bench) { b.src.Headers["given.h"] = nil },
		"a header that it includes":     func(b *bench) { b.write("beside/near.h", "NEAR") },
		"a nested header":               func(b *bench) { b.write("second/deep/b.h", "") },
		"a header found by an option":   func(b *bench) { b.write("option/c.h", "C") },
		"a header that hides another":   func(b *bench) { b.write("first/a.h", "") },
		"a header that was asked about": func(b *bench) { b.write("first/optional.h", "") },
		"an input that the backend saw": func(b *bench) { b.write("system/libm.a", "M") },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.expect(1, false)
			b.write("first/other.h", "nothing includes this")
			b.expect(1, true)
			change(b)
			b.expect(2, false)
			b.expect(2, true)
		})
	}
}

func TestAnImageWhoseInputsAreNotKnownIsNotKept(t *testing.T) {
	for name, change := range map[string]func(*bench){
		"an include by a macro": func(b *bench) { b.write("option/c.h", "#include NAME") },
		"a forced include":      func(b *bench) { b.src.Options = []string{"-include", "x.h"} },
		"a relative folder":     func(b *bench) { b.src.Options = []string{"-Isub"} },
		"an edit during the compilation": func(b *bench) {
			b.meanwhile = func() { b.write("option/c.h", fmt.Sprint(b.compiled)) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			change(b)
			b.expect(1, false)
			b.expect(2, false)
		})
	}
}

func TestADamagedEntryIsCompiledAgain(t *testing.T) {
	b := newBench(t)
	b.expect(1, false)
	err := filepath.WalkDir(b.dir+"/cache", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, "-d") {
			return err
		}
		data, err := os.ReadFile(path)
		data[len(data)-2] ^= 1
		return errors.Join(err, os.WriteFile(path, data, 0o600))
	})
	if err != nil {
		t.Fatal(err)
	}
	b.expect(2, false)
	b.expect(2, true)
}

func TestAFolderThatOthersCanWriteIsRefused(t *testing.T) {
	b := newBench(t)
	b.expect(1, false)
	if err := os.Chmod(filepath.Join(b.dir, "cache", subfolder), 0o777); err != nil {
		t.Fatal(err)
	}
	_, _, err := Compile(b.dir+"/cache", b, b.src, hclog.NewNullLogger())
	if !errors.Is(err, driver.ErrInvalid) || !strings.Contains(err.Error(), "chmod 700") {
		t.Errorf("got %v", err)
	}
}
