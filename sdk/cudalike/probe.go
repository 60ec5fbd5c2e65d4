package cudalike

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// An attribute only says that the driver knows a feature. The kernel's driver, a
// container or a virtual machine may still refuse it, so opening a device tries it.

// ampleMemory is so much free memory that a failure to allocate a granule has another cause.
const ampleMemory = 256 << 20

// probeVirtualMemory takes one granule from its creation to its export.
func (d *device) probeVirtualMemory() error {
	if reason := d.dialect.NoVirtualMemory; reason != "" {
		d.doWithoutVirtualMemory(reason)
		return nil
	}
	if !d.has(attrVirtualMemory) || !d.api.hasVirtualMemory() {
		d.doWithoutVirtualMemory("the driver has none for this device")
		return nil
	}
	trial := &memory{device: d}
	failure := blameDescriptors(trial.tryVirtual())
	if err := trial.undo.run(); err != nil || lost(failure) || errors.Is(failure, unix.EMFILE) {
		return errors.Join(failure, err)
	}
	if failure != nil && (trial.size == 0 || !d.isFull(failure)) {
		d.doWithoutVirtualMemory(failure.Error())
		return nil
	}
	d.virtual, d.caps.Granularity = true, max(d.caps.Granularity, trial.size)
	if d.has(attrExportsFDs) {
		d.caps.DeviceExports = []driver.HandleKind{d.dialect.Handle}
	}
	return nil
}

// tryVirtual sets the size to a granule, and allocates that.
func (m *memory) tryVirtual() error {
	d := m.device
	exports := d.has(attrExportsFDs)
	if err := d.api.Granularity.call(&m.size, d.properties(exports), granularityLeast); err != nil {
		return err
	}
	if err := m.allocVirtual(exports); err != nil || !exports {
		return err
	}
	h, err := m.export()
	if err != nil {
		return err
	}
	return h.File.Close()
}

// isFull reports whether a failure shows only that others have the device's memory
// just now. HIP gives the same result for whatever keeps it from allocating.
func (d *device) isFull(failure error) bool {
	var free, total int64
	return returned(failure, outOfMemory) && (d.api.MemoryInfo.call(&free, &total) != nil || free < ampleMemory)
}

func (d *device) doWithoutVirtualMemory(reason string) {
	d.caps.Fallbacks = append(d.caps.Fallbacks, driver.Fallback{
		Lost: "virtual memory", Instead: "device memory that cannot be exported and is lost with the plugin", Reason: reason,
	})
}

// probeHostPages tries to register a memfd, which then holds the queues' words.
func (d *device) probeHostPages() error {
	if !d.has(attrHostRegister) {
		d.doWithoutHostPages("the driver registers none for this device")
		return nil
	}
	m := &memory{device: d, size: wordPoolSize}
	if err := m.allocPages(false); errors.Is(err, driver.ErrUnsupported) {
		d.doWithoutHostPages(err.Error())
		return m.undo.run()
	} else if err != nil {
		return m.undo.abandon(err)
	}
	d.undo.add(m.undo.run)
	d.caps.HostAlignment = int64(os.Getpagesize())
	d.caps.MappedExports = []driver.HandleKind{driver.HostPages}
	if d.has(attrStreamWrites) && present(d.api.StreamWrite) {
		d.words.fill(m.info)
	}
	return nil
}

func (d *device) doWithoutHostPages(reason string) {
	d.caps.Fallbacks = append(d.caps.Fallbacks, driver.Fallback{Lost: "host pages", Instead: "copies through mapped memory", Reason: reason})
}
