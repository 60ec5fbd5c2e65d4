package core

import (
	"cmp"
	"context"
	"fmt"

	"github.com/gpuhost/gpuhost/core/internal/extent"
	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// Region says where the rows of one side of [Stream.CopyRegion] lie in a buffer.
type Region struct {
	Buffer Buffer
	// Offset is that of the first row.
	Offset int64
	// Pitch is the bytes from the start of a row to that of the next. 0 means the width.
	Pitch int64
	// SlicePitch is the same for slices. 0 means the height times the pitch.
	SlicePitch int64

	corner *corner // nil unless [Image.Region] made it
}

// Extent is the size of a region: Depth slices, each of Height rows of Width
// bytes. A Depth of 0 means 1.
type Extent struct{ Width, Height, Depth int64 }

// regionCopy is a checked copy of a region, whose rows start at an offset in each buffer.
type regionCopy struct {
	dst, src         *buffer
	dstRows, srcRows extent.Rows
}

// rows checks one side of a copy. The result counts from the start of its buffer.
func (r Region) rows(size Extent) (extent.Rows, error) {
	if r.Buffer == nil {
		return extent.Rows{}, errNilBuffer
	}
	if r.corner != nil {
		if err := r.corner.fits(size); err != nil {
			return extent.Rows{}, err
		}
	}
	rows := extent.Rows{Lo: r.Offset, Width: size.Width, Height: size.Height, Depth: cmp.Or(size.Depth, 1), Pitch: cmp.Or(r.Pitch, size.Width)}
	rows.SlicePitch = cmp.Or(r.SlicePitch, rows.Height*rows.Pitch) // If this overflows, the pitch is refused first.
	span, err := check.Region(&driver.CopyShape{Width: rows.Width, Height: rows.Height, Depth: rows.Depth}, rows.Pitch, rows.SlicePitch)
	if err != nil {
		return rows, err
	}
	return rows, check.Range(r.Offset, span, r.Buffer.Size())
}

func newRegionCopy(dst, src Region, size Extent) (c regionCopy, err error) {
	if c.dstRows, err = dst.rows(size); err != nil {
		return c, fmt.Errorf("the destination: %w", err)
	}
	if c.srcRows, err = src.rows(size); err != nil {
		return c, fmt.Errorf("the source: %w", err)
	}
	c.dst, c.src = dst.Buffer.buffer(), src.Buffer.buffer()
	c.simplify()
	to, from := c.dst.accessRows(c.dstRows, Write), c.src.accessRows(c.srcRows, Read)
	return c, check.RegionCopy(to.Lo, to.Size(), from.Lo, from.Size(), c.shape(), c.dst.alloc == c.src.alloc)
}

// simplify joins the rows that touch on both sides, and takes slices of one row for rows.
func (c *regionCopy) simplify() {
	joins := func(r *extent.Rows) bool { return r.Height == 1 || r.Pitch == r.Width }
	for i := 0; i < 2 && joins(&c.dstRows) && joins(&c.srcRows); i++ {
		for _, r := range [...]*extent.Rows{&c.dstRows, &c.srcRows} {
			*r = extent.Rows{Lo: r.Lo, Width: r.Width * r.Height, Height: r.Depth, Depth: 1, Pitch: r.SlicePitch, SlicePitch: r.Depth * r.SlicePitch}
		}
	}
}

func (c *regionCopy) shape() *driver.CopyShape {
	to, from := &c.dstRows, &c.srcRows
	return &driver.CopyShape{
		Width: to.Width, Height: to.Height, Depth: to.Depth,
		DstPitch: to.Pitch, SrcPitch: from.Pitch, DstSlicePitch: to.SlicePitch, SrcSlicePitch: from.SlicePitch,
	}
}

// accessRows takes rows that count from the start of the buffer.
func (b *buffer) accessRows(rows extent.Rows, mode Access) access {
	rows.Lo += b.offset
	a := access{memory: b.attachment, Span: rows.Hull(), mode: mode}
	if !rows.Solid() {
		a.rows = &rows
	}
	return a
}

func (d *draft) copyRegionLocked(dev *device, c *regionCopy) error {
	if err := d.touchRowsLocked(dev, c.dst, c.dstRows, Write, &d.command.Dst); err != nil {
		return fmt.Errorf("the destination: %w", err)
	}
	if err := d.touchRowsLocked(dev, c.src, c.srcRows, Read, &d.command.Src); err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	d.name, d.command.Op = "copy", wire.OpCopy
	if c.dstRows.Solid() && c.srcRows.Solid() {
		return nil
	}
	if !dev.caps.Regions {
		return check.Errorf(ErrUnsupported, "the plugin of %s is too old to copy regions", dev.id)
	}
	d.name, d.command.Op, d.command.Shape = "copy region", wire.OpCopyRegion, c.shape()
	return nil
}

// touchRowsLocked is touchLocked for some rows of a buffer.
func (d *draft) touchRowsLocked(dev *device, b *buffer, rows extent.Rows, mode Access, r *wire.Range) error {
	if err := d.touchLocked(dev, b, mode, r); err != nil {
		return err
	}
	a := b.accessRows(rows, mode)
	d.accesses[len(d.accesses)-1], *r = a, a.wireRange()
	return nil
}

func (s *stream) CopyRegion(ctx context.Context, dst, src Region, size Extent) error {
	c, err := newRegionCopy(dst, src, size)
	if err != nil {
		return err
	}
	if c.dst.dev == s.dev && c.src.dev == s.dev {
		return c.enqueue(ctx, s, c.dst, c.src)
	}
	return s.copyAcross(ctx, c)
}

// enqueue does the copy between two buffers of a stream's device, which stand for its own.
func (c regionCopy) enqueue(ctx context.Context, on *stream, dst, src *buffer) error {
	c.dst, c.src = dst, src
	return on.enqueue(ctx, func(d *draft) error {
		if !c.dstRows.Solid() {
			on.refreshLocked() // The tracker keeps each write of rows apart until it is known to have finished.
		}
		return d.copyRegionLocked(on.dev, &c)
	})
}
