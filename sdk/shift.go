package sdk

import (
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gpuhost/gpuhost/internal/spin"
)

// shift is some busy streams that one thread takes turns on. A thread that has to
// stay with one of them leaves the shift to a new thread.
type shift struct {
	*dispatcher
	first       bool // only the first shift sleeps on the doorbell; the others end
	running     atomic.Bool
	emptyHanded atomic.Bool
	// turn is odd while the thread advances a stream. Whoever makes it even again has the shift.
	turn atomic.Uint64

	held []*worker
	next int // where in held the round goes on
}

func inTurn(turn uint64) bool { return turn%2 == 1 }

// start reports whether the shift was off.
func (s *shift) start() bool {
	if s.running.Load() || s.running.Swap(true) {
		return false
	}
	go s.run()
	return true
}

// relieve takes the shift from a thread that is still in a turn.
func (s *shift) relieve(turn uint64) {
	if !s.takeSoloist() {
		return
	}
	if s.turn.CompareAndSwap(turn, turn+1) {
		go s.run()
	} else {
		s.quota.GiveBack()
	}
}

// thread is a shift as the thread that has it sees it.
type thread struct {
	*shift
	bound    *device
	runnable *worker // what look found, which is not in held
	solo     bool    // the thread is to leave with that worker
	advanced int     // streams, in this round
	drowsy   bool    // it has stopped spinning
}

func (s *shift) run() {
	takeThread()
	t := &thread{shift: s}
	for t.await() {
		w := t.runnable
		if w == nil {
			continue
		}
		t.runnable = nil
		if t.solo {
			go s.run()
			s.runSolo(w)
			return
		}
		turn := s.turn.Add(1)
		s.watch()
		closed := w.advance()
		if !s.turn.CompareAndSwap(turn, turn+1) {
			if closed {
				s.quota.GiveBack()
			} else {
				s.runSolo(w)
			}
			return
		}
		if !closed {
			t.keep(w)
		}
	}
	for _, w := range s.held {
		w.handOn()
	}
	s.held, s.next = nil, 0
	s.emptyHanded.Store(false)
	s.running.Store(false)
	runtime.UnlockOSThread()
}

// keep puts a worker back after its turn, among those that the round has passed.
// The second one of a round goes to an idle shift if it has more to do. Streams
// that wait for each other on the device do not count, as they gain nothing by it.
func (t *thread) keep(w *worker) {
	if len(w.gates) == 0 {
		t.advanced++
	}
	if t.advanced > 1 && len(t.shifts) > 1 {
		t.press()
		if w.hasCommand() && t.hasIdleShift() {
			w.handOn()
			t.advanced = 0
			return
		}
	}
	t.held = append(t.held, w)
	last := len(t.held) - 1
	t.held[t.next], t.held[last] = t.held[last], t.held[t.next]
	t.next++
}

// look goes on round the streams until one is runnable or all have been seen. It
// parks the idle ones, and reports whether any has moved.
func (t *thread) look() (moved bool) {
	if t.next >= len(t.held) {
		t.beginRound()
	}
	for t.next < len(t.held) {
		w := t.held[t.next]
		if t.bound != w.device {
			if err := w.device.bind(); err != nil {
				w.lose(err)
			}
			t.bound = w.device
		}
		progressed, runnable := w.ready()
		t.solo = runnable && w.seat.blocks && !w.closing.Load()
		refused := t.solo && !t.takeSoloist()
		if refused {
			w.noteNoThread()
		}
		runnable = runnable && !refused
		moved = moved || progressed || runnable
		// A lone stream is likely to have the next command too, and the bell would only delay that.
		lone := t.first && len(t.held) == 1 && !t.drowsy
		if !runnable && (refused || lone || w.waiting() || !w.park()) {
			t.next++
			continue
		}
		t.dropNext()
		if runnable {
			t.runnable = w
			break
		}
	}
	return moved
}

// dropNext takes a worker out of held. Those that wait for a thread keep their order.
func (t *thread) dropNext() {
	if t.short() {
		t.held = slices.Delete(t.held, t.next, t.next+1)
		return
	}
	last := len(t.held) - 1
	t.held[t.next], t.held[last] = t.held[last], nil
	t.held = t.held[:last]
}

func (t *thread) beginRound() {
	t.next, t.advanced = 0, 0
	// Leaving a bell to a shift with nothing to do spreads the streams.
	if t.doorbell.Rung() && (len(t.held) == 0 || !t.hasIdleShift()) {
		t.doorbell.Take(func(bell int) {
			if w := t.workers[bell].Load(); w != nil && w.seat.claim() {
				t.held = append(t.held, w)
			}
		})
	}
	if empty := len(t.held) == 0; empty != t.emptyHanded.Load() {
		t.emptyHanded.Store(empty)
	}
}

// await looks until a stream has moved. It reports false if the shift should end instead.
func (t *thread) await() bool {
	if !t.first && t.next >= len(t.held) && !t.pressed() {
		return false
	}
	if t.drowsy = false; t.look() {
		return true
	}
	start, window := time.Now(), spin.Window
	if t.soloists.Load() > 0 {
		window = min(window, spin.Brief) // Their spinning is worth more.
	}
	if spin.Until(window, t.look) {
		return true
	}
	if !t.first {
		return false
	}
	for {
		if t.poll && t.seated.Load() > 0 {
			if t.look() {
				return true
			}
			continue
		}
		t.drowsy = true
		for _, w := range t.held {
			w.ring.Arm()
		}
		t.beginRound()
		if t.look() {
			return true
		}
		var limit time.Duration
		if len(t.held) > 0 {
			limit = pollInterval(time.Since(start))
		}
		t.emptyHanded.Store(false)
		t.doorbell.Sleep(limit)
	}
}
