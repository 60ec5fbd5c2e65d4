package cpu

import (
	"bytes"
	"context"
	"crypto/sha256"
	"debug/elf"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gpuhost/gpuhost/sdk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

const (
	compileTimeout = 5 * time.Minute
	maxLog         = 16 << 10 // the first errors are the ones that matter
)

//go:embed gpuhost.h
var header []byte

// plainName matches file names that a compiler cannot take for an option.
var plainName = regexp.MustCompile(`^\w[\w.-]{0,99}$`)

// flags are given to the compiler for every source.
var flags = []string{
	"-shared", "-fPIC", "-O3", "-fno-math-errno", "-pipe",
	"-g",                                  // for the signature
	"-Wl,-z,defs",                         // a misspelt function fails here, with its line
	"-Wl,-Bsymbolic",                      // the kernel's own functions win over libc's
	"-MD", "-MF", ruleFile, "-Wl,--trace", // for the list of inputs
}

// compilerVariables are those of the environment that change what a compiler finds.
var compilerVariables = []string{"PATH", "CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX", "LD_RUN_PATH"}

// Compiler leaves out the compiler's version, as its file is among an image's
// inputs. It names the processor, which decides what -march=native means.
func (d *device) Compiler() string {
	parts := slices.Concat([]string{runtime.GOARCH, thisMachine.processorFeatures(), string(header), d.compiler.path}, d.compiler.args, flags)
	for _, name := range compilerVariables {
		parts = append(parts, os.Getenv(name))
	}
	return fmt.Sprintf("%s %x", d.compiler.path, sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}

// Compile is the short form, for backends that wrap this device as a [driver.KernelLoader].
func (d *device) Compile(code []byte, filename string) ([]byte, error) {
	image, err := d.CompileModule(driver.ModuleSource{Code: code, Filename: filename})
	return image.Code, err
}

func (d *device) CompileModule(src driver.ModuleSource) (driver.Compiled, error) {
	compiled := bytes.HasPrefix(src.Code, []byte(elf.ELFMAG))
	switch {
	case compiled && src.NeedsCompiler():
		return driver.Compiled{}, fmt.Errorf("%w: a shared object is compiled already, so it takes no defines, headers, include folders or options", driver.ErrInvalid)
	case compiled:
		return driver.Compiled{Code: src.Code}, nil
	case bytes.IndexByte(src.Code, 0) >= 0:
		return driver.Compiled{}, fmt.Errorf("%w: the code is neither C nor a shared object", driver.ErrCompile)
	case d.compiler.missing != nil:
		return driver.Compiled{}, fmt.Errorf("%w: C kernels need a compiler; install one or set CC: %w", driver.ErrUnsupported, d.compiler.missing)
	}
	var image driver.Compiled
	err := sdk.InTempFolder(func(private string) (err error) {
		image, err = d.compiler.compile(src, private)
		return err
	})
	return image, err
}

// compiler is the command in $CC, or cc.
type compiler struct {
	path    string
	args    []string
	missing error // why there is none
}

func findCompiler() compiler {
	words := strings.Fields(os.Getenv("CC"))
	if len(words) == 0 {
		words = []string{"cc"}
	}
	path, err := exec.LookPath(words[0])
	if err == nil {
		path, err = filepath.Abs(path) // it runs in another folder
	}
	return compiler{path: path, args: words[1:], missing: err}
}

// The compiler runs in the source's folder, and these paths are relative to it.
// The source has that folder to itself, so that it can have any name.
const (
	headersFolder = "../headers"
	builtinFolder = "../gpuhost"
	outputFile    = "../kernel.so"
	ruleFile      = "../kernel.d"
)

// sourceFolder lies deep in the private folder. An include such as "../../x.h"
// is first looked for from there, and must not reach other people's temporary files.
var sourceFolder = strings.Repeat("_/", 16)

// compile builds a shared object in a private folder.
func (c compiler) compile(src driver.ModuleSource, private string) (image driver.Compiled, err error) {
	name := filepath.Base(src.Filename)
	if !plainName.MatchString(name) {
		name = "kernel.c"
	}
	args, err := arguments(src, name)
	if err != nil {
		return image, err
	}
	dir := filepath.Join(private, sourceFolder)
	files := map[string][]byte{name: src.Code, builtinFolder + "/gpuhost.h": header}
	for path, text := range src.Headers {
		files[filepath.Join(headersFolder, path)] = text
	}
	if err := writeFiles(dir, files); err != nil {
		return image, err
	}
	listing, err := c.run(dir, args)
	if err != nil {
		return image, err
	}
	image.Code, err = os.ReadFile(filepath.Join(dir, outputFile))
	if err != nil {
		return image, fmt.Errorf("%w: %s wrote no shared object with the options %q", driver.ErrCompile, filepath.Base(c.path), src.Options)
	}
	rule, _ := os.ReadFile(filepath.Join(dir, ruleFile)) // An option may have sent it elsewhere.
	// An option can be the path of a further source.
	image.Inputs = existingFiles(slices.Concat(prerequisites(string(rule)), linkedFiles(listing), src.Options, []string{c.path}))
	return image, nil
}

func writeFiles(dir string, files map[string][]byte) error {
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(path, text, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// arguments returns the compiler's command line for a source in a file of a name.
func arguments(src driver.ModuleSource, name string) ([]string, error) {
	args := slices.Concat(flags, []string{"-iquote", headersFolder, "-I", headersFolder, "-I", builtinFolder})
	if src.Dir != "" {
		args = append(args, "-iquote", src.Dir)
	}
	for _, dir := range src.Include {
		args = append(args, "-I", dir)
	}
	for _, macro := range slices.Sorted(maps.Keys(src.Defines)) {
		value := src.Defines[macro]
		if strings.ContainsAny(strings.TrimSpace(value), "\r\n") {
			return nil, fmt.Errorf("%w: the define %s has several lines, and the compiler would keep only the first", driver.ErrInvalid, macro)
		}
		args = append(args, "-D"+macro+"="+strings.TrimSpace(value))
	}
	// The linker takes from a library only what the files before it need.
	args = slices.Concat(args, []string{"-o", outputFile, "-x", "c", name, "-x", "none"}, src.Options)
	for i, option := range src.Options {
		dir, ok := strings.CutPrefix(option, "-L")
		if ok && dir == "" && i+1 < len(src.Options) {
			dir = src.Options[i+1]
		}
		if ok && filepath.IsAbs(dir) { // The library must be found again when the module is loaded.
			args = append(args, "-Xlinker", "-rpath", "-Xlinker", dir)
		}
	}
	return append(args, "-lm"), nil
}

// run returns the compiler's standard output.
func (c compiler) run(dir string, args []string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), compileTimeout)
	defer cancel()
	var listing, log strings.Builder
	cmd := exec.CommandContext(ctx, c.path, slices.Concat(c.args, args)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &listing, &log
	cmd.Env = append(os.Environ(), "TMPDIR=..")
	cmd.WaitDelay = time.Second
	err := cmd.Run()
	if exit := new(exec.ExitError); !errors.As(err, &exit) {
		return listing.String(), err
	}
	if ctx.Err() != nil {
		err = fmt.Errorf("stopped after %v", compileTimeout)
	}
	text := log.String()
	if len(text) > maxLog {
		text = text[:maxLog] + "\n(the rest is left out)"
	}
	return "", fmt.Errorf("%w: %s: %w\n%s", driver.ErrCompile, filepath.Base(c.path), err,
		strings.ToValidUTF8(strings.TrimSpace(text), "?"))
}
