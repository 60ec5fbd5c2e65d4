package backend

import (
	"fmt"

	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// origin says who else may hold a memory's bytes.
type origin uint8

const (
	private    origin = iota
	exported          // allocated here for export
	imported          // from a descriptor
	registered        // from pages of the host
)

// memory is one VkDeviceMemory and one VkBuffer that covers it.
type memory struct {
	d      *device
	origin origin
	info   driver.MemoryInfo

	buffer       vk.Buffer
	bufferSize   uint64
	requirements vk.MemoryRequirements
	handleType   uint32
	dedicated    bool
	fromCUDA     bool

	allocation     vk.DeviceMemory
	allocationSize uint64
	typeIndex      uint32

	base, size uint64 // the part of the buffer that the SDK sees
}

func (d *device) Alloc(req driver.AllocRequest) (driver.Memory, error) {
	if err := d.validation.err(); err != nil {
		return nil, err
	}
	use := deviceUse
	switch {
	case req.Kind == driver.MappedMemory && req.Coherent:
		use = coherentUse
	case req.Kind == driver.MappedMemory:
		use = mappedUse
	}
	m, err := d.allocate(uint64(req.Size), use, handleTypes[req.Export])
	if err != nil {
		return nil, fmt.Errorf("allocating %d bytes of %s memory: %w", req.Size, use.name, err)
	}
	return m, nil
}

func (d *device) allocate(size uint64, use memoryUse, export uint32) (*memory, error) {
	m := &memory{d: d, handleType: export, size: size}
	if export != 0 {
		m.origin = exported
		m.dedicated = d.externalFeatures(export)&vk.ExternalMemoryFeatureDedicatedOnlyBit != 0
	}
	return m.build(size, func() error {
		if err := m.chooseType(use, anyType); err != nil {
			return err
		}
		var source vk.Struct
		if export != 0 {
			source = &vk.ExportMemoryAllocateInfo{HandleTypes: export}
			m.dedicated = m.dedicated || d.compressesShared(m.typeIndex)
		}
		m.allocationSize = m.requirements.Size
		if err := m.checkHeap(); err != nil {
			return err
		}
		if err := checkFD("vkAllocateMemory", m.allocateFrom(source)); err != nil || use.need&hostVisible == 0 {
			return err
		}
		return m.mapBytes()
	})
}

// build makes the buffer, has back give it memory, and binds the two. After
// an error nothing is left.
func (m *memory) build(bufferSize uint64, back func() error) (*memory, error) {
	err := m.createBuffer(bufferSize)
	if err == nil {
		err = back()
	}
	if err == nil {
		err = check("vkBindBufferMemory", m.d.vk.BindBufferMemory(m.d.handle, m.buffer, m.allocation, 0))
	}
	if err != nil {
		m.destroy()
		return nil, err
	}
	if m.d.hasAddresses() {
		m.info.Address = m.d.vk.GetBufferDeviceAddress(m.d.handle, &vk.BufferDeviceAddressInfo{Buffer: m.buffer}) + m.base
	}
	return m, nil
}

func (d *device) bufferUsage() uint32 {
	usage := uint32(vk.BufferUsageTransferSrcBit | vk.BufferUsageTransferDstBit |
		vk.BufferUsageStorageBufferBit | vk.BufferUsageUniformBufferBit | vk.BufferUsageIndirectBufferBit)
	if d.hasAddresses() {
		usage |= vk.BufferUsageShaderDeviceAddressBit
	}
	return usage
}

func (m *memory) createBuffer(size uint64) error {
	d := m.d
	if err := d.checkBufferSize(size); err != nil {
		return err
	}
	info := &vk.BufferCreateInfo{Size: size, Usage: d.bufferUsage()}
	if d.transfer != nil {
		info.SharingMode = vk.SharingModeConcurrent
		info.QueueFamilyIndexCount, info.PQueueFamilyIndices = 2, vk.First([]uint32{d.compute.index, d.transfer.index})
	}
	extendIf(m.handleType != 0, info, &vk.ExternalMemoryBufferCreateInfo{HandleTypes: m.handleType})
	var buffer vk.Buffer
	if err := check("vkCreateBuffer", d.vk.CreateBuffer(d.handle, info, &buffer)); err != nil {
		return err
	}
	var (
		all       vk.MemoryRequirements2
		dedicated vk.MemoryDedicatedRequirements
	)
	vk.Extend(&all, &dedicated)
	d.vk.GetBufferMemoryRequirements2(d.handle, &vk.BufferMemoryRequirementsInfo2{Buffer: buffer}, &all)
	m.buffer, m.bufferSize, m.requirements = buffer, size, all.MemoryRequirements
	m.dedicated = m.dedicated || dedicated.RequiresDedicatedAllocation != 0
	return nil
}

func (m *memory) chooseType(use memoryUse, allowed uint32) error {
	index, ok := m.d.memory.choose(use, allowed&m.requirements.MemoryTypeBits)
	if !ok {
		return fmt.Errorf("%w: no %s memory type is among those that the buffer (%#x) and its source (%#x) allow",
			driver.ErrUnsupported, use.name, m.requirements.MemoryTypeBits, allowed)
	}
	m.typeIndex = index
	return nil
}

func (m *memory) checkHeap() error {
	if limit := m.d.memory.heapSize(m.typeIndex); m.allocationSize > limit {
		return fmt.Errorf("%w: the whole heap has %d bytes", driver.ErrOutOfMemory, limit)
	}
	return nil
}

// allocateFrom calls vkAllocateMemory, with an export or import struct if there is one.
func (m *memory) allocateFrom(source vk.Struct) vk.Result {
	info := &vk.MemoryAllocateInfo{AllocationSize: m.allocationSize, MemoryTypeIndex: m.typeIndex}
	extendIf(source != nil, info, source)
	extendIf(m.dedicated, info, &vk.MemoryDedicatedAllocateInfo{Buffer: m.buffer})
	extendIf(m.d.hasAddresses(), info, &vk.MemoryAllocateFlagsInfo{Flags: vk.MemoryAllocateDeviceAddressBit})
	var allocation vk.DeviceMemory
	r := m.d.allocateMemory(info, &allocation)
	if r == vk.Success {
		m.allocation = allocation
	}
	return r
}

func (m *memory) mapBytes() error {
	var first *byte
	if err := checkFD("vkMapMemory", m.d.vk.MapMemory(m.d.handle, m.allocation, 0, vk.WholeSize, 0, &first)); err != nil {
		return err
	}
	m.info.Bytes = vk.Bytes(first, m.base+m.size)[m.base:]
	m.info.NonCoherent = m.d.memory.flags(m.typeIndex)&hostCoherent == 0
	return nil
}

func (m *memory) Info() driver.MemoryInfo { return m.info }

func (m *memory) Free() error {
	m.destroy()
	return nil
}

func (m *memory) destroy() {
	m.d.vk.DestroyBuffer(m.d.handle, m.buffer)
	m.d.vk.FreeMemory(m.d.handle, m.allocation)
}

func (m *memory) Flush(offset, size int64) error {
	return check("vkFlushMappedMemoryRanges", m.d.vk.FlushMappedMemoryRanges(m.d.handle, m.cacheLines(offset, size)))
}

func (m *memory) Invalidate(offset, size int64) error {
	return check("vkInvalidateMappedMemoryRanges", m.d.vk.InvalidateMappedMemoryRanges(m.d.handle, m.cacheLines(offset, size)))
}

// cacheLines widens a range to whole atoms, or to the allocation's end.
func (m *memory) cacheLines(offset, size int64) []vk.MappedMemoryRange {
	atom := m.d.properties.Limits.NonCoherentAtomSize
	start := m.base + uint64(offset)
	from, to := roundDown(start, atom), min(roundUp(start+uint64(size), atom), m.allocationSize)
	return []vk.MappedMemoryRange{{Memory: m.allocation, Offset: from, Size: to - from}}
}

func roundDown(n, step uint64) uint64 { return n - n%step }

func roundUp(n, step uint64) uint64 { return roundDown(n+step-1, step) }
