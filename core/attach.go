package core

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/gpuhost/gpuhost/core/internal/conn"
	"github.com/gpuhost/gpuhost/core/internal/supervise"
	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// attachment is an allocation as one device has it. It lasts as long as the allocation.
type attachment struct {
	object supervise.Object
	alloc  *allocation
	dev    *device
	// route is RouteStaged for host pages that the plugin maps but its driver
	// does not know. They serve only in copies, and no buffer has such an attachment.
	route       Route
	recoverable bool

	// These are set by the object's first creation.
	described                bool
	hostVisible, nonCoherent bool

	// freesLate is what the latest creation said, as an import can differ from an allocation.
	freesLate atomic.Bool

	lastTold uint64 // the address when any of its buffers was last asked for it, or 0; guarded by rt.mu
}

// routeOf says how a device can open a handle. exporter is nil if no device of
// this runtime made it.
func routeOf(h *Handle, exporter, to *device) (Route, error) {
	switch h.Kind {
	case "":
		return "", noRoute("%s cannot export this memory", exporter.id)
	case HostPages:
		if to.caps.HostAlignment == 0 {
			return "", noRoute("%s cannot use host pages", to.id)
		}
		return RouteHostPages, nil
	case OpaqueFD:
		if h.DeviceUUID != to.info.UUID || (h.DeviceUUID == UUID{}) {
			return "", differentDevices(h, to)
		}
	case DMABuf:
		if exporter != nil && exporter != to && !sameHardware(exporter, to) && exporter.info.Type != driver.NPU && to.info.Type != driver.NPU {
			return "", differentDevices(h, to)
		}
	}
	if !slices.Contains(to.caps.Imports, h.Kind) {
		return "", noRoute("%s does not import a handle of kind %s", to.id, h.Kind)
	}
	return Route(h.Kind), nil
}

func differentDevices(h *Handle, to *device) error {
	return noRoute("the memory is on the device with UUID %v, but %s has UUID %v", h.DeviceUUID, to.id, to.info.UUID)
}

// attachedLocked returns a device's attachment, or nil.
func (a *allocation) attachedLocked(d *device, orStaged bool) *attachment {
	for _, att := range a.attachments {
		if att.dev == d && (orStaged || att.route != RouteStaged) {
			return att
		}
	}
	return nil
}

// attach lets a device reach the allocation. With orStaged it settles for
// pages that only copies can use.
func (a *allocation) attach(d *device, orStaged bool) (att *attachment, err error) {
	a.attaching.Lock()
	defer a.attaching.Unlock()
	a.rt.mu.Do(func() {
		if a.released {
			err = errBufferClosed
		} else {
			att = a.attachedLocked(d, orStaged)
		}
	})
	if att != nil || err != nil {
		return att, err
	}
	err = a.refused[d]
	if err == nil {
		att, err = a.attachDirectly(d)
	}
	if errors.Is(err, ErrNoRoute) {
		if a.refused == nil {
			a.refused = map[*device]error{}
		}
		a.refused[d] = err
	} else if !errors.Is(err, ErrOutOfMemory) { // A driver can pin only so much.
		return att, err
	}
	if orStaged && a.handle.Kind == HostPages {
		return a.attachBy(d, RouteStaged)
	}
	return nil, err
}

func (a *allocation) attachDirectly(d *device) (*attachment, error) {
	if slices.Contains(a.peers, d) {
		return a.attachBy(d, RouteAdmitted)
	}
	route, err := routeOf(&a.handle, a.owner, d)
	if err != nil {
		return nil, err
	}
	att, err := a.attachBy(d, route)
	// A handle of our own making is well formed, so "invalid" is a refusal too.
	if errors.Is(err, ErrUnsupported) || (errors.Is(err, ErrInvalid) && a.kind != ImportedMemory) {
		return nil, noRoute("%s refused the %s handle: %s", d.id, a.handle.Kind, err.Error())
	}
	return att, err
}

func (a *allocation) attachBy(d *device, route Route) (*attachment, error) {
	att := &attachment{alloc: a, dev: d, route: route, recoverable: true}
	att.object.Create = att.importIn
	if route == RouteAdmitted {
		_, err := routeOf(&a.handle, a.owner, d)
		att.object.Create, att.recoverable = att.admitIn, err == nil
	}
	return att, att.open()
}

// open creates the attachment and adds it to its allocation.
func (att *attachment) open() error {
	a := att.alloc
	att.object.Internal, att.object.Name = a.internal, fmt.Sprintf("an allocation of %d bytes of %s memory", a.size, a.kind)
	if err := att.object.Open(&att.dev.object); err != nil {
		return err
	}
	a.rt.mu.Do(func() { a.attachments = append(a.attachments, att) })
	if att.recoverable && !a.internal {
		att.object.RestoreEagerly()
	}
	return nil
}

// adopt notes what a plugin says of the memory, and returns its address.
func (att *attachment) adopt(m conn.Memory, err error) (uint64, error) {
	if err == nil && !att.described {
		att.described, att.hostVisible, att.nonCoherent = true, m.HostVisible, m.NonCoherent
	}
	if err == nil {
		att.freesLate.Store(m.FreesLate)
	}
	return m.Address, err
}

// startFree begins the release, and reports whether the plugin has put it off.
func (att *attachment) startFree() bool {
	var p *supervise.Process
	att.alloc.rt.mu.Do(func() {
		if att.object.LiveLocked() && !att.alloc.rt.mu.ClosedLocked() {
			p = att.object.ProcessLocked()
		}
	})
	if p == nil || !att.freesLate.Load() {
		return false
	}
	putOff, _ := p.StartFree(att.object.ID) // Destroy meets the same failure.
	return putOff
}

func (att *attachment) lostError() error {
	return check.Errorf(ErrMemoryLost, "the %s plugin was replaced, and its driver cannot import this memory again", att.dev.backend.Name)
}

func (att *attachment) importIn(p *supervise.Process, oldAddress uint64) (uint64, error) {
	opts := driver.ImportOptions{ReadOnly: att.alloc.readOnly, Address: oldAddress, Own: att.route == RouteLocal}
	return att.adopt(p.Import(att.object.Ref, att.alloc.handle, opts, att.route == RouteStaged))
}

// admitIn works only in the process that allocated the memory. A later one imports it.
func (att *attachment) admitIn(p *supervise.Process, oldAddress uint64) (uint64, error) {
	switch {
	case p == att.alloc.bornIn:
		return att.adopt(p.Admit(att.object.Ref, att.alloc.bornAs))
	case att.recoverable:
		return att.importIn(p, oldAddress)
	}
	return 0, att.lostError()
}

// lostLocked reports whether the memory has gone with a process.
func (att *attachment) lostLocked() bool { return !att.recoverable && !att.object.LiveLocked() }
