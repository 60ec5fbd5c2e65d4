package bench

import (
	"io"
	"testing"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// No stand-in for CUDA shares with Vulkan's, so a Vulkan device takes its place.
func TestFramesOnATimelineAreWaitedForOnTheDevice(t *testing.T) {
	testenv.Setenv(t, standin.Vulkan(t))
	ctx, rt := testenv.Context(t), openWith(t, "vulkan")
	dev := testenv.Device(t, rt, "vulkan")
	cfg := Config{Baseline: realBaseline(t), Timeout: DefaultTimeout, Log: io.Discard}
	r := &runner{Config: cfg, rt: rt, dev: dev, kernels: map[core.Device][]*core.Kernel{}}
	trial := &trial{runner: r, shape: shape{rounds: 1, samples: 2, count: 64}, peer: dev}
	defer trial.close()
	w, err := openFrame(ctx, trial)
	if err == nil {
		err = alternate(ctx, trial.shape, kernelTrips, &tally{name: "gpuhost", side: &ourSide{w, trial}})
	}
	if err != nil {
		t.Fatal(err)
	}
	if stats := rt.Stats(); stats.DeviceWaits == 0 {
		t.Errorf("no wait was the device's: %+v", stats)
	} else {
		t.Logf("%+v", stats)
	}
}
