package integration

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/kernels"
	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

var (
	chaosSeed  = flag.Uint64("chaos.seed", 0, "the seed of TestChaos and TestSetsSurviveKills (default: a random one)")
	chaosKills = flag.Int("chaos.kills", 6, "how many plugins each run of TestChaos kills")
)

const (
	actors          = 4
	lanesPerDevice  = 2
	maxKillsOnAGPU  = 40
	shortFreezeTime = time.Second
)

// cast is the backends of a run.
type cast struct {
	plugins map[string]core.Plugin
	devices func(*core.Runtime) []string
	planted map[string]*regexp.Regexp // see faults
	plant   func(*rand.Rand)          // makes a call fail soon; with nil, none
	// armedAtStart lists the backends that look at the trigger only when they start.
	armedAtStart []string
	// refusesToFree says that a planted failure can leave memory charged.
	refusesToFree bool
	maxKills      int
}

func cpuCast(t *testing.T, trigger string) cast {
	return cast{
		plugins: map[string]core.Plugin{"cpu": testenv.CPU(t), "flaky": self(t, "flaky", trigger)},
		devices: func(*core.Runtime) []string { return []string{"cpu:0", "flaky:0", "cpu:0@tenant"} },
		planted: map[string]*regexp.Regexp{"flaky": regexp.MustCompile(errPlanted.Error())},
	}
}

// lavapipeCast has Vulkan in two domains, as only lavapipe imports lavapipe's memory.
func lavapipeCast(t *testing.T, trigger string) cast {
	c := cpuCast(t, trigger)
	c.plugins["vulkan"] = built(t, "vulkan")
	c.devices = func(rt *core.Runtime) []string {
		id := lavapipe(t, rt)
		return []string{"cpu:0", "flaky:0", id, id + "@tenant"}
	}
	return c
}

func standinCast(t *testing.T, trigger string) cast {
	armed := func(name string, env []string) core.Plugin {
		p := self(t, "armed", trigger, built(t, name).Path)
		p.Env = append(p.Env, env...)
		return p
	}
	amdfEnv, amdf := standin.ControlledAMDF(t)
	results := fmt.Sprintf(`\w*: \w+ \((%d|%d|%d)\)`, standin.OutOfMemory, standin.Unknown, standin.IllegalAddress)
	return cast{
		plugins: map[string]core.Plugin{
			"cpu": testenv.CPU(t), "cuda": armed("cuda", standin.CUDA(t)), "hip": armed("hip", standin.HIP(t, "7.1")),
			"amdf": built(t, "amdf", amdfEnv...),
		},
		devices: func(*core.Runtime) []string {
			return []string{"cpu:0", "cuda:0", "cuda:1", "cuda:0@tenant", "hip:0", "amdf:0", "amdf:1"}
		},
		planted: map[string]*regexp.Regexp{
			// A process whose probe of the driver was made to fail has other capabilities.
			"cuda": regexp.MustCompile(`\bcu` + results + `|cuda:\S+ with other capabilities`),
			"hip":  regexp.MustCompile(`\bhip` + results + `|hip:\d with other capabilities`),
			"amdf": regexp.MustCompile(syscall.EIO.Error()),
		},
		plant: func(r *rand.Rand) {
			skip := uint64(math.MaxUint32)
			if r != nil {
				skip = r.Uint64N(10)
			}
			amdf.FailCall(skip, syscall.EIO)
		},
		armedAtStart: []string{"cuda", "cuda@tenant", "hip"}, refusesToFree: true,
	}
}

func gpuCast(t *testing.T, _ string) cast {
	plugins := gpuPlugins(t)
	plugins["cpu"] = testenv.CPU(t)
	return cast{
		plugins: plugins, maxKills: maxKillsOnAGPU,
		devices: func(rt *core.Runtime) []string { return append(nvidia(t, rt), "cpu:0", "cuda:0@tenant") },
	}
}

