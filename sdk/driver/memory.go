package driver

import "os"

// MemoryKind says what backs a buffer.
type MemoryKind string

// The memory kinds. A backend allocates the first two; the host makes the others.
const (
	// DeviceMemory is the device's fastest memory.
	DeviceMemory MemoryKind = "device"
	// MappedMemory is the driver's own host-visible memory.
	MappedMemory MemoryKind = "mapped"
	// HostMemory is shared pages of the host, pinned by each device that uses them.
	HostMemory MemoryKind = "host"
	// ImportedMemory comes from a descriptor or a file that the caller brought.
	ImportedMemory MemoryKind = "external"
)

// HandleKind says what a memory descriptor is.
type HandleKind string

// The handle kinds.
const (
	// OpaqueFD is understood only by drivers of the same physical device.
	OpaqueFD HandleKind = "opaque-fd"
	// DMABuf is a Linux dma-buf.
	DMABuf HandleKind = "dma-buf"
	// HostPages is a memfd or a regular file. One that a backend exports must
	// be a memfd sealed against shrinking.
	HostPages HandleKind = "host-pages"
)

// Handle is memory as it crosses between processes: a descriptor, and what an
// importer must know about it.
type Handle struct {
	File *os.File
	Kind HandleKind

	// AllocationSize is the size of all that File exposes, as the exporter allocated it.
	AllocationSize int64
	// Offset and Size are the range of the allocation that is meant.
	Offset, Size int64

	// Dedicated says that the exporter made a dedicated allocation.
	Dedicated bool
	// MemoryType is the exporter's Vulkan memory type index, if API is "vulkan".
	MemoryType uint32
	// Mappable says that mmap of File gives the bytes. HostPages implies it.
	Mappable bool

	// API names what allocated the memory: "vulkan", "cuda", "hip" and so on.
	API string
	// DeviceUUID and DriverUUID identify the exporter, where it knows them.
	DeviceUUID, DriverUUID UUID

	// Image is the layout of the image that starts at Offset, or zero if the range is just bytes.
	Image ImageLayout
}

// AllocRequest describes an allocation.
type AllocRequest struct {
	Size int64      // positive, and a multiple of Capabilities.Granularity
	Kind MemoryKind // DeviceMemory or MappedMemory
	// Coherent demands mapped memory that needs no cache control. Without it
	// the backend chooses.
	Coherent bool
	// Export is the kind that the memory will be exported as, one of those
	// claimed for Kind, or empty.
	Export HandleKind
	// Peers are other devices of this backend that will admit the memory.
	Peers []Device
}

// Memory is an allocation, an import or a registration, as one device sees it.
type Memory interface {
	// Info describes the memory. It is called once.
	Info() MemoryInfo

	// Free releases the memory. It is never retried: after an error the host
	// counts the memory as still in use.
	Free() error
}

// MemoryInfo describes a [Memory].
type MemoryInfo struct {
	// Address is the device address of the first byte, with [Capabilities.Addresses].
	Address uint64
	// Bytes is the memory as this process can reach it, or nil. [MappedMemory]
	// must have it, also when it is imported again.
	Bytes []byte
	// NonCoherent says that Bytes needs [CacheControl].
	NonCoherent bool
	// Zeroed says that a new allocation already reads as zeros.
	Zeroed bool
	// FreesLate says that the memory is a [LateFreer].
	FreesLate bool
}

// Range is some bytes of a [Memory], at any alignment.
type Range struct {
	Memory       Memory
	Offset, Size int64
}

// Exporter is a [Memory] that was allocated with [AllocRequest.Export].
type Exporter interface {
	// Export returns a new descriptor that keeps the bytes alive after this
	// process has died. Size is the requested size. It is called once.
	Export() (Handle, error)
}

// CacheControl is a [Memory] that is [MemoryInfo.NonCoherent]. Ranges have any
// alignment; the backend widens them to whole cache lines of up to 256 bytes.
type CacheControl interface {
	// Flush makes what the processor wrote visible to the device.
	Flush(offset, size int64) error
	// Invalidate makes what the device wrote visible to the processor.
	Invalidate(offset, size int64) error
}

// LateFreer is a [Memory] that its driver can release only once other work has
// finished. On its own, its Free may put the release off and return nil.
type LateFreer interface {
	// StartFree begins the release without waiting for work, and reports whether
	// it was put off. Free follows, waits for the release and returns its error.
	StartFree() (putOff bool)
}

// ImportOptions apply to an import or a registration.
type ImportOptions struct {
	// ReadOnly says that nothing will write to the memory. The backend has the
	// driver enforce that where it can.
	ReadOnly bool
	// Address is the device address that the memory had before a restart, or
	// 0. The backend keeps it where the driver allows.
	Address uint64
	// Own says that this device allocated the memory, in another process. A
	// backend that does its own accounting counts it as allocated.
	Own bool
}

// Importer is a [Device] that claims [Capabilities.Imports].
type Importer interface {
	// Import returns memory whose first byte is at h.Offset and which has at
	// least h.Size bytes. The handle's numbers are consistent, and the device
	// UUID of an opaque one is this device's; the descriptor may be anything.
	Import(h Handle, opts ImportOptions) (Memory, error)
}

// Registrar is a [Device] that claims [Capabilities.HostAlignment].
type Registrar interface {
	// Register makes a shared mapping usable by the device, with no copy. The
	// SDK owns the mapping, which is aligned and outlives the Memory.
	Register(pages []byte, opts ImportOptions) (Memory, error)
}

// Admitter is a [Device] that claims [Capabilities.AdmitsPeers].
type Admitter interface {
	// Admit returns this device's view of memory that another device allocated
	// with this one among [AllocRequest.Peers]. The view is freed first.
	Admit(Memory) (Memory, error)
}
