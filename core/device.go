package core

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/gpuhost/gpuhost/core/internal/sched"
	"github.com/gpuhost/gpuhost/core/internal/supervise"
	"github.com/gpuhost/gpuhost/internal/check"
)

type device struct {
	object   supervise.Object // stands for the device being open in a process
	rt       *host
	backend  *backend
	id       string
	info     DeviceInfo
	pool     *Pool
	staging  *staging
	recycler recycler

	// These are set by the object's first creation.
	caps  Capabilities
	known bool
}

func (b *backend) openDevice(index int) (Device, error) {
	if _, err := b.Start(); err != nil {
		return nil, err
	}
	b.rt.mu.Lock()
	d, err := b.deviceLocked(index)
	b.rt.mu.Unlock()
	if err != nil {
		return nil, err
	}
	if err := d.object.Ensure(); err != nil {
		return nil, fmt.Errorf("opening %s: %w", d.id, err)
	}
	d.object.RestoreEagerly()
	return d, nil
}

// deviceLocked returns the device at an index, which it makes the first time.
func (b *backend) deviceLocked(index int) (d *device, err error) {
	if d := b.devices[index]; d != nil {
		return d, nil
	}
	d = &device{rt: b.rt, backend: b, id: b.domain.deviceID(index)}
	d.staging = newStaging(d)
	if d.info, err = b.DeviceLocked(&d.object, index); err != nil {
		return nil, err
	}
	d.object.Create, d.pool = d.openIn, d.newPoolLocked(&placement{devices: []*device{d}})
	b.devices[index] = d
	return d, nil
}

func (d *device) openIn(p *supervise.Process, _ uint64) (uint64, error) {
	caps, err := p.OpenDevice(d.object.Device)
	if err != nil {
		return 0, err
	}
	if !d.known {
		d.caps, d.known = caps, true
		return 0, nil
	}
	// A successor may lack the compiler. That is fine, because the host keeps the compiled images.
	// If it lacks an operation's library, that operation alone fails.
	caps.KernelFormats, caps.Operations = d.caps.KernelFormats, d.caps.Operations
	caps.Fallbacks = d.caps.Fallbacks // Their words may differ. What is lost shows in the other fields.
	if !reflect.DeepEqual(caps, d.caps) {
		// All that is open was made for the old capabilities. The process is replaced, as
		// the next one may have them again if a probe of the driver failed only once.
		p.Fail(fmt.Errorf("opened %s with other capabilities than before", d.id))
		return 0, p.Lost()
	}
	return 0, nil
}

func (d *device) device() *device  { return d }
func (d *device) ID() string       { return d.id }
func (d *device) String() string   { return d.id }
func (d *device) Info() DeviceInfo { return d.info }
func (d *device) Pool() *Pool      { return d.pool }

func (d *device) Capabilities() Capabilities {
	c := d.caps
	c.DeviceExports, c.MappedExports = slices.Clone(c.DeviceExports), slices.Clone(c.MappedExports)
	c.Imports, c.KernelFormats = slices.Clone(c.Imports), slices.Clone(c.KernelFormats)
	c.Operations, c.Fallbacks = slices.Clone(c.Operations), slices.Clone(c.Fallbacks)
	return c
}

func (d *device) FreeMemory(ctx context.Context) (int64, error) {
	if !d.caps.ReportsFreeMemory {
		return 0, check.Errorf(ErrUnsupported, "%s does not report its free memory", d.id)
	}
	return sched.Detach(ctx, d.rt.mu, func() (free int64, err error) {
		err = d.object.With(func(p *supervise.Process) (err error) {
			free, err = p.FreeMemory(d.object.Device)
			return err
		})
		return free, err
	}, nil)
}

// ownDevice checks that a caller's device is of this runtime.
func (rt *host) ownDevice(dev Device) (*device, error) {
	if dev == nil {
		return nil, check.Invalid("the device is nil")
	}
	d := dev.device()
	if d.rt != rt {
		return nil, check.Invalid("device %s belongs to another runtime", d.id)
	}
	return d, nil
}

// owns checks that something of device other can be used on d.
func (d *device) owns(what string, other *device) error {
	switch {
	case other == d:
		return nil
	case other.rt != d.rt:
		return check.Invalid("the %s belongs to another runtime", what)
	}
	return check.Invalid("the %s belongs to %s, not to %s", what, other.id, d.id)
}

// sameHardware reports whether two devices are one physical device.
func sameHardware(a, b *device) bool {
	return (a.info.UUID != UUID{} && a.info.UUID == b.info.UUID) || (a.info.PCI != "" && a.info.PCI == b.info.PCI)
}