// TestChaos runs random programs while plugins are killed, stopped and made to fail calls.
func TestChaos(t *testing.T) {
	casts := map[string]func(*testing.T, string) cast{"cpu": cpuCast, "lavapipe": lavapipeCast, "standins": standinCast, "gpu": gpuCast}
	for _, name := range slices.Sorted(maps.Keys(casts)) {
		t.Run(name, func(t *testing.T) {
			withAndWithoutSpare(t, func(t *testing.T, spare bool) {
				if name == "standins" || spare == (name == "cpu") { // A short run takes the other casts, each one way.
					testenv.Long(t)
				}
				seed := cmp.Or(*chaosSeed, rand.Uint64())
				t.Logf("seed %d; to run it again: go test ./integration -run '%s$' -chaos.seed %d -chaos.kills %d", seed, t.Name(), seed, *chaosKills)
				trigger := filepath.Join(t.TempDir(), "trigger")
				c := &chaos{cast: casts[name](t, trigger), spare: spare, trigger: trigger}
				forbidLeaks(t)
				c.open(t)
				c.run(t, seed)
			})
		})
	}
}

// member is a device of a run.
type member struct {
	core.Device
	backend   string
	alignment int
	fragile   bool                    // its device memory goes with its plugin
	kernels   map[string]*core.Kernel // nil if it runs none
	pools     []*core.Pool
}

// chaos is one run.
type chaos struct {
	cast
	spare   bool
	trigger string

	ctx     context.Context // ends with the first finding
	fail    context.CancelCauseFunc
	rt      *core.Runtime
	members []*member
	budget  *core.Budget
	faults  faults
	counts  counts
	journal

	memories      shelf[*memory]
	lanes         shelf[*lane]
	newest        atomic.Pointer[fate]
	newestSignal  atomic.Pointer[signal]
	serial, alive atomic.Int64
}

type counts struct {
	actions, commands, failedWork, failedCalls atomic.Int64
	goodReads, taintedReads, bytesChecked      atomic.Int64
	semaphoreWaits                             atomic.Int64
}

func (n *counts) coverAll() bool {
	return n.bytesChecked.Load() > 0 && n.taintedReads.Load() > 0 && n.failedWork.Load() > 0 && n.semaphoreWaits.Load() > 0
}

func (n *counts) String() string {
	return fmt.Sprintf("%d commands, %d waits for semaphores, %d failed events, %d failed calls, %d good reads with %d bytes checked, %d tainted reads",
		n.commands.Load(), n.semaphoreWaits.Load(), n.failedWork.Load(), n.failedCalls.Load(), n.goodReads.Load(), n.bytesChecked.Load(), n.taintedReads.Load())
}

func (c *chaos) failf(format string, args ...any) {
	c.note("FINDING: "+format, args...)
	c.fail(fmt.Errorf(format, args...))
}

// journal keeps the latest steps of a run. A seed fixes what each goroutine
// draws but not how they interleave, so a finding may not come again.
type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) note(format string, args ...any) {
	const keep = 10_000
	line := fmt.Sprintf(format, args...)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines[max(len(j.lines)-keep, 0):], line)
}

// save writes a file that outlasts the test.
func (j *journal) save(t *testing.T) (path string) {
	f := must(os.CreateTemp(tempDir, "gpuhost-chaos-*.log")).in(t)
	_, err := f.WriteString(strings.Join(j.lines, "\n") + "\n")
	check(t, errors.Join(err, f.Close()))
	return f.Name()
}

// tempDir is the temporary folder before any test has moved it.
var tempDir = os.TempDir()

func (c *chaos) open(t *testing.T) {
	c.ctx, c.fail = context.WithCancelCause(t.Context())
	c.rt = testenv.Open(t, core.Options{Plugins: withSpares(c.plugins, c.spare), FreezeTimeout: shortFreezeTime, MaxRestarts: math.MaxInt32})
	c.budget = core.NewBudget(1 << 40)
	c.faults.planted, c.faults.replaced = c.planted, map[int]time.Time{}
	for _, id := range c.devices(c.rt) {
		dev := testenv.Device(t, c.rt, id)
		c.members = append(c.members, &member{Device: dev, backend: backendOf(dev), alignment: int(dev.Capabilities().BindAlignment)})
	}
	for i, m := range c.members {
		c.equip(t, m, c.members[(i+1)%len(c.members)])
		for range lanesPerDevice {
			c.lanes.put(&lane{member: m})
		}
	}
}

