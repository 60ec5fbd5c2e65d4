package core_test

import (
	"context"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// confine leaves a plugin so much more address space. Unlike a limit on tasks, that binds root too.
func (w *world) confine(backend string, more uint64) {
	pid := w.status(backend).PID
	var pages uint64
	must(fmt.Sscan(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid)))(w)), &pages))(w)
	limit := pages*uint64(os.Getpagesize()) + more
	w.ok(unix.Prlimit(pid, unix.RLIMIT_AS, &unix.Rlimit{Cur: limit, Max: limit}, nil))
}

func TestBusyStreamsTakeTurnsOnTheThreadsThatALimitLeaves(t *testing.T) {
	for backend, value := range map[string]byte{"a": holdValue, "shared": stallValue} {
		t.Run(backend, func(t *testing.T) {
			w := newWorld(t, core.Options{})
			d := w.device(backend)
			b := w.filled(d, 200, 0)
			streams := make([]core.Stream, b.Size())
			for i := range streams {
				streams[i] = w.stream(d)
			}
			w.confine(backend, 600<<20)
			for i, s := range streams {
				w.ok(s.Fill(w.ctx, w.view(b, int64(i), 1), value))
			}
			for _, s := range streams[:10] {
				w.blocked(s.Sync)
			}
			w.set("open")
			for _, s := range streams {
				w.ok(s.Sync(w.ctx))
			}
			w.holds(b, value)
		})
	}
}

func TestControlCallsTakeTurnsNearALimit(t *testing.T) {
	w := newWorld(t, core.Options{})
	d := w.device("a")
	w.confine("a", 600<<20)
	w.set("hold-alloc")
	var callers errgroup.Group
	for range 200 {
		callers.Go(func() error { return errOf(d.Alloc(w.ctx, 64, core.AllocOptions{})) })
	}
	for range 10 {
		w.blocked(func(ctx context.Context) error { return errOf(d.Alloc(ctx, 64, core.AllocOptions{})) })
	}
	w.unset("hold-alloc")
	w.ok(callers.Wait())
	if restarts := w.status("a").Restarts; restarts != 0 {
		t.Errorf("the plugin started again %d times", restarts)
	}
}

// exhaust opens streams until one is refused for a cause, and checks that other work goes on.
func (w *world) exhaust(backend, cause string) {
	d := w.device(backend)
	var streams []core.Stream
	for {
		s, err := d.NewStream(w.ctx, core.StreamOptions{})
		if err != nil {
			w.is(err, core.ErrOutOfMemory, cause)
			break
		}
		streams = append(streams, s)
	}
	b := w.filled(d, 16<<20, 0)
	w.ok(streams[0].Fill(w.ctx, b, 1))
	w.holds(b, 1)
	if restarts := w.status(backend).Restarts; restarts != 0 {
		w.Errorf("the plugin started again %d times", restarts)
	}
}

func TestNewStreamLeavesAddressSpace(t *testing.T) {
	for _, backend := range []string{"a", "b"} {
		t.Run(backend, func(t *testing.T) {
			w := newWorld(t, core.Options{})
			w.device(backend)
			w.confine(backend, 1<<30)
			w.exhaust(backend, "limit on address space")
		})
	}
}

func TestStreamsThatAreThreadsLeaveTasks(t *testing.T) {
	if os.Geteuid() != 0 {
		testenv.Skip(t, "root", "only root's plugin lives through a limit of one task")
	}
	w := newWorld(t, core.Options{})
	for _, backend := range []string{"a", "b"} {
		w.device(backend)
		w.ok(unix.Prlimit(w.status(backend).PID, unix.RLIMIT_NPROC, &unix.Rlimit{Cur: 1, Max: 1}, nil))
	}
	w.exhaust("b", "limit on tasks")
	for range 50 {
		w.stream(w.device("a"))
	}
}

func TestABufferIsWrittenBesideTheMostStreams(t *testing.T) {
	testenv.Long(t)
	newWorld(t, core.Options{}).exhaust("a", "already has 4096 streams")
}
