package core

import (
	"context"
	"fmt"

	"github.com/gpuhost/gpuhost/core/internal/extent"
	"github.com/gpuhost/gpuhost/core/internal/sched"
	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/shm"
)

type buffer struct {
	*attachment
	block        *block
	offset, size int64 // within the allocation
	readOnly     bool
	pixels       *pixels // nil unless it is an image

	// Guarded by rt.mu.
	closed bool
	told   uint64     // the memory's address when this buffer was last asked for it, or 0
	leak   *leakWatch // nil unless the caller holds the buffer
}

var errNilBuffer = check.Invalid("the buffer is nil")

// wholeBuffer returns the first buffer of a new allocation.
func (att *attachment) wholeBuffer(size int64) *buffer {
	a := att.alloc
	return &buffer{attachment: att, block: &block{refs: 1, alloc: a, end: size}, size: size, readOnly: a.readOnly}
}

// handOut gives the caller a new buffer, or the error in making it.
func handOut(b *buffer, err error) (Buffer, error) {
	if err != nil {
		return nil, err
	}
	b.alloc.rt.mu.Do(b.watchLocked)
	return b, nil
}

func (b *buffer) watchLocked() { b.leak = b.alloc.rt.watchLocked(bufferLeak, b.size) }

func (b *buffer) buffer() *buffer { return b }
func (b *buffer) Device() Device  { return b.dev }
func (b *buffer) Size() int64     { return b.size }

func (b *buffer) Info() BufferInfo {
	a := b.alloc
	info := BufferInfo{
		Kind: a.kind, Route: b.route, HostRoute: RouteStaged,
		ReadOnly: b.readOnly, Coherent: b.coherent(), Recoverable: b.recoverable,
	}
	if a.owner != nil {
		info.Owner = a.owner
	}
	if a.host != nil {
		info.HostRoute = RouteDirect
	}
	return info
}

func (b *buffer) coherent() bool {
	if b.alloc.host != nil {
		return b.alloc.cache == nil && !b.nonCoherent
	}
	return b.alloc.kind != DeviceMemory && b.hostVisible && !b.nonCoherent
}

// refusalLocked returns why the buffer cannot be accessed, or nil.
func (b *buffer) refusalLocked(mode Access) error {
	switch {
	case b.alloc.rt.mu.ClosedLocked():
		return sched.ErrRuntimeClosed
	case b.closed:
		return errBufferClosed
	case b.readOnly && mode&Write != 0:
		return ErrReadOnly
	}
	return nil
}

func (b *buffer) access(mode Access) access {
	return access{memory: b.attachment, Span: extent.Span{Lo: b.offset, Hi: b.offset + b.size}, mode: mode}
}

// padded reports whether the bytes up to the next multiple of 4 belong to nobody.
func (b *buffer) padded() bool {
	end := b.offset + b.size
	return end == b.block.end && b.alloc.kind != ImportedMemory && check.RoundUp(end, 4) <= b.alloc.size
}

// part returns a new buffer over some of b's bytes.
func (b *buffer) part(offset, size int64, mode Access) (*buffer, error) {
	if err := check.Range(offset, size, b.size); err != nil {
		return nil, err
	}
	b.alloc.rt.mu.Lock()
	defer b.alloc.rt.mu.Unlock()
	if err := b.refusalLocked(mode); err != nil {
		return nil, err
	}
	b.block.refs++
	return &buffer{attachment: b.attachment, block: b.block, offset: b.offset + offset, size: size, readOnly: b.readOnly}, nil
}

func (b *buffer) View(offset, size int64) (Buffer, error) {
	return handOut(b.part(offset, size, Read))
}

// holding runs do, which talks to plugins, with a view that keeps b's memory alive.
func holding[T any](ctx context.Context, b *buffer, do func(held *buffer) (T, error), undo func(T)) (T, error) {
	return sched.Detach(ctx, b.alloc.rt.mu, func() (result T, err error) {
		held, err := b.part(0, b.size, Read)
		if err != nil {
			return result, err
		}
		defer held.drop()
		return do(held)
	}, undo)
}

// drop closes a buffer of the runtime's own, without waiting for the release.
func (b *buffer) drop() { b.alloc.rt.mu.Do(func() { b.closeLocked() }) }

func (b *buffer) Share(ctx context.Context, to Device) (Buffer, error) {
	d, err := b.alloc.rt.ownDevice(to)
	if err != nil {
		return nil, err
	}
	alias, err := b.aliasOn(ctx, d, false)
	if err != nil {
		return nil, fmt.Errorf("sharing a buffer of %s with %s: %w", b.dev.id, d.id, err)
	}
	return handOut(alias, nil)
}

// aliasOn returns an alias on a device. With orStaged it may serve only in copies.
func (b *buffer) aliasOn(ctx context.Context, d *device, orStaged bool) (*buffer, error) {
	var att *attachment
	b.alloc.rt.mu.Do(func() { att = b.alloc.attachedLocked(d, orStaged) })
	if att == nil {
		var err error
		att, err = holding(ctx, b, func(*buffer) (*attachment, error) { return b.alloc.attach(d, orStaged) }, nil)
		if err != nil {
			return nil, err
		}
	}
	alias, err := b.part(0, b.size, Read)
	if err == nil {
		alias.attachment = att
	}
	return alias, err
}

func (b *buffer) Export(access Access) (Handle, error) {
	if err := checkMapAccess(access); err != nil {
		return Handle{}, err
	}
	held, err := b.part(0, b.size, access)
	if err != nil {
		return Handle{}, err
	}
	defer held.drop()
	h := b.alloc.handle
	switch {
	case b.block.extent != nil:
		return Handle{}, check.Invalid("a pooled buffer cannot be exported, as its descriptor exposes its neighbours; use Device.Alloc")
	case h.File == nil:
		return Handle{}, noRoute("%s cannot export this memory", b.alloc.owner.id)
	case access == Read && h.Kind == HostPages && shm.Allows(h.File, true):
		h.File, err = shm.ReopenReadOnly(h.File)
	default:
		h.File, err = shm.Dup(h.File)
	}
	if err != nil {
		return Handle{}, err
	}
	h.Offset, h.Size, h.Image = h.Offset+b.offset, b.size, ImageLayout{}
	if b.pixels != nil {
		h.Image = b.pixels.layout
	}
	return h, nil
}

func (b *buffer) Close() (err error) {
	rt := b.alloc.rt
	rt.mu.Lock()
	r := b.closeLocked()
	if r != nil {
		err = rt.finishLocked(context.Background(), r)
	}
	rt.mu.Unlock()
	return err
}

func (b *buffer) closeLocked() *release {
	if b.closed {
		return nil
	}
	b.closed = true
	b.alloc.rt.unwatchLocked(&b.leak)
	if b.pixels != nil {
		return b.pixels.unrefLocked()
	}
	return b.block.unrefLocked()
}
