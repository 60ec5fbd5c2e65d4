package main

import (
	"testing"

	"github.com/gpuhost/gpuhost/conformance"
	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func config(t *testing.T, env []string) conformance.Config {
	t.Helper()
	path := testenv.Build(t, "github.com/gpuhost/gpuhost/plugins/hip/cmd/gpuhost-hip")
	return conformance.Config{Name: "hip", Plugin: core.Plugin{Path: path, Env: env}, Peer: testenv.CPU(t)}
}

func TestConformanceOnTheStandIns(t *testing.T) {
	// A short run has the cases in which HIP's calls differ from CUDA's, and from version to version.
	const differing = "^(device|mapped|share|export|import|file|sequence|leaks)/|" +
		"^(kernel/grid|module/kernels|memory/addresses|region/order|operation/sequence|fault/(kill|addresses))$"
	for _, version := range []string{"5.2", "6.3", "7.1"} {
		t.Run(version, func(t *testing.T) {
			c := config(t, standin.HIP(t, version))
			c.Match = testenv.ShortOr(differing, "")
			conformance.Test(t, c)
		})
	}
}

func TestConformanceOnTheGPU(t *testing.T) {
	c := config(t, nil)
	rt := testenv.Open(t, core.Options{Plugins: map[string]core.Plugin{"hip": c.Plugin}})
	testenv.Device(t, rt, "hip:0")
	if err := rt.Close(); err != nil {
		t.Fatal(err)
	}
	conformance.Test(t, c)
}
