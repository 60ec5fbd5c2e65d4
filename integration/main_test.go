package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// rolePrefix starts the first argument of this executable when it runs as
// something other than a test.
const rolePrefix = "as-"

var roles = map[string]func(args []string) error{
	"flaky":   serveFlaky,
	"armed":   execArmed,
	"starter": startBadly,
	"rogue":   serveRogue,
	"host":    runHost,

	"recovery": runRecovery,
	"replaced": runReplaced,
	"glutton":  runGlutton,
}

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && strings.HasPrefix(os.Args[1], rolePrefix) {
		if err := roles[strings.TrimPrefix(os.Args[1], rolePrefix)](os.Args[2:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	testenv.Main(m)
}

// self returns this executable in a role.
func self(t testing.TB, role string, args ...string) core.Plugin {
	t.Helper()
	path, err := os.Executable()
	check(t, err)
	return core.Plugin{
		Path: path, Args: append([]string{rolePrefix + role}, args...),
		Env: []string{"GORACE=halt_on_error=1 atexit_sleep_ms=0"},
	}
}

// built returns one of the project's plugins other than cpu.
func built(t testing.TB, name string, env ...string) core.Plugin {
	t.Helper()
	return core.Plugin{Path: testenv.Build(t, testenv.Module+"/plugins/"+name+"/cmd/gpuhost-"+name), Env: env}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// try holds a call's results until a test takes them.
type try[T any] struct {
	value T
	err   error
}

func must[T any](value T, err error) try[T] { return try[T]{value, err} }

func (r try[T]) in(t testing.TB) T {
	t.Helper()
	check(t, r.err)
	return r.value
}

// wantError fails unless err is of a class and its text has all the parts.
func wantError(t testing.TB, err, class error, parts ...string) {
	t.Helper()
	if !errors.Is(err, class) {
		t.Fatalf("got %v, want %q", err, class)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Fatalf("the error does not say %q: %v", part, err)
		}
	}
}

// until polls a condition until it holds or ctx ends.
func until(ctx context.Context, what string, holds func() bool) error {
	for !holds() {
		if ctx.Err() != nil {
			return fmt.Errorf("waiting until %s: %w", what, context.Cause(ctx))
		}
		time.Sleep(time.Millisecond)
	}
	return nil
}

// backendOf returns what errors call a device's plugin: its backend, and "@domain" if it has one.
func backendOf(dev core.Device) string { return pluginName(dev.Status()) }

func pluginName(s core.Status) string {
	if s.Domain == "" {
		return s.Backend
	}
	return s.Backend + "@" + s.Domain
}

func health(rt *core.Runtime, backend string) core.Status {
	for _, s := range rt.Health() {
		if pluginName(s) == backend {
			return s
		}
	}
	return core.Status{}
}

// findVulkan returns the id of the first Vulkan device that fits, or skips the test.
func findVulkan(t testing.TB, rt *core.Runtime, need string, fits func(core.DeviceInfo) bool) string {
	t.Helper()
	testenv.Device(t, rt, "vulkan")
	devices := health(rt, "vulkan").Devices
	for i, info := range devices {
		if fits(info) {
			return fmt.Sprint("vulkan:", i)
		}
	}
	testenv.Skip(t, need, "no Vulkan device fits among %+v", devices)
	return ""
}

func lavapipe(t testing.TB, rt *core.Runtime) string {
	t.Helper()
	return findVulkan(t, rt, "lavapipe", func(info core.DeviceInfo) bool { return info.Type == driver.CPU })
}

func gpuPlugins(t testing.TB) map[string]core.Plugin {
	t.Helper()
	return map[string]core.Plugin{"cuda": built(t, "cuda"), "vulkan": built(t, "vulkan")}
}

// nvidia returns the ids of one real GPU under CUDA and under Vulkan, or skips the test.
func nvidia(t testing.TB, rt *core.Runtime) []string {
	t.Helper()
	gpu := testenv.Device(t, rt, "cuda:0")
	return []string{gpu.ID(), findVulkan(t, rt, "vulkan", func(info core.DeviceInfo) bool { return info.UUID == gpu.Info().UUID })}
}

func withSpares(plugins map[string]core.Plugin, spare bool) map[string]core.Plugin {
	for name, p := range plugins {
		p.Spare = spare
		plugins[name] = p
	}
	return plugins
}

// withAndWithoutSpare runs a test both ways.
func withAndWithoutSpare(t *testing.T, test func(t *testing.T, spare bool)) {
	t.Helper()
	t.Run("plain", func(t *testing.T) { test(t, false) })
	t.Run("spare", func(t *testing.T) { test(t, true) })
}

// install copies an executable into a folder.
func install(t testing.TB, from, dir, name string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	// A child forked meanwhile would hold the file open for writing, which forbids running it.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	check(t, os.WriteFile(path, must(os.ReadFile(from)).in(t), 0o700))
	return path
}
