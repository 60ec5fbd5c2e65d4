// Package testenv is what the tests of every module share: built binaries, a
// runtime, skips that a machine can forbid, and the checks for leaks.
package testenv

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/locate"
)

// Module is the root module's path.
const Module = "github.com/gpuhost/gpuhost"

// hangLimit is far beyond what any step takes, even on a loaded machine.
const hangLimit = 4 * time.Minute

// Context ends with the test, or when it has evidently hung.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), hangLimit)
	t.Cleanup(cancel)
	return ctx
}

// Skip skips a test that lacks something, or fails it if GPUHOST_REQUIRE names that need.
func Skip(t testing.TB, need, format string, args ...any) {
	t.Helper()
	why := fmt.Sprintf(format, args...)
	if slices.Contains(strings.Split(os.Getenv("GPUHOST_REQUIRE"), ","), need) {
		t.Fatalf("GPUHOST_REQUIRE names %s: %s", need, why)
	}
	t.Skipf("needs %s: %s", need, why)
}

// CPU returns the built cpu plugin.
func CPU(t testing.TB) core.Plugin {
	t.Helper()
	return core.Plugin{Path: Build(t, Module+"/plugins/cpu/cmd/gpuhost-cpu")}
}

// Open returns a runtime that has the cpu plugin and must close cleanly when the test ends.
func Open(t testing.TB, opts core.Options) *core.Runtime {
	t.Helper()
	plugins := map[string]core.Plugin{}
	maps.Copy(plugins, opts.Plugins)
	if _, ok := plugins["cpu"]; !ok {
		plugins["cpu"] = CPU(t)
	}
	opts.Plugins = plugins
	rt, err := core.Open(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := rt.Close(); err != nil {
			t.Errorf("closing the runtime: %v", err)
		}
	})
	return rt
}

// Device opens a device, or skips the test if its backend is absent.
func Device(t testing.TB, rt *core.Runtime, id string) core.Device {
	t.Helper()
	dev, err := rt.Device(Context(t), id)
	if errors.Is(err, core.ErrAbsent) {
		parsed, _ := locate.ParseID(id) // The runtime has accepted it.
		Skip(t, parsed.Backend, "%v", err)
	}
	if err != nil {
		t.Fatal(err)
	}
	return dev
}

// Setenv sets entries of the form KEY=value until the test ends.
func Setenv(t testing.TB, env []string) {
	t.Helper()
	for _, entry := range env {
		key, value, _ := strings.Cut(entry, "=")
		t.Setenv(key, value)
	}
}

// ShortOr chooses how much a test does: short under make test, which passes -short, and otherwise long.
func ShortOr[T any](short, long T) T {
	if testing.Short() {
		return short
	}
	return long
}

// Long leaves a test to make test-long.
func Long(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("a long run: make test-long has it")
	}
}
