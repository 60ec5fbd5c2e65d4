package core

import (
	"fmt"

	"github.com/gpuhost/gpuhost/core/internal/extent"
	"github.com/gpuhost/gpuhost/core/internal/hazard"
	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/wire"
)

// draft is a checked command and all that it touches, before it is enqueued. The
// runtime has one, which is rebuilt under rt.mu for each attempt, so that enqueueing allocates nothing.
type draft struct {
	command  wire.Command // Op is 0 if there is only something to wait for
	name     string       // for the trace
	accesses []access
	objects  []*object
	pins     []pin
	waits    hazard.Waits
	joined   bool   // the stream's last join stands for waits.Follows
	leased   bool   // the caller holds leases on all that the command touches
	stamp    *stamp // of an OpStamp
	// pinned is the arena's memory that a copy names. The arena orders its uses, so it is no access.
	pinned *attachment

	// These are only room to work in.
	numbers  []uint64
	bindings bindings
}

// access is what a command or the host does with some bytes of an allocation.
type access struct {
	memory *attachment
	extent.Span
	mode Access
	rows *extent.Rows // nil unless only these are meant, and the span is their hull
}

func (a access) wireRange() wire.Range {
	return wire.Range{Memory: a.memory.object.ID, Offset: a.Lo, Size: a.Size()}
}

func (d *draft) reset() {
	d.command.Op, d.command.Args, d.command.Data = 0, d.command.Args[:0], d.command.Data[:0]
	d.accesses, d.objects, d.pins = d.accesses[:0], d.objects[:0], d.pins[:0]
	d.waits.Needs.Reset()
	d.waits.Follows.Reset()
	d.joined, d.leased, d.stamp, d.pinned = false, false, nil, nil
}

// touchLocked declares an access to a buffer of a device, and sets its range in the command.
func (d *draft) touchLocked(dev *device, b *buffer, mode Access, r *wire.Range) error {
	if b.dev != dev {
		return dev.owns("buffer", b.dev)
	}
	if err := b.refusalLocked(mode); err != nil {
		return err
	}
	d.accesses = append(d.accesses, access{})
	a := &d.accesses[len(d.accesses)-1] // It is filled in place, as copying a fresh struct stalls the processor.
	a.memory, a.Lo, a.Hi, a.mode = b.attachment, b.offset, b.offset+b.size, mode
	r.Memory, r.Offset, r.Size = b.object.ID, b.offset, b.size
	return nil
}

func (d *draft) fillLocked(dev *device, dst Buffer, value byte) error {
	if dst == nil {
		return errNilBuffer
	}
	d.name, d.command.Op, d.command.Value = "fill", wire.OpFill, uint64(value)
	return d.touchLocked(dev, dst.buffer(), Write, &d.command.Dst)
}

func checkCopy(dst, src access) error {
	return check.Copy(dst.Lo, dst.Size(), src.Lo, src.Size(), dst.memory.alloc == src.memory.alloc)
}

func (d *draft) copyLocked(dev *device, dst, src Buffer) error {
	if dst == nil || src == nil {
		return errNilBuffer
	}
	d.name, d.command.Op = "copy", wire.OpCopy
	if err := d.touchLocked(dev, dst.buffer(), Write, &d.command.Dst); err != nil {
		return fmt.Errorf("the destination: %w", err)
	}
	if err := d.touchLocked(dev, src.buffer(), Read, &d.command.Src); err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	return checkCopy(d.accesses[0], d.accesses[1])
}

// firstLeasedLocked returns an access that a lease keeps out, and that lease, or nil.
func (d *draft) firstLeasedLocked() (*access, *hazard.Lease) {
	for i := 0; i < len(d.accesses) && !d.leased; i++ {
		a := &d.accesses[i]
		if holder := a.memory.alloc.leases.Holder(a.Span, a.mode); holder != nil {
			return a, holder
		}
	}
	return nil, nil
}

// findWaitsLocked asks the trackers what some accesses must wait for, and then
// reads those timelines, which may have moved on. The error is ErrTainted.
func findWaitsLocked(accesses []access, self *hazard.Progress, w *hazard.Waits) error {
	for i := range accesses {
		a := &accesses[i]
		var failure error
		if a.rows == nil {
			failure = a.memory.alloc.tracker.Hazards(a.Span, a.mode, self, w)
		} else {
			failure = a.memory.alloc.tracker.RowHazards(a.rows, a.mode, self, w)
		}
		if failure != nil {
			return tainted(failure)
		}
	}
	if w.Empty() {
		return nil
	}
	refreshLocked(w.Needs.All()...)
	refreshLocked(w.Follows.All()...)
	for _, u := range w.Needs.All() {
		if failure := u.Failure(); failure != nil {
			return tainted(failure)
		}
	}
	w.Needs.Prune()
	w.Follows.Prune()
	return nil
}

func tainted(failure error) error {
	return check.Errorf(ErrTainted, "the work that was to write it failed: %w", failure)
}