// equip gives a device its kernels, and pools for itself and for sharing with a neighbour.
func (c *chaos) equip(t *testing.T, m, neighbour *member) {
	ctx := testenv.Context(t)
	if len(m.Capabilities().KernelFormats) > 0 {
		m.kernels = map[string]*core.Kernel{}
		for _, name := range []string{kernels.Affine, kernels.AXPB, kernels.Add} {
			m.kernels[name] = must(kernels.Load(ctx, m.Device, name)).in(t)
		}
	}
	probe := must(m.Alloc(ctx, 1, core.AllocOptions{})).in(t)
	m.fragile = !probe.Info().Recoverable || m.Capabilities().AdmitsPeers
	check(t, probe.Close())
	shared := must(m.NewPool(core.AllocOptions{SharedWith: []core.Device{neighbour.Device}, Budget: c.budget})).in(t)
	shared.SetReleaseThreshold(0)
	m.pools = []*core.Pool{m.Pool(), shared}
}

func (c *chaos) run(t *testing.T, seed uint64) {
	s := &saboteur{chaos: c, rand: rand.New(rand.NewPCG(seed, 0))}
	s.awaitSpares()
	before, start := currentHoldings(), time.Now()
	check(t, os.WriteFile(c.trigger, nil, 0o600))
	s.replace(c.armedAtStart)

	var over atomic.Bool
	var program sync.WaitGroup
	for i := range uint64(actors) {
		a := &actor{chaos: c, rand: rand.New(rand.NewPCG(seed, i+1))}
		program.Go(func() {
			for !over.Load() && c.ctx.Err() == nil {
				a.act()
			}
		})
	}
	s.run(min(*chaosKills, cmp.Or(c.maxKills, math.MaxInt)))
	over.Store(true)
	program.Wait()

	check(t, os.Remove(c.trigger))
	if c.plant != nil {
		c.plant(nil)
	}
	s.replace(c.armedAtStart)
	c.finish(&actor{chaos: c, rand: s.rand})
	s.awaitSpares()
	t.Logf("%d kills, %d pauses, %d freezes in %v: %v; %+v", s.kills, s.pauses, s.freezes, time.Since(start).Round(time.Second), &c.counts, c.rt.Stats())
	if finding := context.Cause(c.ctx); finding != nil {
		t.Fatalf("%v\nthe steps that led there are in %s", finding, c.save(t))
	}
	c.lines = nil
	c.checkReleased(t, before)
}

// finish checks every byte that is left, and closes all but the kernels.
func (c *chaos) finish(a *actor) {
	var cancel context.CancelFunc
	a.ctx, cancel = context.WithTimeout(c.ctx, *hangLimit)
	defer cancel()
	for _, l := range c.lanes.items {
		if l.stream != nil {
			a.retire(l)
		}
	}
	for _, m := range c.memories.items {
		a.read(region{m, 0, len(m.cells)})
		a.accept(region{m, 0, len(m.cells)})
		a.discard(m)
	}
	c.memories.items = nil
	c.newest.Store(nil)
	c.newestSignal.Store(nil)
}

// checkReleased looks for what has leaked while the runtime is still open.
func (c *chaos) checkReleased(t *testing.T, before holdings) {
	ctx := testenv.Context(t)
	check(t, until(ctx, "the pools and the budget are empty", func() bool {
		empty := true
		for _, m := range c.members {
			for _, p := range m.pools {
				check(t, p.Trim(ctx, 0))
				empty = empty && p.Stats().Used == 0
			}
		}
		return empty && (c.budget.Used() == 0 || c.refusesToFree)
	}))
	// Each device keeps some pinned memory, and for a while a staging stream for each goroutine.
	slack := holdings{fds: (2 + actors) * len(c.members), heapKiB: heapSlackKiB}
	slack.mappings = slack.fds
	t.Logf("the host held %+v before, and %+v after", before, awaitHoldings(t, before, slack))
}
