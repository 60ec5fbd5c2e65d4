package core

import (
	"fmt"
	"time"

	"github.com/gpuhost/gpuhost/core/internal/conn"
	"github.com/gpuhost/gpuhost/core/internal/hazard"
	"github.com/gpuhost/gpuhost/core/internal/supervise"
	"github.com/gpuhost/gpuhost/internal/ring"
)

// deadlineChecks is how often a deadline is looked at within its length.
const deadlineChecks = 8

// watchdog enforces a stream's deadline while that has work. It adds up the
// intervals in which the oldest command could have run and did not finish.
type watchdog struct {
	stream  *stream
	done    uint64 // at the last look
	stalled time.Duration
	held    bool    // the command could not run at the last look
	ahead   *stream // the last that was found to be ahead in the driver
}

// armWatchdogLocked starts to enforce the deadline on new work.
func (s *stream) armWatchdogLocked() {
	if !s.watched {
		s.watched = true
		s.rt.mu.GoLocked((&watchdog{stream: s, done: s.Done}).run)
	}
}

func (w *watchdog) run() {
	s := w.stream
	interval := max(s.deadline/deadlineChecks, time.Millisecond)
	timer := time.NewTimer(interval)
	defer timer.Stop()
	for {
		due := time.Now().Add(interval)
		timer.Reset(interval)
		select {
		case <-timer.C:
		case <-s.rt.mu.Context.Done():
			return
		}
		var stalledIn *supervise.Process
		var goOn bool
		s.rt.mu.Do(func() { stalledIn, goOn = w.lookLocked(), s.watched })
		if !goOn {
			return
		}
		if stalledIn == nil {
			continue
		}
		if awake := stalledIn.ConfirmAwake(due, interval); awake {
			w.stalled += interval
		}
		if w.stalled >= s.deadline {
			s.rt.mu.Do(w.enforceLocked)
		}
	}
}

// lookLocked returns the stream's process if the time since the last look counts.
// It ends the watch when no work is left.
func (w *watchdog) lookLocked() *supervise.Process {
	s := w.stream
	s.refreshLocked()
	if s.tailLocked().Stopped() {
		s.watched = false
		return nil
	}
	wasHeld := w.held
	w.held = s.awaitsInputLocked() || w.queuedLocked()
	if s.Done != w.done {
		w.done, w.stalled = s.Done, 0
		return nil
	}
	if wasHeld || w.held {
		return nil
	}
	return s.object.ProcessLocked()
}

func (w *watchdog) enforceLocked() {
	s := w.stream
	s.refreshLocked()
	beingFreed := s.doom != nil && w.stalled-s.deadline < releaseGrace
	if s.Done == w.done && s.Err == nil && !beingFreed {
		s.object.ProcessLocked().Fail(fmt.Errorf("was ended because %v finished nothing within its deadline of %v", s, s.deadline))
	}
}

// awaitsInputLocked reports whether the stream's oldest command is a wait that is not over.
func (s *stream) awaitsInputLocked() bool {
	if s.doom != nil || s.deps.len() == 0 || s.deps.front().point != s.Done+1 {
		return false
	}
	return !refreshLocked(s.deps.front().on)
}

// queuedLocked reports whether the oldest command waits for a thread of its plugin,
// or the driver has unfinished work that it got from another stream before that command.
func (w *watchdog) queuedLocked() bool {
	s := w.stream
	behind := s.shared.Behind.Load()
	if behind == 0 || behind == ring.NoThread {
		return behind == ring.NoThread
	}
	isAhead := func(other *stream) bool {
		if other == s || other.dev != s.dev || other.tailLocked().Stopped() || other.object.ProcessLocked() != s.object.ProcessLocked() {
			return false
		}
		place := other.shared.Place.Load()
		return place != 0 && place <= behind
	}
	if w.ahead != nil && isAhead(w.ahead) {
		return true
	}
	for _, other := range s.dev.backend.streams {
		if isAhead(other) {
			w.ahead = other
			return true
		}
	}
	return false
}

// backlog returns a function that reports whether the work that a process's driver has now has stopped.
func (b *backend) backlog(p *conn.Process) (stopped func() bool) {
	var work []hazard.Use
	b.rt.mu.Do(func() {
		for _, s := range b.streams {
			if !s.tailLocked().Stopped() && s.object.ProcessLocked().Process == p {
				work = append(work, hazard.Use{On: &s.Progress, Point: min(s.shared.Submitted.Load(), s.enqueued)})
			}
		}
	})
	return func() bool {
		b.rt.mu.Lock()
		defer b.rt.mu.Unlock()
		return refreshLocked(work...)
	}
}
