package core

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/gpuhost/gpuhost/core/internal/extent"
	"github.com/gpuhost/gpuhost/core/internal/hazard"
	"github.com/gpuhost/gpuhost/core/internal/transfer"
	"github.com/gpuhost/gpuhost/internal/check"
)

// copier is what a stream needs for copies that its own device cannot do. It is
// the stream's own, so that a copy that waits holds up no other stream.
type copier struct {
	busy    *semaphore.Weighted // guards the rest
	helpers map[*device]*stream
	// A staged copy's pieces pass through these in turn. They are kept between
	// copies, so that a backlog of any length needs no more pinned memory.
	slots [4]*transfer.Slot
}

// unused reports whether no copy is running and none has left anything to release.
func (c *copier) unused() bool {
	if !c.busy.TryAcquire(1) {
		return false
	}
	defer c.busy.Release(1)
	return len(c.helpers) == 0 && c.slots == [len(c.slots)]*transfer.Slot{}
}

func (s *stream) Copy(ctx context.Context, dst, src Buffer) error {
	if dst == nil || src == nil {
		return errNilBuffer
	}
	to, from := dst.buffer(), src.buffer()
	if to.dev == s.dev && from.dev == s.dev {
		return s.enqueue(ctx, func(d *draft) error { return d.copyLocked(s.dev, dst, src) })
	}
	if err := checkCopy(to.access(Write), from.access(Read)); err != nil {
		return err
	}
	return s.CopyRegion(ctx, Region{Buffer: dst}, Region{Buffer: src}, Extent{Width: to.size, Height: 1})
}

// copyAcross does a copy with a side on another device than the stream's.
func (s *stream) copyAcross(ctx context.Context, c regionCopy) error {
	to, from := c.dst, c.src
	if to.dev.rt != s.rt || from.dev.rt != s.rt {
		return check.Invalid("the buffer belongs to another runtime")
	}
	// The copy may go in pieces, so all of it is checked first.
	err := s.enqueue(ctx, func(*draft) error {
		if err := errors.Join(to.refusalLocked(Write), from.refusalLocked(Read)); err != nil {
			return err
		}
		return findWaitsLocked([]access{from.accessRows(c.srcRows, Read)}, &s.Progress, &hazard.Waits{})
	})
	if err != nil {
		return err
	}
	staged, err := s.copyByBestRoute(ctx, c)
	if err != nil {
		return fmt.Errorf("copying from %s to %s: %w", from.dev.id, to.dev.id, err)
	}
	size := c.dstRows.Size()
	s.rt.mu.Do(func() {
		if to.dev != from.dev {
			s.rt.stats.CopiedBetweenDevices += size
		}
		if staged {
			s.rt.stats.Staged += size
		}
	})
	return nil
}

// copyByBestRoute has the first device that can reach both buffers do the copy, and
// otherwise stages it through pinned memory.
func (s *stream) copyByBestRoute(ctx context.Context, c regionCopy) (staged bool, err error) {
	for _, d := range slices.Compact([]*device{s.dev, c.src.dev, c.dst.dev}) {
		err = d.withAliases(ctx, c.dst, c.src, func(dst, src *buffer) error {
			staged = dst.route == RouteStaged || src.route == RouteStaged
			if d == s.dev {
				return c.enqueue(ctx, s, dst, src)
			}
			return s.withHelpers(ctx, []*device{d}, func(on []*stream) error { return c.enqueue(ctx, on[0], dst, src) })
		})
		if !errors.Is(err, ErrNoRoute) {
			return staged, err
		}
	}
	return true, s.withHelpers(ctx, []*device{c.dst.dev, c.src.dev}, func(on []*stream) error {
		return s.copyStaged(ctx, on[0], on[1], c)
	})
}

// withAliases gives fn both sides of a copy as the device sees them.
func (d *device) withAliases(ctx context.Context, dst, src *buffer, fn func(dst, src *buffer) error) (err error) {
	if dst, err = dst.aliasOn(ctx, d, true); err != nil {
		return err
	}
	defer dst.drop()
	if src, err = src.aliasOn(ctx, d, true); err != nil {
		return err
	}
	defer src.drop()
	return fn(dst, src)
}

