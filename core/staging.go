package core

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/gpuhost/gpuhost/core/internal/extent"
	"github.com/gpuhost/gpuhost/core/internal/hazard"
	"github.com/gpuhost/gpuhost/core/internal/supervise"
	"github.com/gpuhost/gpuhost/core/internal/transfer"
)

// staging is a device's pinned memory, and its streams for the host's accesses. Their
// copies run under a lease, so they never wait for other streams or fail with them.
type staging struct {
	dev   *device
	arena *transfer.Arena
	// A lane in use takes a seat. WriteFrom has its own, as its source may be
	// slow or may itself read a buffer.
	seats, sourceSeats *transfer.Seats
	small, large       stagers
	// sourced is one stream for all calls of WriteFrom. Their sources need the cores that a plugin would spend on more.
	sourced stagers
}

// maxSourceLanes does not follow the cores, as the lanes may all be waiting for a network.
const maxSourceLanes = 16

func newStaging(d *device) *staging {
	g := &staging{
		dev: d, seats: transfer.NewSeats(transfer.MaxLanes), sourceSeats: transfer.NewSeats(maxSourceLanes),
		small:   stagers{dev: d, limit: 16, opening: semaphore.NewWeighted(1)},
		large:   stagers{dev: d, limit: 4, opening: semaphore.NewWeighted(1)},
		sourced: stagers{dev: d, limit: 1, opening: semaphore.NewWeighted(1)},
	}
	g.arena = transfer.NewArena(d.rt.mu, g)
	return g
}

func (g *staging) SweepLocked() (again bool) {
	g.small.sweepLocked()
	g.large.sweepLocked()
	return len(g.small.all) > 1 || len(g.large.all) > 1
}

// moveLocked takes a lease's bytes through pinned memory. Doing that twice is
// harmless, so it starts over if the plugin is replaced meanwhile.
func (g *staging) moveLocked(ctx context.Context, l *lease, side hostSide) (err error) {
	for range supervise.Attempts {
		var again bool
		if again, err = g.attemptLocked(ctx, crossing{access: l.access}, side); !again {
			break
		}
	}
	return err
}

func (g *staging) attemptLocked(ctx context.Context, c crossing, side hostSide) (again bool, err error) {
	streams := &g.large
	switch {
	case c.Size() <= transfer.SmallSize:
		streams = &g.small
	case side.source != nil:
		streams = &g.sourced
	}
	s, err := streams.takeLocked(ctx)
	if err != nil {
		return false, err
	}
	defer func() { s.users-- }()
	switch {
	case streams == &g.large || side.source != nil:
		err = s.rt.mu.OutsideLocked(func() error { return g.moveInLanes(ctx, s.stream, c, side) })
	case c.mode == Read:
		err = s.downloadLocked(ctx, c, side.bytes)
	default:
		var u hazard.Use
		if u, err = s.uploadLocked(ctx, c, side.bytes); err == nil {
			s.markLocked()
			err = awaitSuccessLocked(ctx, u)
		}
	}
	if !errors.Is(err, ErrDeviceLost) && !errors.Is(err, errStreamClosed) {
		return false, err
	}
	// Another lane's copies may not be known to have stopped yet.
	if err := awaitLocked(ctx, s.tailLocked()); err != nil {
		return false, err
	}
	return true, err
}

func (g *staging) moveInLanes(ctx context.Context, s *stream, c crossing, side hostSide) error {
	t := transfer.Staged{Size: c.Size(), ToDevice: c.mode == Write, Move: side.mover(c.mode, c.Size()), Seats: g.seats}
	if side.source != nil {
		t.Seats = g.sourceSeats
	}
	t.Take = func(ctx context.Context) (transfer.Lane, error) {
		s.rt.mu.Lock()
		defer s.rt.mu.Unlock()
		slot, err := g.arena.TakeLocked(ctx, min(c.Size(), 2*transfer.PieceSize))
		return &lane{stream: s, whole: c, slot: slot}, err
	}
	return t.Run(ctx)
}

// lane is pinned memory that one goroutine uses for its share of a host access.
type lane struct {
	stream *stream
	whole  crossing
	slot   *transfer.Slot
	copies [2]hazard.Use
}

func (n *lane) part(side int, size int64) transfer.Part {
	return n.slot.Part(int64(side)*transfer.PieceSize, size)
}

func (n *lane) Bytes(side int, size int64) []byte { return n.part(side, size).Bytes }

func (n *lane) Start(ctx context.Context, side int, piece extent.Span) (err error) {
	n.stream.rt.mu.Lock()
	defer n.stream.rt.mu.Unlock()
	n.copies[side], err = n.stream.startLocked(ctx, n.whole.piece(piece), n.part(side, piece.Size()))
	if err == nil {
		n.stream.markLocked()
	}
	return err
}

func (n *lane) Wait(ctx context.Context, side int) error {
	n.stream.rt.mu.Lock()
	defer n.stream.rt.mu.Unlock()
	return awaitSuccessLocked(ctx, n.copies[side])
}

func (n *lane) Release() {
	n.stream.rt.mu.Do(func() {
		n.slot.RetireLocked()
		n.slot.LetGoLocked()
	})
}

// stagers are staging streams, as many as there are transfers at a time, up to a limit.
type stagers struct {
	dev     *device
	limit   int
	opening *semaphore.Weighted // held while a stream is added
	all     []*stager           // guarded by rt.mu
}

// stager is guarded by rt.mu.
type stager struct {
	*stream
	users  int
	unused int // sweeps since it was last taken
}

// takeLocked counts the caller among the users of a stream. That is one of its own, unless no more can be had at once.
func (t *stagers) takeLocked(ctx context.Context) (*stager, error) {
	t.closeLocked(func(s *stager) bool { return s.refusalLocked() != nil })
	s := t.leastUsedLocked()
	if s == nil || (s.users > 0 && len(t.all) < t.limit) {
		err := t.addLocked(ctx)
		s = t.leastUsedLocked()
		if s == nil {
			return nil, err
		}
	}
	s.users++
	s.unused = 0
	return s, nil
}

func (t *stagers) leastUsedLocked() (least *stager) {
	for _, s := range t.all {
		if least == nil || s.users < least.users {
			least = s
		}
	}
	return least
}

// addLocked opens a stream, unless another caller is doing so. It then waits for that one only if there is no other.
func (t *stagers) addLocked(ctx context.Context) error {
	mu := t.dev.rt.mu
	if mine := t.opening.TryAcquire(1); !mine {
		if len(t.all) > 0 {
			return nil
		}
		if err := mu.OutsideLocked(func() error { return t.opening.Acquire(ctx, 1) }); err != nil {
			return err
		}
		if len(t.all) > 0 {
			t.opening.Release(1)
			return nil
		}
	}
	defer t.opening.Release(1)
	s := &stager{}
	err := mu.OutsideLocked(func() (err error) {
		s.stream, err = t.dev.newStream(ctx, StreamOptions{Name: "staging"}, true)
		return err
	})
	if err == nil {
		t.all = append(t.all, s)
	}
	return err
}

func (t *stagers) closeLocked(unwanted func(*stager) bool) {
	for i, s := range slices.Backward(t.all) {
		if unwanted(s) {
			t.all = slices.Delete(t.all, i, i+1)
			s.closeLocked()
		}
	}
}

// sweepLocked closes the streams that the load no longer needs, but for one.
func (t *stagers) sweepLocked() {
	for _, s := range t.all {
		if s.users == 0 {
			s.unused++
		}
	}
	t.closeLocked(func(s *stager) bool { return s.unused >= transfer.Linger && len(t.all) > 1 })
}
