package backend

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/testenv"
	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/builtin"
	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// These tests submit no work, so they run under Mesa's drm-shim: see make check-radv.

func realRADV(t *testing.T) *rig {
	r := newRig(t, nil)
	if r.properties12.DriverID != vk.DriverIdMesaRadv {
		testenv.Skip(t, "radv", "the first device's driver is %s", r.info.Driver)
	}
	t.Log(r.info.Name, "with", r.info.Driver)
	return r
}

func TestRealRADVPublishesItsLimits(t *testing.T) {
	r := realRADV(t)
	t.Logf("fallbacks: %+v", r.caps.Fallbacks)
	if r.caps.MaxAllocation != 4<<30-4096 || !r.needsCare() || !r.extensions[vk.EXTQueueFamilyForeignExtensionName] {
		t.Errorf("the capabilities are %+v", r.caps)
	}
	_, err := r.Alloc(driver.AllocRequest{Size: 4 << 30, Kind: driver.DeviceMemory})
	refused(t, err, driver.ErrUnsupported, "holds at most")
}

// shippedShaders lists the project's SPIR-V.
func shippedShaders(t *testing.T) (paths []string) {
	for _, folder := range []string{"cmd", "conformance", "examples", "internal", "plugins"} {
		ok(t, filepath.WalkDir(filepath.Join("../../../..", folder), func(path string, _ fs.DirEntry, err error) error {
			if filepath.Ext(path) == ".spv" {
				paths = append(paths, path)
			}
			return err
		}))
	}
	return paths
}

// compileEntries has the driver compile each entry point, with the default constants.
func (r *rig) compileEntries(image []byte) error {
	entries := []string{""}
	if _, err := r.kernel(image, driver.KernelRequest{}); err != nil && strings.Contains(err.Error(), "the module has") {
		entries = regexp.MustCompile(`"\w+"`).FindAllString(err.Error(), -1)
	}
	for _, entry := range entries {
		req := driver.KernelRequest{Entry: strings.Trim(entry, `"`), Block: &driver.Block{}}
		_, err := r.kernel(image, req)
		if errors.Is(err, driver.ErrInvalid) { // It has no size of its own.
			req.Block.Threads = driver.Dim{X: 64, Y: 1, Z: 1}
			_, err = r.kernel(image, req)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// compilePlans has it compile the built-in operations' shaders as they are planned for it, and returns their names.
func (r *rig) compilePlans() map[string]bool {
	target := r.builtinDevice()
	var plans []*builtin.Plan
	for _, typ := range []driver.ArgType{driver.ArgFloat32, driver.ArgFloat16, driver.ArgBFloat16} {
		large, deep := denseProduct(typ, 1024, 1024, 1024, "NN"), denseProduct(typ, 16, 16, 1<<16, "NT")
		plans = append(plans, must(target.Matmul(deep, target.ChooseTiling(deep))))
		for _, tiling := range target.Tilings(large) {
			plans = append(plans, must(target.Matmul(large, tiling)))
		}
	}
	for _, p := range []*driver.FFT{{Shape: []int64{4096}, Batch: 8}, {Shape: []int64{11 * 13 * 9}, Batch: 8, Double: true}, {Shape: []int64{67}, Batch: 8}} {
		plans = append(plans, must(target.FFT(p, target.ChooseTuning())))
	}
	compiled := map[string]bool{}
	for _, plan := range plans {
		for _, pass := range plan.Passes {
			k, err := r.passKernel(&pass, pass.Constants)
			if err != nil {
				r.t.Fatalf("%s with %v: %v", pass.Shader, pass.Constants, err)
			}
			ok(r.t, k.Close())
			compiled[pass.Shader] = true
		}
	}
	return compiled
}

func TestRealRADVCompilesEveryShader(t *testing.T) {
	r := realRADV(t)
	planned, paths, compiled := r.compilePlans(), shippedShaders(t), 0
	for _, path := range paths {
		image, name := must(os.ReadFile(path)), strings.TrimSuffix(filepath.Base(path), ".spv")
		_, err := r.LoadModule(image)
		switch isBuiltin := strings.Contains(path, "/builtin/"); {
		case !isBuiltin:
			err = r.compileEntries(image)
		case !planned[name]:
			err = cmp.Or(err, errors.New("no plan has used it"))
		}
		switch {
		case err == nil:
			compiled++
		case errors.Is(err, driver.ErrUnsupported) && os.Getenv("AMDGPU_GPU_ID") != "gfx1201": // That one has all that any shader needs.
			t.Logf("%s: %v", name, err)
		default:
			t.Errorf("%s: %v", path, err)
		}
	}
	if t.Logf("%d of %d shaders were compiled", compiled, len(paths)); compiled == 0 {
		t.Fail()
	}
}
