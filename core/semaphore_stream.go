package core

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/gpuhost/gpuhost/core/internal/hazard"
	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/ring"
	"github.com/gpuhost/gpuhost/internal/wire"
)

// semaphoreUses is what a stream has pending on semaphores. It is guarded by rt.mu.
type semaphoreUses struct {
	signals   fifo[pendingSignal] // the first may have succeeded since
	lastWait  uint64              // the point of the last wait
	guarded   bool                // guardWaits is running
	heldAt    uint64              // the point of the wait that last held the stream
	heldFor   time.Duration       // in ticks of guardWaits, of which a suspension is only one
	doomedFor time.Duration       // likewise, since the stream was told to stop
}

type pendingSignal struct {
	semaphore    *Semaphore
	point, value uint64
}

// errRewritten is what a wait fails with if its plugin saw an outcome that the page no longer shows.
var errRewritten = check.Errorf(ErrSemaphoreFailed, "its page went back to an earlier state")

// releaseGrace is added to a stream's deadline while its plugin frees it from a wait.
const releaseGrace = 5 * time.Second

func (s *stream) checkSemaphore(sem *Semaphore, value uint64) error {
	switch {
	case sem == nil || sem.timeline.rt == nil:
		return check.Invalid("the semaphore is nil")
	case sem.timeline.rt != s.rt:
		return check.Invalid("the semaphore belongs to another runtime")
	case !s.dev.caps.Semaphores:
		return check.Errorf(ErrUnsupported, "the plugin of %s was built with an SDK that has no semaphores", s.dev.id)
	}
	return checkSemaphoreValue(value)
}

func (s *stream) WaitSemaphore(ctx context.Context, sem *Semaphore, value uint64) error {
	if err := s.checkSemaphore(sem, value); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	s.rt.mu.Lock()
	defer s.rt.mu.Unlock()
	end, err := s.submitLocked(ctx, func(d *draft) error {
		if err := sem.refusalLocked(); err != nil {
			return err
		}
		sem.refreshLocked()
		goal := hazard.Use{On: &sem.timeline.Progress, Point: value}
		if !goal.Stopped() {
			d.waits.Needs.Add(goal)
		}
		return goal.Failure()
	})
	if err != nil {
		return err
	}
	s.semaphores.lastWait = end.Point
	if !s.semaphores.guarded && !end.Stopped() {
		s.semaphores.guarded = true
		s.rt.mu.GoLocked(s.guardWaits)
	}
	return nil
}

// guardWaits ends the stream's waits for semaphores that are in vain, until none is pending.
func (s *stream) guardWaits() {
	tick := time.NewTicker(semaphoreInterval)
	defer tick.Stop()
	for goOn := true; goOn; {
		select {
		case <-tick.C:
		case <-s.rt.mu.Context.Done():
			return
		}
		s.rt.mu.Do(func() {
			s.refreshLocked()
			goOn = s.Err == nil && s.Done < s.semaphores.lastWait
			s.semaphores.guarded = goOn
			switch {
			case !goOn:
			case s.doom == nil:
				s.abandonVainWaitLocked()
			default:
				s.hastenReleaseLocked()
			}
		})
	}
}

// abandonVainWaitLocked fails the stream if all its earlier work is done, and it is held
// by a semaphore that it should no longer wait for. Its plugin stays as it is.
func (s *stream) abandonVainWaitLocked() {
	if s.deps.len() == 0 || s.deps.front().point != s.Done+1 {
		return
	}
	wait, uses := *s.deps.front(), &s.semaphores
	sem := timelineOf(wait.on).shares
	if sem == nil {
		return
	}
	if uses.heldAt != wait.point {
		uses.heldAt, uses.heldFor = wait.point, 0
	} else {
		uses.heldFor += semaphoreInterval
	}
	sem.inspectLocked()
	var cause error
	switch {
	case wait.on.Succeeded():
		if stopped, _ := sem.page.Outcome(wait.on.Point); stopped {
			return
		}
		cause = cmp.Or(sem.timeline.Err, errRewritten) // The page has been wiped, so the plugin would wait for ever.
	case wait.on.Stopped():
		cause = wait.on.Failure()
	case s.closed:
		cause = errStreamClosed
	case sem.closed:
		cause = errSemaphoreClosed
	case s.deadline > 0 && uses.heldFor >= s.deadline:
		cause = check.Errorf(os.ErrDeadlineExceeded, "it was still at %d after the stream's deadline of %v", sem.timeline.Done, s.deadline)
	default:
		return
	}
	s.doom = sem.waitError(wait.on.Point, cause)
	s.ring.Set(ring.Abort)
	sem.page.Wake()
}

