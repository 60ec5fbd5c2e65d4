package core_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/ring"
	"github.com/gpuhost/gpuhost/internal/shm"
)

// outsider is a semaphore, and its page and timeline as another program has them.
type outsider struct {
	*core.Semaphore
	page     *ring.Semaphore
	timeline *atomic.Uint64 // nil without one
}

func (w *world) semaphore(d core.Device) outsider {
	w.Helper()
	o := outsider{Semaphore: must(w.rt.NewSemaphore(w.ctx, core.SemaphoreOptions{Name: "ready", Device: d}))(w)}
	h := must(o.Export())(w)
	defer h.Close()
	o.page = must(ring.OpenSemaphore(h.Page))(w)
	w.Cleanup(func() { _ = o.page.Close() })
	if h.Timeline != nil {
		word := must(shm.MapSealed(h.Timeline, 8, false))(w)
		w.Cleanup(func() { _ = shm.Unmap(word) })
		o.timeline = shm.Uint64(word, 0)
	}
	return o
}

func (w *world) timelineReaches(o outsider, value uint64) {
	w.Helper()
	w.eventually("the timeline's value", func() bool { return o.timeline.Load() == value })
}

// park has a stream's device wait for a value, and then fill a buffer.
func (w *world) park(s core.Stream, o outsider, b core.Buffer) {
	w.Helper()
	o.page.Promise(1)
	proof := w.semaphore(s.Device())
	w.ok(s.WaitSemaphore(w.ctx, o.Semaphore, 1))
	w.ok(s.Fill(w.ctx, b, 1))
	w.ok(s.SignalSemaphore(w.ctx, proof.Semaphore, 1))
	w.eventually("the wait on the device", func() bool { return proof.page.Submitted.Load() == 1 })
}

func (w *world) neverRestarted() {
	w.Helper()
	for _, s := range w.rt.Health() {
		if s.State != core.StateReady || s.Restarts > 0 {
			w.Errorf("%s is %s after %d restarts: %s", s.Backend, s.State, s.Restarts, s.Reason)
		}
	}
}

func TestSemaphoresPassFramesBetweenStreams(t *testing.T) {
	for _, ids := range [][2]string{{"a", "b"}, {"p", "q"}, {"p", "a"}, {"a", "p"}, {"shared", "shared"}} {
		t.Run(ids[0]+"-"+ids[1], func(t *testing.T) {
			w := newWorld(t, core.Options{})
			from, to := w.device(ids[0]), w.device(ids[1])
			producer, consumer := w.stream(from), w.stream(to)
			// Two imports of one file look unrelated, so only the semaphore orders their uses.
			file := must(shm.New("frame", 4096))(w)
			defer file.Close()
			written, read := must(from.MapFile(w.ctx, file, 0, 4096, core.ReadWrite))(w), must(to.MapFile(w.ctx, file, 0, 4096, core.Read))(w)
			const frames = 100
			seen, turn := w.filled(to, frames*4096, 0), w.semaphore(from)
			// The other stream's signal goes through a handle of its own, as another program's would.
			h := must(turn.Export())(w)
			defer h.Close()
			theirs := must(w.rt.ImportSemaphore(w.ctx, h, core.SemaphoreOptions{Device: to}))(w)
			for n := range uint64(frames) {
				w.ok(consumer.WaitSemaphore(w.ctx, theirs, 2*n+1))
				w.ok(consumer.Copy(w.ctx, w.view(seen, int64(n)*4096, 4096), read))
				w.ok(consumer.SignalSemaphore(w.ctx, theirs, 2*n+2))
			}
			w.blocked(consumer.Sync)
			for n := range uint64(frames) {
				w.ok(producer.WaitSemaphore(w.ctx, turn.Semaphore, 2*n))
				w.ok(producer.Fill(w.ctx, written, byte(n+1)))
				w.ok(producer.SignalSemaphore(w.ctx, turn.Semaphore, 2*n+1))
			}
			w.ok(turn.Wait(w.ctx, 2*frames))
			for n := range int64(frames) {
				w.holds(w.view(seen, n*4096, 4096), byte(n+1))
			}
		})
	}
}

