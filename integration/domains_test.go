package integration

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/kernels"
	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

var domainCrashes = flag.Int("domains.crashes", 20, "how many requests of TestDomainsOnTheGPU crash")

var errWrongAnswer = errors.New("a wrong answer")

// requester sends small requests one at a time: a write, a kernel and a read.
type requester struct {
	dev    core.Device
	kernel *core.Kernel
	data   core.Buffer
	stream core.Stream // nil after an error
	serial uint32
}

func newRequester(t *testing.T, dev core.Device) *requester {
	t.Helper()
	ctx := testenv.Context(t)
	r := &requester{dev: dev, kernel: must(kernels.Load(ctx, dev, kernels.Affine)).in(t), data: must(dev.Alloc(ctx, 4, core.AllocOptions{})).in(t)}
	check(t, r.request(ctx))
	return r
}

func (r *requester) request(ctx context.Context) (err error) {
	if r.stream == nil {
		if r.stream, err = r.dev.NewStream(ctx, core.StreamOptions{}); err != nil {
			return err
		}
	}
	r.serial++
	word := binary.LittleEndian.AppendUint32(nil, r.serial)
	if err = r.stream.Write(ctx, r.data, 0, word); err == nil {
		err = r.stream.Launch(ctx, r.kernel, kernels.Over(1), core.InOut(r.data), core.Uint32(3), core.Uint32(1), core.Uint32(1))
	}
	if err == nil {
		err = r.stream.Read(ctx, r.data, 0, word)
	}
	if err != nil {
		err, r.stream = errors.Join(err, r.stream.Close()), nil
		return err
	}
	if got, want := binary.LittleEndian.Uint32(word), 3*r.serial+1; got != want {
		return fmt.Errorf("%w on %s: %d, not %d", errWrongAnswer, r.dev.ID(), got, want)
	}
	return nil
}

// traffic is what became of the good requests.
type traffic struct {
	mu           sync.Mutex
	served, lost int
	slowest      time.Duration
	firstLoss    error
	wrong        error
}

func (all *traffic) note(took time.Duration, err error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	switch {
	case err == nil:
		all.served, all.slowest = all.served+1, max(all.slowest, took)
	case errors.Is(err, errWrongAnswer):
		all.wrong = err
	default:
		if all.lost++; all.lost == 1 {
			all.firstLoss = err
		}
	}
}

func (all *traffic) count() int {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.served
}

// crashBeside has requests on one device write to an illegal address, while good ones keep another busy.
func crashBeside(t *testing.T, good, bad core.Device, crashes int) *traffic {
	const clients = 3
	ctx, all := testenv.Context(t), &traffic{}
	wild, out := must(kernels.Load(ctx, bad, kernels.Wild)).in(t), must(bad.Alloc(ctx, 4, core.AllocOptions{})).in(t)
	var running sync.WaitGroup
	busy, stop := context.WithCancel(ctx)
	defer running.Wait()
	defer stop()
	for range clients {
		r := newRequester(t, good)
		running.Go(func() {
			for busy.Err() == nil {
				start := time.Now()
				err := r.request(ctx)
				all.note(time.Since(start), err)
			}
		})
	}
	before, start := bad.Status().Restarts, time.Now()
	for range crashes {
		served, s := all.count(), must(bad.NewStream(ctx, core.StreamOptions{})).in(t)
		check(t, until(ctx, "good requests are served", func() bool { return all.count() > served+clients }))
		check(t, s.Launch(ctx, wild, kernels.Single(), core.Out(out), core.Uint64(kernels.BadAddress)))
		wantError(t, s.Sync(ctx), core.ErrDeviceLost, "ILLEGAL_ADDRESS")
		check(t, s.Close())
	}
	check(t, until(ctx, "each crash has had its restart", func() bool { return bad.Status().Restarts >= before+crashes }))
	stop()
	running.Wait()
	t.Logf("%d crashes on %s in %s took %d of %d good requests on %s; the slowest that was served took %s",
		crashes, bad.ID(), millis(time.Since(start)), all.lost, all.lost+all.served, good.ID(), millis(all.slowest))
	check(t, all.wrong)
	return all
}

