package core

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/gpuhost/gpuhost/core/internal/hazard"
	"github.com/gpuhost/gpuhost/core/internal/sched"
	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/ring"
	"github.com/gpuhost/gpuhost/internal/spin"
	"github.com/gpuhost/gpuhost/internal/wire"
)

// ErrSemaphoreFailed means that a [Semaphore] will rise no further. The text has the reason.
var ErrSemaphoreFailed = errors.New("semaphore failed")

var errSemaphoreClosed = closed("semaphore")

// Semaphore is a rising counter that other programs share. It starts at 0, stays
// below 1<<62, and can fail for good; values that it reached before stay reached.
// It belongs to no device, and stays valid when a plugin restarts.
//
// Unlike an [Event] it may never be signalled, and nothing that others write to
// it is trusted. Streams use it through [Stream.SignalSemaphore] and [Stream.WaitSemaphore].
type Semaphore struct {
	timeline timeline // its Done is the value
	page     *ring.Semaphore
	name     string
	native   nativeTimeline
	sleeping sync.WaitGroup // callers that read the page without rt.mu

	// Guarded by rt.mu.
	seats      *ring.Seats
	closed     bool
	lastSignal hazard.Use // of any stream
	lastValue  uint64     // what that signals
	watched    bool       // a caller sleeps on the page, and the others on changed
	changed    sched.Change
	seatsSeen  time.Time
}

// semaphoreInterval is how often a wait looks for what wakes nobody, such as the other side's death.
const semaphoreInterval = 20 * time.Millisecond

// String names the semaphore as errors do.
func (s *Semaphore) String() string {
	if s.name == "" {
		return "the semaphore"
	}
	return "semaphore " + s.name
}

func (s *Semaphore) refusalLocked() error {
	switch {
	case s.timeline.rt.mu.ClosedLocked():
		return sched.ErrRuntimeClosed
	case s.closed:
		return errSemaphoreClosed
	}
	return nil
}

// refreshLocked reads the page, and fails a semaphore whose counter is impossible.
func (s *Semaphore) refreshLocked() {
	t := &s.timeline
	if t.Err != nil {
		return
	}
	failed, value := s.page.Failed(), s.page.Completed.Load()
	if value < t.Done || value >= ring.Released {
		s.failLocked(fmt.Errorf("its counter went from %d to %d", t.Done, value))
		return
	}
	t.Done = value
	if failed {
		_, reason := s.page.Failure()
		s.failLocked(errors.New(wire.CleanText(reason)))
	}
}

// inspectLocked is refreshLocked, and also fails a semaphore whose signaller has died.
func (s *Semaphore) inspectLocked() {
	var abandoned bool
	if time.Since(s.seatsSeen) >= semaphoreInterval/2 {
		s.seatsSeen, abandoned = time.Now(), s.seats.Abandoned()
	}
	s.refreshLocked()
	if abandoned {
		s.failLocked(errors.New("a program that signals it has ended without closing it"))
	}
}

// failLocked fails the semaphore for all its holders.
func (s *Semaphore) failLocked(cause error) {
	if s.timeline.Err == nil {
		s.timeline.Err = check.Errorf(ErrSemaphoreFailed, "%v stopped at %d: %w", s, s.timeline.Done, cause)
		s.page.FailOnce(cause.Error())
		s.changed.Announce()
	}
}

func checkSemaphoreValue(value uint64) error {
	if value >= ring.Released {
		return check.Invalid("%d is too high for a semaphore, which stays below 1<<62", value)
	}
	return nil
}

// Value returns the counter, and beside it the failure if there is one.
func (s *Semaphore) Value() (uint64, error) {
	s.timeline.rt.mu.Lock()
	defer s.timeline.rt.mu.Unlock()
	if err := s.refusalLocked(); err != nil {
		return 0, err
	}
	s.inspectLocked()
	return s.timeline.Done, s.timeline.Err
}

// Signal raises the counter to value now, and waits for no work. A lower value is refused.
//
// From its first signal until Close, this program's death fails the semaphore.
// Signalling the value that it already has does only that.
func (s *Semaphore) Signal(value uint64) error {
	s.timeline.rt.mu.Lock()
	defer s.timeline.rt.mu.Unlock()
	if err := s.admitSignalLocked(value); err != nil {
		return err
	}
	s.page.Raise(value)
	s.refreshLocked()
	return nil
}

// admitSignalLocked checks a signal, and takes a seat among those who signal.
func (s *Semaphore) admitSignalLocked(value uint64) error {
	if err := errors.Join(s.refusalLocked(), checkSemaphoreValue(value)); err != nil {
		return err
	}
	s.refreshLocked()
	switch {
	case s.timeline.Err != nil:
		return s.timeline.Err
	case value < s.timeline.Done:
		return check.Invalid("%v is at %d, and cannot go back to %d", s, s.timeline.Done, value)
	}
	if err := s.seats.Take(); err != nil {
		return fmt.Errorf("signalling %v: %w", s, err)
	}
	return nil
}

