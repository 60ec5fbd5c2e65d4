package core

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/gpuhost/gpuhost/core/internal/conn"
	"github.com/gpuhost/gpuhost/core/internal/sched"
	"github.com/gpuhost/gpuhost/core/internal/supervise"
	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/ring"
	"github.com/gpuhost/gpuhost/internal/shm"
)

// SemaphoreOptions configure [Runtime.NewSemaphore] and [Runtime.ImportSemaphore].
type SemaphoreOptions struct {
	// Name labels the semaphore in errors.
	Name string
	// Device asks for a timeline of that GPU's driver beside the page, on which the GPU
	// itself waits and signals. Only Vulkan can keep one, so for a CUDA device the same
	// GPU's Vulkan device must be open, in the same domain or the default one. Where there
	// is none, the page serves alone, which [Semaphore.Export] and [Stats] tell.
	Device Device
}

// nativeTimeline is the driver's counterpart of a semaphore's page. The zero value is none.
type nativeTimeline struct {
	file   *os.File
	uuid   UUID
	mirror *object // keeps the two equal

	stopping sync.Once
	stopErr  error
}

func (n *nativeTimeline) stopMirror() error {
	n.stopping.Do(func() { n.stopErr = destroy(n.mirror) })
	return n.stopErr
}

func (n *nativeTimeline) close() error { return errors.Join(n.stopMirror(), closeFile(n.file)) }

// NewSemaphore makes a semaphore at 0.
func (r *Runtime) NewSemaphore(ctx context.Context, opts SemaphoreOptions) (*Semaphore, error) {
	keeper, err := r.host.timelineKeeper(opts.Device)
	if err != nil {
		return nil, err
	}
	return r.host.openSemaphore(ctx, opts.Name, keeper, func() (h SemaphoreHandle, err error) {
		if keeper != nil {
			err = keeper.object.With(func(p *supervise.Process) (err error) {
				h.Timeline, err = p.NewSemaphore(keeper.object.Device)
				return err
			})
		}
		return h, err
	})
}

// ImportSemaphore opens a semaphore that another program made. The handle's descriptors stay
// the caller's. Its Timeline is used if opts.Device can keep it, and only then may Page be nil.
func (r *Runtime) ImportSemaphore(ctx context.Context, h SemaphoreHandle, opts SemaphoreOptions) (*Semaphore, error) {
	keeper, err := r.host.timelineKeeper(opts.Device)
	if err != nil {
		return nil, err
	}
	if keeper != nil && (h.Timeline == nil || keeper.info.UUID != h.DeviceUUID) {
		keeper = nil
	}
	if err := checkSemaphoreHandle(h, keeper != nil); err != nil {
		return nil, fmt.Errorf("importing a semaphore: %w", err)
	}
	if keeper == nil {
		h.Timeline = nil
	}
	return r.host.openSemaphore(ctx, opts.Name, keeper, h.dup)
}

func checkSemaphoreHandle(h SemaphoreHandle, kept bool) error {
	switch {
	case h.Page == nil && h.Timeline == nil:
		return check.Invalid("the handle has no descriptor")
	case h.Timeline != nil && h.DeviceUUID == UUID{}:
		return check.Invalid("a Timeline needs its DeviceUUID")
	case h.Page == nil && !kept:
		return check.Errorf(ErrUnsupported, "a handle with no Page needs a Device that can keep the timelines of GPU %v", h.DeviceUUID)
	case h.Page == nil:
		return nil
	}
	if err := ring.CheckSemaphoreFile(h.Page); err != nil {
		return check.Invalid("%w", err)
	}
	return nil
}

func (h SemaphoreHandle) dup() (_ SemaphoreHandle, err error) {
	dup := SemaphoreHandle{DeviceUUID: h.DeviceUUID}
	if h.Page != nil {
		dup.Page, err = shm.Dup(h.Page)
	}
	if h.Timeline != nil && err == nil {
		dup.Timeline, err = shm.Dup(h.Timeline)
	}
	if err != nil {
		return SemaphoreHandle{}, errors.Join(err, dup.Close())
	}
	return dup, nil
}

