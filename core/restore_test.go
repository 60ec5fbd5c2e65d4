package core_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/kernels"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

func TestCPUCountsItsAllocationsAcrossARestart(t *testing.T) {
	for _, backend := range []string{"a", "spare"} {
		t.Run(backend, func(t *testing.T) {
			w := newWorld(t, core.Options{})
			d := w.device(backend)
			total := must(d.FreeMemory(w.ctx))(w)
			own := must(d.Alloc(w.ctx, 8*mib, core.AllocOptions{}))(w)
			must(d.Alloc(w.ctx, mib, core.AllocOptions{Kind: core.HostMemory}))(w)
			for range 2 {
				w.kill(backend)
				if free := must(d.FreeMemory(w.ctx))(w); free != total-8*mib {
					t.Fatalf("%d bytes count as allocated, want %d", total-free, 8*mib)
				}
			}
			w.ok(own.Close())
			w.eventually("the memory being free", func() bool { return must(d.FreeMemory(w.ctx))(w) == total })
		})
	}
}

const (
	crashes = "abort();"
	hangs   = "for (;;) sleep(1);"
)

// loadTouchy loads a kernel that does nothing, and whose loading runs a statement while a switch is on.
func (w *world) loadTouchy(d core.Device, name, statement string) (*core.Kernel, error) {
	code := fmt.Sprintf(`#include <gpuhost.h>
#include <stdlib.h>
#include <unistd.h>
__attribute__((constructor)) static void start(void) { if (access(%q, F_OK) == 0) { %s } }
void k(const gpuhost_block *b) {}`, filepath.Join(w.dir, name), statement)
	return d.LoadKernel(w.ctx, core.KernelSource{Entry: "k", Filename: name + ".c", Code: []byte(code)})
}

func (w *world) runs(s core.Stream, k *core.Kernel) error {
	if err := s.Launch(w.ctx, k, kernels.Single()); err != nil {
		return err
	}
	return s.Sync(w.ctx)
}

func TestAKernelThatHarmsItsPluginWhenRestoredFailsAlone(t *testing.T) {
	for name, c := range map[string]struct {
		backend, statement, cause string
		limit                     time.Duration
	}{
		"crash":            {"cpu", crashes, "SIGABRT", 0},
		"crash with spare": {"spare", crashes, "SIGABRT", 0},
		"hang":             {"cpu", hangs, "did not answer LoadModule", time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, core.Options{CallTimeout: c.limit, MaxRestarts: 1})
			d := w.device(c.backend)
			s, kept := w.stream(d), w.filled(d, 64, 7)
			good, bad := must(w.loadTouchy(d, "good", ""))(w), must(w.loadTouchy(d, "bad", c.statement))(w)
			if c.backend == "spare" {
				w.eventually("a warm spare", func() bool { return d.Status().SparePID != 0 })
			}
			w.set("bad")
			if c.backend == "spare" { // Only the next spare meets the poison.
				w.kill(c.backend)
				w.holds(kept, 7)
				w.eventually("a warm spare", func() bool { return d.Status().SparePID != 0 })
			}
			for range 2 {
				w.kill(c.backend)
				pid := d.Status().PID
				w.is(w.runs(s, bad), core.ErrDeviceLost, "bad.c brings its plugin down", c.cause)
				w.ok(w.runs(s, good))
				w.holds(kept, 7)
				if now := d.Status(); now.PID != pid {
					t.Fatalf("using the kernel ended process %d: %+v", pid, now)
				}
			}
			w.ok(bad.Close())
			w.unset("bad")
			w.ok(w.runs(s, must(w.loadTouchy(d, "bad", c.statement))(w)))
		})
	}
}

func TestASuspectThatPassesItsTrialComesBack(t *testing.T) {
	w := newWorld(t, core.Options{})
	d := w.device("cpu")
	k := must(w.loadTouchy(d, "once", fmt.Sprintf("unlink(%q); abort();", filepath.Join(w.dir, "once"))))(w)
	w.set("once")
	w.kill("cpu")
	w.ok(w.runs(w.stream(d), k))
}

func TestASuspectTimelineComesBackUnasked(t *testing.T) {
	w := newWorld(t, core.Options{})
	o := w.semaphore(w.device("p"))
	w.set("crash-one-timeline")
	w.kill("p")
	w.ok(o.Signal(1))
	w.timelineReaches(o, 1)
}

func TestATimelineThatCrashesItsImportFailsItsSemaphore(t *testing.T) {
	w := newWorld(t, core.Options{})
	d := w.device("p")
	o, kept := w.semaphore(d), w.filled(d, 8, 7)
	w.set("crash-timelines")
	w.kill("p")
	w.is(o.Wait(w.ctx, 1), core.ErrSemaphoreFailed, "ready", "its timeline brings its plugin down", "crashes on this timeline")
	w.holds(kept, 7)
}

