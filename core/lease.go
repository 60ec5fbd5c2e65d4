package core

import (
	"cmp"
	"context"
	"slices"

	"github.com/gpuhost/gpuhost/core/internal/extent"
	"github.com/gpuhost/gpuhost/core/internal/hazard"
	"github.com/gpuhost/gpuhost/core/internal/sched"
	"github.com/gpuhost/gpuhost/internal/check"
)

// lease is the host's hold on some bytes. While it lasts, nothing that
// conflicts is pending or can be enqueued.
type lease struct {
	held   hazard.Lease // what others must keep off
	access access       // what the holder does
	block  *block
}

// cacheLine is the most that a cache operation widens a range to.
const cacheLine = 256

var (
	errMapped = check.Errorf(ErrBusy, "a Map callback holds these bytes")
	errInUse  = check.Errorf(ErrBusy, "other work is using these bytes")
)

// outwaitLocked waits for a lease to end.
func (rt *host) outwaitLocked(ctx context.Context, l *hazard.Lease) error {
	if l.Stage() == hazard.Mapped {
		return errMapped
	}
	changed := l.Changed.Next()
	return rt.mu.OutsideLocked(func() error {
		select {
		case <-changed:
			return nil
		case <-rt.mu.Context.Done(): // The holder may be in the caller's own code for any time.
			return sched.ErrRuntimeClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

type leaseOptions struct {
	try     bool // fail rather than wait
	mapped  bool // for a Map callback
	foreign bool // for the caller's reader
}

// lease waits for its turn and for conflicting work, and takes hold of a range of the buffer.
func (b *buffer) lease(ctx context.Context, offset, size int64, mode Access, opts leaseOptions) (*lease, error) {
	if err := cmp.Or(check.Range(offset, size, b.size), ctx.Err()); err != nil {
		return nil, err
	}
	a, span := b.alloc, extent.Span{Lo: b.offset + offset, Hi: b.offset + offset + size}
	l := &lease{hazard.Lease{Span: span, Mode: mode, Foreign: opts.foreign}, access{memory: b.attachment, Span: span, mode: mode}, b.block}
	if a.cache != nil {
		// Cache control acts on whole lines, whoever else is using a part of one.
		l.held.Span = extent.Span{Lo: span.Lo / cacheLine * cacheLine, Hi: check.RoundUp(span.Hi, cacheLine)}
	}
	a.rt.mu.Lock()
	defer a.rt.mu.Unlock()
	if err := b.refusalLocked(mode); err != nil {
		return nil, err
	}
	l.block.holdLocked()
	a.leases.Add(&l.held)
	err := l.awaitTurnLocked(ctx, opts.try)
	if err == nil {
		err = l.awaitWorkLocked(ctx, b, opts.try)
	}
	if err != nil {
		l.endLocked()
		return nil, err
	}
	if opts.mapped {
		a.leases.Advance(&l.held, hazard.Mapped)
	}
	return l, nil
}

func (l *lease) awaitTurnLocked(ctx context.Context, try bool) error {
	a := l.block.alloc
	for other := a.leases.Blocker(&l.held); other != nil; other = a.leases.Blocker(&l.held) {
		if try {
			return errInUse
		}
		if err := a.rt.outwaitLocked(ctx, other); err != nil {
			return err
		}
	}
	a.leases.Advance(&l.held, hazard.Granted)
	return nil
}

// awaitWorkLocked first waits for the commands that are pending now, and lets new
// ones be enqueued. If more have come by then it keeps those out and waits again,
// or a busy stream could hold it off for ever.
func (l *lease) awaitWorkLocked(ctx context.Context, b *buffer, try bool) error {
	a := l.block.alloc
	for waited := false; ; waited = true {
		var w hazard.Waits
		if l.held.Span != l.access.Span {
			a.tracker.Writers(l.held.Span, &w.Follows)
		}
		if err := b.refusalLocked(l.access.mode); err != nil {
			return err
		}
		if err := findWaitsLocked([]access{l.access}, nil, &w); err != nil {
			return err
		}
		work := slices.Concat(w.Needs.All(), w.Follows.All())
		if waited || len(work) == 0 {
			a.leases.Advance(&l.held, hazard.Held)
		}
		if len(work) == 0 {
			return nil
		}
		if try {
			return errInUse
		}
		for _, u := range work {
			if err := awaitLocked(ctx, u); err != nil {
				return err
			}
		}
	}
}

// end gives the lease up. If the host has overwritten the bytes, they are good again.
func (l *lease) end(overwritten bool) {
	a := l.block.alloc
	a.rt.mu.Lock()
	defer a.rt.mu.Unlock()
	if overwritten {
		a.tracker.Forget(l.access.Span)
	}
	l.endLocked()
}

func (l *lease) endLocked() {
	l.block.alloc.leases.Remove(&l.held)
	l.block.letGoLocked()
}

// places are a command's own in the queues of the leases that it has had to wait
// for. They keep later leases behind it, or readers could hold it off for ever.
type places []*place

type place struct {
	hazard.Lease
	alloc *allocation
}

// waitLocked takes a place for an access, and waits for the lease that keeps it out.
func (ps *places) waitLocked(ctx context.Context, a access, holder *hazard.Lease) error {
	alloc := a.memory.alloc
	if alloc.leases.RunsForeignCode() {
		// That code may need the very bytes that the command's other places hold up.
		ps.leaveLocked()
	}
	if !slices.ContainsFunc(*ps, func(p *place) bool { return p.alloc == alloc && p.Span == a.Span && p.Mode == a.mode }) {
		p := &place{hazard.Lease{Span: a.Span, Mode: a.mode}, alloc}
		alloc.leases.Add(&p.Lease)
		*ps = append(*ps, p)
	}
	return alloc.rt.outwaitLocked(ctx, holder)
}

func (ps *places) leaveLocked() {
	for _, p := range *ps {
		p.alloc.leases.Remove(&p.Lease)
	}
	*ps = nil
}
