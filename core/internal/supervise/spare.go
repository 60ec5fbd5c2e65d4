package supervise

import (
	"context"
	"time"

	"github.com/gpuhost/gpuhost/core/internal/sched"
)

// spareDelay keeps a new spare's start out of the way of the first work after
// a takeover: drivers serialise much of their start-up across processes.
const spareDelay = 250 * time.Millisecond

// keepSpare keeps a second process warm until ctx ends.
func (b *Backend) keepSpare(ctx context.Context) {
	for failures, delay := 0, time.Duration(0); failures <= b.MaxRestarts; delay = spareDelay + backoff(failures) {
		if goOn := b.pause(ctx, delay); !goOn {
			return
		}
		failures++
		p, err := b.launch()
		if err != nil {
			b.Logger.Warn("the spare did not start", "error", err)
			continue
		}
		taken := b.holdSpare(ctx, p)
		if !taken {
			_ = b.discard(p, sched.ErrRuntimeClosed) // Nobody waits for a spare, so nobody is told why it went.
		}
		if taken || b.diedOfObject(p) || time.Since(p.born) > stableAfter {
			failures = 0
		}
	}
}

// holdSpare offers a process as the spare until it fails or ctx ends, and reports whether it took over.
func (b *Backend) holdSpare(ctx context.Context, p *Process) (taken bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-p.Failed():
			cancel()
		case <-ctx.Done():
		}
	}()
	b.mu.Lock()
	defer b.mu.Unlock()
	if ctx.Err() != nil || b.spare != nil { // After an idle exit, a newer supervisor may have its own.
		return false
	}
	b.spare = p // From here on, new objects are mirrored in it.
	b.mu.Unlock()
	b.restore(p)
	b.mu.Lock()

	if b.spare == p && ctx.Err() == nil {
		b.status.SparePID = p.PID
		b.announceLocked()
	}
	// The next spare is not started until a takeover is complete.
	for ctx.Err() == nil && (b.spare == p || b.status.State == Restarting) {
		_ = b.mu.SleepLocked(ctx, b.changed.Next()) // The loop checks ctx.
	}
	if b.spare != p {
		return true
	}
	b.spare, b.status.SparePID = nil, 0
	b.announceLocked()
	return false
}

func (b *Backend) takeSpare() *Process {
	b.mu.Lock()
	defer b.mu.Unlock()
	p := b.spare
	if p == nil || p.Cause() != nil {
		return nil
	}
	b.spare, b.status.SparePID = nil, 0
	b.changed.Announce()
	return p
}
