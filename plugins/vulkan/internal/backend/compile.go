package backend

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/spirv"
	"github.com/gpuhost/gpuhost/sdk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

const (
	toolTimeout = 2 * time.Minute
	maxLog      = 16 << 10

	imageName = "kernel.spv"
)

// tool is a program and its arguments.
type tool struct {
	path string
	args []string
}

var compilers = []tool{
	{"glslangValidator", []string{"--target-env", "vulkan1.2", "--quiet", "-o", imageName}},
	{"glslc", []string{"--target-env=vulkan1.2", "-o", imageName}},
}

var validators = []tool{
	{"spirv-val", []string{"--target-env", "vulkan1.3", "--scalar-block-layout", "--workgroup-scalar-block-layout", "--allow-localsizeid", "-"}},
}

// findTool returns the first that is installed.
func findTool(choices []tool) (tool, bool) {
	for _, t := range choices {
		if path, err := exec.LookPath(t.path); err == nil {
			return tool{path, t.args}, true
		}
	}
	return tool{}, false
}

func kernelFormats() []driver.KernelFormat {
	formats := []driver.KernelFormat{driver.FormatSPIRV}
	if _, ok := findTool(compilers); ok {
		formats = append(formats, driver.FormatGLSL)
	}
	return formats
}

// Compiler leaves the tools' versions to [driver.Compiled.Inputs].
func (d *device) Compiler() string {
	compiler, _ := findTool(compilers)
	validator, _ := findTool(validators)
	return fmt.Sprintf("%q %q", compiler, validator)
}

func (d *device) CompileModule(src driver.ModuleSource) (driver.Compiled, error) {
	src.Filename = cmp.Or(src.Filename, "kernel")
	switch {
	case spirv.Is(src.Code) && src.NeedsCompiler():
		return driver.Compiled{}, fmt.Errorf("%w: %s is SPIR-V, so it takes no defines, headers, include folders or options",
			driver.ErrInvalid, src.Filename)
	case spirv.Is(src.Code):
		return validate(src)
	case bytes.IndexByte(src.Code, 0) >= 0:
		return driver.Compiled{}, fmt.Errorf("%w: %s is neither SPIR-V nor GLSL", driver.ErrCompile, src.Filename)
	}
	return compileGLSL(src)
}

// validate runs spirv-val if it is installed. Drivers may crash on an invalid
// module, and LoadModule finds only some of those.
func validate(src driver.ModuleSource) (driver.Compiled, error) {
	m, err := spirv.Parse(src.Code)
	if err != nil {
		return driver.Compiled{}, fmt.Errorf("%w: %s: %w", driver.ErrCompile, src.Filename, err)
	}
	validator, ok := findTool(validators)
	if !ok {
		return driver.Compiled{Code: src.Code}, nil
	}
	log, err := validator.run("", m.ForOldTools())
	if err != nil && !validator.predates(m) {
		return driver.Compiled{}, validator.refusal(src.Filename, log, err)
	}
	return driver.Compiled{Code: src.Code, Inputs: []string{validator.path}}, nil
}

// predates reports whether a module declares a capability that is newer than the
// validator, which then reads no further.
func (t tool) predates(m *spirv.Module) bool {
	log, _ := t.run("", m.OnlyCapabilities())
	return strings.Contains(log, "Invalid capability operand")
}

func compileGLSL(src driver.ModuleSource) (image driver.Compiled, err error) {
	compiler, ok := findTool(compilers)
	if !ok {
		return driver.Compiled{}, fmt.Errorf("%w: %s is not SPIR-V, and GLSL needs glslangValidator (glslang-tools) or glslc on PATH",
			driver.ErrCompile, src.Filename)
	}
	err = sdk.InTempFolder(func(dir string) error {
		image, err = compileIn(dir, compiler, src)
		return err
	})
	return image, err
}

func compileIn(dir string, compiler tool, src driver.ModuleSource) (driver.Compiled, error) {
	files, err := stage(&src, dir)
	if err != nil {
		return driver.Compiled{}, err
	}
	var defines []string
	for _, name := range slices.Sorted(maps.Keys(src.Defines)) {
		defines = append(defines, "-D"+name+"="+src.Defines[name])
	}
	compiler.args = slices.Concat(compiler.args, defines, files.options, []string{sourceName})
	if log, err := compiler.run(dir, nil); err != nil {
		return driver.Compiled{}, compiler.refusal(src.Filename, files.restoreNames(log), err)
	}
	code, err := os.ReadFile(filepath.Join(dir, imageName))
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w: %s: with the options %q, %s writes no module", driver.ErrCompile, src.Filename, src.Options, compiler.path)
	}
	return driver.Compiled{Code: code, Inputs: append(files.onDisk, compiler.path)}, err
}

// run returns the start of what the tool printed.
func (t tool) run(dir string, input []byte) (log string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), toolTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, t.path, t.args...)
	cmd.Dir, cmd.Stdin, cmd.WaitDelay = dir, bytes.NewReader(input), time.Second
	out, err := cmd.CombinedOutput()
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return string(bytes.TrimSpace(out[:min(len(out), maxLog)])), err
}

// refusal turns an error of run into ErrCompile, unless the tool never started.
func (t tool) refusal(filename, log string, err error) error {
	if _, ran := errors.AsType[*exec.ExitError](err); !ran {
		return err
	}
	return fmt.Errorf("%w: %s: %s: %w\n%s", driver.ErrCompile, filename, filepath.Base(t.path), err, log)
}
