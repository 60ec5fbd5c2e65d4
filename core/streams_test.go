package core_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

func (w *world) threads(backend string) int {
	return len(must(os.ReadDir(fmt.Sprintf("/proc/%d/task", w.status(backend).PID)))(w))
}

// rings returns the mapping of each stream that a plugin has open.
func (w *world) rings(backend string) []string {
	maps := must(os.ReadFile(fmt.Sprintf("/proc/%d/maps", w.status(backend).PID)))(w)
	return slices.DeleteFunc(strings.Split(string(maps), "\n"), func(line string) bool { return !strings.Contains(line, "gpuhost-ring") })
}

func TestIdleStreamsCostNoThreads(t *testing.T) {
	for _, backend := range []string{"cpu", "shared"} {
		t.Run(backend, func(t *testing.T) {
			w := newWorld(t, core.Options{})
			d := w.device(backend)
			b := w.filled(d, testenv.ShortOr[int64](150, 500), 0)
			streams := make([]core.Stream, b.Size())
			for i := range streams {
				streams[i] = w.stream(d)
			}
			for value := range byte(2) { // The second round finds them parked.
				for i, s := range streams {
					w.ok(s.Fill(w.ctx, w.view(b, int64(i), 1), value+1))
					w.ok(s.Sync(w.ctx))
				}
				w.holds(b, value+1)
				w.eventually("few threads", func() bool { return w.threads(backend) < 48 })
			}
		})
	}
}

func TestAStreamThatIsStuckInItsDriverHoldsUpNoOther(t *testing.T) {
	for backend, value := range map[string]byte{"a": holdValue, "shared": stallValue} {
		t.Run(backend, func(t *testing.T) {
			w := newWorld(t, core.Options{})
			d := w.device(backend)
			const stuck = 9 // more than there are shared threads
			held, free := w.filled(d, stuck, 0), w.filled(d, 64, 0)
			for i := range int64(stuck) {
				w.ok(w.stream(d).Fill(w.ctx, w.view(held, i, 1), value))
			}
			s := w.stream(d)
			for value := range byte(20) {
				w.ok(s.Fill(w.ctx, free, value))
				w.ok(s.Sync(w.ctx))
			}
			w.holds(free, 19)
			w.set("open")
			w.holds(held, value)
		})
	}
}

func TestACrowdLosesNoWakeUp(t *testing.T) {
	for _, poll := range []bool{false, true} {
		for _, backend := range []string{"a", "shared"} {
			t.Run(fmt.Sprint(backend, poll), func(t *testing.T) {
				w := newWorld(t, core.Options{Poll: poll})
				d := w.device(backend)
				var workers sync.WaitGroup
				for range 12 {
					s, b := w.stream(d), w.filled(d, 64, 0)
					workers.Go(func() {
						got := make([]byte, 1)
						for value := range byte(100) {
							err := s.Fill(w.ctx, b, value)
							if err == nil {
								err = s.Read(w.ctx, b, 63, got)
							}
							if err != nil || got[0] != value {
								t.Errorf("read %d after filling with %d: %v", got[0], value, err)
								return
							}
						}
					})
				}
				workers.Wait()
			})
		}
	}
}

func TestADeviceWaitsForItsOwnStreams(t *testing.T) {
	w := newWorld(t, core.Options{})
	d := w.device("shared")
	from, to := w.filled(d, 64, 1), w.filled(d, 64, 0)
	producer, consumer := w.stream(d), w.stream(d)
	pass := func() {
		w.ok(producer.Fill(w.ctx, from, holdValue))
		w.ok(consumer.Copy(w.ctx, to, from))
	}
	pass() // The first wait tells the producer that it is watched.
	w.set("open")
	w.holds(to, holdValue)
	w.unset("open")
	w.ok(producer.Fill(w.ctx, from, 2))
	w.holds(from, 2)

	before := w.rt.Stats()
	pass()
	w.eventually("the driver's wait", func() bool { return switches(w.dir).on("followed") })
	w.blocked(consumer.Sync)
	w.set("open")
	w.holds(to, holdValue)
	if now := w.rt.Stats(); now.DeviceWaits != before.DeviceWaits+1 || now.RelayedWaits != before.RelayedWaits {
		t.Errorf("the counts went from %+v to %+v", before, now)
	}

	w.unset("open")
	w.ok(producer.Fill(w.ctx, to, stallValue))
	w.ok(producer.Fill(w.ctx, from, refuseValue))
	w.ok(consumer.Copy(w.ctx, w.filled(d, 64, 0), from))
	w.set("open")
	w.is(consumer.Sync(w.ctx), core.ErrInvalid, "it needed the work of")
	w.holds(to, stallValue)
}

func TestAClosedStreamIsRecycledUnseen(t *testing.T) {
	w := newWorld(t, core.Options{})
	d := w.device("a")
	b := w.filled(d, 64, 0)
	old := must(d.NewStream(w.ctx, core.StreamOptions{Name: "old"}))(w)
	w.ok(old.Fill(w.ctx, b, 1))
	done := must(old.Record(w.ctx))(w)
	w.ok(old.Sync(w.ctx))
	open := w.rings("a")
	w.ok(old.Close())

	s := must(d.NewStream(w.ctx, core.StreamOptions{Name: "new"}))(w)
	if now := w.rings("a"); !slices.Equal(now, open) {
		t.Errorf("the plugin has the rings %q, and had %q", now, open)
	}
	w.is(old.Fill(w.ctx, b, 2), core.ErrClosed)
	w.ok(old.Close())
	w.ok(s.Fill(w.ctx, b, 3))
	w.holds(b, 3)
	w.kill("a")
	w.ok(s.Fill(w.ctx, b, 4))
	w.holds(b, 4)
	w.ok(s.Fill(w.ctx, w.filled(d, 64, 0), refuseValue))
	w.is(s.Sync(w.ctx), core.ErrInvalid, "stream new")
	w.ok(done.Wait(w.ctx))

	w.ok(s.Close())
	s = w.stream(d) // It is not the failed one.
	w.ok(s.Fill(w.ctx, b, 5))
	w.holds(b, 5)
	open = w.rings("a")
	w.ok(s.Close())
	w.eventually("the stream's release", func() bool { return len(w.rings("a")) < len(open) })
}
