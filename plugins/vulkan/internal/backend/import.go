package backend

import (
	"fmt"

	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// Import ignores the options: Vulkan can neither protect an import nor place it.
func (d *device) Import(h driver.Handle, _ driver.ImportOptions) (driver.Memory, error) {
	if err := d.validation.err(); err != nil {
		return nil, err
	}
	m := &memory{
		d: d, origin: imported, handleType: handleTypes[h.Kind], dedicated: h.Dedicated, fromCUDA: h.API == "cuda",
		allocationSize: uint64(h.AllocationSize), base: uint64(h.Offset), size: uint64(h.Size),
	}
	err := d.checkHandle(h)
	if err == nil {
		_, err = m.build(m.allocationSize, func() error { return m.importFD(h) })
	}
	if err != nil {
		return nil, fmt.Errorf("importing %d bytes (%s, API %q): %w", h.AllocationSize, h.Kind, h.API, err)
	}
	return m, nil
}

func (d *device) checkHandle(h driver.Handle) error {
	if h.Kind == driver.OpaqueFD {
		switch {
		case h.API == "cuda" && d.properties.VendorID != vendorNVIDIA:
			return fmt.Errorf("%w: only NVIDIA's driver takes memory of CUDA", driver.ErrUnsupported)
		case h.API != "cuda" && !d.mayBeOwnDriver(h.DriverUUID):
			return fmt.Errorf("%w: it comes from driver %v, and this is driver %v",
				driver.ErrUnsupported, h.DriverUUID, driver.UUID(d.properties11.DriverUUID))
		}
	}
	return checkFile(h.File, h.AllocationSize)
}

func (d *device) mayBeOwnDriver(id driver.UUID) bool {
	return id == driver.UUID{} || id == d.properties11.DriverUUID
}

func (m *memory) importFD(h driver.Handle) error {
	d := m.d
	sameDriver := h.API == apiName && h.DeviceUUID == d.info.UUID && d.mayBeOwnDriver(h.DriverUUID)
	if err := m.chooseImportType(h, sameDriver); err != nil {
		return err
	}
	if err := m.checkImportSize(); err != nil {
		return err
	}
	// What Vulkan made must import. For the rest a refusal means that there is no such route.
	refusal := driver.ErrUnsupported
	if h.Kind == driver.OpaqueFD && h.API != "cuda" {
		refusal = driver.ErrInvalid
	}
	err := lendFD(h.File, func(fd int32) error {
		r := m.allocateFrom(&vk.ImportMemoryFdInfoKHR{HandleType: m.handleType, Fd: fd})
		if err := checkImport(refusal, "vkAllocateMemory", r); err != nil {
			return fmt.Errorf("the driver refuses the descriptor as memory type %d: %w", m.typeIndex, err)
		}
		return nil
	})
	if err != nil || !sameDriver || d.memory.flags(m.typeIndex)&hostVisible == 0 {
		return err
	}
	return m.mapBytes()
}

func (m *memory) chooseImportType(h driver.Handle, sameDriver bool) error {
	d, allowed := m.d, anyType
	if h.Kind == driver.DMABuf {
		var out vk.MemoryFdPropertiesKHR
		r := d.vk.GetMemoryFdPropertiesKHR(d.handle, m.handleType, int32(h.File.Fd()), &out)
		if err := checkImport(driver.ErrUnsupported, "vkGetMemoryFdPropertiesKHR", r); err != nil {
			return err
		}
		allowed = out.MemoryTypeBits
	}
	switch {
	case sameDriver && d.memory.usable(h.MemoryType, allowed&m.requirements.MemoryTypeBits):
		m.typeIndex = h.MemoryType
		return nil
	case sameDriver && (h.Kind == driver.OpaqueFD || h.MemoryType >= d.memory.MemoryTypeCount):
		return fmt.Errorf("%w: memory type %d does not exist or cannot hold a buffer; %s has %d types, and allows %#x",
			driver.ErrInvalid, h.MemoryType, d.info.Name, d.memory.MemoryTypeCount, m.requirements.MemoryTypeBits)
	}
	return m.chooseType(foreignUse, allowed)
}

func (m *memory) checkImportSize() error {
	if m.requirements.Size > m.allocationSize {
		return fmt.Errorf("%w: a buffer of that size needs %d bytes of memory", driver.ErrUnsupported, m.requirements.Size)
	}
	return m.checkHeap()
}

// Register tries the pages as they are mapped. Which kinds a driver takes is
// not specified: NVIDIA's refuses files and read-only mappings.
func (d *device) Register(pages []byte, opts driver.ImportOptions) (driver.Memory, error) {
	if err := d.validation.err(); err != nil {
		return nil, err
	}
	if opts.ReadOnly && d.needsCare() {
		return nil, errReadOnlyPages
	}
	size := uint64(len(pages))
	m := &memory{
		d: d, origin: registered, handleType: vk.ExternalMemoryHandleTypeHostAllocationBitEXT,
		allocationSize: size, size: size, info: driver.MemoryInfo{Bytes: pages},
	}
	if _, err := m.build(size, m.importPages); err != nil {
		access := "writable"
		if opts.ReadOnly {
			access = "read-only"
		}
		return nil, fmt.Errorf("importing %d bytes of %s host pages: %w", size, access, err)
	}
	return m, nil
}

func (m *memory) importPages() error {
	d, first := m.d, &m.info.Bytes[0]
	if m.dedicated {
		return fmt.Errorf("%w: the driver wants a dedicated allocation, which host pages cannot be", driver.ErrUnsupported)
	}
	var out vk.MemoryHostPointerPropertiesEXT
	r := d.vk.GetMemoryHostPointerPropertiesEXT(d.handle, m.handleType, first, &out)
	if err := checkImport(driver.ErrUnsupported, "vkGetMemoryHostPointerPropertiesEXT", r); err != nil {
		return err
	}
	if err := m.chooseType(coherentUse, out.MemoryTypeBits); err != nil {
		return err
	}
	if err := m.checkImportSize(); err != nil {
		return err
	}
	r = m.allocateFrom(&vk.ImportMemoryHostPointerInfoEXT{HandleType: m.handleType, PHostPointer: first})
	return checkImport(driver.ErrUnsupported, "vkAllocateMemory", r)
}
