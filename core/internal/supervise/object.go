package supervise

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gpuhost/gpuhost/core/internal/conn"
	"github.com/gpuhost/gpuhost/core/internal/sched"
	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// Object is something that lives in a plugin, together with the recipe that
// makes it. Its first creation, its return after a restart and its mirror in a
// spare are all the same operation, under the same id.
type Object struct {
	conn.Ref
	// Needs must be in a process before this object.
	Needs []*Object
	// Create makes the object in a process, and returns its device address if it
	// has one. Until RestoreEagerly, only one call of it runs at a time.
	Create func(p *Process, oldAddress uint64) (uint64, error)
	// Internal objects are the runtime's own and keep no idle plugin running.
	Internal bool
	// Name is what an error calls the object, such as "the module scale.cu".
	Name string
	// Code says that making the object runs or compiles the caller's code, and that
	// even the first Create may be for a process that is then thrown away.
	Code bool
	// OnLostLocked is for an object that works unasked, so that no use would bring it back. A ready
	// process that lacks it is given it at once. If that cannot be done, this is told why.
	OnLostLocked func(cause error)

	backend *Backend
	suspicion

	mu        sync.Mutex // guards the next three
	homes     []*home
	mirrored  bool // Create may run for two processes at once
	destroyed bool

	// Guarded by the scheduling lock.
	in      *Process // where commands last found it
	address uint64
}

// home is a process that has the object, or is being given it.
type home struct {
	*Process
	settled chan struct{} // closed once the next two are set
	address uint64
	err     error
}

// ErrDestroyed is what a destroyed object gives, and any that needs it.
var ErrDestroyed = fmt.Errorf("the object is %w", sched.ErrClosed)

// DeviceLocked makes an object stand for a device being open. No later process
// is accepted unless it has the same device at that index.
func (b *Backend) DeviceLocked(o *Object, index int) (driver.DeviceInfo, error) {
	infos := b.status.Devices
	if index >= len(infos) {
		return driver.DeviceInfo{}, check.Errorf(driver.ErrAbsent, "there is no device %s; the backend has %d", b.DeviceID(index), len(infos))
	}
	o.backend, o.Device, b.opened[index] = b, uint32(index), infos[index].UUID
	return infos[index], nil
}

// Open gives an object of a device an id, and creates it. After an error nothing is left of it.
func (o *Object) Open(device *Object) error {
	b, ok := device.backend, false
	o.backend, o.Device, o.Needs = b, device.Device, append(o.Needs, device)
	b.mu.Do(func() {
		o.ID, ok = b.ids.New()
		if ok && !o.Internal {
			b.users++
		}
	})
	if !ok {
		return check.Errorf(driver.ErrOutOfMemory, "the %s plugin already holds %d objects", b.Name, wire.MaxObjects)
	}
	if err := o.Ensure(); err != nil {
		return errors.Join(err, o.Destroy())
	}
	return nil
}

// SetInternalLocked passes an open object between the application and the runtime.
func (o *Object) SetInternalLocked(internal bool) {
	switch b := o.backend; {
	case internal == o.Internal:
	case internal:
		b.users--
		b.lastUse = time.Now()
	default:
		b.users++
	}
	o.Internal = internal
}

// LiveLocked reports whether a command may name the object now.
func (o *Object) LiveLocked() bool { return o.in != nil && o.in == o.backend.ready }

// ProcessLocked returns the process in which the object was last live, or nil.
func (o *Object) ProcessLocked() *Process { return o.in }

// AddressLocked returns the object's device address in that process.
func (o *Object) AddressLocked() uint64 { return o.address }

// createIn makes the object in a process that does not have it yet.
func (o *Object) createIn(p *Process) (address uint64, err error) {
	for _, need := range o.Needs {
		if _, err := need.createIn(p); err != nil {
			return 0, err
		}
	}
	o.mu.Lock()
	if o.destroyed {
		o.mu.Unlock()
		return 0, ErrDestroyed
	}
	if i := slices.IndexFunc(o.homes, func(h *home) bool { return h.Process == p }); i >= 0 {
		h := o.homes[i]
		o.mu.Unlock()
		<-h.settled
		return h.address, h.err
	}
	defer o.mu.Unlock()
	h := &home{Process: p, settled: make(chan struct{})}
	o.homes = append(slices.DeleteFunc(o.homes, func(h *home) bool { return h.Cause() != nil }), h)
	if o.mirrored { // A slow spare must not hold up the ready process.
		o.mu.Unlock()
		o.settleIn(h, len(o.Needs) > 0) // A device that does not open is its backend's failure.
		o.mu.Lock()
	} else {
		o.settleIn(h, o.Code)
	}
	if h.err != nil {
		o.homes = slices.DeleteFunc(o.homes, func(other *home) bool { return other == h })
	}
	return h.address, h.err
}