// withHelpers gives fn a stream on each device, and splices what it enqueues
// there into the order of s.
func (s *stream) withHelpers(ctx context.Context, devices []*device, fn func([]*stream) error) (err error) {
	if err := s.copier.busy.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.copier.busy.Release(1)
	before, err := s.submit(ctx, func(*draft) error { return nil })
	if err != nil {
		return err
	}
	streams := make([]*stream, len(devices))
	for i, d := range devices {
		if streams[i], err = s.openHelper(ctx, d); err != nil {
			return err
		}
		if err := streams[i].waitFor(ctx, before); err != nil {
			return err
		}
	}
	if err := fn(streams); err != nil {
		return err
	}
	for _, helper := range streams {
		var end hazard.Use
		s.rt.mu.Do(func() { end = helper.tailLocked() })
		if err := s.waitFor(ctx, end); err != nil {
			return err
		}
	}
	return nil
}

func (s *stream) openHelper(ctx context.Context, d *device) (*stream, error) {
	if d == s.dev {
		return s, nil
	}
	c := &s.copier
	if c.helpers == nil {
		c.helpers = map[*device]*stream{}
	}
	helper, usable := c.helpers[d], false
	s.rt.mu.Do(func() {
		usable = helper != nil && helper.refusalLocked() == nil
		if helper != nil && !usable {
			helper.closeLocked()
			delete(c.helpers, d)
		}
	})
	if usable {
		return helper, nil
	}
	helper, err := d.newStream(ctx, StreamOptions{Name: "copies for " + s.name}, true)
	if err == nil {
		c.helpers[d] = helper
	}
	return helper, err
}

// copyStaged packs as many rows into each piece as fit, and cuts a row that is longer than one.
func (s *stream) copyStaged(ctx context.Context, writer, reader *stream, c regionCopy) error {
	whole, slots := c.dstRows, s.copier.slots[:]
	width := min(whole.Width, transfer.ChunkSize)
	height := min(whole.Height, transfer.ChunkSize/width)
	depth := min(whole.Depth, transfer.ChunkSize/(width*height))
	turn := 0
	for z := int64(0); z < whole.Depth; z += depth {
		for y := int64(0); y < whole.Height; y += height {
			for x := int64(0); x < whole.Width; x += width {
				size := Extent{min(width, whole.Width-x), min(height, whole.Height-y), min(depth, whole.Depth-z)}
				part := func(b *buffer, r *extent.Rows) Region {
					return Region{Buffer: b, Offset: r.Lo + z*r.SlicePitch + y*r.Pitch + x, Pitch: r.Pitch, SlicePitch: r.SlicePitch}
				}
				err := copyThrough(ctx, &slots[turn%len(slots)], writer, reader, part(c.dst, &c.dstRows), part(c.src, &c.srcRows), size)
				if err != nil {
					return err
				}
				turn++
			}
		}
	}
	return nil
}

// copyThrough enqueues a piece's two copies. The usual ordering of commands hands
// the slot back and forth, and passes a failure on.
func copyThrough(ctx context.Context, kept **transfer.Slot, writer, reader *stream, dst, src Region, size Extent) error {
	slot, err := reader.dev.staging.holdOrReplace(ctx, kept, size.Width*size.Height*size.Depth)
	if err != nil {
		return err
	}
	defer reader.rt.mu.Do(func() {
		slot.UseLocked(reader.tailLocked())
		slot.UseLocked(writer.tailLocked())
		slot.LetGoLocked()
	})
	pinned := Region{Buffer: chunkOf(slot), Offset: slot.Lo}
	if err := reader.copyPart(ctx, pinned, src, size); err != nil {
		return err
	}
	return writer.copyPart(ctx, dst, pinned, size)
}

func (s *stream) copyPart(ctx context.Context, dst, src Region, size Extent) error {
	c, err := newRegionCopy(dst, src, size)
	if err != nil {
		return err
	}
	return s.dev.withAliases(ctx, c.dst, c.src, func(dst, src *buffer) error {
		err := c.enqueue(ctx, s, dst, src)
		s.rt.mu.Do(s.markLocked)
		return err
	})
}

func (s *stream) closeCopier() error {
	c := &s.copier
	_ = c.busy.Acquire(context.Background(), 1) // The context never ends.
	defer c.busy.Release(1)
	s.rt.mu.Lock()
	defer s.rt.mu.Unlock()
	var parts []*release
	for _, helper := range c.helpers {
		parts = append(parts, helper.closeLocked())
	}
	for _, slot := range c.slots {
		slot.RetireLocked()
	}
	clear(c.slots[:])
	return s.rt.finishLocked(context.Background(), parts...)
}