// Fail ends the semaphore for all its holders. Waits for values that it has not
// reached then fail, and tell the cause. Only the first failure counts.
func (s *Semaphore) Fail(cause error) error {
	if cause == nil {
		return check.Invalid("the cause is nil")
	}
	s.timeline.rt.mu.Lock()
	defer s.timeline.rt.mu.Unlock()
	if err := s.refusalLocked(); err != nil {
		return err
	}
	s.refreshLocked()
	s.failLocked(cause)
	return nil
}

// Wait blocks until the counter has reached value, the semaphore has failed or is closed, or ctx ends.
func (s *Semaphore) Wait(ctx context.Context, value uint64) error {
	if err := checkSemaphoreValue(value); err != nil {
		return err
	}
	mu, goal := s.timeline.rt.mu, hazard.Use{On: &s.timeline.Progress, Point: value}
	mu.Lock()
	defer mu.Unlock()
	for first := true; ; first = false {
		if err := s.refusalLocked(); err != nil {
			return err
		}
		s.inspectLocked()
		switch {
		case goal.Stopped():
			return goal.Failure()
		case ctx.Err() != nil:
			return ctx.Err()
		case s.watched:
			_ = mu.SleepLocked(ctx, s.changed.Next()) // The next round tells of ctx.
		default:
			s.watchLocked(first)
		}
	}
}

// watchLocked waits briefly for the page to change. That takes a thread, so one caller does it for all.
func (s *Semaphore) watchLocked(spinFirst bool) {
	seen := s.timeline.Done
	moved := func() bool { return s.page.Failed() || s.page.Completed.Load() != seen }
	s.watched = true
	s.sleeping.Add(1)
	s.timeline.rt.mu.Unlock()
	if !spinFirst || !spin.Until(spin.Window, moved) {
		s.page.Sleep(semaphoreInterval, moved)
	}
	s.sleeping.Done()
	s.timeline.rt.mu.Lock()
	s.watched = false
	s.changed.Announce()
}

// Close gives the semaphore up, and other holders carry on. Signals that are enqueued still
// happen. Waits of this runtime fail, unless the counter is there when their stream reaches them.
func (s *Semaphore) Close() error {
	rt := s.timeline.rt
	rt.mu.Lock()
	defer rt.mu.Unlock()
	return rt.finishLocked(context.Background(), s.closeLocked())
}

// closeLocked releases the semaphore behind the commands that name it.
func (s *Semaphore) closeLocked() *release {
	if s.closed {
		return nil
	}
	s.closed = true
	s.changed.Announce()
	s.page.Wake()
	var uses []hazard.Use
	for _, l := range s.timeline.links {
		uses = append(uses, l.watch.uses.All()...)
	}
	rt := s.timeline.rt
	return rt.releaseAfterLocked(uses, func() error {
		rt.mu.Do(func() { delete(rt.semaphores, s) })
		return s.release()
	})
}

// release takes a semaphore that may be only partly open.
func (s *Semaphore) release() error {
	s.sleeping.Wait()
	err := errors.Join(s.timeline.closeLinks(), s.native.close())
	if s.seats != nil {
		err = errors.Join(err, s.seats.Close())
	}
	if s.page != nil {
		err = errors.Join(err, s.page.Close())
	}
	return errors.Join(err, closeFile(s.timeline.file))
}

// leaveSemaphores releases those who wait for signals that a closing runtime will not
// give. It comes while the plugins still run, as only they reach the drivers' timelines.
func (rt *host) leaveSemaphores() {
	var leaving sync.WaitGroup
	rt.mu.Lock()
	for s := range rt.semaphores {
		if stopped := refreshLocked(s.lastSignal); !stopped {
			s.refreshLocked()
			s.failLocked(fmt.Errorf("the work that was to signal %d did not finish: %w", s.lastValue, sched.ErrRuntimeClosed))
		}
		leaving.Go(func() { _ = s.native.stopMirror() }) // The semaphore's release reports the error.
	}
	rt.mu.Unlock()
	leaving.Wait()
}

// SemaphoreHandle is a semaphore as it passes between programs.
type SemaphoreHandle struct {
	// Page is a sealed memfd that holds the counter, the failure and a futex.
	// docs/frames.md has its layout.
	Page *os.File
	// Timeline is the opaque descriptor of a Vulkan timeline semaphore, which CUDA
	// imports too, or nil. The runtime keeps it equal to the page.
	Timeline *os.File
	// DeviceUUID is the GPU of Timeline.
	DeviceUUID UUID
}

// Close closes the handle's descriptors.
func (h SemaphoreHandle) Close() error { return errors.Join(closeFile(h.Page), closeFile(h.Timeline)) }
