package cuda

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/gpuhost/gpuhost/sdk/cudalike"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// compiler is one NVRTC.
type compiler struct {
	library *cudalike.Library
	path    string
	version version
	archs   []int32 // such as 90; empty if it does not tell

	builtins sync.Once
	toolkit  func() toolkit
}

func newCompiler(library *cudalike.Library) (*compiler, error) {
	var major, minor, count int32
	if err := library.Call("nvrtcVersion", &major, &minor); err != nil {
		return nil, err
	}
	c := &compiler{library: library, path: library.Path(), version: version(1000*major + 10*minor)}
	c.toolkit = sync.OnceValue(func() toolkit { return findToolkit(filepath.Dir(c.path), c.version) })
	if library.Call("nvrtcGetNumSupportedArchs", &count) == nil && count > 0 {
		c.archs = make([]int32, count)
		if err := library.Call("nvrtcGetSupportedArchs", c.archs); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *compiler) String() string { return fmt.Sprintf("NVRTC %v in %s", c.version, c.path) }

// architecture returns what to compile for so that a card and its driver can run
// the result. A driver takes the cubins of its whole major version, but no PTX
// that is newer than itself, and only PTX serves a card that is newer than the compiler.
func (c *compiler) architecture(card int32, driverVersion version) (string, error) {
	var nearest int32
	for _, arch := range c.archs {
		if arch <= card {
			nearest = max(nearest, arch)
		}
	}
	switch {
	case nearest == card || len(c.archs) == 0:
		return fmt.Sprint("sm_", card), nil
	case nearest == 0:
		return "", fmt.Errorf("%v no longer compiles for sm_%d", c, card)
	case c.version > driverVersion:
		return "", fmt.Errorf("%v lacks sm_%d, and its PTX is too new for a driver of CUDA %v", c, card, driverVersion)
	default:
		return fmt.Sprint("compute_", nearest), nil
	}
}

// loadBuiltins loads the library that NVRTC will ask for by its bare name, which
// the loader does not find beside an NVRTC outside its own folders.
func (c *compiler) loadBuiltins() {
	path := filepath.Join(filepath.Dir(c.path), "libnvrtc-builtins.so."+c.version.String())
	_, _ = cudalike.Load("", path) // If it is needed, the compiler's log says so.
}

func (c *compiler) compile(src driver.ModuleSource, architecture string) (driver.Compiled, map[string]string, error) {
	c.builtins.Do(c.loadBuiltins)
	job := cudalike.Compilation{Prefix: "nvrtc", Outputs: []string{"PTX", "CUBIN"}}
	// NVRTC refuses an option that is given twice.
	if !hasOption(src.Options, "-arch", "--gpu-architecture") {
		job.Options = append(job.Options, "--gpu-architecture="+architecture)
	}
	// Headers that were written for nvcc have plain functions, which NVRTC otherwise refuses.
	if !hasOption(src.Options, "-default-device", "--device-as-default-execution-space") {
		job.Options = append(job.Options, "-default-device")
	}
	toolkit := c.toolkit()
	for _, folder := range toolkit.folders {
		job.Options = append(job.Options, "-I"+folder)
	}
	outputs, names, err := c.library.CompileModule(src, job)
	if err != nil {
		if len(toolkit.folders) == 0 && strings.Contains(err.Error(), "open source file") {
			err = fmt.Errorf("%w\nno headers of a CUDA %d toolkit were found; CUDA_HOME names one", err, c.version.major())
		}
		return driver.Compiled{}, nil, err
	}
	ptx, cubin := outputs[0], outputs[1]
	if !isPTX(ptx) {
		return driver.Compiled{}, nil, fmt.Errorf("%w: with the options %q, NVRTC gives no code that can be loaded", driver.ErrInvalid, src.Options)
	}
	image := driver.Compiled{Code: ptx, Inputs: slices.Clone(toolkit.versionFiles)}
	if len(cubin) > 0 {
		image.Code = pair(cubin, ptx)
	}
	if _, err := os.Stat(c.path); err == nil { // An upgrade may have removed it since it was loaded.
		image.Inputs = append(image.Inputs, c.path)
	}
	return image, names, nil
}

func hasOption(options []string, flags ...string) bool {
	return slices.ContainsFunc(options, func(option string) bool {
		flag, _, _ := strings.Cut(strings.ReplaceAll(strings.TrimSpace(option), " ", "="), "=")
		return slices.Contains(flags, flag)
	})
}