// Export returns a handle for another program, which the caller closes.
func (s *Semaphore) Export() (SemaphoreHandle, error) {
	s.timeline.rt.mu.Lock()
	defer s.timeline.rt.mu.Unlock()
	if err := s.refusalLocked(); err != nil {
		return SemaphoreHandle{}, err
	}
	return SemaphoreHandle{Page: s.timeline.file, Timeline: s.native.file, DeviceUUID: s.native.uuid}.dup()
}

// timelineKeeper returns an open device that can make and read the timelines of a GPU, or nil.
// It is never of another named domain, whose faults would then delay the semaphore.
func (rt *host) timelineKeeper(dev Device) (*device, error) {
	if dev == nil {
		return nil, nil
	}
	asked, err := rt.ownDevice(dev)
	if err != nil || !asked.caps.ImportsSemaphores || (asked.info.UUID == UUID{}) {
		return nil, err
	}
	keeps := func(d *device) bool { return d.caps.MakesSemaphores && d.caps.ReadsSemaphores }
	if keeps(asked) {
		return asked, nil
	}
	rt.mu.Lock()
	defer rt.mu.Unlock()
	var inDefault *device
	for in, b := range rt.backends {
		for _, d := range b.devices {
			switch {
			// Until a device has been in a process, its capabilities may still be being written.
			case d.info.UUID != asked.info.UUID || d.object.ProcessLocked() == nil || !keeps(d):
			case in.name == asked.backend.domain.name:
				return d, nil
			case in.name == "":
				inDefault = d
			}
		}
	}
	return inDefault, nil
}

// openSemaphore makes a semaphore of the descriptors that get hands over, and of a new page if they lack one.
func (rt *host) openSemaphore(ctx context.Context, name string, keeper *device, get func() (SemaphoreHandle, error)) (*Semaphore, error) {
	return sched.Detach(ctx, rt.mu, func() (*Semaphore, error) {
		s := &Semaphore{name: name}
		h, err := get()
		s.timeline.init(rt, nil)
		s.timeline.shares, s.timeline.file, s.native.file = s, h.Page, h.Timeline
		if err == nil {
			err = s.open(keeper)
		}
		if err != nil {
			return nil, errors.Join(fmt.Errorf("opening %v: %w", s, err), s.release())
		}
		return s, nil
	}, func(s *Semaphore) { rt.mu.Do(func() { s.closeLocked() }) })
}

func (s *Semaphore) open(keeper *device) (err error) {
	t := &s.timeline
	if t.file == nil {
		if t.file, err = ring.NewSemaphoreFile(); err != nil {
			return err
		}
	}
	if s.page, err = ring.OpenSemaphore(t.file); err != nil {
		return err
	}
	if s.seats, err = ring.OpenSeats(s.page, t.file); err != nil {
		return err
	}
	if keeper != nil {
		mirror := &object{}
		mirror.Create = func(p *supervise.Process, _ uint64) (uint64, error) {
			return 0, p.OpenSemaphore(mirror.Ref, t.file, s.native.file, true)
		}
		mirror.Name = "its timeline"
		mirror.OnLostLocked = func(cause error) {
			if !s.closed && !t.rt.mu.ClosedLocked() {
				s.refreshLocked()
				s.failLocked(fmt.Errorf("it was not restored on %s: %w", keeper.id, cause))
			}
		}
		if err := mirror.Open(&keeper.object); err != nil {
			return err
		}
		mirror.RestoreEagerly()
		s.native.mirror, s.native.uuid = mirror, keeper.info.UUID
	}
	t.rt.mu.Lock()
	defer t.rt.mu.Unlock()
	if t.rt.mu.ClosedLocked() {
		return sched.ErrRuntimeClosed
	}
	t.rt.semaphores[s] = struct{}{}
	return nil
}

// openFor returns the recipe of the semaphore as the streams of a device use it.
func (s *Semaphore) openFor(d *device) func(*conn.Process, conn.Ref, *os.File) error {
	return func(p *conn.Process, at conn.Ref, page *os.File) error {
		if s.native.file != nil && d.caps.ImportsSemaphores && d.info.UUID == s.native.uuid {
			err := p.OpenSemaphore(at, page, s.native.file, false)
			if err == nil || p.Cause() != nil {
				return err
			}
			d.backend.Logger.Warn("a semaphore's page will serve alone, as its timeline was refused", "device", d.id, "error", err)
		}
		return p.OpenSemaphore(at, page, nil, false)
	}
}
