package backend

import (
	"testing"

	"github.com/gpuhost/gpuhost/conformance"
	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// allButSlowShaders leaves out the cases of matmul and fft, whose shaders the stand-in only passes on.
const allButSlowShaders = "^([^o]|o[^p]|operation/[^mf])"

func TestConformance(t *testing.T) {
	path := testenv.Build(t, "github.com/gpuhost/gpuhost/plugins/vulkan/cmd/gpuhost-vulkan")
	for _, d := range drivers {
		t.Run(d.name, func(t *testing.T) {
			plugin := core.Plugin{Path: path, Env: d.env(t)}
			rt := testenv.Open(t, core.Options{Plugins: map[string]core.Plugin{"vulkan": plugin}})
			t.Log(testenv.Device(t, rt, "vulkan").Info())
			ok(t, rt.Close())
			config := conformance.Config{Name: "vulkan", Plugin: plugin, Peer: testenv.CPU(t)}
			config.Match = testenv.ShortOr(allButSlowShaders, "")
			if d.name == "stand-in" { // A short run has the cases for what it adds to lavapipe.
				config.Match = testenv.ShortOr("^(device|copy|mapped|order|semaphore|share|export|import|image|leaks)/|^fault/(kill|semaphore|signal)$", allButSlowShaders)
			}
			conformance.Test(t, config)
		})
	}
}
