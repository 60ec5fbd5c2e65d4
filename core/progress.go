package core

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/gpuhost/gpuhost/core/internal/hazard"
	"github.com/gpuhost/gpuhost/internal/ring"
	"github.com/gpuhost/gpuhost/internal/wire"
)

// progress is what the host believes of a stream beside its timeline's Done and
// Err, as against what the plugin has written. It is guarded by rt.mu.
type progress struct {
	seen       uint64 // the last value read from the timeline
	distrusted bool   // the timeline has held an impossible value
	doom       error  // the stream ran past an input that did not succeed, and is being stopped

	deps   fifo[dependency]
	stamps fifo[*stamp]
	slots  uint64 // stamps made so far

	watched bool // a watchdog is running
}

// dependency is a wait command that has not been confirmed.
type dependency struct {
	point  uint64
	on     hazard.Use
	needed bool
}

// errUnconfirmed is what a consumer fails with while its producer's plugin,
// which wrote nonsense, is still being replaced.
var errUnconfirmed = fmt.Errorf("%w: the timelines of the two streams contradict each other", ErrDeviceLost)

// refreshLocked reads the stream's timeline. It ends a plugin that has written nonsense there.
func (s *stream) refreshLocked() { s.confirmLocked(math.MaxUint64) }

// confirmLocked reads the timeline and believes it up to limit. A wait is confirmed
// only with the work that it needed, so no success rests on a failed input. The
// recursion ends because a wait always names an earlier command.
func (s *stream) confirmLocked(limit uint64) {
	if s.Err != nil || s.distrusted || s.Done >= min(limit, s.enqueued) {
		return
	}
	failed := s.shared.Failed()
	completed := s.shared.Completed.Load()
	if completed < s.seen || completed > s.enqueued {
		s.distrusted = true
		s.object.ProcessLocked().Misbehaved(
			fmt.Errorf("the timeline of %v went from %d to %d with %d commands enqueued", s, s.seen, completed, s.enqueued))
		return
	}
	s.seen = completed
	if s.doom == nil {
		s.advanceLocked(min(completed, limit))
	}
	// A failure beyond limit may come from the very stream that is asking.
	if failed && s.Err == nil && s.Done < limit && (s.doom != nil || s.Done == completed) {
		s.failAsReportedLocked()
	}
}

func (s *stream) advanceLocked(target uint64) {
	for s.deps.len() > 0 && s.deps.front().point <= target {
		d := *s.deps.front()
		s.reachLocked(d.point - 1)
		if d.needed {
			confirmNeededLocked(d.on)
			if !d.on.Succeeded() {
				s.doom = upstreamError(d.on)
				s.ring.Set(ring.Abort)
				return
			}
		}
		if timelineOf(d.on).shares != nil {
			s.countSemaphoreWaitLocked()
		}
		s.deps.pop()
		if s.waited[d.on.On].last == d.point {
			delete(s.waited, d.on.On)
		}
	}
	s.reachLocked(target)
}

func (s *stream) reachLocked(point uint64) {
	if point <= s.Done {
		return
	}
	s.Done = point
	s.object.ProcessLocked().ExcuseLocked()
	for ; s.stamps.len() > 0 && (*s.stamps.front()).point <= point; s.stamps.pop() {
		s.collectLocked(*s.stamps.front())
	}
	// Whoever sees it first wakes the sleepers, because the stream may be closed
	// and forgotten by the time that the plugin's message comes.
	s.wakeLocked(point)
}

// requestWakeLocked refreshes, and has the plugin send a message at the first point that anyone sleeps on.
func (s *stream) requestWakeLocked() {
	// The plugin may have passed a point before it saw the request, and then the next one is due.
	for asked := uint64(0); ; {
		s.refreshLocked()
		first, _, ok := s.sleepers.Min()
		if !ok || first == asked {
			return
		}
		s.ring.WakeAt(first)
		asked = first
	}
}

func upstreamError(producer hazard.Use) error {
	if sem := timelineOf(producer).shares; sem != nil {
		return sem.waitError(producer.Point, cmp.Or(producer.On.Err, errRewritten))
	}
	return fmt.Errorf("it needed the work of %v: %w", timelineOf(producer).stream, cmp.Or(producer.On.Err, errUnconfirmed))
}

// failAsReportedLocked fails a stream that its plugin has failed.
func (s *stream) failAsReportedLocked() {
	code, text := s.shared.Failure()
	switch {
	case s.doom != nil:
		s.failLocked(s.doom)
	case code == wire.CodeUpstream && s.deps.len() > 0 && s.deps.front().needed:
		producer := s.deps.front().on
		confirmNeededLocked(producer)
		s.failLocked(upstreamError(producer))
	default:
		s.failLocked(code.Err(text))
	}
}

func (s *stream) failLocked(cause error) {
	s.Err = fmt.Errorf("%v failed: %w", s, cause)
	s.deps, s.stamps = fifo[dependency]{}, fifo[*stamp]{}
	clear(s.waited)
	s.failSignalsLocked()
	s.wakeLocked(math.MaxUint64)
}

// orphanLocked settles a stream whose process has been reaped, and tells the
// other plugins that wait for it.
func (s *stream) orphanLocked(cause error) {
	s.refreshLocked()
	if !s.tailLocked().Stopped() {
		s.failLocked(errors.Join(cause, s.doom))
	}
	s.shared.Restore(s.Done, s.enqueued)
	if s.Err != nil {
		s.shared.Fail(wire.CodeDeviceLost, "")
	}
}

// fifo is a queue that reuses its storage.
type fifo[T any] struct {
	items []T
	head  int
}

func (q *fifo[T]) len() int  { return len(q.items) - q.head }
func (q *fifo[T]) front() *T { return &q.items[q.head] }
func (q *fifo[T]) push(v T)  { q.items = append(q.items, v) }

func (q *fifo[T]) pop() {
	q.head++
	if q.head*2 >= len(q.items) {
		n := copy(q.items, q.items[q.head:])
		clear(q.items[n:])
		q.items, q.head = q.items[:n], 0
	}
}
