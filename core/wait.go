package core

import (
	"context"
	"slices"

	"github.com/gpuhost/gpuhost/core/internal/hazard"
	"github.com/gpuhost/gpuhost/internal/ring"
	"github.com/gpuhost/gpuhost/internal/wire"
)

// waitedPoints is what a stream's pending waits already cover of a producer.
type waitedPoints struct {
	stopped, succeeded uint64
	last               uint64 // the consumer's own point of the last such wait
}

// maxFollows is how many streams a command follows with a wait for each. Beyond
// that it waits for one join, which the host completes once they have all stopped.
// Later writers then follow the join in their place, so that n streams that write
// the same bytes need a number of waits in proportion to n.
//
// They could not just follow the last writer, because a writer can fail, and so
// stop, before its own waits are over. A join never fails.
const maxFollows = 4

// emitWaitsLocked writes the waits of a draft.
func (s *stream) emitWaitsLocked(ctx context.Context, d *draft) error {
	s.refreshLocked() // This keeps the list of dependencies short.
	needs, follows := d.waits.Needs.All(), d.waits.Follows.All()
	d.joined = len(follows) > maxFollows
	if d.joined {
		if err := s.openJoinsLocked(); err != nil {
			return err
		}
		follows = []hazard.Use{{On: &s.joins.Progress, Point: s.joins.enqueued + 1}}
	}
	// The links and the room come first, so that a refused command leaves no wait behind.
	for _, producers := range [...][]hazard.Use{needs, follows} {
		for _, u := range producers {
			if err := s.needLinkLocked(ctx, timelineOf(u)); err != nil {
				return err
			}
		}
	}
	if err := s.makeRoomLocked(ctx, min((len(needs)+len(follows))*wire.WaitSize, ring.Capacity/2)); err != nil {
		return err
	}
	if d.joined {
		s.joins.joinLocked(d.waits.Follows.All())
	}
	// Those for success come first, as one often makes a wait for mere stopping needless.
	for _, u := range needs {
		if err := s.emitWaitLocked(ctx, dependency{on: u, needed: true}); err != nil {
			return err
		}
	}
	for _, u := range follows {
		if err := s.emitWaitLocked(ctx, dependency{on: u}); err != nil {
			return err
		}
	}
	return nil
}

// emitWaitLocked makes the stream wait for another's command, unless it already does.
func (s *stream) emitWaitLocked(ctx context.Context, d dependency) error {
	producer, point := timelineOf(d.on), d.on.Point
	covered, l := s.waited[d.on.On], producer.links[s.dev]
	if point <= max(covered.succeeded, producer.Done) || (!d.needed && point <= covered.stopped) {
		return nil
	}
	if err := s.makeRoomLocked(ctx, 0); err != nil {
		return err
	}
	c := wire.Command{Op: wire.OpFollow, Object: l.watch.ID, Value: point}
	d.point = s.enqueued + 1
	covered.stopped, covered.last = max(covered.stopped, point), d.point
	if d.needed {
		c.Op, covered.succeeded = wire.OpWait, point
	}
	if l.native {
		producer.stream.startSignallingLocked()
	}
	switch {
	case producer.shares != nil: // It is counted once it is over.
	case l.native && producer.stream.willSignalLocked(point):
		c.Semaphore = l.semaphore.ID
		s.rt.stats.DeviceWaits++
	case s.follows && producer.stream != nil && producer.stream.dev == s.dev && point > producer.watchedAfter:
		s.rt.stats.DeviceWaits++
	default:
		s.rt.stats.RelayedWaits++
	}
	s.waited[d.on.On] = covered
	s.deps.push(d)
	s.emitLocked(&c)
	l.watch.uses.Add(s.tailLocked())
	return nil
}

func (s *stream) openJoinsLocked() error {
	if s.joins != nil {
		return nil
	}
	joins := &timeline{}
	if err := joins.open(s.rt, nil); err != nil {
		return err
	}
	s.joins = joins
	return nil
}

// joinLocked adds a point that completes once some commands, and the point before it, have stopped.
func (t *timeline) joinLocked(uses []hazard.Use) {
	uses = append(slices.Clone(uses), t.tailLocked())
	t.enqueued++
	point := t.enqueued
	t.rt.mu.GoLocked(func() {
		t.rt.mu.Lock()
		defer t.rt.mu.Unlock()
		sleepUntilStoppedLocked(uses)
		t.Done = point
		t.shared.Restore(point, point)
		t.wakeLocked(point)
	})
}