func TestStatsTellWhoWaitedForASemaphore(t *testing.T) {
	w := newWorld(t, core.Options{})
	d := w.device("p")
	s, b, o := w.stream(d), w.filled(d, 64, 0), w.semaphore(w.device("q"))
	w.park(s, o, b)
	o.timeline.Store(1)
	w.ok(s.Sync(w.ctx))
	if got := w.rt.Stats(); got.DeviceWaits != 1 || got.RelayedWaits != 0 {
		t.Errorf("after a promised value: %+v", got)
	}
	w.ok(s.WaitSemaphore(w.ctx, o.Semaphore, 2))
	w.blocked(s.Sync)
	o.timeline.Store(2)
	w.ok(s.Sync(w.ctx))
	if got := w.rt.Stats(); got.DeviceWaits != 1 || got.RelayedWaits != 1 {
		t.Errorf("after a value that nobody promised: %+v", got)
	}
}

func TestADeviceThatOnlyImportsTimelinesBorrowsOne(t *testing.T) {
	w := newWorld(t, core.Options{})
	d := w.device("importer@ours")
	w.device("p@theirs")
	if w.semaphore(d).timeline != nil {
		t.Fatal("another domain keeps the timeline")
	}
	w.device("p")
	s, b, o := w.stream(d), w.filled(d, 64, 0), w.semaphore(d)
	w.park(s, o, b)
	o.timeline.Store(1)
	w.holds(b, 1)
	if got := w.rt.Stats(); got.DeviceWaits != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestAStreamSignalsItsOwnTimelineBesideASemaphore(t *testing.T) {
	w := newWorld(t, core.Options{})
	p, q := w.device("p"), w.device("q")
	first, second, o := w.stream(p), w.stream(q), w.semaphore(p)
	b := w.filled(p, 64, 0, q)
	alias := w.share(b, q)
	w.ok(first.Fill(w.ctx, b, holdValue))
	for n := range uint64(200) { // More than there can be submissions.
		w.ok(first.SignalSemaphore(w.ctx, o.Semaphore, n+1))
		w.ok(second.Wait(w.ctx, must(first.Record(w.ctx))(w)))
		w.ok(second.Fill(w.ctx, alias, 7))
	}
	w.set("open")
	w.ok(o.Wait(w.ctx, 200))
	w.holds(alias, 7)
}

func TestASemaphoreOutlivesItsPlugins(t *testing.T) {
	w := newWorld(t, core.Options{})
	p, q := w.device("p"), w.device("q")
	s, o := w.stream(q), w.semaphore(p)
	w.ok(s.SignalSemaphore(w.ctx, o.Semaphore, 1))
	w.ok(s.Sync(w.ctx))
	w.kill("p")
	w.kill("q")
	o.timeline.Store(2)
	w.ok(o.Wait(w.ctx, 2))
	w.ok(o.Signal(3))
	w.timelineReaches(o, 3)
	w.ok(s.SignalSemaphore(w.ctx, o.Semaphore, 4))
	w.ok(o.Wait(w.ctx, 4))
}

func TestFailedWorkReleasesTheOtherSide(t *testing.T) {
	for reason, c := range map[string]struct {
		device string
		value  byte
		act    func(*world)
	}{
		"the driver refuses this fill": {"a", refuseValue, func(*world) {}},
		"killed":                       {"p", holdValue, func(w *world) { w.kill("p") }},
		"the runtime is closed":        {"p", holdValue, func(w *world) { w.ok(w.rt.Close()) }},
	} {
		t.Run(reason, func(t *testing.T) {
			w := newWorld(t, core.Options{})
			d := w.device(c.device)
			s, b, o, gate := w.stream(d), w.filled(d, 64, 0), w.semaphore(w.device("p")), w.semaphore(nil)
			w.ok(s.WaitSemaphore(w.ctx, gate.Semaphore, 1))
			w.ok(s.Fill(w.ctx, b, c.value))
			w.ok(s.SignalSemaphore(w.ctx, o.Semaphore, 1))
			w.ok(gate.Signal(1))
			c.act(w)
			w.timelineReaches(o, ring.Released)
			if _, text := o.page.Failure(); !strings.Contains(text, reason) || o.page.Completed.Load() != 0 {
				t.Errorf("the page is at %d, and says %q", o.page.Completed.Load(), text)
			}
		})
	}
}

func TestADeviceIsReleasedWithoutItsOwnPlugin(t *testing.T) {
	w := newWorld(t, core.Options{FreezeTimeout: time.Hour})
	d := w.device("p")
	s, o := w.stream(d), w.semaphore(w.device("q"))
	w.park(s, o, w.filled(d, 64, 0))
	end := must(s.Record(w.ctx))(w)
	w.signal("p", syscall.SIGSTOP)
	w.ok(s.Close())
	w.timelineReaches(o, ring.Released)
	w.signal("p", syscall.SIGCONT)
	w.is(end.Wait(w.ctx), core.ErrClosed)
	w.neverRestarted()
}

func TestAFailedStreamFailsWhatItIsAskedToSignal(t *testing.T) {
	w := newWorld(t, core.Options{})
	d := w.device("a")
	s, o := w.stream(d), w.semaphore(nil)
	w.ok(s.SignalSemaphore(w.ctx, o.Semaphore, 1))
	w.ok(s.Fill(w.ctx, w.filled(d, 64, 0), refuseValue))
	w.is(s.Sync(w.ctx), core.ErrInvalid)
	w.is(s.SignalSemaphore(w.ctx, o.Semaphore, 2), core.ErrInvalid)
	w.ok(o.Wait(w.ctx, 1))
	w.is(o.Wait(w.ctx, 2), core.ErrSemaphoreFailed, "semaphore ready stopped at 1", "refuses this fill")
}

func TestWorkBehindAFailedWaitConfirmsNothing(t *testing.T) {
	w := newWorld(t, core.Options{})
	d := w.device("p")
	s, b, in, out := w.stream(d), w.filled(d, 64, 0), w.semaphore(d), w.semaphore(d)
	w.park(s, in, b)
	w.ok(s.SignalSemaphore(w.ctx, out.Semaphore, 1))
	w.eventually("the signal on the device", func() bool { return out.page.Submitted.Load() == 1 })
	in.page.FailOnce("the renderer\x1b broke")
	w.is(out.Wait(w.ctx, 1), core.ErrSemaphoreFailed, "the renderer\uFFFD broke")
	w.is(w.read(b), core.ErrTainted)
	w.neverRestarted()
}

func TestAVainWaitFailsOnlyItsStream(t *testing.T) {
	ends := map[string]struct {
		deadline time.Duration
		end      func(core.Stream, outsider) error
		class    error
	}{
		"deadline":         {time.Second, func(core.Stream, outsider) error { return nil }, os.ErrDeadlineExceeded},
		"stream closed":    {0, func(s core.Stream, _ outsider) error { return s.Close() }, core.ErrClosed},
		"semaphore closed": {0, func(_ core.Stream, o outsider) error { return o.Close() }, core.ErrClosed},
		"failed":           {0, func(_ core.Stream, o outsider) error { return o.Fail(errors.New("enough")) }, core.ErrSemaphoreFailed},
		"impossible": {0, func(_ core.Stream, o outsider) error {
			o.page.Raise(1 << 63)
			return nil
		}, core.ErrSemaphoreFailed},
	}
	for name, c := range ends {
		for _, id := range []string{"a", "p"} {
			t.Run(name+" on "+id, func(t *testing.T) {
				t.Parallel()
				w := newWorld(t, core.Options{})
				d := w.device(id)
				s, o := must(d.NewStream(w.ctx, core.StreamOptions{Deadline: c.deadline}))(w), w.semaphore(d)
				before, after, other := w.filled(d, 64, 0), w.filled(d, 64, 0), w.filled(d, 64, 0)
				w.ok(s.Fill(w.ctx, before, 1))
				if o.timeline != nil {
					w.park(s, o, after)
				} else {
					w.ok(s.WaitSemaphore(w.ctx, o.Semaphore, 1))
					w.ok(s.Fill(w.ctx, after, 1))
				}
				end := must(s.Record(w.ctx))(w)
				w.ok(w.stream(d).Fill(w.ctx, other, 2))
				w.holds(other, 2)
				w.ok(c.end(s, o))
				w.is(end.Wait(w.ctx), c.class, "waited for semaphore ready to reach 1")
				w.holds(before, 1)
				w.is(w.read(after), core.ErrTainted)
				if o.timeline == nil && o.page.Failed() != errors.Is(c.class, core.ErrSemaphoreFailed) {
					t.Errorf("the page's failure is %v", o.page.Failed())
				}
				w.neverRestarted()
			})
		}
	}
}

func TestACounterThatGoesBackFailsItsSemaphore(t *testing.T) {
	w := newWorld(t, core.Options{})
	s, o, other := w.stream(w.device("a")), w.semaphore(nil), w.semaphore(nil)
	w.ok(o.Signal(5))
	w.ok(s.WaitSemaphore(w.ctx, o.Semaphore, 6))
	o.page.Completed.Store(4)
	w.is(s.Sync(w.ctx), core.ErrSemaphoreFailed, "went from 5 to 4")
	w.ok(o.Wait(w.ctx, 5))
	w.ok(other.Signal(1))
	w.neverRestarted()
}

func TestManyCallersWaitForOneSemaphore(t *testing.T) {
	w := newWorld(t, core.Options{})
	o := w.semaphore(nil)
	w.blocked(func(ctx context.Context) error { return o.Wait(ctx, 1) })
	errs := make([]error, 200)
	var callers sync.WaitGroup
	for i := range errs {
		callers.Go(func() { errs[i] = o.Wait(w.ctx, uint64(i)) })
	}
	for n := range uint64(len(errs)) {
		o.page.Raise(n)
	}
	callers.Wait()
	w.ok(errors.Join(errs...))
	callers.Go(func() { errs[0] = o.Wait(w.ctx, 1000) })
	w.ok(o.Close())
	callers.Wait()
	w.is(errs[0], core.ErrClosed)
}

func TestATimelineAloneCanBeImported(t *testing.T) {
	w := newWorld(t, core.Options{})
	d := w.device("p")
	file := must(shm.New("timeline", 8))(w)
	defer file.Close()
	word := must(shm.MapSealed(file, 8, false))(w)
	defer func() { w.ok(shm.Unmap(word)) }()
	shm.Uint64(word, 0).Store(7)
	h := core.SemaphoreHandle{Timeline: file, DeviceUUID: d.Info().UUID}
	w.is(errOf(w.rt.ImportSemaphore(w.ctx, h, core.SemaphoreOptions{Device: w.device("a")})), core.ErrUnsupported, "no Page")
	sem := must(w.rt.ImportSemaphore(w.ctx, h, core.SemaphoreOptions{Device: d}))(w)
	if value := must(sem.Value())(w); value != 7 {
		t.Errorf("it starts at %d", value)
	}
	shm.Uint64(word, 0).Store(1<<64 - 1)
	w.is(sem.Wait(w.ctx, 8), core.ErrSemaphoreFailed, "jumped to its end")
}

func TestSemaphoreMisuse(t *testing.T) {
	w := newWorld(t, core.Options{})
	s, o := w.stream(w.device("a")), w.semaphore(nil)
	w.ok(s.SignalSemaphore(w.ctx, o.Semaphore, 5))
	w.is(s.SignalSemaphore(w.ctx, o.Semaphore, 5), core.ErrInvalid, "already been given 5")
	w.ok(s.Sync(w.ctx))
	w.is(o.Signal(4), core.ErrInvalid, "cannot go back")
	w.is(o.Signal(1<<62), core.ErrInvalid, "too high")
	w.is(o.Fail(nil), core.ErrInvalid)
	w.is(s.WaitSemaphore(w.ctx, nil, 1), core.ErrInvalid, "nil")
	w.is(s.SignalSemaphore(w.ctx, newWorld(t, core.Options{}).semaphore(nil).Semaphore, 1), core.ErrInvalid, "another runtime")

	unsealed := os.NewFile(uintptr(must(unix.MemfdCreate("page", unix.MFD_CLOEXEC))(w)), "page")
	w.ok(unsealed.Truncate(4096))
	for words, page := range map[string]*os.File{"no descriptor": nil, "sealed": unsealed, "8 bytes": must(shm.New("page", 8))(w)} {
		h := core.SemaphoreHandle{Page: page}
		w.is(errOf(w.rt.ImportSemaphore(w.ctx, h, core.SemaphoreOptions{})), core.ErrInvalid, words)
		w.ok(h.Close())
	}
	w.ok(o.Close())
	w.ok(o.Close())
	for _, err := range []error{o.Signal(6), errOf(o.Value()), errOf(o.Export()), s.SignalSemaphore(w.ctx, o.Semaphore, 6), s.WaitSemaphore(w.ctx, o.Semaphore, 6)} {
		w.is(err, core.ErrClosed)
	}
	w.ok(s.Sync(w.ctx))
}
