package bench

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// useVulkanStandIn puts the Vulkan plugin's stand-in driver, which shares timelines, in front of lavapipe.
func useVulkanStandIn(t *testing.T) {
	const source = "../../../../plugins/vulkan/internal/backend/testdata/standin"
	for _, need := range []string{source, "/usr/include/vulkan/vk_icd.h"} {
		if _, err := os.Stat(need); err != nil {
			testenv.Skip(t, "vulkan-tools", "%v", err)
		}
	}
	library := standin.Build(t, os.DirFS(source), "standin.so", "-w", "device.c", "dmabuf.c", "drivers.c", "image.c", "memory.c", "queue.c", "-ldl")
	manifest := filepath.Join(t.TempDir(), "standin.json")
	text := `{"file_format_version": "1.0.0", "ICD": {"api_version": "1.3.0", "library_path": "` + library + `"}}`
	if err := os.WriteFile(manifest, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("VK_ICD_FILENAMES", manifest)
	t.Setenv("VK_DRIVER_FILES", manifest)
	t.Setenv("STANDIN_LAVAPIPE", "libvulkan_lvp.so")
}

// No stand-in for CUDA shares with Vulkan's, so a Vulkan device takes its place.
func TestFramesOnATimelineAreWaitedForOnTheDevice(t *testing.T) {
	useVulkanStandIn(t)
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
