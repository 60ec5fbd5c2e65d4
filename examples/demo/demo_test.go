package main

import (
	"image/png"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// The blur spreads a unit step into 1, 5, 11, 15 and 16 sixteenths, and Sobel
// gives four times the difference between a pixel's neighbours.
func TestReferenceOnAStep(t *testing.T) {
	step := []float32{0, 0, 0, 0, 1, 1, 1, 1}
	want := []float32{0, 0.25, 1.25, 2.5, 2.5, 1.25, 0.25, 0}
	for _, p := range []picture{{8, 1, step}, {1, 8, step}} {
		if got := referenceEdges(p).pixels; !slices.Equal(got, want) {
			t.Errorf("%dx%d: got %v, want %v", p.width, p.height, got, want)
		}
	}
}

func TestCompareNoticesWrongPixels(t *testing.T) {
	for _, wrong := range []float32{1.001, float32(math.NaN())} {
		if _, err := compare(picture{2, 1, []float32{0, wrong}}, picture{2, 1, []float32{0, 1}}); err == nil {
			t.Errorf("%v passed for 1", wrong)
		}
	}
}

// runDemo runs the built demo in an empty folder, which it returns.
func runDemo(t *testing.T, a, b string, env ...string) string {
	t.Helper()
	gpuhost := testenv.Build(t, testenv.Module+"/cmd/host")
	demo := exec.CommandContext(testenv.Context(t), testenv.Build(t, testenv.Module+"/examples/demo"), "-a", a, "-b", b)
	demo.Dir = t.TempDir()
	demo.Env = append(append(os.Environ(), env...), "PATH="+filepath.Dir(gpuhost)+":"+os.Getenv("PATH"))
	output, err := demo.CombinedOutput()
	want := regexp.MustCompile(`(?ms)^a +` + a + `:0 +[1-9].*^b +` + b + `:0 +[1-9].*^0 bytes copied.*^OK: all 8294400 pixels`)
	if err != nil || !want.Match(output) {
		t.Fatalf("%v\n%s", err, output)
	}
	return demo.Dir
}

func plugin(t *testing.T, name string) (dir string) {
	t.Helper()
	return filepath.Dir(testenv.Build(t, testenv.Module+"/plugins/"+name+"/cmd/gpuhost-"+name))
}

func TestDemoOnVulkan(t *testing.T) {
	testenv.Long(t)
	dir := plugin(t, "vulkan")
	testenv.Device(t, testenv.Open(t, core.Options{PluginPath: []string{dir}}), "vulkan")
	runDemo(t, "cpu", "vulkan", "GPUHOST_PLUGIN_PATH="+dir)
	runDemo(t, "vulkan", "cpu", "GPUHOST_PLUGIN_PATH="+dir)
}

func TestDemoOnStandIns(t *testing.T) {
	testenv.Long(t)
	runDemo(t, "cuda", "cpu", append(standin.CUDA(t), "GPUHOST_PLUGIN_PATH="+plugin(t, "cuda"))...)
	runDemo(t, "cpu", "hip", append(standin.HIP(t, "6.3"), "GPUHOST_PLUGIN_PATH="+plugin(t, "hip"))...)
}

func TestDemoOnCPUAlone(t *testing.T) {
	file, err := os.Open(filepath.Join(runDemo(t, "cpu", "cpu"), "out", "edges.png"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if config, err := png.DecodeConfig(file); err != nil || config.Width != width || config.Height != height {
		t.Errorf("edges.png is %dx%d, %v", config.Width, config.Height, err)
	}
}
