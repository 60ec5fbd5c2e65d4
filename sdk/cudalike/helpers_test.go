package cudalike

import (
	"errors"
	"strings"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/standin/rig"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// loadPTX is the least dialect for libcuda.
func loadPTX() (Dialect, error) {
	library, err := Load("GPUHOST_CUDA_LIBRARY", "libcuda.so.1")
	return Dialect{
		Library: library, API: "cuda", Driver: "CUDA", Handle: driver.OpaqueFD,
		Formats: []driver.KernelFormat{driver.FormatPTX},
		Compile: func(code []byte, _ string, _ Target) ([]byte, error) { return code, nil },
		Inspect: func(image []byte, _ string) ([]byte, driver.Signature, error) { return image, driver.Signature{}, nil },
	}, err
}

// loadStandIn uses the stand-in's own compiler, as it cannot run PTX.
func loadStandIn() (Dialect, error) {
	d, err := loadPTX()
	d.Formats, d.Compile, d.Inspect = []driver.KernelFormat{driver.FormatCUDA}, nil, nil
	d.Compiler = func(Target) string { return "stand-in" }
	d.CompileModule = func(src driver.ModuleSource, _ Target) (driver.Compiled, map[string]string, error) {
		outputs, names, err := d.Library.CompileModule(src, Compilation{Prefix: "nvrtc", Outputs: []string{"CUBIN"}})
		if err != nil {
			return driver.Compiled{}, nil, err
		}
		return driver.Compiled{Code: outputs[0]}, names, nil
	}
	d.InspectModule = func(image []byte) ([]byte, []Symbol, error) { return image, nil, nil }
	return d, err
}

// loadShortStandIn is loadStandIn with only Compile and Inspect.
func loadShortStandIn() (Dialect, error) {
	d, err := loadPTX()
	d.Formats = []driver.KernelFormat{driver.FormatCUDA}
	d.Compile = func(code []byte, filename string, _ Target) ([]byte, error) {
		outputs, err := d.Library.Compile(Compilation{Prefix: "nvrtc", Source: code, Filename: filename, Outputs: []string{"CUBIN"}})
		if err != nil {
			return nil, err
		}
		return outputs[0], nil
	}
	return d, err
}

func run(t testing.TB, backend driver.Backend, scenario func(*rig.Rig)) {
	t.Helper()
	if err := rig.Run(backend, scenario); err != nil {
		t.Fatal(err)
	}
}

func onStandIn(t *testing.T, scenario func(*rig.Rig, *standin.Controls)) {
	t.Helper()
	controls := standin.Attach(t, standin.CUDA(t))
	run(t, New(loadStandIn), func(r *rig.Rig) {
		defer controls.Hold(false)
		scenario(r, controls)
	})
}

// onBoth runs a scenario on the stand-in, and on an NVIDIA GPU if there is one.
func onBoth(t *testing.T, scenario func(*testing.T, *rig.Rig)) {
	t.Helper()
	t.Run("stand-in", func(t *testing.T) {
		onStandIn(t, func(r *rig.Rig, _ *standin.Controls) { scenario(t, r) })
	})
	t.Run("gpu", func(t *testing.T) {
		if _, err := New(loadPTX).Devices(); errors.Is(err, driver.ErrAbsent) {
			testenv.Skip(t, "cuda", "%v", err)
		}
		run(t, New(loadPTX), func(r *rig.Rig) { scenario(t, r) })
	})
}

func wantError(t *testing.T, err, class error) {
	t.Helper()
	if !errors.Is(err, class) || errors.Is(err, driver.ErrDeviceLost) != errors.Is(class, driver.ErrDeviceLost) {
		t.Errorf("got the error %v, want %v", err, class)
	}
}

func wantCalls(t *testing.T, c *standin.Controls, want map[string]int) {
	t.Helper()
	for call, count := range want {
		if got := c.Calls(call); got != count {
			t.Errorf("%s was called %d times, want %d", call, got, count)
		}
	}
}

func newTally(r *rig.Rig, kernels int) *rig.Tally {
	return r.NewTally(r.Alloc(driver.DeviceMemory, ""), kernels)
}

func wantMessage(t *testing.T, err, class error, parts ...string) {
	t.Helper()
	wantError(t, err, class)
	for _, part := range parts {
		if err != nil && !strings.Contains(err.Error(), part) {
			t.Errorf("the error lacks %q: %v", part, err)
		}
	}
}

// fewestAllocations is those of work's best run. An average would vary, as under
// the race detector a sync.Pool drops one in four of the things that it is given.
func fewestAllocations(work func()) float64 {
	fewest := testing.AllocsPerRun(1, work)
	for tries := 0; tries < 500 && fewest > 0; tries++ {
		fewest = min(fewest, testing.AllocsPerRun(1, work))
	}
	return fewest
}
