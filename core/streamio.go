package core

import (
	"cmp"
	"context"
	"errors"

	"github.com/gpuhost/gpuhost/core/internal/extent"
	"github.com/gpuhost/gpuhost/core/internal/hazard"
	"github.com/gpuhost/gpuhost/core/internal/transfer"
	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/wire"
)

// crossing is the device's side of a copy to or from pinned memory.
type crossing struct {
	access
	// of is the caller's buffer, which may be closed at any time. It is nil under
	// a lease, which has made the checks and keeps the memory alive.
	of *buffer
	// guest says that the stream is not the caller's, so that the copy may come
	// only straight behind the command that writes its bytes.
	guest bool
}

var errNotBehindWriter = errors.New("the stream's last command is not the one that writes the bytes")

func (b *buffer) crossing(offset, size int64, mode Access) crossing {
	lo := b.offset + offset
	return crossing{access: access{memory: b.attachment, Span: extent.Span{Lo: lo, Hi: lo + size}, mode: mode}, of: b}
}

func (c crossing) piece(p extent.Span) crossing {
	c.Span = extent.Span{Lo: c.Lo + p.Lo, Hi: c.Lo + p.Hi}
	return c
}

func (s *stream) Write(ctx context.Context, dst Buffer, offset int64, p []byte) error {
	return s.cross(ctx, dst, offset, p, Write)
}

func (s *stream) Read(ctx context.Context, src Buffer, offset int64, p []byte) error {
	return s.cross(ctx, src, offset, p, Read)
}

func (s *stream) cross(ctx context.Context, buf Buffer, offset int64, p []byte, mode Access) error {
	if buf == nil {
		return errNilBuffer
	}
	b, size := buf.buffer(), int64(len(p))
	if err := cmp.Or(s.dev.owns("buffer", b.dev), check.Range(offset, size, b.size), ctx.Err()); err != nil {
		return err
	}
	c := b.crossing(offset, size, mode)
	if size <= transfer.PieceSize {
		return s.crossPiece(ctx, c, p)
	}
	// It goes in pieces, so all of it is checked first.
	if err := s.enqueue(ctx, func(d *draft) error { return c.draftLocked(s, d) }); err != nil {
		return err
	}
	return transfer.Each(ctx, size, func(ctx context.Context, piece extent.Span) error {
		return s.crossPiece(ctx, c.piece(piece), p[piece.Lo:piece.Hi])
	})
}

// crossPiece leaves a small write unmarked, as the rest of its request is about to follow.
func (s *stream) crossPiece(ctx context.Context, c crossing, p []byte) error {
	s.rt.mu.Lock()
	defer s.rt.mu.Unlock()
	if c.mode == Read {
		return s.downloadLocked(ctx, c, p)
	}
	u, err := s.uploadLocked(ctx, c, p)
	if err != nil {
		return err
	}
	if s.written = u.Point; len(p) > transfer.SmallSize {
		s.markLocked()
	}
	return nil
}

func (s *stream) uploadLocked(ctx context.Context, c crossing, p []byte) (hazard.Use, error) {
	part, err := s.reserveLocked(ctx, c.Size())
	if err != nil {
		return hazard.Use{}, err
	}
	defer part.Slot.LetGoLocked()
	s.rt.copyOutsideLocked(part.Bytes, p)
	return s.startLocked(ctx, c, part)
}

func (s *stream) downloadLocked(ctx context.Context, c crossing, p []byte) error {
	part, err := s.reserveLocked(ctx, c.Size())
	if err != nil {
		return err
	}
	defer part.Slot.LetGoLocked()
	u, err := s.startLocked(ctx, c, part)
	if err != nil {
		return err
	}
	s.markLocked()
	if err := awaitSuccessLocked(ctx, u); err != nil {
		return err
	}
	s.rt.copyOutsideLocked(p, part.Bytes)
	return nil
}

// copyOutsideLocked lets go of rt.mu while it copies, as the caller's memory may have to be paged in.
func (rt *host) copyOutsideLocked(dst, src []byte) {
	rt.mu.Unlock()
	defer rt.mu.Lock()
	copy(dst, src)
}

func (s *stream) reserveLocked(ctx context.Context, size int64) (transfer.Part, error) {
	if err := s.refusalLocked(); err != nil {
		return transfer.Part{}, err
	}
	return s.pinned.ReserveLocked(ctx, s.dev.staging.arena, size)
}

// draftLocked declares the access, and leaves the command out.
func (c crossing) draftLocked(s *stream, d *draft) error {
	d.accesses, d.leased = append(d.accesses, c.access), c.of == nil
	if d.leased {
		return nil
	}
	if err := c.of.refusalLocked(c.mode); err != nil {
		return err
	}
	if c.guest && c.lastWriterLocked() != s {
		return errNotBehindWriter
	}
	return nil
}

// startLocked enqueues the copy between the device's side and some pinned bytes.
func (s *stream) startLocked(ctx context.Context, c crossing, part transfer.Part) (hazard.Use, error) {
	pinned := chunkOf(part.Slot).attachment
	u, err := s.submitLocked(ctx, func(d *draft) error {
		near, far := wire.Range{Memory: pinned.object.ID, Offset: part.Offset, Size: c.Size()}, c.wireRange()
		d.name, d.command.Dst, d.command.Src = "read", near, far
		if c.mode == Write {
			d.name, d.command.Dst, d.command.Src = "write", far, near
		}
		d.command.Op, d.pinned = wire.OpCopy, pinned
		return c.draftLocked(s, d)
	})
	if err == nil {
		part.Slot.UseLocked(u)
	}
	return u, err
}

// readBehindWriter saves a small Buffer.Read a round trip. If the command that writes
// the bytes is pending, and the last of its stream, the copy is enqueued there. After
// any failure the caller goes the usual way, which repeats the copy or names the cause.
func (b *buffer) readBehindWriter(ctx context.Context, offset int64, p []byte) (done bool) {
	size := int64(len(p))
	if b.alloc.host != nil || size > transfer.SmallSize || cmp.Or(check.Range(offset, size, b.size), ctx.Err()) != nil {
		return false
	}
	c := b.crossing(offset, size, Read)
	c.guest = true
	b.alloc.rt.mu.Lock()
	defer b.alloc.rt.mu.Unlock()
	s := c.lastWriterLocked()
	if s == nil {
		return false
	}
	// A stream with nothing pending outlives a crash, and a guest must not take that from it.
	if stopped := refreshLocked(s.tailLocked()); stopped {
		return false
	}
	err := s.downloadLocked(ctx, c, p)
	return err == nil
}

// lastWriterLocked returns the stream, of the memory's device, whose last command
// is all that a read must wait for, or nil. One that is marked there does not count:
// an event may say that all its work succeeded, and then no guest may fail it.
func (a access) lastWriterLocked() *stream {
	u, ok := a.memory.alloc.tracker.SoleWriter(a.Span)
	if !ok || a.memory.alloc.leases.Contested(a.Span, a.mode) {
		return nil
	}
	s := timelineOf(u).stream
	if s == nil || s.dev != a.memory.dev || u != s.tailLocked() || s.marked == u.Point {
		return nil
	}
	return s
}
