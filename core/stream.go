package core

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/gpuhost/gpuhost/core/internal/hazard"
	"github.com/gpuhost/gpuhost/core/internal/sched"
	"github.com/gpuhost/gpuhost/core/internal/supervise"
	"github.com/gpuhost/gpuhost/core/internal/transfer"
	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/ring"
	"github.com/gpuhost/gpuhost/internal/shm"
)

// maxStreams limits the streams of one backend.
const maxStreams = ring.Bells

type stream struct {
	timeline
	*conduit
	dev      *device
	name     string
	number   int
	deadline time.Duration
	copier   copier

	// Guarded by rt.mu.
	progress
	closed     bool
	marked     uint64                            // the point of the last OpMark
	written    uint64                            // that of the last Write
	waited     map[*hazard.Progress]waitedPoints // by the pending dependencies
	joins      *timeline                         // nil until the first
	semaphore  streamSemaphore
	semaphores semaphoreUses
	pinned     transfer.Ring
}

// conduit is a stream's counterpart in the plugin. With the timeline's memory it can
// pass from a closed stream to a new one.
type conduit struct {
	object   supervise.Object
	spinners sync.WaitGroup // read the timeline without rt.mu

	// Guarded by rt.mu.
	user    *stream
	ring    *ring.Writer // a new one for each process
	follows bool         // its device waits for its other streams by itself
}

// streamHandle is a stream as the caller holds it. The runtime does not point to
// it, so the collector can tell one that was dropped while open.
type streamHandle struct {
	*stream
	leak *leakWatch // guarded by rt.mu
}

