package conformance

import (
	"regexp"
	"slices"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

func deviceCases() []testCase {
	return []testCase{
		{"device/info", "A device has a name and a type, and a UUID if it deals in opaque descriptors or semaphores.", deviceInfo},
		{"device/stable", "Every process of a plugin lists the same devices in the same order.", deviceStable},
		{"device/free-memory", "The figure for free memory is positive and at most the total.", deviceFreeMemory},
		{"device/max-allocation", "An allocation above MaxAllocation that the device has room for gives ErrUnsupported.", aboveLimit},
	}
}

var pciAddress = regexp.MustCompile(`^[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)

func deviceInfo(c *check) {
	info := c.dev.Info()
	expect(info.Name != "", "the name is empty")
	expect(slices.Contains([]driver.DeviceType{driver.CPU, driver.GPU, driver.NPU}, info.Type), "the type is %q", info.Type)
	expect(info.PCI == "" || pciAddress.MatchString(info.PCI), "the PCI address %q is not of the form 0000:03:00.0", info.PCI)
	opaque := slices.Contains(slices.Concat(c.caps.Imports, c.caps.DeviceExports, c.caps.MappedExports), core.OpaqueFD)
	if opaque || c.caps.MakesSemaphores || c.caps.ImportsSemaphores {
		expect(info.UUID != core.UUID{}, "the UUID is zero, which matches no device")
	}
}

func deviceStable(c *check) {
	first, second := c.status(c.dev).Devices, c.status(c.twin()).Devices
	equal := slices.EqualFunc(first, second, func(a, b core.DeviceInfo) bool {
		return a.Name == b.Name && a.Type == b.Type && a.UUID == b.UUID && a.PCI == b.PCI
	})
	expect(equal, "one process lists %+v and another %+v", first, second)
}

func deviceFreeMemory(c *check) {
	free, err := c.dev.FreeMemory(c.ctx)
	if !c.caps.ReportsFreeMemory {
		refused(err, core.ErrUnsupported, "asking for free memory")
	}
	need(c.caps.ReportsFreeMemory, "ReportsFreeMemory")
	succeed(err)
	total := c.dev.Info().TotalMemory
	expect(free > 0 && (total == 0 || free <= total), "%d of %d bytes are said to be free", free, total)
}

func aboveLimit(c *check) {
	limit := c.caps.MaxAllocation
	need(limit > 0 && limit+c.caps.Granularity <= c.dev.Info().TotalMemory, "MaxAllocation, below the device's memory")
	b, err := c.dev.Alloc(c.ctx, limit+1, core.AllocOptions{})
	if err == nil {
		keep(c, b)
	}
	refused(err, core.ErrUnsupported, "allocating more than MaxAllocation")
}
