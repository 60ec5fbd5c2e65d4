package backend

import (
	"fmt"

	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
	"github.com/gpuhost/gpuhost/sdk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// needsCare reports whether the driver may hide a failure until later, as Mesa's
// for hardware do. NVIDIA's own and those that run on a processor are known not to.
//
// Such a driver signals work that a reset has killed, and asks the kernel about
// resets only when it is told to wait. It may also accept read-only pages, and
// then fail every submission as it pins them for writing.
func (p *physicalDevice) needsCare() bool {
	return p.properties12.DriverID != vk.DriverIdNvidiaProprietary && p.info.Type != driver.CPU
}

// compressesShared reports whether the driver compresses what a buffer writes to exportable memory of a type.
// NVIDIA's does in a card's own memory, while a linear image there takes the stored bytes as they are.
//
// It leaves dedicated allocations and CUDA's alone. So the plugin's own are dedicated to their buffers,
// and hold images all the same: Vulkan forbids that, but this driver allows it.
func (p *physicalDevice) compressesShared(memoryType uint32) bool {
	return p.properties12.DriverID == vk.DriverIdNvidiaProprietary && p.memory.flags(memoryType)&deviceLocal != 0
}

// checkHoldsImages refuses memory in which an image might not show the buffer's bytes.
func (m *memory) checkHoldsImages() error {
	switch compresses := m.d.compressesShared(m.typeIndex); {
	case !compresses && m.dedicated:
		return fmt.Errorf("%w: the memory is a dedicated allocation, which can hold no image beside its buffer", driver.ErrUnsupported)
	case compresses && m.origin == imported && !m.dedicated && !m.fromCUDA:
		return fmt.Errorf("%w: this driver compresses shared device memory that is not a dedicated allocation, so an image there would not show its buffer's bytes",
			driver.ErrUnsupported)
	}
	return nil
}

var errReadOnlyPages = fmt.Errorf("%w: this driver may accept read-only pages and fail all work from then on", driver.ErrUnsupported)

// askAboutResets waits, for no time, for a value that the timeline has reached.
func (q *queue) askAboutResets() error {
	if !q.d.needsCare() {
		return nil
	}
	q.asked = vk.SemaphoreWaitInfo{SemaphoreCount: 1, PSemaphores: &q.timeline, PValues: &q.counter}
	return check("vkWaitSemaphores", q.d.vk.WaitSemaphores(q.d.handle, &q.asked, 0))
}

// outsiders is the queue family of whoever else uses the memory. The external
// one is only for the same driver on the same device, and a dma-buf can be anybody's.
func (m *memory) outsiders() uint32 {
	if m.handleType == vk.ExternalMemoryHandleTypeDmaBufBitEXT && m.d.extensions[vk.EXTQueueFamilyForeignExtensionName] {
		return vk.QueueFamilyForeignEXT
	}
	return vk.QueueFamilyExternal
}

// maxAllocation is 0 if no heap could hold a buffer that is too large.
func (p *physicalDevice) maxAllocation(granularity int64) int64 {
	if p.maxBufferSize >= p.memory.largestHeap() {
		return 0
	}
	return int64(roundDown(p.maxBufferSize, uint64(granularity)))
}

func (p *physicalDevice) checkBufferSize(size uint64) error {
	switch heap := p.memory.largestHeap(); {
	case size > max(heap, p.maxBufferSize):
		return fmt.Errorf("%w: the largest heap of %s has %d bytes", driver.ErrOutOfMemory, p.info.Name, heap)
	case size > p.maxBufferSize:
		return fmt.Errorf("%w: a buffer on %s holds at most %d bytes, however much memory is free", driver.ErrUnsupported, p.info.Name, p.maxBufferSize)
	}
	return nil
}

// probe finds what the device makes of the host's pages, and lists what it does without.
func (d *device) probe() error {
	d.probed.HostAlignment = int64(d.hostAlignment)
	err := sdk.ProbeHostPages(d, &d.probed)
	note := func(lost, instead, reason string) {
		d.probed.Fallbacks = append(d.probed.Fallbacks, driver.Fallback{Lost: lost, Instead: instead, Reason: reason})
	}
	switch {
	case d.hostAlignment == 0:
		note("host pages", "copies through mapped memory", "the driver lacks "+vk.EXTExternalMemoryHostExtensionName)
	case d.probed.HostAlignment > 0 && d.needsCare():
		note("read-only host pages", "copies through mapped memory", errReadOnlyPages.Error())
	}
	if d.extensions[vk.EXTExternalMemoryDmaBufExtensionName] && !d.extensions[vk.EXTQueueFamilyForeignExtensionName] {
		note("handing dma-bufs to other drivers", "the external queue family", "the driver lacks "+vk.EXTQueueFamilyForeignExtensionName)
	}
	return err
}
