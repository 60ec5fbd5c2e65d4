package wire

import (
	"os"

	"github.com/gpuhost/gpuhost/internal/wire/pb"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// The functions in this file turn package driver's types into messages and
// back. They clean a peer's text; package check judges its numbers.

func retype[To, From ~string](in []From) []To {
	var out []To
	for _, s := range in {
		out = append(out, To(CleanText(string(s))))
	}
	return out
}

func uuid(b []byte) (u driver.UUID) {
	if len(b) == len(u) {
		u = driver.UUID(b)
	}
	return u
}

func dimToPB(d driver.Dim) *pb.Dim { return &pb.Dim{X: d.X, Y: d.Y, Z: d.Z} }

func dimFromPB(d *pb.Dim) driver.Dim { return driver.Dim{X: d.GetX(), Y: d.GetY(), Z: d.GetZ()} }

// InfoToPB converts a device's description.
func InfoToPB(d driver.DeviceInfo) *pb.DeviceInfo {
	return &pb.DeviceInfo{
		Name: CleanText(d.Name), Type: string(d.Type), Uuid: d.UUID[:],
		Pci: CleanText(d.PCI), TotalMemory: d.TotalMemory, Driver: CleanText(d.Driver),
	}
}

// InfoFromPB undoes InfoToPB.
func InfoFromPB(d *pb.DeviceInfo) driver.DeviceInfo {
	return driver.DeviceInfo{
		Name: CleanText(d.GetName()), Type: driver.DeviceType(CleanText(d.GetType())), UUID: uuid(d.GetUuid()),
		PCI: CleanText(d.GetPci()), TotalMemory: max(d.GetTotalMemory(), 0), Driver: CleanText(d.GetDriver()),
	}
}

// CapabilitiesToPB converts a device's capabilities.
func CapabilitiesToPB(c driver.Capabilities) *pb.Capabilities {
	return &pb.Capabilities{
		Granularity:        c.Granularity,
		MaxAllocation:      c.MaxAllocation,
		Fallbacks:          fallbacksToPB(c.Fallbacks),
		DeviceExports:      retype[string](c.DeviceExports),
		MappedExports:      retype[string](c.MappedExports),
		Imports:            retype[string](c.Imports),
		HostAlignment:      c.HostAlignment,
		PreferAsOwner:      c.PreferAsOwner,
		AdmitsPeers:        c.AdmitsPeers,
		Addresses:          c.Addresses,
		ReportsFreeMemory:  c.ReportsFreeMemory,
		CopiesOnCpu:        c.CopiesOnCPU,
		Regions:            c.Regions,
		NativeRegions:      c.NativeRegions,
		Images:             c.Images,
		KernelFormats:      retype[string](c.KernelFormats),
		BindAlignment:      c.BindAlignment,
		MaxBindSize:        c.MaxBindSize,
		MaxBlocks:          dimToPB(c.MaxBlocks),
		MaxThreads:         dimToPB(c.MaxThreads),
		Sequences:          c.Sequences,
		Timestamps:         c.Timestamps,
		ImportsSemaphores:  c.ImportsSemaphores,
		MakesSemaphores:    c.MakesSemaphores,
		ReadsSemaphores:    c.ReadsSemaphores,
		Semaphores:         c.Semaphores,
		Modules:            c.Modules,
		Globals:            c.Globals,
		Cooperative:        c.Cooperative,
		Clusters:           c.Clusters,
		AllArguments:       c.AllArguments,
		IndirectBlocks:     c.IndirectBlocks,
		Operations:         operationsToPB(c.Operations),
		OperationLibraries: c.OperationLibraries,
	}
}

// CapabilitiesFromPB undoes CapabilitiesToPB.
func CapabilitiesFromPB(c *pb.Capabilities) driver.Capabilities {
	return driver.Capabilities{
		Granularity:        c.GetGranularity(),
		MaxAllocation:      max(c.GetMaxAllocation(), 0),
		Fallbacks:          fallbacksFromPB(c.GetFallbacks()),
		DeviceExports:      retype[driver.HandleKind](c.GetDeviceExports()),
		MappedExports:      retype[driver.HandleKind](c.GetMappedExports()),
		Imports:            retype[driver.HandleKind](c.GetImports()),
		HostAlignment:      c.GetHostAlignment(),
		PreferAsOwner:      c.GetPreferAsOwner(),
		AdmitsPeers:        c.GetAdmitsPeers(),
		Addresses:          c.GetAddresses(),
		ReportsFreeMemory:  c.GetReportsFreeMemory(),
		CopiesOnCPU:        c.GetCopiesOnCpu(),
		Regions:            c.GetRegions(),
		NativeRegions:      c.GetNativeRegions(),
		Images:             c.GetImages(),
		KernelFormats:      retype[driver.KernelFormat](c.GetKernelFormats()),
		BindAlignment:      c.GetBindAlignment(),
		MaxBindSize:        c.GetMaxBindSize(),
		MaxBlocks:          dimFromPB(c.GetMaxBlocks()),
		MaxThreads:         dimFromPB(c.GetMaxThreads()),
		Sequences:          c.GetSequences(),
		Timestamps:         c.GetTimestamps(),
		ImportsSemaphores:  c.GetImportsSemaphores(),
		MakesSemaphores:    c.GetMakesSemaphores(),
		ReadsSemaphores:    c.GetReadsSemaphores(),
		Semaphores:         c.GetSemaphores(),
		Modules:            c.GetModules(),
		Globals:            c.GetGlobals(),
		Cooperative:        c.GetCooperative(),
		Clusters:           c.GetClusters(),
		AllArguments:       c.GetAllArguments(),
		IndirectBlocks:     c.GetIndirectBlocks(),
		Operations:         operationsFromPB(c.GetOperations()),
		OperationLibraries: c.GetOperationLibraries(),
	}
}

func fallbacksToPB(in []driver.Fallback) (out []*pb.Capabilities_Fallback) {
	for _, f := range in {
		out = append(out, &pb.Capabilities_Fallback{Lost: CleanText(f.Lost), Instead: CleanText(f.Instead), Reason: CleanText(f.Reason)})
	}
	return out
}

func fallbacksFromPB(in []*pb.Capabilities_Fallback) (out []driver.Fallback) {
	for _, f := range in {
		out = append(out, driver.Fallback{Lost: CleanText(f.GetLost()), Instead: CleanText(f.GetInstead()), Reason: CleanText(f.GetReason())})
	}
	return out
}

// HandleToPB converts all of a handle but its descriptor.
func HandleToPB(h driver.Handle) *pb.Handle {
	return &pb.Handle{
		Kind: string(h.Kind), AllocationSize: h.AllocationSize, Offset: h.Offset, Size: h.Size,
		Dedicated: h.Dedicated, MemoryType: h.MemoryType, Mappable: h.Mappable,
		Api: CleanText(h.API), DeviceUuid: h.DeviceUUID[:], DriverUuid: h.DriverUUID[:], Image: LayoutToPB(h.Image),
	}
}

// HandleFromPB undoes HandleToPB.
func HandleFromPB(h *pb.Handle, f *os.File) driver.Handle {
	return driver.Handle{
		File: f, Kind: driver.HandleKind(CleanText(h.GetKind())),
		AllocationSize: h.GetAllocationSize(), Offset: h.GetOffset(), Size: h.GetSize(),
		Dedicated: h.GetDedicated(), MemoryType: h.GetMemoryType(), Mappable: h.GetMappable(),
		API: CleanText(h.GetApi()), DeviceUUID: uuid(h.GetDeviceUuid()), DriverUUID: uuid(h.GetDriverUuid()),
		Image: LayoutFromPB(h.GetImage()),
	}
}
