package conformance_test

import (
	"context"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/gpuhost/gpuhost/conformance"
	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/kernels"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
	"github.com/gpuhost/gpuhost/plugins/cpu"
	"github.com/gpuhost/gpuhost/sdk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

const toyArg = "serve-toy"

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == toyArg {
		sdk.Serve(toy(os.Args[2:]))
	}
	if len(os.Args) == 3 && os.Args[1] == carelessArg {
		sdk.Serve(careless{cpu.New(), os.Args[2]})
	}
	testenv.Main(m)
}

func toyConfig(t *testing.T, traits ...string) conformance.Config {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	// The race detector otherwise sleeps for a second at exit.
	plugin := core.Plugin{Path: self, Args: append([]string{toyArg}, traits...), Env: []string{"GORACE=atexit_sleep_ms=0"}}
	return conformance.Config{Name: "toy", Plugin: plugin, Peer: testenv.CPU(t)}
}

// results runs the suite and returns its results by name.
func results(t *testing.T, cfg conformance.Config) map[string]conformance.Result {
	t.Helper()
	byName, counts := map[string]conformance.Result{}, map[conformance.Outcome]int{}
	sum, err := conformance.Run(t.Context(), cfg, func(r conformance.Result) {
		byName[r.Name] = r
		counts[r.Outcome]++
	})
	if err != nil {
		t.Fatal(err)
	}
	want := conformance.Summary{Passed: counts[conformance.Passed], Failed: counts[conformance.Failed], Skipped: counts[conformance.Skipped]}
	if sum != want || len(byName) != sum.Passed+sum.Failed+sum.Skipped {
		t.Errorf("the summary is %+v for %d names with the outcomes %v", sum, len(byName), counts)
	}
	return byName
}

// TestCorrectBackends also names cases that each must pass rather than skip. A short run gives the toys only those.
func TestCorrectBackends(t *testing.T) {
	for name, test := range map[string]struct {
		cfg    conformance.Config
		passes string
	}{
		"cpu": {
			conformance.Config{Name: "cpu", Plugin: testenv.CPU(t), Peer: testenv.CPU(t)},
			`^(memory|fill|copy|region|mapped|stream|file|pool|budget|backlog|argument|module|leaks|share/kind)/|^fault/([^si]|spare)|^kernel/[^f]|^order/[^s]|^semaphore/[wsf]|^fault/signal|host-pages$`,
		},
		"minimal":      {toyConfig(t), `/ranges/(device|mapped)|^region/(shapes/device|[^s])|^stream/|^leaks/(allocations|teardown)|^fault/(kill|dead-producer)`},
		"asynchronous": {toyConfig(t, asynchronous, registering, signalling), `semaphore|^(fill|copy|region|stream|file)/|^share/(from-)?peer|^fault/pending-work`},
		"non-coherent": {toyConfig(t, nonCoherent), `^mapped/[^p]|partial-write|dma-buf$|^import/(read-only|bad)|^leaks/|^fault/(kill|pending-work|spare)`},
	} {
		t.Run(name, func(t *testing.T) {
			passes := regexp.MustCompile(test.passes)
			if name != "cpu" {
				test.cfg.Match = testenv.ShortOr(test.passes, "")
			}
			for _, r := range results(t, test.cfg) {
				mayBeSkipped := !passes.MatchString(r.Name) && strings.HasPrefix(r.Detail, "needs ")
				if r.Outcome == conformance.Failed || r.Outcome == conformance.Skipped && !mayBeSkipped {
					t.Errorf("%s %s: %s", r.Name, r.Outcome, r.Detail)
				}
			}
		})
	}
}

// TestWrongBackends plants one flaw in a design that TestCorrectBackends passes.
func TestWrongBackends(t *testing.T) {
	for _, test := range []struct{ design, flaw, broken, detail string }{
		{"", fillIgnoresOffset, "fill/ranges/device", "bytes are wrong"},
		{"", copyIgnoresOffset, "copy/ranges/mapped", "bytes are wrong"},
		{"", copyIgnoresOffset, "region/shapes/device", "bytes are wrong"},
		{nonCoherent, importIgnoresOffset, "import/dma-buf", "bytes are wrong"},
		{asynchronous, completesEarly, "stream/completion", "straight after its writer's event"},
		{nonCoherent, leaksFD, "leaks/allocations", "the plugin gained"},
		{nonCoherent, leaksFD, "leaks/imports", "the plugin gained"},
		{nonCoherent, leaksMapping, "leaks/allocations", "the plugin gained"},
		{registering, copiesToShare, "share/peer", "bytes are wrong"},
		{registering, copiesToShare, "file/memfd", "bytes are wrong"},
		{nonCoherent, skipsFlush, "mapped/flush", "the device's read"},
		{nonCoherent, skipsInvalidate, "mapped/invalidate", "the host's read"},
		{"", liesAboutZeros, "memory/zeroed/device", "a new buffer"},
		{nonCoherent, crashesOnBadImport, "import/bad-descriptor", "crashed"},
		{"asynchronous registering signalling", skipsSemaphoreWait, "order/semaphores", "bytes are wrong"},
		{"asynchronous registering signalling", skipsSemaphoreWait, "semaphore/device", "bytes are wrong"},
		{"", fixedFreeMemory, "pool/trim", "raised the figure by [0 0 0 0] MiB"},
		{"", failsToClose, "leaks/teardown", "the driver still has objects"},
	} {
		t.Run(test.flaw, func(t *testing.T) {
			if test.flaw == fixedFreeMemory { // The case fills 512 MiB before it gives up.
				testenv.Long(t)
			}
			t.Parallel()
			cfg := toyConfig(t, append(strings.Fields(test.design), test.flaw)...)
			cfg.Match = "^" + test.broken + "$"
			r := results(t, cfg)[test.broken]
			if r.Outcome != conformance.Failed || r.Rule == "" || !strings.Contains(r.Detail, test.detail) {
				t.Errorf("got %+v; want a failure of %s that says %q", r, test.broken, test.detail)
			}
		})
	}
}