func (d *device) NewStream(ctx context.Context, opts StreamOptions) (Stream, error) {
	if opts.Deadline < 0 {
		return nil, check.Invalid("the deadline %v is negative", opts.Deadline)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var s *stream
	d.rt.mu.Do(func() { s = d.recycler.takeLocked(opts) })
	if s == nil {
		var err error
		if s, err = d.admitStream(ctx, opts); err != nil {
			return nil, err
		}
	}
	h := &streamHandle{stream: s}
	d.rt.mu.Do(func() { h.leak = d.rt.watchLocked(streamLeak, 0) })
	return h, nil
}

func (d *device) newStream(ctx context.Context, opts StreamOptions, internal bool) (*stream, error) {
	return sched.Detach(ctx, d.rt.mu, func() (*stream, error) {
		c := &conduit{}
		c.object.Internal = internal
		c.object.Create = func(p *supervise.Process, _ uint64) (uint64, error) {
			var user *stream
			d.rt.mu.Do(func() { user = c.user })
			return 0, user.openIn(p)
		}
		s := d.newStreamOn(c, opts)
		if err := s.open(); err != nil {
			return nil, fmt.Errorf("opening a stream on %s: %w", d.id, err)
		}
		return s, nil
	}, func(s *stream) { d.rt.mu.Do(func() { s.closeLocked() }) })
}

func (d *device) newStreamOn(c *conduit, opts StreamOptions) *stream {
	s := &stream{conduit: c, dev: d, name: opts.Name, deadline: opts.Deadline, waited: map[*hazard.Progress]waitedPoints{}}
	s.copier.busy, c.user = semaphore.NewWeighted(1), s
	return s
}

func (s *stream) registerLocked() {
	s.rt.streamsMade++
	s.number = s.rt.streamsMade
	if s.name == "" {
		s.name = strconv.Itoa(s.number)
	}
	s.dev.backend.streams[s.object.ID] = s
}

func (s *stream) open() (err error) {
	rt, streams := s.dev.rt, s.dev.backend.streams
	if err := s.timeline.open(rt, s); err != nil {
		return err
	}
	if err := s.object.Open(&s.dev.object); err != nil {
		return errors.Join(err, s.closeShared())
	}
	rt.mu.Lock()
	defer rt.mu.Unlock()
	s.registerLocked()
	switch {
	case rt.mu.ClosedLocked():
		err = sched.ErrRuntimeClosed
	case len(streams) > maxStreams && !s.object.Internal: // A buffer's Read or Write may still need one.
		err = check.Errorf(ErrOutOfMemory, "the backend already has %d streams", maxStreams)
	}
	if err != nil {
		s.closeLocked()
	}
	return err
}

func (s *stream) closeShared() error {
	s.spinners.Wait()
	err := s.release()
	if s.ring != nil {
		err = errors.Join(err, s.ring.Close())
	}
	return err
}

// openIn gives an idle stream to a process, with a new ring. The last process that
// had it may not be gone yet, but with nothing pending it writes only to the old ring.
func (s *stream) openIn(p *supervise.Process) error {
	ringFile, err := shm.New("gpuhost-ring", ring.Size)
	if err != nil {
		return err
	}
	defer ringFile.Close()
	fresh, err := ring.NewWriter(ringFile)
	if err != nil {
		return err
	}
	s.rt.mu.Lock()
	unused, err := s.restartLocked(fresh)
	point := s.Done
	s.rt.mu.Unlock()
	if unused != nil {
		err = errors.Join(err, unused.Close())
	}
	if err != nil {
		return err
	}
	doorbell, err := p.OpenStream(s.object.Ref, fresh, ringFile, s.file, point)
	s.rt.mu.Do(func() {
		s.follows, s.dev.backend.threadEach = fresh.Terms().Follows, doorbell == nil
		if doorbell != nil {
			fresh.UseDoorbell(doorbell)
		}
	})
	return err
}

// restartLocked puts a new ring in place, and returns the one that is not in use.
func (s *stream) restartLocked(fresh *ring.Writer) (unused *ring.Writer, err error) {
	switch {
	case s.Err != nil:
		return fresh, s.Err
	case s.user != s:
		return fresh, errRetry
	case s.Done < s.enqueued:
		return fresh, errRetry // It had work after all, in a process that has died since.
	case len(s.links) > 0:
		fresh.Set(ring.Watched)
	}
	s.shared.Restore(s.Done, s.Done)
	unused, s.ring, s.seen, s.distrusted = s.ring, fresh, s.Done, false
	return unused, nil
}

func (s *stream) unwrap() *stream { return s }
func (s *stream) Device() Device  { return s.dev }
func (s *stream) String() string  { return fmt.Sprintf("stream %s of %s", s.name, s.dev.id) }

// refusalLocked returns why the stream takes no more commands, or nil.
func (s *stream) refusalLocked() error {
	switch {
	case s.rt.mu.ClosedLocked():
		return sched.ErrRuntimeClosed
	case s.closed:
		return errStreamClosed
	}
	return s.Err
}

func (s *stream) Fill(ctx context.Context, dst Buffer, value byte) error {
	return s.enqueue(ctx, func(d *draft) error { return d.fillLocked(s.dev, dst, value) })
}

func (s *stream) Sync(ctx context.Context) error {
	s.rt.mu.Lock()
	defer s.rt.mu.Unlock()
	if err := s.refusalLocked(); err != nil {
		return err
	}
	if s.written > s.marked {
		s.markLocked() // The plugin would wait for the rest of a request.
	}
	return awaitSuccessLocked(ctx, s.tailLocked())
}

func (h *streamHandle) Close() error {
	h.rt.mu.Lock()
	defer h.rt.mu.Unlock()
	h.rt.unwatchLocked(&h.leak)
	if kept := h.dev.recycler.putLocked(h.stream); kept {
		return nil
	}
	return h.rt.finishLocked(context.Background(), h.closeLocked())
}

// closeLocked releases the stream behind its work.
func (s *stream) closeLocked() *release {
	if s.closed {
		return nil
	}
	s.closed = true
	s.pinned.ReleaseLocked()
	if s.joins != nil {
		s.rt.releaseAfterLocked([]hazard.Use{s.joins.tailLocked()}, s.joins.release)
	}
	return s.releaseLocked()
}

func (s *stream) releaseLocked() *release {
	return s.rt.releaseAfterLocked([]hazard.Use{s.tailLocked()}, func() error {
		s.rt.mu.Do(func() { delete(s.dev.backend.streams, s.object.ID) })
		return errors.Join(s.object.Destroy(), s.closeCopier(), s.closeShared())
	})
}
