package cudalike

import (
	"errors"
	"fmt"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

type memory struct {
	device *device
	size   int64
	info   driver.MemoryInfo
	undo   undo
	// freed gets the result of a release that StartFree has begun.
	freed  chan error
	export func() (driver.Handle, error) // nil if there is nothing to export
}

// acquire builds a memory by some steps, and leaves nothing behind if they fail.
// Short of memory, it runs the releases that were put off and tries again.
func (d *device) acquire(size int64, steps func(*memory) error) (driver.Memory, error) {
	for {
		m := &memory{device: d, size: size}
		err := blameDescriptors(steps(m))
		if err == nil {
			return m, nil
		}
		if err = m.undo.abandon(err); !errors.Is(err, driver.ErrOutOfMemory) || !d.sweep() {
			return nil, err
		}
	}
}

func (d *device) Alloc(r driver.AllocRequest) (driver.Memory, error) {
	return d.acquire(r.Size, func(m *memory) error {
		switch {
		case r.Kind == driver.MappedMemory && d.caps.HostAlignment > 0:
			return m.allocPages(r.Export != "")
		case r.Kind == driver.MappedMemory:
			return m.allocPinned()
		case r.Size > d.info.TotalMemory:
			return fmt.Errorf("%w: %d bytes are asked of a device that has %d", driver.ErrOutOfMemory, r.Size, d.info.TotalMemory)
		case d.virtual:
			return m.allocVirtual(r.Export != "")
		default:
			return m.allocPlain()
		}
	})
}

func (m *memory) allocPlain() error {
	a := m.device.api
	if err := a.Alloc.call(&m.info.Address, m.size); err != nil {
		return err
	}
	m.undo.add(a.Free.later(m.info.Address))
	m.info.FreesLate = true
	return nil
}

func (m *memory) Info() driver.MemoryInfo { return m.info }

func (m *memory) Export() (driver.Handle, error) {
	if m.export == nil {
		return driver.Handle{}, fmt.Errorf("%w: the memory was not allocated for export", driver.ErrInvalid)
	}
	h, err := m.export()
	h.AllocationSize, h.Size = m.size, m.size
	h.API, h.DeviceUUID = m.device.dialect.API, m.device.info.UUID
	return h, blameDescriptors(err)
}

func (m *memory) Free() error {
	switch {
	case m.freed != nil:
		return <-m.freed
	case m.info.FreesLate:
		return m.device.retire(m.size, m.undo.run)
	}
	return m.undo.run()
}

func (m *memory) StartFree() (putOff bool) {
	if m.freed == nil {
		m.freed = make(chan error, 1)
		_ = m.device.retire(m.size, func() error { // The error goes to Free.
			m.freed <- m.undo.run()
			return nil
		})
	}
	return len(m.freed) == 0
}

func addressOf(r *driver.Range) uintptr {
	return uintptr(r.Memory.(*memory).info.Address) + uintptr(r.Offset)
}

func onHost(r *driver.Range) bool { return r.Memory.(*memory).info.Bytes != nil }
