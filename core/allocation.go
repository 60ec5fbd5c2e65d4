package core

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/gpuhost/gpuhost/core/internal/hazard"
	"github.com/gpuhost/gpuhost/core/internal/sched"
	"github.com/gpuhost/gpuhost/core/internal/supervise"
	"github.com/gpuhost/gpuhost/internal/room"
	"github.com/gpuhost/gpuhost/internal/shm"
	"github.com/gpuhost/gpuhost/internal/wire"
)

// allocation is one piece of memory, with at most one descriptor. Offsets count
// from the start of its handle's range.
type allocation struct {
	rt       *host
	kind     MemoryKind
	size     int64
	owner    *device
	peers    []*device          // the owner's backend admits the memory to these
	bornIn   *supervise.Process // where the owner allocated it
	bornAs   wire.ID
	handle   Handle // File is nil if the memory has no descriptor
	readOnly bool
	internal bool
	budget   *Budget
	claim    *room.Claim // nil unless a control group limits this memory

	mapping []byte      // the host's, or nil
	host    []byte      // its part that is the allocation
	cache   *attachment // does the cache control that host needs, or nil

	attaching sync.Mutex        // held while an attachment is made
	refused   map[*device]error // guarded by attaching

	// Guarded by rt.mu.
	tracker     hazard.Tracker
	leases      hazard.Leases
	attachments []*attachment
	accessors   int // host accesses in progress, which need the mapping
	released    bool
	gone        bool   // all but the mapping has been released
	onGone      func() // runs under rt.mu
}

// mapForHost gives the host direct access.
func (a *allocation) mapForHost() (err error) {
	skip := a.handle.Offset % shm.PageSize
	a.mapping, err = shm.Map(a.handle.File, a.handle.Offset-skip, skip+a.size, shm.MapOptions{ReadOnly: a.readOnly})
	if err == nil {
		a.host = a.mapping[skip:]
	}
	return err
}

// mapIfPossible gives the host direct access where the driver says that the
// descriptor can be mapped. BufferInfo.HostRoute tells the outcome.
func (a *allocation) mapIfPossible(first *attachment) {
	if a.handle.File == nil || (!a.handle.Mappable && a.handle.Kind != HostPages) {
		return
	}
	if err := a.mapForHost(); err != nil {
		first.dev.backend.Logger.Debug("host access will be staged", "error", err)
	} else if first.nonCoherent {
		a.cache = first
	}
}

// publish hands a finished allocation to the runtime, or releases it after an error.
func (a *allocation) publish(err error) error {
	a.rt.mu.Do(func() {
		if err == nil && a.rt.mu.ClosedLocked() {
			err = sched.ErrRuntimeClosed
		}
		if err == nil {
			a.rt.allocations[a] = struct{}{}
		}
	})
	if err != nil {
		return errors.Join(err, a.free())
	}
	return nil
}

// releaseLocked frees the memory behind its last use.
func (a *allocation) releaseLocked() *release {
	if a.released {
		return nil
	}
	a.released = true
	delete(a.rt.allocations, a)
	return a.rt.releaseAfterLocked(a.tracker.Pending(), a.free)
}

// free releases the memory. If a plugin puts that off while the memory is charged
// to a budget or a pool, a release behind that plugin's work finishes it.
func (a *allocation) free() error {
	a.attaching.Lock()
	defer a.attaching.Unlock()
	var charged bool
	a.rt.mu.Do(func() { charged = a.budget != nil || a.onGone != nil })
	var late []*attachment
	var refusal error
	for _, att := range slices.Backward(a.attachments) {
		if charged && att.startFree() {
			late = append(late, att)
		} else {
			refusal = errors.Join(refusal, att.destroy())
		}
	}
	if len(late) == 0 {
		return a.finishFree(refusal)
	}
	a.rt.mu.Lock()
	defer a.rt.mu.Unlock()
	var work []hazard.Use
	for _, att := range late {
		for _, s := range att.dev.backend.streams {
			work = append(work, s.tailLocked())
		}
	}
	a.rt.releaseAfterLocked(work, func() error {
		all := refusal
		for _, att := range late {
			all = errors.Join(all, att.destroy())
		}
		return a.finishFree(all)
	})
	return refusal
}

func (att *attachment) destroy() error {
	if err := att.object.Destroy(); err != nil {
		return fmt.Errorf("%s did not release %d bytes, which stay charged: %w", att.dev.id, att.alloc.size, err)
	}
	return nil
}

// finishFree lets go of the host's part, and ends the charge unless a driver has refused.
func (a *allocation) finishFree(refusal error) error {
	a.claim.End()
	err := closeFile(a.handle.File)
	a.rt.mu.Lock()
	defer a.rt.mu.Unlock()
	a.gone = true
	err = errors.Join(refusal, err, a.unmapIfUnusedLocked())
	if refusal == nil {
		a.budget.refund(a.size)
		if a.onGone != nil {
			a.onGone()
		}
	}
	return err
}

// unmapIfUnusedLocked is called by both the release and the last host access,
// because closing the runtime must not pull the memory from under a Map callback.
// It lets go of rt.mu while it unmaps.
func (a *allocation) unmapIfUnusedLocked() error {
	mapping := a.mapping
	if mapping == nil || !a.gone || a.accessors > 0 {
		return nil
	}
	a.mapping = nil
	return a.rt.mu.OutsideLocked(func() error { return shm.Unmap(mapping) })
}

// block is what buffers keep alive: a whole allocation, or a part of a pool's slab.
type block struct {
	alloc  *allocation
	end    int64       // of the bytes that were asked for, within the allocation
	extent *poolExtent // nil unless it is pooled
	refs   int         // guarded by rt.mu
}

func (b *block) unrefLocked() *release {
	b.refs--
	switch {
	case b.refs > 0:
		return nil
	case b.extent != nil:
		b.extent.Region.takeBackLocked(b.extent)
		return nil
	}
	return b.alloc.releaseLocked()
}

// holdLocked keeps the block and the host's mapping of it, until letGoLocked.
func (b *block) holdLocked() {
	b.refs++
	b.alloc.accessors++
}

func (b *block) letGoLocked() {
	b.alloc.accessors--
	b.unrefLocked()
	if err := b.alloc.unmapIfUnusedLocked(); err != nil {
		b.alloc.rt.log.Error("unmapping failed", "error", err)
	}
}