func TestMemoryThatCrashesItsImportFailsAlone(t *testing.T) {
	w := newWorld(t, core.Options{MaxRestarts: 1})
	d := w.device("a")
	kept := w.filled(d, 64, 7)
	var bad []core.Buffer
	for range 6 { // more than are restored at a time
		bad = append(bad, must(d.Alloc(w.ctx, poisonSize, core.AllocOptions{}))(w))
	}
	w.kill("a")
	w.is(w.read(bad[0]), core.ErrDeviceLost, fmt.Sprintf("an allocation of %d bytes", poisonSize), "crashes on this import")
	w.holds(kept, 7)
	if s := d.Status(); s.Restarts != 1 {
		t.Errorf("%+v", s)
	}
}

func TestAKernelThatHarmsItsPluginWhenLoadedFailsAlone(t *testing.T) {
	for cause, c := range map[string]struct {
		statement string
		limit     time.Duration
	}{"SIGABRT": {crashes, 0}, "did not answer LoadModule": {hangs, time.Second}} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, core.Options{CallTimeout: c.limit})
			d := w.device("cpu")
			w.set("bad")
			var others errgroup.Group
			for range 3 {
				others.Go(func() error { return errOf(w.loadTouchy(d, "good", "")) })
			}
			w.is(errOf(w.loadTouchy(d, "bad", c.statement)), core.ErrDeviceLost, "loading k", cause)
			w.ok(others.Wait())
			w.ok(w.runs(w.stream(d), must(w.loadTouchy(d, "good", ""))(w)))
			if s := d.Status(); s.Restarts != 1 {
				t.Errorf("%+v", s)
			}
		})
	}
}

func TestACallThatCrashesTheDriverTakesNoOtherCallWithIt(t *testing.T) {
	w := newWorld(t, core.Options{})
	d := w.device("a")
	var slow errgroup.Group
	slow.Go(func() error { return errOf(d.Alloc(w.ctx, slowSize, core.AllocOptions{})) })
	w.is(errOf(d.Alloc(w.ctx, fatalSize, core.AllocOptions{})), core.ErrDeviceLost, "crashes on this size")
	w.ok(slow.Wait())
}

// exhaustFDs leaves this process only so many descriptors, until the function is called.
// It also holds one beyond the limit, as a program that has lowered that may.
func (w *world) exhaustFDs(free int) (release func()) {
	var old unix.Rlimit
	w.ok(unix.Getrlimit(unix.RLIMIT_NOFILE, &old))
	low := unix.Rlimit{Cur: uint64(testenv.CountFDs(os.Getpid())) + 128, Max: old.Max}
	stray := must(unix.FcntlInt(2, unix.F_DUPFD, int(low.Cur)+1))(w)
	w.ok(unix.Setrlimit(unix.RLIMIT_NOFILE, &low))
	var held []int
	for fd, err := unix.FcntlInt(2, unix.F_DUPFD_CLOEXEC, 0); err == nil; fd, err = unix.FcntlInt(2, unix.F_DUPFD_CLOEXEC, 0) {
		held = append(held, fd)
	}
	keep := func(n int) {
		for ; len(held) > n; held = held[:len(held)-1] {
			w.ok(unix.Close(held[len(held)-1]))
		}
	}
	w.Cleanup(func() {
		keep(0)
		w.ok(errors.Join(unix.Close(stray), unix.Setrlimit(unix.RLIMIT_NOFILE, &old)))
	})
	keep(len(held) - free)
	return func() { keep(0) }
}

func TestACrashAtTheLimitOnDescriptorsMendsOnceSomeAreFree(t *testing.T) {
	for free := range 10 { // A start runs out at another step for each.
		t.Run(fmt.Sprint(free), func(t *testing.T) {
			w := newWorld(t, core.Options{MaxRestarts: 2})
			d := w.device("a")
			kept, pid := w.filled(d, 8, 7), d.Status().PID
			release := w.exhaustFDs(free)
			w.ok(syscall.Kill(pid, syscall.SIGKILL))
			w.eventually("an outcome", func() bool { return d.Status().State == core.StateFailed || d.Status().Restarts > 0 })
			if _, err := d.FreeMemory(w.ctx); err != nil || free == 0 {
				w.is(err, core.ErrOutOfFDs, "ulimit")
			}
			release()
			if free%2 == 0 {
				w.eventually("a restart that no call asked for", func() bool { return d.Status().State == core.StateReady })
			}
			w.holds(kept, 7)
			if s := d.Status(); s.Restarts != 1 {
				t.Errorf("%+v", s)
			}
		})
	}
}
