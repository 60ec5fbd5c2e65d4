// Package standin builds stand-ins for vendors' driver libraries, for tests.
// They are strict and asynchronous, and prove a plugin's logic, not a driver's
// behaviour.
package standin

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/gpuhost/gpuhost/internal/atomicfile"
)

// built keeps each library's bytes, by its name and the compiler's arguments.
var built = struct {
	sync.Mutex
	libraries map[string][]byte
}{libraries: map[string][]byte{}}

// Build returns the path of a shared library that cc has built, with args, from
// the files of sources. The compiler runs once in a process for each name and
// args, but every call gives a new file, which loads with a state of its own.
func Build(t testing.TB, sources fs.FS, name string, args ...string) string {
	t.Helper()
	return newFile(t, name, args, func() []byte { return compile(t, sources, args) })
}

// buildShared is Build for a library that needs no file outside sources but the C library's.
// If there is a $GPUHOST_TEST_BIN, it keeps the library there for the tests of other packages.
func buildShared(t testing.TB, sources fs.FS, name string, args ...string) string {
	t.Helper()
	bin := os.Getenv("GPUHOST_TEST_BIN")
	if bin == "" {
		return Build(t, sources, name, args...)
	}
	return newFile(t, name, args, func() []byte {
		kept := filepath.Join(bin, ".standins", digest(t, sources, args))
		library, err := os.ReadFile(kept)
		if err != nil {
			library = compile(t, sources, args)
			if err := keep(kept, library); err != nil {
				t.Log("the next package will compile this again:", err)
			}
		}
		return library
	})
}

func digest(t testing.TB, sources fs.FS, args []string) string {
	t.Helper()
	paths, err := fs.Glob(sources, "*")
	if err != nil {
		t.Fatal(err)
	}
	sum := sha256.New()
	fmt.Fprintf(sum, "%q", args)
	for _, path := range paths {
		text, err := fs.ReadFile(sources, path)
		if err != nil {
			t.Fatal(err)
		}
		fmt.Fprintf(sum, "%q %q", path, text)
	}
	return hex.EncodeToString(sum.Sum(nil))
}

func keep(path string, library []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	f, err := atomicfile.Create(path)
	if err != nil {
		return err
	}
	defer f.Discard()
	if _, err := f.Write(library); err != nil {
		return err
	}
	return atomicfile.Commit(f)
}

// newFile writes a library to a new folder. It calls get once in a process for each name and args.
func newFile(t testing.TB, name string, args []string, get func() []byte) string {
	t.Helper()
	built.Lock()
	defer built.Unlock()
	key := fmt.Sprint(name, args)
	if built.libraries[key] == nil {
		built.libraries[key] = get()
	}
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, built.libraries[key], 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func compile(t testing.TB, sources fs.FS, args []string) []byte {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, sources); err != nil {
		t.Fatal(err)
	}
	cc := exec.Command("cc", slices.Concat(
		[]string{"-shared", "-fPIC", "-pthread", "-Wl,-Bsymbolic", "-o", "library.so"}, args, []string{"-ldl", "-lm"})...)
	cc.Dir = dir
	if log, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cc, err, log)
	}
	library, err := os.ReadFile(filepath.Join(dir, "library.so"))
	if err != nil {
		t.Fatal(err)
	}
	return library
}
