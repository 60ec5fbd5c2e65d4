package core

import (
	"context"
	"slices"
	"sync"

	"github.com/gpuhost/gpuhost/core/internal/extent"
	"github.com/gpuhost/gpuhost/core/internal/hazard"
	"github.com/gpuhost/gpuhost/core/internal/sched"
	"github.com/gpuhost/gpuhost/internal/check"
)

const (
	poolAlignment    = check.MaxBindAlignment
	defaultThreshold = 256 << 20
	// A new slab is half of what the pool holds, within these bounds, so that a
	// large pool needs few descriptors and a small one little memory.
	minSlab = 32 << 20
	maxSlab = 512 << 20
)

// Pool hands out parts of large allocations, called slabs. Once it has them, a
// buffer costs no call to the plugin and no descriptor. A closed buffer's bytes
// can be handed out again at once; the next writer waits for their last use.
type Pool struct {
	dev       *device
	placement *placement
	growing   sync.Mutex // held while a slab is added

	// Guarded by rt.mu.
	slabs     []*slab
	free      extent.FreeList[*slab]
	recent    *poolExtent // the last to be closed, which is not yet in free, or nil
	busy      hazard.Uses // what kept the last search from some bytes
	held      int64       // the size of slabs
	threshold int64
	stats     PoolStats
	closed    bool
}

// PoolStats are a pool's figures, in bytes.
type PoolStats struct {
	Reserved int64 // taken from the driver and not yet given back
	Used     int64 // in open buffers, each rounded up to 256
	Peak     int64 // the most that was ever used
}

// slab is guarded by rt.mu.
type slab struct {
	*attachment
	pool      *Pool
	first     *poolExtent // at offset 0; all of the slab while it is empty
	used      int64
	lingering bool // it will be looked at again when its work has stopped
}

type poolExtent = extent.Extent[*slab]

var errNilPool = check.Invalid("the pool is nil")

func (d *device) NewPool(opts AllocOptions) (pool *Pool, err error) {
	p, err := d.placement(opts)
	if err != nil {
		return nil, err
	}
	d.rt.mu.Lock()
	defer d.rt.mu.Unlock()
	if d.rt.mu.ClosedLocked() {
		return nil, sched.ErrRuntimeClosed
	}
	return d.newPoolLocked(p), nil
}

func (d *device) newPoolLocked(p *placement) *Pool {
	pool := &Pool{dev: d, placement: p, threshold: defaultThreshold}
	d.rt.pools[pool] = struct{}{}
	return pool
}

func (p *Pool) isNil() bool { return p == nil || p.dev == nil }

// Alloc returns a buffer with undefined contents, aligned to 256 bytes. It
// prefers bytes for which the stream, which is of the pool's device, need not wait.
func (p *Pool) Alloc(ctx context.Context, s Stream, size int64) (Buffer, error) {
	if p.isNil() {
		return nil, errNilPool
	}
	if s == nil {
		return nil, check.Invalid("the stream is nil")
	}
	on := s.unwrap()
	if err := check.Size(size); err != nil {
		return nil, err
	}
	if err := p.dev.owns("stream", on.dev); err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	rt := p.dev.rt
	rt.mu.Lock()
	defer rt.mu.Unlock()
	var exhausted error
	for grew := false; ; grew = true {
		if p.closed {
			return nil, closed("pool")
		}
		if err := on.refusalLocked(); err != nil {
			return nil, err
		}
		// Below the threshold, more memory is better than a wait for another stream.
		b := p.takeQuietLocked(size, on)
		if b == nil && (grew || p.held >= p.threshold) {
			b = p.takeLocked(size, nil)
		}
		if b != nil {
			return b, nil
		}
		if exhausted != nil {
			return nil, exhausted
		}
		held := p.held
		err := rt.mu.OutsideLocked(func() error { return p.grow(ctx, size, held) })
		if err != nil && !isExhaustion(err) {
			return nil, err
		}
		exhausted = err
	}
}

// AllocZeroed is Alloc, and enqueues the zeroing of the buffer on the stream.
func (p *Pool) AllocZeroed(ctx context.Context, s Stream, size int64) (Buffer, error) {
	b, err := p.Alloc(ctx, s, size)
	if err != nil {
		return nil, err
	}
	if err := s.Fill(ctx, b, 0); err != nil {
		b.buffer().drop()
		return nil, err
	}
	return b, nil
}

