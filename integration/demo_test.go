package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// runInstalled runs an example with the host and some plugins in its folder, and
// wants its output to match patterns.
func runInstalled(t *testing.T, example string, plugins map[string]core.Plugin, args []string, patterns ...string) {
	t.Helper()
	dir := t.TempDir()
	install(t, testenv.Build(t, testenv.Module+"/cmd/host"), dir, "gpuhost")
	cmd := exec.CommandContext(testenv.Context(t), install(t, testenv.Build(t, testenv.Module+"/examples/"+example), dir, example), args...)
	cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), "GPUHOST_PLUGIN_PATH=")
	for _, name := range []string{"cuda", "hip", "vulkan"} {
		if _, wanted := plugins[name]; !wanted { // One may be installed on PATH.
			cmd.Env = append(cmd.Env, "GPUHOST_"+strings.ToUpper(name)+"_LIBRARY="+filepath.Join(dir, "missing"))
		}
	}
	for name, p := range plugins {
		check(t, os.Symlink(p.Path, filepath.Join(dir, "gpuhost-"+name)))
		cmd.Env = append(cmd.Env, p.Env...)
	}
	output, err := cmd.CombinedOutput()
	t.Logf("%s", output)
	check(t, err)
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).Match(output) {
			t.Errorf("the output lacks %s", pattern)
		}
	}
}

func runDemo(t *testing.T, plugins map[string]core.Plugin, a, b string, args ...string) {
	t.Helper()
	runInstalled(t, "demo", plugins, args, "^a +"+a+" ", "^b +"+b+" ", "^0 bytes copied", "^OK: all")
}

func TestDemo(t *testing.T) {
	t.Parallel()
	t.Run("cpu alone", func(t *testing.T) {
		testenv.Long(t)
		runDemo(t, nil, "cpu:0", "cpu:0")
	})
	t.Run("cpu to lavapipe", func(t *testing.T) {
		plugins := map[string]core.Plugin{"vulkan": built(t, "vulkan")}
		id := lavapipe(t, testenv.Open(t, core.Options{Plugins: plugins}))
		runDemo(t, plugins, "cpu:0", id, "-b", id)
	})
	t.Run("cuda stand-in", func(t *testing.T) {
		runDemo(t, map[string]core.Plugin{"cuda": built(t, "cuda", standin.CUDA(t)...)}, "cuda:0", "cpu:0")
	})
	t.Run("hip stand-in", func(t *testing.T) {
		testenv.Long(t)
		runDemo(t, map[string]core.Plugin{"hip": built(t, "hip", standin.HIP(t, "7.1")...)}, "hip:0", "cpu:0")
	})
}

func TestGPUDemo(t *testing.T) {
	ids := nvidia(t, testenv.Open(t, core.Options{Plugins: gpuPlugins(t)}))
	runDemo(t, gpuPlugins(t), ids[0], ids[1], "-b", ids[1])
	runDemo(t, gpuPlugins(t), ids[1], ids[0], "-a", ids[1], "-b", ids[0])
}

func runRecover(t *testing.T, plugins map[string]core.Plugin, id, cause string) {
	t.Helper()
	runInstalled(t, "recover", plugins, []string{"-device", id}, "device lost: .*"+cause, "buffer is tainted", "^OK: ")
}

func TestRecoverExample(t *testing.T) {
	t.Parallel()
	runRecover(t, nil, "cpu", `\s+SIGSEGV`)
	runRecover(t, map[string]core.Plugin{"cuda": built(t, "cuda", standin.CUDA(t)...)}, "cuda", "ILLEGAL_ADDRESS")
}

func TestGPURecoverExample(t *testing.T) {
	plugins := map[string]core.Plugin{"cuda": built(t, "cuda")}
	testenv.Device(t, testenv.Open(t, core.Options{Plugins: plugins}), "cuda")
	runRecover(t, plugins, "cuda", "ILLEGAL_ADDRESS")
}
