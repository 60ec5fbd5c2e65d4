package cudalike

import "structs"

// The constants and structures of cuda.h that the engine uses. HIP's are the
// same, apart from the device attributes. Tests hold them against both headers.

type result int32

const (
	success              result = 0
	invalidValue         result = 1
	outOfMemory          result = 2
	deinitialized        result = 4
	invalidConfiguration result = 9  // HIP only
	invalidPitch         result = 12 // HIP only
	stubLibrary          result = 34
	noDevice             result = 100
	invalidDevice        result = 101
	eccUncorrectable     result = 214
	nvlinkUncorrectable  result = 220
	contained            result = 226
	notFound             result = 500
	notReady             result = 600
	illegalAddress       result = 700
	launchOutOfResources result = 701
	launchTimeout        result = 702
	contextDestroyed     result = 709
	assertion            result = 710
	stackError           result = 714
	illegalInstruction   result = 715
	misalignedAddress    result = 716
	invalidAddressSpace  result = 717
	invalidPC            result = 718
	launchFailed         result = 719
	cooperativeTooLarge  result = 720
	tensorMemoryLeak     result = 721
	notSupported         result = 801
	mpsClientTerminated  result = 810
	externalDevice       result = 911
	invalidClusterSize   result = 912
)

// Device attributes. Those of Y and Z follow that of X.
const (
	attrMaxThreadsX      = 2
	attrMaxBlocksX       = 5
	attrMaxShared        = 8
	attrWarpSize         = 10
	attrMultiprocessors  = 16
	attrMajor            = 75
	attrMinor            = 76
	attrCooperative      = 95
	attrMaxSharedOptIn   = 97
	attrHostRegister     = 99
	attrVirtualMemory    = 102
	attrExportsFDs       = 103
	attrReadOnlyRegister = 113
	attrTimelines        = 114
	attrClusters         = 120
	attrStreamWrites     = 122
)

const (
	functionMaxThreads    = 0
	functionStaticShared  = 1
	functionDynamicShared = 8
	functionNeedsCluster  = 10
	functionClusterX      = 11 // Those of Y and Z follow.
	functionLargeClusters = 14
	launchCooperative     = 2
	launchCluster         = 4
	jitErrorLog           = 5
	jitErrorLogSize       = 6

	streamNonBlocking = 1
	captureRelaxed    = 2
	eventNoTiming     = 2
	copyAnyDirection  = 4
	memoryDevice      = 2
	memoryUnified     = 4

	hostAllocMapped   = 2
	registerMapped    = 2
	registerReadOnly  = 8
	allocationPinned  = 1
	handlePOSIXFD     = 1
	locationDevice    = 1
	accessRead        = 1
	accessReadWrite   = 3
	granularityLeast  = 0
	externalOpaqueFD  = 1
	externalDedicated = 1
	semaphoreTimeline = 9
)

type location struct {
	_        structs.HostLayout
	kind, id int32
}

type allocationProperties struct {
	_           structs.HostLayout
	kind        int32
	handleTypes int32
	location    location
	_           [2]uint64
}

type accessDesc struct {
	_        structs.HostLayout
	location location
	flags    int32
}

type externalMemoryDesc struct {
	_     structs.HostLayout
	kind  int32
	_     int32
	fd    int32
	_     [3]int32
	size  uint64
	flags uint32
	_     [16]uint32
}

type externalBufferDesc struct {
	_    structs.HostLayout
	_    uint64
	size uint64
	_    [17]uint32
}

type semaphoreDesc struct {
	_    structs.HostLayout
	kind int32
	_    int32
	fd   int32
	_    [21]int32
}

// semaphoreParams serves both a wait and a signal.
type semaphoreParams struct {
	_     structs.HostLayout
	value uint64
	_     [17]uint64
}

type launchNode struct {
	_ structs.HostLayout
	launchShape
	params uintptr
	_      [3]uintptr
}

type launchShape struct {
	_               structs.HostLayout
	function        uintptr
	blocks, threads [3]uint32
	sharedBytes     uint32
}

type launchConfig struct {
	_                  structs.HostLayout
	blocks, threads    [3]uint32
	sharedBytes        uint32
	stream, attributes uintptr
	count              uint32
}

type launchAttribute struct {
	_     structs.HostLayout
	id    int32
	_     int32
	value [3]uint32 // a flag, or a size in three dimensions
	_     [13]uint32
}

type fillNode struct {
	_                  structs.HostLayout
	address, pitch     uintptr
	value, elementSize uint32
	width, height      uintptr
}

type copyNode struct {
	_                    structs.HostLayout
	src, dst             copySide
	width, height, depth uintptr
}

type copySide struct {
	_             structs.HostLayout
	_             [4]uintptr
	kind          int32
	_             uintptr
	address       uintptr
	_             [2]uintptr
	pitch, height uintptr
}