// quietTries bounds the search for bytes that need no wait.
const quietTries = 32

// takeQuietLocked returns bytes that no stream but on is using, or nil.
func (p *Pool) takeQuietLocked(size int64, on *stream) *buffer {
	p.busy.Reset()
	if e := p.recent; e != nil && e.Size() == check.RoundUp(size, poolAlignment) && !e.Region.lostLocked() {
		if _, quiet := e.Region.alloc.tracker.Quiet(e.Span, e.Size(), poolAlignment, &on.Progress, &p.busy); quiet {
			p.recent = nil
			return e.Region.handOutLocked(e, size)
		}
	}
	b := p.takeLocked(size, on)
	if b == nil && len(p.busy.All()) > 0 {
		refreshLocked(p.busy.All()...) // Some of that work may have finished since the host last looked.
		b = p.takeLocked(size, on)
	}
	return b
}

// takeLocked returns bytes that no stream but on is known to be using, or any if on is nil.
func (p *Pool) takeLocked(size int64, on *stream) *buffer {
	p.setRecentLocked(nil)
	rounded, tries := check.RoundUp(size, poolAlignment), 0
	// A thorough search can be long, so it is made only when the pool would otherwise grow.
	for e := range p.free.Fitting(rounded, on == nil || p.held < p.threshold) {
		if e.Region.lostLocked() {
			p.free.Withdraw(e)
			continue
		}
		tries++
		if tries > quietTries {
			e = p.free.Largest() // It is the likeliest to have untouched bytes.
		}
		lo, ok := e.Lo, !e.Region.lostLocked()
		if ok && on != nil {
			lo, ok = e.Region.alloc.tracker.Quiet(e.Span, rounded, poolAlignment, &on.Progress, &p.busy)
		}
		if ok {
			return e.Region.handOutLocked(p.free.Carve(e, extent.Span{Lo: lo, Hi: lo + rounded}), size)
		}
		if tries > quietTries {
			break
		}
	}
	return nil
}

func (g *slab) handOutLocked(e *poolExtent, size int64) *buffer {
	stats := &g.pool.stats
	g.used += e.Size()
	stats.Used += e.Size()
	stats.Peak = max(stats.Peak, stats.Used)

	both := &struct {
		buffer
		storage block
	}{} // It is filled in place, as copying a fresh struct stalls the processor.
	both.storage.refs, both.storage.alloc, both.storage.end, both.storage.extent = 1, g.alloc, e.Lo+size, e
	both.attachment, both.block, both.offset, both.size = g.attachment, &both.storage, e.Lo, size
	both.watchLocked()
	return &both.buffer
}

// takeBackLocked frees some bytes. Their uses stay on record; their taint does not.
func (g *slab) takeBackLocked(e *poolExtent) {
	g.alloc.tracker.Forget(e.Span)
	g.used -= e.Size()
	g.pool.stats.Used -= e.Size()
	g.pool.setRecentLocked(e)
	g.lingerLocked()
}

// setRecentLocked keeps an extent whole, as the next buffer is often of its size, and frees the one before.
func (p *Pool) setRecentLocked(e *poolExtent) {
	if p.recent != nil {
		p.free.Release(p.recent)
	}
	p.recent = e
}

// lingerLocked has an empty slab that is above the threshold released once its
// work has stopped. Until then it can still be reused.
func (g *slab) lingerLocked() {
	p := g.pool
	if g.used > 0 || g.lingering || g.alloc.released || (p.held <= p.threshold && !g.lostLocked()) {
		return
	}
	g.lingering = true
	rt := p.dev.rt
	rt.releaseAfterLocked(g.alloc.tracker.Pending(), func() error {
		rt.mu.Do(func() {
			g.lingering = false
			p.trimLocked(p.threshold)
			g.lingerLocked()
		})
		return nil
	})
}

