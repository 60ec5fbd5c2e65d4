package core_test

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/kernels"
)

// shortLimit is a deadline or a limit on calls, and pastLimit is long enough for it to have struck.
const (
	shortLimit = 600 * time.Millisecond
	pastLimit  = 5 * shortLimit / 2
)

func (w *world) hurried(d core.Device) core.Stream {
	return must(d.NewStream(w.ctx, core.StreamOptions{Name: "hurried", Deadline: shortLimit}))(w)
}

// occupy returns once the driver of a device whose queues run ahead has a fill that waits for the file "open".
func (w *world) occupy(d core.Device, s core.Stream) {
	w.ok(s.Fill(w.ctx, w.filled(d, 8, 0), holdValue))
	must(s.Record(w.ctx))(w)
	w.eventually("the fill", func() bool { return switches(w.dir).on("holding") })
	time.Sleep(shortLimit / 6) // The driver may start on it before its plugin has noted that.
}

func (w *world) unharmed(d core.Device) {
	w.Helper()
	if s := d.Status(); s.Restarts != 0 || s.State != core.StateReady {
		w.Fatalf("%+v", s)
	}
}

func TestADeadlineStartsOnceEarlierWorkHasLeftTheDriver(t *testing.T) {
	t.Parallel()
	w := newWorld(t, core.Options{})
	d := w.device("p")
	s, long := w.hurried(d), w.stream(d)
	endless := must(d.LoadKernel(w.ctx, core.KernelSource{Entry: "k", Code: []byte(
		"#include <gpuhost.h>\n#include <unistd.h>\nvoid k(const gpuhost_block *b) { " + hangs + " }")}))(w)
	w.occupy(d, long)
	w.ok(s.Launch(w.ctx, endless, kernels.Single()))
	time.Sleep(pastLimit)
	w.unharmed(d)
	w.set("open")
	w.ok(long.Sync(w.ctx))
	w.is(s.Sync(w.ctx), core.ErrDeviceLost, "stream hurried", "deadline")
}

func TestLaterWorkDoesNotPutADeadlineOff(t *testing.T) {
	t.Parallel()
	w := newWorld(t, core.Options{})
	d := w.device("p")
	s, later, x := w.hurried(d), w.stream(d), w.filled(d, 8, 0)
	w.occupy(d, s)
	w.ok(later.Fill(w.ctx, x, holdValue))
	w.is(s.Sync(w.ctx), core.ErrDeviceLost, "stream hurried", "deadline")
}

func TestWaitingForAThreadIsNoMissedDeadline(t *testing.T) {
	w := newWorld(t, core.Options{})
	d := w.device("a")
	b, x, s := w.filled(d, 200, 0), w.filled(d, 8, 0), w.hurried(d)
	streams := make([]core.Stream, b.Size())
	for i := range streams {
		streams[i] = w.stream(d)
	}
	w.confine("a", 600<<20)
	for i, other := range streams {
		w.ok(other.Fill(w.ctx, w.view(b, int64(i), 1), holdValue))
	}
	time.Sleep(shortLimit / 2)
	w.ok(s.Fill(w.ctx, x, holdValue))
	time.Sleep(pastLimit)
	w.set("open")
	w.ok(s.Sync(w.ctx))
}

// suspend stops some processes, which may include this one, until a limit would have struck.
func (w *world) suspend(pids ...any) {
	list := fmt.Sprint(pids...)
	script := fmt.Sprintf("kill -STOP %s; sleep %g; kill -CONT %s", list, pastLimit.Seconds(), list)
	w.ok(exec.CommandContext(w.ctx, "sh", "-c", script).Run())
}

func TestSuspendedTimeCountsTowardsNoLimit(t *testing.T) {
	for _, who := range []string{"the plugin", "both"} {
		t.Run(who, func(t *testing.T) {
			w := newWorld(t, core.Options{CallTimeout: shortLimit})
			d := w.device("a")
			s, pids := w.hurried(d), []any{d.Status().PID}
			if who == "both" {
				pids = append(pids, os.Getpid())
			}
			x := w.filled(d, 8, 0)
			w.set("hold-alloc")
			var call errgroup.Group
			call.Go(func() error { return errOf(d.Alloc(w.ctx, 8, core.AllocOptions{})) })
			w.ok(s.Fill(w.ctx, x, holdValue))
			w.suspend(pids...)
			time.Sleep(shortLimit / 8)
			w.set("open")
			w.unset("hold-alloc")
			w.ok(s.Sync(w.ctx))
			w.ok(call.Wait())
			w.unharmed(d)
		})
	}
}

func TestADriverThatHangsAtItsStartFailsItsBackend(t *testing.T) {
	for hold, c := range map[string]struct {
		class error
		call  string
	}{"hold-start": {core.ErrBackendFailed, "Describe"}, "hold-open": {core.ErrDeviceLost, "OpenDevice"}} {
		t.Run(hold, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, core.Options{CallTimeout: shortLimit})
			w.set(hold)
			w.is(errOf(w.rt.Device(w.ctx, "a")), c.class, "did not answer "+c.call)
			w.holds(w.filled(w.device("cpu"), 8, 1), 1)
		})
	}
}

func TestADriverThatHangsAtItsRestartIsGivenUp(t *testing.T) {
	t.Parallel()
	w := newWorld(t, core.Options{CallTimeout: shortLimit, MaxRestarts: 2})
	d := w.device("a")
	w.set("hold-open")
	w.signal("a", syscall.SIGKILL)
	w.is(errOf(d.FreeMemory(w.ctx)), core.ErrBackendFailed, "2 restarts", "did not answer OpenDevice")
}

func TestACallsLimitStartsOnceEarlierWorkHasLeftTheDriver(t *testing.T) {
	t.Parallel()
	w := newWorld(t, core.Options{CallTimeout: shortLimit})
	d := w.device("p")
	kept := w.filled(d, 8, 7)
	w.occupy(d, w.stream(d))
	w.set("hold-alloc")
	var call errgroup.Group
	call.Go(func() error { return errOf(d.Alloc(w.ctx, 8, core.AllocOptions{})) })
	time.Sleep(pastLimit)
	w.unharmed(d)
	w.set("open")
	w.is(call.Wait(), core.ErrDeviceLost, "did not answer Alloc")
	w.holds(kept, 7)
	if s := d.Status(); s.Restarts != 1 {
		t.Errorf("the call was repeated: %+v", s)
	}
}

func TestACallThatComputesGetsLonger(t *testing.T) {
	w := newWorld(t, core.Options{CallTimeout: shortLimit})
	d := w.device("a")
	w.set("busy-alloc")
	var call errgroup.Group
	call.Go(func() error { return errOf(d.Alloc(w.ctx, 8, core.AllocOptions{})) })
	time.Sleep(pastLimit)
	w.unset("busy-alloc")
	w.ok(call.Wait())
	w.unharmed(d)
}

func TestACallWhoseChildProcessComputesGetsLonger(t *testing.T) {
	w := newWorld(t, core.Options{CallTimeout: shortLimit})
	d := w.device("cpu")
	w.set("slow")
	var call errgroup.Group
	call.Go(func() error {
		return errOf(w.loadTouchy(d, "slow", fmt.Sprintf(`if (system("cd %s; touch begun; while [ -e slow ]; do :; done")) abort();`, w.dir)))
	})
	w.eventually("the load", func() bool { return switches(w.dir).on("begun") })
	time.Sleep(pastLimit)
	w.unset("slow")
	w.ok(call.Wait())
	w.unharmed(d)
}
