package cudalike

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/internal/shm"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// Virtual memory can be exported, can be read-only, can ask for its address, and
// in CUDA is freed without waiting for the device.

func (d *device) location() location { return location{kind: locationDevice, id: d.handle} }

func (d *device) properties(exportable bool) *allocationProperties {
	p := &allocationProperties{kind: allocationPinned, location: d.location()}
	if exportable {
		p.handleTypes = handlePOSIXFD
	}
	return p
}

func (m *memory) allocVirtual(exportable bool) error {
	d := m.device
	var physical uintptr
	if err := d.api.PhysicalCreate.call(&physical, m.size, d.properties(exportable), 0); err != nil {
		return err
	}
	if exportable {
		m.export = func() (driver.Handle, error) { return d.exportPhysical(physical) }
	}
	return m.mapPhysical(physical, driver.ImportOptions{})
}

func (d *device) exportPhysical(physical uintptr) (driver.Handle, error) {
	var fd int32
	if err := d.api.PhysicalExport.call(&fd, physical, handlePOSIXFD, 0); err != nil {
		return driver.Handle{}, err
	}
	unix.CloseOnExec(int(fd))
	return driver.Handle{File: os.NewFile(uintptr(fd), d.dialect.API+" memory"), Kind: d.dialect.Handle}, nil
}

// importVirtual needs no descriptor of its own: this call neither closes nor keeps it.
func (m *memory) importVirtual(f *os.File, opts driver.ImportOptions) error {
	var physical uintptr
	err := shm.Control(f, "import", func(fd int) error {
		return m.device.api.PhysicalImport.call(&physical, fd, handlePOSIXFD)
	})
	if err != nil {
		return err
	}
	return m.mapPhysical(physical, opts)
}

// mapPhysical takes over a physical allocation and maps all of it.
func (m *memory) mapPhysical(physical uintptr, opts driver.ImportOptions) error {
	a := m.device.api
	m.undo.add(a.PhysicalFree.later(physical))
	if err := m.reserve(opts.Address); err != nil {
		return err
	}
	address := m.info.Address
	m.undo.add(a.AddressFree.later(address, m.size))
	if err := a.Map.call(address, m.size, 0, physical, 0); err != nil {
		return err
	}
	access := &accessDesc{location: m.device.location(), flags: accessReadWrite}
	if opts.ReadOnly {
		access.flags = accessRead
	}
	err := a.SetAccess.call(address, m.size, access, 1)
	if isMapped := m.device.dialect.IsMapped; err != nil && isMapped != nil && !isMapped(address, m.size) {
		return fmt.Errorf("%s reported success and mapped nothing: %w", a.Map.name, err)
	}
	m.undo.add(a.Unmap.later(address, m.size))
	m.info.FreesLate = m.device.dialect.UnmapWaits
	return err
}

func (m *memory) reserve(hint uint64) error {
	reserve := &m.device.api.AddressReserve
	if hint != 0 && hint%uint64(m.device.caps.Granularity) == 0 {
		if err := reserve.call(&m.info.Address, m.size, 0, hint, 0); err == nil || lost(err) {
			return err
		}
	}
	return reserve.call(&m.info.Address, m.size, 0, 0, 0)
}
