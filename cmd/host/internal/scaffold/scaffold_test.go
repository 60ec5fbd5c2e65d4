package scaffold

import (
	"bytes"
	"errors"
	"fmt"
	"go/format"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func read(t *testing.T, path ...string) []byte {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func write(t *testing.T, m Module) (dir string, paths []string) {
	t.Helper()
	dir = filepath.Join(t.TempDir(), "nested", "module")
	paths, err := m.Write(dir)
	if err != nil {
		t.Fatal(err)
	}
	return dir, paths
}

func TestModuleIsSmallAndFormatted(t *testing.T) {
	_, paths := write(t, Module{Name: "toy"})
	lines := 0
	for _, path := range paths {
		text := read(t, path)
		lines += bytes.Count(text, []byte("\n"))
		if filepath.Ext(path) != ".go" {
			continue
		}
		if formatted, err := format.Source(text); err != nil || !bytes.Equal(formatted, text) {
			t.Errorf("%s is not formatted: %v", path, err)
		}
	}
	if lines >= 200 {
		t.Errorf("the module has %d lines", lines)
	}
}

func TestVersion(t *testing.T) {
	const head = "module gpuhost-toy\n\ngo " + goVersion + "\n"
	for version, want := range map[string]string{
		"":        head,
		"(devel)": head,
		"v1.2.3":  head + "\nrequire " + Root + " v1.2.3\n",
		"v0.0.0-20260102030405-0123456789ab+dirty": head + "\nrequire " + Root + " v0.0.0-20260102030405-0123456789ab\n",
	} {
		dir, _ := write(t, Module{Name: "toy", Version: version})
		if got := string(read(t, dir, "go.mod")); got != want {
			t.Errorf("for version %q go.mod is\n%s\nwant\n%s", version, got, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	parent := t.TempDir()
	for _, name := range []string{"", "Toy", "1toy", "a/b", "a:0", `a"b`, "toy\n", strings.Repeat("a", 33)} {
		if _, err := (Module{Name: name}).Write(filepath.Join(parent, "new")); !errors.Is(err, ErrName) {
			t.Errorf("the name %q gave %v", name, err)
		}
	}
	mine := filepath.Join(parent, "main.go")
	if err := os.WriteFile(mine, []byte("mine"), 0o600); err != nil {
		t.Fatal(err)
	}
	for dir, want := range map[string]string{parent: "is not empty", mine: "not a directory"} {
		if _, err := (Module{Name: "toy"}).Write(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("writing into %s gave %v; want %q", dir, err, want)
		}
	}
	if entries, _ := os.ReadDir(parent); len(entries) != 1 || string(read(t, mine)) != "mine" {
		t.Errorf("refused calls changed the folder: %v", entries)
	}
}

// TestModuleConforms uses the module as its author would, outside this
// repository, with a workspace in place of the network.
func TestModuleConforms(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil {
		testenv.Skip(t, "go", "%v", err)
	}
	root, err := filepath.Abs("../../../..")
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Contains(read(t, root, "go.mod"), []byte("\ngo "+goVersion+"\n")) {
		t.Errorf("goVersion %s is not that of the root's go.mod", goVersion)
	}
	dir, _ := write(t, Module{Name: "toy", Version: "v0.1.0"})
	work := fmt.Sprintf("go %s\nuse .\nuse %q\nreplace %s v0.1.0 => %[2]q\n", goVersion, root, Root)
	if err := os.WriteFile(filepath.Join(dir, "go.work"), []byte(work), 0o600); err != nil {
		t.Fatal(err)
	}
	run := func(name string, args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), name, args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOPROXY=off", "GOWORK=auto", "GOFLAGS=", "CGO_ENABLED=0")
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, out)
		}
		return string(out)
	}

	for path := range strings.FieldsSeq(run("go", "list", "-f", `{{join .Imports " "}}`)) {
		if strings.Contains(path, ".") && path != Root+"/sdk" && path != Root+"/sdk/driver" {
			t.Errorf("the backend imports %s", path)
		}
	}
	test := testenv.ShortOr([]string{"test", "-v", "-vet=off", "-run", "/copy"}, []string{"test", "-v"})
	if out := run("go", test...); !strings.Contains(out, "--- PASS: TestConformance/copy/ranges/device") {
		t.Errorf("go test did not run the suite:\n%s", out)
	}
	run("go", "build")
	if out := run(testenv.Build(t, Root+"/cmd/host"), "conform", "--json", "--run", "^copy/", "./gpuhost-toy"); !strings.Contains(out, `"passed":4,"failed":0,"skipped":1`) {
		t.Errorf("gpuhost conform printed\n%s", out)
	}
}

// The README has the user write the module from a checkout, which is a workspace.
func TestTheModuleIsItsOwnInsideAWorkspace(t *testing.T) {
	outer := t.TempDir()
	if err := os.WriteFile(filepath.Join(outer, "go.work"), []byte("go "+goVersion+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	dir := filepath.Join(outer, "backends", "toy")
	if _, err := (Module{Name: "toy"}).Write(dir); err != nil {
		t.Fatal(err)
	}
	list := exec.CommandContext(t.Context(), "go", "list", "-m")
	list.Dir, list.Env = dir, append(os.Environ(), "GOWORK=auto", "GOFLAGS=-mod=readonly")
	if out, err := list.CombinedOutput(); err != nil || string(out) != "gpuhost-toy\n" {
		t.Errorf("go list -m: %v\n%s", err, out)
	}
}
