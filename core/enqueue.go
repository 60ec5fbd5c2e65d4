package core

import (
	"cmp"
	"context"
	"errors"

	"github.com/gpuhost/gpuhost/core/internal/hazard"
	"github.com/gpuhost/gpuhost/core/internal/supervise"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// errRetry means that an attempt had to let go of rt.mu, so that all it had
// checked must be checked again.
var errRetry = errors.New("retry")

func retry(err error) error { return cmp.Or(err, errRetry) }

// headroom is the most that one step writes to the ring: a command between two stamps.
const headroom = 2 * wire.MaxCommand

// enqueue puts the command that build describes, and the waits that it needs,
// into the ring. build runs under rt.mu, once for each attempt.
func (s *stream) enqueue(ctx context.Context, build func(*draft) error) error {
	_, err := s.submit(ctx, build)
	return err
}

// submit is enqueue, and also returns the end of the stream's work.
func (s *stream) submit(ctx context.Context, build func(*draft) error) (hazard.Use, error) {
	if err := ctx.Err(); err != nil {
		return hazard.Use{}, err
	}
	s.rt.mu.Lock()
	var queued places
	err := s.attemptLocked(ctx, build, &queued)
	if err != nil {
		err = s.persistLocked(ctx, build, &queued, err)
	}
	end := s.tailLocked()
	s.rt.mu.Unlock()
	return end, err
}

// submitLocked is submit for a caller that has the lock. A launch does not go through it, which saves it a call.
func (s *stream) submitLocked(ctx context.Context, build func(*draft) error) (hazard.Use, error) {
	var queued places
	err := s.persistLocked(ctx, build, &queued, s.attemptLocked(ctx, build, &queued))
	return s.tailLocked(), err
}

// persistLocked makes attempts for as long as the last one's error asks for another.
func (s *stream) persistLocked(ctx context.Context, build func(*draft) error, queued *places, err error) error {
	for err != nil && errors.Is(err, errRetry) {
		err = s.attemptLocked(ctx, build, queued)
	}
	if err != nil {
		queued.leaveLocked()
	}
	return err
}

func (s *stream) attemptLocked(ctx context.Context, build func(*draft) error, queued *places) error {
	if err := s.refusalLocked(); err != nil {
		return err
	}
	if !s.object.LiveLocked() && !s.tailLocked().Stopped() {
		queued.leaveLocked()
		return retry(awaitLocked(ctx, s.tailLocked())) // Its process is being reaped.
	}
	d := &s.rt.draft
	d.reset()
	if err := build(d); err != nil {
		return err
	}
	if o := s.firstAbsentLocked(d); o != nil {
		queued.leaveLocked()
		return reviveForRetryLocked(ctx, o)
	}
	if a, holder := d.firstLeasedLocked(); holder != nil {
		return retry(queued.waitLocked(ctx, *a, holder))
	}
	if len(*queued) > 0 {
		queued.leaveLocked()
	}
	if err := checkPinsLocked(d.pins); err != nil {
		return err
	}
	if err := findWaitsLocked(d.accesses, &s.Progress, &d.waits); err != nil {
		return err
	}
	if !d.waits.Empty() {
		if err := s.emitWaitsLocked(ctx, d); err != nil {
			return err
		}
	}
	if d.command.Op == 0 {
		return nil
	}
	if err := s.makeRoomLocked(ctx, 0); err != nil {
		return err
	}
	s.commitLocked(d)
	return nil
}

// firstAbsentLocked returns an object that the command names and the plugin lacks, or nil.
func (s *stream) firstAbsentLocked(d *draft) *supervise.Object {
	if !s.object.LiveLocked() {
		return &s.object
	}
	for _, o := range d.objects {
		if !o.LiveLocked() {
			return &o.Object
		}
	}
	for i := range d.accesses {
		if o := &d.accesses[i].memory.object; !o.LiveLocked() {
			return o
		}
	}
	if d.pinned != nil && !d.pinned.object.LiveLocked() {
		return &d.pinned.object
	}
	return nil
}

// reviveForRetryLocked leaves it to the next attempt to say which object was closed meanwhile.
func reviveForRetryLocked(ctx context.Context, o *supervise.Object) error {
	err := o.ReviveLocked(ctx)
	if errors.Is(err, supervise.ErrDestroyed) || errors.Is(err, errRetry) {
		return errRetry
	}
	return retry(err)
}

// findRoomLocked reports whether some bytes and one more step fit the ring and its
// stamp slots. It ends a plugin whose cursor is impossible.
func (s *stream) findRoomLocked(extra int) bool {
	fits, err := s.ring.Fits(extra + headroom)
	if err != nil {
		s.object.ProcessLocked().Misbehaved(err)
	}
	return fits && s.stamps.len()+2 <= driver.MaxStamps
}

func (s *stream) makeRoomLocked(ctx context.Context, extra int) error {
	if s.Err != nil {
		return s.Err // Looking at other streams can bring this one's failure to light.
	}
	if found := s.findRoomLocked(extra); found {
		return nil
	}
	s.refreshLocked()
	if s.Done < s.enqueued {
		return retry(awaitLocked(ctx, hazard.Use{On: &s.Progress, Point: s.Done + 1}))
	}
	if found := s.findRoomLocked(extra); !found {
		s.object.ProcessLocked().Misbehaved(errors.New("it completed commands that it has not read"))
		s.dev.backend.NoticeFailureLocked()
	}
	return errRetry
}

// emitLocked writes a command for which there is room.
func (s *stream) emitLocked(c *wire.Command) {
	if c.Op.TakesPoint() {
		s.enqueued++
	}
	s.ring.Write(c.Append(s.ring.Room()))
	if s.deadline > 0 && c.Op.TakesPoint() {
		s.armWatchdogLocked()
	}
}

// commitLocked writes a draft's command and records what it uses.
func (s *stream) commitLocked(d *draft) {
	if d.stamp != nil {
		s.emitStampLocked(d.stamp)
		return
	}
	var start *stamp
	if s.rt.trace != nil && d.command.Op.TakesPoint() {
		start = &stamp{}
		s.emitStampLocked(start)
	}
	s.emitLocked(&d.command)
	u := s.tailLocked()
	for _, o := range d.objects {
		o.uses.Add(u)
	}
	for i := range d.accesses {
		a := &d.accesses[i]
		if a.rows == nil {
			a.memory.alloc.tracker.Record(a.Span, a.mode, u)
		} else {
			a.memory.alloc.tracker.RecordRows(a.rows, a.mode, u)
		}
		if d.joined && a.mode&Write != 0 {
			a.memory.alloc.tracker.Join(a.Span, u.On, s.joins.tailLocked())
		}
	}
	if start != nil {
		s.emitStampLocked(&stamp{start: start, name: d.name})
	}
	if s.deadline > 0 {
		s.markLocked() // Commands that are submitted together show no progress until the last.
	}
}

// markLocked has the plugin submit what it has read, so that the current point does
// not complete only together with later work. It is a hint, and is left out
// when the ring is full.
func (s *stream) markLocked() {
	if s.marked == s.enqueued || s.tailLocked().Stopped() || !s.object.LiveLocked() {
		return
	}
	if found := s.findRoomLocked(0); found {
		s.marked = s.enqueued
		s.emitLocked(&wire.Command{Op: wire.OpMark})
	}
}
