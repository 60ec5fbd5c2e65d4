package cudalike

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/internal/shm"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// Import maps the whole allocation and adds the offset itself, as HIP before
// version 7 mistakes the bytes of a mapping at another offset.
func (d *device) Import(h driver.Handle, opts driver.ImportOptions) (driver.Memory, error) {
	if opts.Address != 0 {
		opts.Address -= uint64(h.Offset)
	}
	by := func(steps func(*memory) error) (driver.Memory, error) {
		return d.acquire(h.AllocationSize, func(m *memory) error {
			err := steps(m)
			m.info.Address += uint64(h.Offset)
			return err
		})
	}
	if d.virtual && present(d.api.PhysicalImport) && h.AllocationSize%d.caps.Granularity == 0 {
		m, err := by(func(m *memory) error { return m.importVirtual(h.File, opts) })
		if err == nil || lost(err) {
			return m, err
		}
	}
	return by(func(m *memory) error { return m.importExternal(h) })
}

// importExternal takes any size, but can neither keep an address nor forbid writes.
func (m *memory) importExternal(h driver.Handle) error {
	d := m.device
	fd, err := duplicate(h.File)
	if err != nil {
		return err
	}
	desc := &externalMemoryDesc{kind: externalOpaqueFD, fd: int32(fd), size: uint64(m.size)}
	if h.Dedicated {
		desc.flags = externalDedicated
	}
	var external uintptr
	err = d.api.ExternalImport.call(&external, desc)
	if err != nil || d.dialect.BorrowsFDs {
		m.undo.add(func() error { return unix.Close(fd) })
	}
	if err != nil {
		return refusedHandle(h.Kind, err)
	}
	m.undo.add(d.api.ExternalFree.later(external))
	if err := d.api.ExternalMap.call(&m.info.Address, external, &externalBufferDesc{size: uint64(m.size)}); err != nil {
		return err
	}
	m.undo.add(d.api.Free.later(m.info.Address))
	m.info.FreesLate = true
	return nil
}

// refusedHandle sorts a failed import. For a wrong descriptor CUDA says
// "unknown error" and HIP "out of memory". A dma-buf may be sound and merely
// another GPU's.
func refusedHandle(kind driver.HandleKind, err error) error {
	switch {
	case kind == driver.DMABuf:
		err = as(driver.ErrUnsupported, err)
	case !returned(err, outOfMemory, notSupported):
		err = as(driver.ErrInvalid, err)
	}
	return fmt.Errorf("the driver refuses the descriptor as %s: %w", kind, err)
}

// duplicate returns a descriptor that a driver may close.
func duplicate(f *os.File) (twin int, err error) {
	err = shm.Control(f, "dup", func(fd int) (err error) {
		twin, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		return err
	})
	return twin, err
}