// medianRequest has some requesters take turns.
func medianRequest(t *testing.T, turns int, requesters ...*requester) string {
	ctx, times := testenv.Context(t), make([]time.Duration, turns)
	for i := range times {
		start := time.Now()
		check(t, requesters[i%len(requesters)].request(ctx))
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	return fmt.Sprintf("%.1f µs", times[turns/2].Seconds()*1e6)
}

var memoryLine = regexp.MustCompile(`(?m)^(VmRSS|RssAnon|RssFile|RssShmem|Pss):\s+\d+ kB`)

// hostMemory returns the kernel's figures for a process, of which some kernels have only a few.
func hostMemory(pid int) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	rollup, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
	return strings.Join(strings.Fields(strings.Join(memoryLine.FindAllString(string(status)+string(rollup), -1), ", ")), " ")
}

// openSecond opens a domain beside a device that is in use, and logs what that costs.
func openSecond(t *testing.T, rt *core.Runtime, first core.Device, turns int) core.Device {
	ctx := testenv.Context(t)
	one, two := newRequester(t, first), newRequester(t, first)
	alone, together := medianRequest(t, turns, one), medianRequest(t, turns, one, two)
	free, start := must(first.FreeMemory(ctx)).in(t), time.Now()
	second := testenv.Device(t, rt, first.ID()+"@risky")
	opened := time.Since(start)
	other := newRequester(t, second)
	t.Logf("a second process: %s to an open device, and %s to its first answer, with a compile", millis(opened), millis(time.Since(start)))
	t.Logf("a second process: %d MiB of device memory; of host memory %s",
		(free-must(first.FreeMemory(ctx)).in(t))>>20, hostMemory(second.Status().PID))
	t.Logf("a request, median of %d: %s alone, %s beside an idle domain; %s as two streams take turns, %s as two domains do",
		turns, alone, medianRequest(t, turns, one), together, medianRequest(t, turns, one, other))
	return second
}

func checkDomains(t *testing.T, plugin core.Plugin, crashes, turns int) {
	ctx, rt := testenv.Context(t), testenv.Open(t, core.Options{Plugins: map[string]core.Plugin{"cuda": plugin}})
	good := testenv.Device(t, rt, "cuda:0")
	t.Logf("on %+v", good.Info())
	bad := openSecond(t, rt, good, turns)

	// The risky domain's memory is read by the other, with no copy, after all its crashes.
	shared := must(bad.Alloc(ctx, 1<<20, core.AllocOptions{Kind: core.DeviceMemory, SharedWith: []core.Device{good}})).in(t)
	alias, s := must(shared.Share(ctx, good)).in(t), must(bad.NewStream(ctx, core.StreamOptions{})).in(t)
	check(t, s.Fill(ctx, shared, 9))
	wantFilled(t, alias, 9)

	apart := crashBeside(t, good, bad, crashes)
	if status := good.Status(); apart.lost > 0 || status.Restarts > 0 {
		t.Errorf("the crashes left their domain: %v\n%+v", apart.firstLoss, status)
	}
	wantFilled(t, alias, 9)
	wantFilled(t, shared, 9)
	crashBeside(t, good, good, min(crashes, 5)) // for comparison
}

func TestDomainsOnTheStandIn(t *testing.T) {
	t.Parallel()
	checkDomains(t, built(t, "cuda", standin.CUDA(t)...), 3, 10)
}

func TestDomainsOnTheGPU(t *testing.T) { checkDomains(t, built(t, "cuda"), *domainCrashes, 1000) }

func TestAProcessForEachDevice(t *testing.T) {
	t.Parallel()
	ctx := testenv.Context(t)
	rt := testenv.Open(t, core.Options{ProcessPerDevice: true, Plugins: map[string]core.Plugin{"cuda": built(t, "cuda", standin.CUDA(t)...)}})
	good, bad := testenv.Device(t, rt, "cuda"), testenv.Device(t, rt, "cuda:1")
	if bad.ID() != "cuda:1@device1" || testenv.Device(t, rt, bad.ID()) != bad {
		t.Errorf("the second device is %s", bad.ID())
	}
	if all := crashBeside(t, good, bad, 2); all.lost > 0 || good.Status().Restarts > 0 {
		t.Errorf("the crashes left their device: %v", all.firstLoss)
	}
	_, err := rt.Device(ctx, "cuda:99")
	wantError(t, err, core.ErrAbsent, "cuda:99")
	if all := rt.Health(); len(all) != 2 {
		t.Errorf("the processes are %+v", all)
	}
}