// hastenReleaseLocked fails the semaphores that may still hold the device of a stream that was
// told to stop. Its thread would release them, but may be in a call that waits for the device.
// A failed semaphore is also released by the plugin that keeps its timeline.
func (s *stream) hastenReleaseLocked() {
	s.semaphores.doomedFor += semaphoreInterval
	if s.semaphores.doomedFor < releaseGrace/4 {
		return
	}
	for _, wait := range s.deps.items[s.deps.head:] {
		sem := timelineOf(wait.on).shares
		if sem == nil || sem.native.file == nil {
			continue
		}
		sem.refreshLocked()
		if !wait.on.Stopped() && sem.page.Submitted.Load() >= wait.on.Point {
			sem.failLocked(fmt.Errorf("a stream gave up waiting on the device for %d, which was promised", wait.on.Point))
		}
	}
}

func (s *Semaphore) waitError(value uint64, cause error) error {
	return fmt.Errorf("it waited for %v to reach %d: %w", s, value, cause)
}

// countSemaphoreWaitLocked counts a wait that is over. Only the plugin knows who did the waiting.
func (s *stream) countSemaphoreWaitLocked() {
	if onDevice := s.shared.TakeDeviceWait(); onDevice {
		s.rt.stats.DeviceWaits++
	} else {
		s.rt.stats.RelayedWaits++
	}
}

func (s *stream) SignalSemaphore(ctx context.Context, sem *Semaphore, value uint64) error {
	if err := s.checkSemaphore(sem, value); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	s.rt.mu.Lock()
	defer s.rt.mu.Unlock()
	end, err := s.submitLocked(ctx, func(d *draft) error { return s.draftSignalLocked(ctx, d, sem, value) })
	if err != nil {
		if s.Err != nil && sem.refusalLocked() == nil {
			s.failSignalLocked(sem, value)
		}
		return err
	}
	signals := &s.semaphores.signals
	for signals.len() > 0 && signals.front().point <= s.Done {
		signals.pop()
	}
	signals.push(pendingSignal{sem, end.Point, value})
	sem.lastSignal, sem.lastValue = end, value
	return nil
}

func (s *stream) draftSignalLocked(ctx context.Context, d *draft, sem *Semaphore, value uint64) error {
	// Reaching a value tells of all lower ones, so a signal needs the one before it.
	if sem.lastSignal.On != &s.Progress && !refreshLocked(sem.lastSignal) {
		d.waits.Needs.Add(sem.lastSignal)
	}
	if err := sem.admitSignalLocked(value); err != nil {
		return err
	}
	if highest := max(sem.lastValue, sem.timeline.Done); value <= highest {
		return check.Invalid("%v has already been given %d, so a stream cannot signal %d", sem, highest, value)
	}
	if err := s.needLinkLocked(ctx, &sem.timeline); err != nil {
		return err
	}
	target := sem.timeline.links[s.dev].watch
	d.name, d.objects = "signal", append(d.objects, target)
	d.command.Op, d.command.Object, d.command.Value, d.command.Semaphore = wire.OpRaise, target.ID, value, 0
	return nil
}

// failSignalsLocked releases those who wait for the signals of a stream that has just failed.
func (s *stream) failSignalsLocked() {
	for signals := &s.semaphores.signals; signals.len() > 0; signals.pop() {
		if signal := signals.front(); signal.point > s.Done {
			s.failSignalLocked(signal.semaphore, signal.value)
		}
	}
}

func (s *stream) failSignalLocked(sem *Semaphore, value uint64) {
	sem.refreshLocked()
	if sem.timeline.Done < value {
		sem.failLocked(fmt.Errorf("the work that was to signal %d failed: %w", value, s.Err))
	}
}
