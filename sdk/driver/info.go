package driver

import (
	"encoding/hex"
	"fmt"
	"strings"
)

// UUID identifies a physical device or a driver build. The zero value is
// "unknown" and matches nothing.
type UUID [16]byte

// String returns the usual 8-4-4-4-12 form.
func (u UUID) String() string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:])
}

// MarshalText returns the form that String gives.
func (u UUID) MarshalText() ([]byte, error) { return []byte(u.String()), nil }

// UnmarshalText reads 32 hexadecimal digits, with or without dashes.
func (u *UUID) UnmarshalText(text []byte) error {
	raw, err := hex.DecodeString(strings.ReplaceAll(string(text), "-", ""))
	if err != nil || len(raw) != len(u) {
		return fmt.Errorf("%w: %q is not a UUID", ErrInvalid, text)
	}
	copy(u[:], raw)
	return nil
}

// DeviceType says what kind of processor a device is.
type DeviceType string

// The device types.
const (
	CPU DeviceType = "cpu"
	GPU DeviceType = "gpu"
	NPU DeviceType = "npu"
)

// DeviceInfo is what is known of a device before it is opened.
type DeviceInfo struct {
	Name        string
	Type        DeviceType
	UUID        UUID   // equal across APIs for one physical device
	PCI         string // "0000:03:00.0" in lower case, or empty
	TotalMemory int64  // bytes; 0 if unknown
	Driver      string // the driver's name and version, for people
}

// Fallback is a feature of the driver that failed when it was tried, or that is
// known to be broken. Its fields are for people.
type Fallback struct {
	Lost    string // the feature, as in "host pages"
	Instead string // how the device does without it
	Reason  string
}

// Capabilities says what an open device can do. The zero value describes a
// minimal device. The SDK refuses to open a device that claims something
// without implementing the interface named beside it.
type Capabilities struct {
	// Granularity is what allocation sizes are rounded up to. 0 means 1.
	Granularity int64
	// MaxAllocation limits one allocation or import, however much memory is free.
	// 0 means no limit.
	MaxAllocation int64
	// Fallbacks tell what the driver offers and the device does without.
	Fallbacks []Fallback

	// DeviceExports and MappedExports are the handle kinds, best first, that
	// each memory kind can be allocated for ([Exporter]).
	DeviceExports, MappedExports []HandleKind
	// Imports are the kinds that [Importer] takes: [OpaqueFD], [DMABuf] or both.
	Imports []HandleKind
	// HostAlignment is what [Registrar] needs of an address and a length, or 0
	// if the device cannot use host pages.
	HostAlignment int64
	// PreferAsOwner says that other APIs are specified to import this device's
	// exports, so that shared memory is best allocated here.
	PreferAsOwner bool
	// AdmitsPeers says that one allocation can serve several devices of this
	// backend ([Admitter]).
	AdmitsPeers bool
	// Addresses says that every [MemoryInfo] has a device address.
	Addresses bool
	// ReportsFreeMemory claims [MemoryReporter].
	ReportsFreeMemory bool
	// CopiesOnCPU says that the host's processor does the copies and fills.
	CopiesOnCPU bool
	// Regions says that the plugin copies 2-D and 3-D regions. The SDK sets it.
	Regions bool
	// NativeRegions claims [RegionQueue]. Without it the SDK copies row by row.
	NativeRegions bool
	// Images says that the device is an [Imager]. The SDK sets it.
	Images bool

	// KernelFormats are the formats that [KernelLoader] takes now: a source
	// format is listed only if its compiler is present. The queues implement
	// [LaunchQueue].
	KernelFormats []KernelFormat
	// Modules says that the device is a [ModuleLoader]. The SDK sets it.
	Modules bool
	// Globals says that its modules implement [Globals].
	Globals bool
	// Cooperative and Clusters say that those [KernelOptions] work.
	Cooperative, Clusters bool
	// AllArguments says that launches take the types from [ArgBool] to [ArgBytes].
	AllArguments bool
	// IndirectBlocks says that they take [ArgBlocks].
	IndirectBlocks bool
	// BindAlignment is what a buffer argument's offset must be a multiple of:
	// a power of two up to 256. 0 means 1.
	BindAlignment int64
	// MaxBindSize limits a buffer argument's size. 0 means no limit.
	MaxBindSize int64
	// MaxBlocks and MaxThreads limit each dimension of a [Grid]. 0 means no limit.
	MaxBlocks, MaxThreads Dim

	// Operations are those that [Planner] has by name, and those that it would
	// have if something were installed.
	Operations []OperationInfo
	// OperationLibraries says that it takes an [OperationRequest.Library].
	OperationLibraries bool

	// Sequences claims [Recorder] and [ReplayQueue]. Without it the SDK replays
	// a sequence command by command.
	Sequences bool
	// Timestamps claims [TimedQueue]. Without it the SDK lets the queue run dry
	// and reads the host's clock.
	Timestamps bool
	// ImportsSemaphores claims [SemaphoreImporter] and [SemaphoreQueue].
	ImportsSemaphores bool
	// MakesSemaphores claims [SemaphoreMaker].
	MakesSemaphores bool
	// ReadsSemaphores says that the imported ones are [SemaphoreReader]s.
	ReadsSemaphores bool
	// Semaphores says that streams can wait for and signal the semaphores that
	// other programs share. The SDK sets it, and needs nothing of the backend.
	Semaphores bool
}
