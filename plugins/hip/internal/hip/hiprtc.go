package hip

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"github.com/gpuhost/gpuhost/sdk/cudalike"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

const compilerVariable = "GPUHOST_HIPRTC_LIBRARY"

// compiler is hiprtc, or the reason why there is none.
type compiler struct {
	library *cudalike.Library
	missing error
	// architecture names the current device's. Left to find that itself, hiprtc
	// loads whatever the loader knows as libamdhip64.so, which only ROCm's
	// development package installs, and which may be of another release.
	architecture func() (string, error)
}

// findCompiler prefers the runtime's own release: beside it, or else inside it.
func findCompiler(runtime *cudalike.Library, v version) *compiler {
	name := fmt.Sprint("libhiprtc.so.", v.major())
	names := candidates(name)
	if path := runtime.String(); filepath.IsAbs(path) {
		names = append([]string{filepath.Join(filepath.Dir(path), name)}, names...)
	}
	c := &compiler{architecture: func() (string, error) { return propertiesOf(v).currentArchitecture(runtime) }}
	c.library, c.missing = cudalike.Load(compilerVariable, names...)
	if c.missing != nil && os.Getenv(compilerVariable) == "" && runtime.Has("hiprtcCompileProgram") {
		c.library, c.missing = runtime, nil
	}
	return c
}

// headers returns the folder of ROCm's headers that lies beside the compiler's
// own, and the file that has their version, or "" for both.
func (c *compiler) headers() (folder, versionFile string) {
	folder = filepath.Join(filepath.Dir(c.library.Path()), "../include")
	versionFile = filepath.Join(folder, "hip/hip_version.h")
	if _, err := os.Stat(versionFile); err != nil {
		return "", ""
	}
	return folder, versionFile
}

func (c *compiler) describe(cudalike.Target) string {
	if c.missing != nil {
		return "no hiprtc"
	}
	architecture, _ := c.architecture() // Without it nothing compiles, so nothing is cached.
	folder, _ := c.headers()
	return fmt.Sprintf("%s for %s with %q", c.library.Path(), architecture,
		[]string{folder, os.Getenv("HIPRTC_COMPILE_OPTIONS_APPEND"), os.Getenv("HIPRTC_LINK_OPTIONS_APPEND")})
}

func (c *compiler) compile(src driver.ModuleSource, _ cudalike.Target) (driver.Compiled, map[string]string, error) {
	if isCodeObject(src.Code) {
		if src.NeedsCompiler() {
			return driver.Compiled{}, nil, fmt.Errorf("%w: the code is compiled already, so it takes no defines, headers, include folders or options", driver.ErrInvalid)
		}
		return driver.Compiled{Code: src.Code}, nil, nil
	}
	if c.missing != nil {
		return driver.Compiled{}, nil, fmt.Errorf("%w: the code is not a code object, and HIP C needs hiprtc: install it, or name libhiprtc in %s (%s)",
			driver.ErrUnsupported, compilerVariable, c.missing.Error())
	}
	architecture, err := c.architecture()
	if err != nil {
		return driver.Compiled{}, nil, fmt.Errorf("reading the device's architecture: %w", err)
	}
	// The compiler has these built in, and ROCm 5's files of the same names clash with that.
	headers := map[string][]byte{"hip/hip_runtime.h": nil, "hip/hip_fp16.h": nil}
	maps.Copy(headers, src.Headers)
	// The last level of optimisation counts, so the source can choose another.
	src.Headers, src.Options = headers, append([]string{"-O3"}, src.Options...)

	job := cudalike.Compilation{Prefix: "hiprtc", Options: []string{"--gpu-architecture=" + architecture}, Outputs: []string{"Code"}}
	inputs := []string{c.library.Path()}
	if folder, versionFile := c.headers(); folder != "" {
		job.Options, inputs = append(job.Options, "-I"+folder), append(inputs, versionFile)
	}
	outputs, names, err := c.library.CompileModule(src, job)
	if err != nil {
		return driver.Compiled{}, nil, err
	}
	return driver.Compiled{Code: outputs[0], Inputs: inputs}, names, nil
}