func (o *Object) settleIn(h *home, canBeTried bool) {
	defer close(h.settled)
	if h.Cause() != nil {
		h.err = h.Lost()
		return
	}
	var suspect bool
	o.backend.mu.Do(func() { h.address, suspect = o.address, o.suspect })
	if suspect && !h.onTrial {
		h.err = suspectError{o}
		return
	}
	h.address, h.err = o.Create(h.Process, h.address)
	if h.err != nil && h.Cause() != nil && canBeTried && !h.onTrial {
		o.backend.mu.Do(func() { o.accuseLocked(h.Process, h.err) })
	}
}

// adoptLocked records where the object now is.
func (o *Object) adoptLocked(p *Process, address uint64) {
	if o.in != nil && address != o.address && !o.Internal {
		o.backend.status.AddressChanges++
	}
	o.in, o.address = p, address
}

// Ensure makes the object live, waiting for a restart if one is under way.
func (o *Object) Ensure() error { return o.With(func(*Process) error { return nil }) }

// With makes the object live and then runs some calls, which must be safe to repeat, with its process.
func (o *Object) With(calls func(*Process) error) error {
	b := o.backend
	return b.withProcess(func(p *Process) error {
		address, err := o.createOrTryIn(p)
		if err != nil {
			return err
		}
		b.mu.Lock()
		b.NoticeFailureLocked()
		if b.ready != p {
			b.mu.Unlock()
			return p.Lost()
		}
		o.adoptLocked(p, address)
		b.mu.Unlock()
		return calls(p)
	})
}

// ReviveLocked is Ensure for a caller that has a context. It lets go of the lock meanwhile.
func (o *Object) ReviveLocked(ctx context.Context) error {
	b := o.backend
	return b.mu.OutsideLocked(func() error {
		return b.mu.Run(ctx, func() error {
			if err := o.Ensure(); err != nil {
				return fmt.Errorf("restoring the %s plugin's objects after a restart: %w", b.Name, err)
			}
			return nil
		})
	})
}

// RestoreEagerly has every later process, and the spare, get the object before it is needed.
func (o *Object) RestoreEagerly() {
	o.mu.Lock()
	o.mirrored = true
	o.mu.Unlock()
	b := o.backend
	b.mu.Lock()
	defer b.mu.Unlock()
	b.eager[o] = struct{}{}
	o.bringBackLocked()
	if spare := b.spare; spare != nil {
		b.mu.GoLocked(func() { _, _ = o.createIn(spare) }) // A takeover tries again.
	}
}

// bringBackLocked gives the ready process an object that has OnLostLocked, if it was left out.
func (o *Object) bringBackLocked() {
	b, p := o.backend, o.backend.ready
	if o.OnLostLocked == nil || p == nil || o.LiveLocked() {
		return
	}
	b.mu.GoLocked(func() {
		_, err := o.createOrTryIn(p)
		// If the process has failed, its successor tries again.
		if err != nil && p.Cause() == nil && !errors.Is(err, sched.ErrClosed) {
			b.mu.Do(func() { o.OnLostLocked(err) })
		}
	})
}

// Destroy removes the object from every process. Its uses have stopped. The
// error is a driver's refusal; a dead process has released everything.
func (o *Object) Destroy() (err error) {
	o.mu.Lock()
	homes := o.homes
	o.homes, o.destroyed = nil, true
	o.mu.Unlock()

	b := o.backend
	b.mu.Lock()
	defer b.mu.Unlock()
	var inSpare <-chan struct{}
	for _, h := range homes {
		// Objects go in the order asked for, as one may depend on another.
		earlier := h.cleaning
		leave := func() error {
			if earlier != nil {
				<-earlier
			}
			return o.leave(h)
		}
		if h.Process == b.spare {
			inSpare = b.client.ReleaseLocked(leave)
			h.cleaning = inSpare
		} else {
			err = errors.Join(err, b.mu.OutsideLocked(leave))
		}
	}
	delete(b.eager, o)
	o.in = nil
	if !o.Internal {
		b.users--
		b.lastUse = time.Now()
	}
	if inSpare == nil {
		b.ids.Free(o.ID)
		return err
	}
	b.mu.GoLocked(func() {
		<-inSpare
		b.mu.Do(func() { b.ids.Free(o.ID) })
	})
	return err
}

func (o *Object) leave(h *home) error {
	<-h.settled
	var closed bool
	o.backend.mu.Do(func() { closed = o.backend.mu.ClosedLocked() })
	if h.err != nil || closed {
		return nil // Shutdown destroys what is left, in the right order.
	}
	err := h.Destroy(o.ID)
	if h.Cause() != nil {
		h.awaitReap()
		return nil
	}
	return err
}