// grow adds a slab for a size, unless the pool has grown since it held a total.
func (p *Pool) grow(ctx context.Context, size, held int64) error {
	rt := p.dev.rt
	return rt.mu.Run(ctx, func() error {
		p.growing.Lock()
		defer p.growing.Unlock()
		grown := false
		rt.mu.Do(func() { grown = p.held > held })
		if grown {
			return nil
		}
		needed := check.RoundUp(size, poolAlignment)
		wanted := check.RoundUp(min(max(held/2, minSlab), maxSlab), poolAlignment)
		if budget := p.placement.Budget; budget != nil {
			wanted = min(wanted, (budget.Limit()-budget.Used())/2&^(poolAlignment-1))
		}
		for _, d := range p.placement.devices {
			if d.caps.MaxAllocation > 0 {
				wanted = min(wanted, d.caps.MaxAllocation)
			}
		}
		var att *attachment
		var err error
		if wanted > needed {
			att, err = p.placement.allocate(wanted, false)
		}
		if wanted <= needed || isExhaustion(err) {
			att, err = p.placement.allocateOrReclaim(needed, false)
		}
		if err == nil {
			rt.mu.Do(func() { p.addLocked(att) })
		}
		return err
	})
}

func (p *Pool) addLocked(att *attachment) {
	a := att.alloc
	g := &slab{attachment: att, pool: p}
	g.first = p.free.AddRegion(g, a.size)
	p.slabs = append(p.slabs, g)
	p.held += a.size
	p.stats.Reserved += a.size
	a.onGone = func() { p.stats.Reserved -= a.size }
	if p.closed {
		p.trimLocked(0)
	}
}

// trimLocked releases lost slabs, and the newest others until the pool holds at most
// keep bytes, if they are empty and idle.
func (p *Pool) trimLocked(keep int64) (releases []*release) {
	p.setRecentLocked(nil)
	for i := len(p.slabs) - 1; i >= 0; i-- {
		g := p.slabs[i]
		if g.used > 0 || (p.held <= keep && !g.lostLocked()) {
			continue
		}
		if idle := refreshLocked(g.alloc.tracker.Pending()...); idle {
			p.slabs = slices.Delete(p.slabs, i, i+1)
			p.free.Withdraw(g.first)
			p.held -= g.alloc.size
			releases = append(releases, g.alloc.releaseLocked())
		}
	}
	return releases
}

func (p *Pool) emptySlabsLocked() (n int) {
	for _, g := range p.slabs {
		if g.used == 0 {
			n++
		}
	}
	return n
}

// Trim gives slabs back to the driver until the pool holds at most keep bytes.
// A slab with an open buffer or pending work stays.
func (p *Pool) Trim(ctx context.Context, keep int64) error {
	if p.isNil() {
		return errNilPool
	}
	if keep < 0 {
		return check.Invalid("cannot keep %d bytes", keep)
	}
	rt := p.dev.rt
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if rt.mu.ClosedLocked() || p.closed {
		return closed("pool")
	}
	err := rt.finishLocked(ctx, p.trimLocked(keep)...)
	rt.settleLocked(ctx) // for slabs that the threshold was already releasing
	return err
}

// SetReleaseThreshold sets how many bytes the pool may hold before it releases
// slabs that fall empty. The default is 256 MiB.
func (p *Pool) SetReleaseThreshold(bytes int64) {
	if !p.isNil() {
		p.dev.rt.mu.Do(func() {
			if !p.closed {
				p.setThresholdLocked(max(bytes, 0))
			}
		})
	}
}

func (p *Pool) setThresholdLocked(bytes int64) {
	p.threshold = bytes
	for _, g := range p.slabs {
		g.lingerLocked()
	}
}

// Stats returns the pool's figures.
func (p *Pool) Stats() (stats PoolStats) {
	if !p.isNil() {
		p.dev.rt.mu.Do(func() { stats = p.stats })
	}
	return stats
}

// Close gives the pool up. Its buffers stay valid, and each slab is released
// behind the last of its own.
func (p *Pool) Close() error {
	if p.isNil() {
		return nil
	}
	if p == p.dev.pool {
		return check.Invalid("the default pool of %s cannot be closed; trim it instead", p.dev.id)
	}
	rt := p.dev.rt
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if p.closed {
		return nil
	}
	p.closed = true
	delete(rt.pools, p)
	releases := p.trimLocked(0)
	p.setThresholdLocked(0)
	return rt.finishLocked(context.Background(), releases...)
}