// TestAnAuthorsOwnKernels gives the suite a right kernel and a wrong one.
func TestAnAuthorsOwnKernels(t *testing.T) {
	coords := `#include <gpuhost.h>
void coords(const gpuhost_block *b, uint32_t *cells) { cells[0] = 1; }`
	cfg := conformance.Config{Name: "cpu", Plugin: testenv.CPU(t), Peer: testenv.CPU(t), Match: "^kernel/(grid|views/device)$"}
	axpb, _ := kernels.InFormat(driver.FormatC, kernels.AXPB)
	cfg.Kernels = fstest.MapFS{"axpb.own": {Data: axpb.Code}, "coords.own": {Data: []byte(coords)}}
	got := results(t, cfg)
	if got["kernel/views/device"].Outcome != conformance.Passed || !strings.Contains(got["kernel/grid"].Detail, "bytes are wrong") {
		t.Errorf("got %+v", got)
	}
}

func TestFailureSparesLaterCases(t *testing.T) {
	cfg := toyConfig(t, fillIgnoresOffset)
	cfg.Match = "^(fill|copy)/ranges/device$"
	got := results(t, cfg)
	if got["fill/ranges/device"].Outcome != conformance.Failed || got["copy/ranges/device"].Outcome != conformance.Passed {
		t.Errorf("got %+v", got)
	}
}

func TestSubtests(t *testing.T) {
	cfg := toyConfig(t)
	cfg.Match = "^device/"
	conformance.Test(t, cfg)
}

func TestSearchByName(t *testing.T) {
	dir := t.TempDir()
	if err := os.Symlink(testenv.Build(t, "github.com/gpuhost/gpuhost/cmd/host"), dir+"/gpuhost"); err != nil {
		t.Fatal(err)
	}
	t.Setenv("GPUHOST_PLUGIN_PATH", dir)
	if r := results(t, conformance.Config{Name: "cpu", Match: "^share/twin$"})["share/twin"]; r.Outcome != conformance.Passed {
		t.Errorf("got %+v", r)
	}
}

func TestSuiteCannotRun(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*conformance.Config)
		class  error
	}{
		"no backend":     {func(c *conformance.Config) { *c = conformance.Config{} }, core.ErrInvalid},
		"absent backend": {func(c *conformance.Config) { c.Name, c.Plugin = "nonesuch", core.Plugin{} }, core.ErrAbsent},
		"no such device": {func(c *conformance.Config) { c.Device = 1 }, core.ErrAbsent},
		"bad pattern":    {func(c *conformance.Config) { c.Match = "(" }, core.ErrInvalid},
		"no such case":   {func(c *conformance.Config) { c.Match = "nonesuch" }, core.ErrInvalid},
	} {
		cfg := toyConfig(t)
		test.change(&cfg)
		if sum, err := conformance.Run(t.Context(), cfg, nil); !errors.Is(err, test.class) || sum != (conformance.Summary{}) {
			t.Errorf("%s: got %+v, %v; want %v", name, sum, err, test.class)
		}
	}

	cfg := toyConfig(t)
	cfg.Peer = core.Plugin{Path: t.TempDir() + "/gpuhost-cpu"}
	if _, err := conformance.Run(t.Context(), cfg, nil); err == nil || errors.Is(err, core.ErrAbsent) || !strings.Contains(err.Error(), "peer") {
		t.Errorf("a missing peer gave %v", err)
	}
}

func TestCancel(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	sum, err := conformance.Run(ctx, toyConfig(t), func(conformance.Result) { cancel() })
	if !errors.Is(err, context.Canceled) || sum != (conformance.Summary{Passed: 1}) {
		t.Errorf("got %+v, %v", sum, err)
	}
}
