package core

import "github.com/gpuhost/gpuhost/sdk/driver"

// Types that applications and backends share. Package driver documents their fields.
type (
	// DeviceInfo names and identifies a device.
	DeviceInfo = driver.DeviceInfo
	// Capabilities says what a device can do.
	Capabilities = driver.Capabilities
	// Fallback tells what a device does without, and why.
	Fallback = driver.Fallback
	// UUID identifies a physical device or a driver build.
	UUID = driver.UUID
	// MemoryKind says what backs a buffer.
	MemoryKind = driver.MemoryKind
	// Handle is a descriptor of memory and what an importer must know about it.
	Handle = driver.Handle
	// HandleKind says what a Handle's descriptor is.
	HandleKind = driver.HandleKind
	// Access says whether memory is read, written or both.
	Access = driver.Access
	// Grid is the shape of a launch. Y and Z of 0 mean 1.
	Grid = driver.Grid
	// ModuleSource is code for [Device.LoadModule], with all that its compiler
	// is told. Relative folders are taken from the working directory.
	ModuleSource = driver.ModuleSource
	// KernelOptions configure [Module.Kernel].
	KernelOptions = driver.KernelOptions
	// OperationInfo describes one of a device's operations.
	OperationInfo = driver.OperationInfo
	// Dim is a size in three dimensions.
	Dim = driver.Dim
)

// The memory kinds.
const (
	DeviceMemory   = driver.DeviceMemory   // the device's fastest memory
	MappedMemory   = driver.MappedMemory   // the driver's own host-visible memory
	HostMemory     = driver.HostMemory     // pinned pages that the host reaches directly
	ImportedMemory = driver.ImportedMemory // from Device.Import or Device.MapFile
)

// The handle kinds.
const (
	OpaqueFD  = driver.OpaqueFD  // for drivers of the same physical device
	DMABuf    = driver.DMABuf    // a Linux dma-buf
	HostPages = driver.HostPages // a memfd or a regular file
)

// The kinds of access. Write alone promises to overwrite every byte.
const (
	Read      = driver.Read
	Write     = driver.Write
	ReadWrite = driver.ReadWrite
)

// Route says how a device or the host reaches a buffer's bytes.
type Route string

// The routes. Only RouteStaged involves a copy.
const (
	RouteLocal     Route = "local"      // the device allocated the memory
	RouteAdmitted  Route = "admitted"   // a device of the same backend allocated it for both
	RouteOpaqueFD  Route = "opaque-fd"  // imported from an opaque descriptor
	RouteDMABuf    Route = "dma-buf"    // imported from a dma-buf
	RouteHostPages Route = "host-pages" // the device uses shared pages of the host
	RouteDirect    Route = "direct"     // the host maps the memory
	RouteStaged    Route = "staged"     // bytes are copied through pinned memory
)
