package backend

import (
	"errors"

	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// device is an open device.
type device struct {
	*physicalDevice
	vk         *vk.Commands
	instance   vk.Instance
	handle     vk.Device
	features   *features
	validation *validation

	compute   *family
	transfer  *family // nil without a transfer-only family
	scheduler scheduler
	clock     clock
	encoders  int // how many threads may encode one backlog

	probed   driver.Capabilities // only HostAlignment and Fallbacks
	reserve  reserve
	patterns *memory // the source of the ends of unaligned fills
	absent   span    // what a binding with no buffer gets
	nothing  memory  // what the span of a sampler is of
	samplers samplers

	products     []vk.CooperativeMatrixPropertiesKHR // of fixed sizes
	matrixShapes []matrixShape
}

func (d *device) open() error {
	d.features, d.encoders = d.readFeatures(), spareEncoders
	d.chooseFamilies()
	queues := d.queueRequests()
	info := &vk.DeviceCreateInfo{QueueCreateInfoCount: uint32(len(queues)), PQueueCreateInfos: vk.First(queues)}
	info.PpEnabledExtensionNames, info.EnabledExtensionCount = vk.CStrings(d.usedExtensions())
	vk.Extend(info, &d.features.all)
	if err := checkFD("vkCreateDevice", d.vk.CreateDevice(d.physical, info, &d.handle)); err != nil {
		return err
	}
	d.vk = d.vk.ForDevice(d.handle)
	d.clock.period, d.clock.bits = float64(d.properties.Limits.TimestampPeriod), d.compute.stampBits
	d.reserve.mu.Lock()
	d.fillReserveLocked()
	d.reserve.mu.Unlock()
	err := d.openQueues()
	if err == nil {
		err = errors.Join(d.makePatterns(), d.makeAbsent(), d.readMatrixShapes(), d.probe())
	}
	if err != nil {
		return errors.Join(err, d.Close())
	}
	return nil
}

func (d *device) Close() error {
	err := check("vkDeviceWaitIdle", d.vk.DeviceWaitIdle(d.handle))
	for _, h := range d.scheduler.queues {
		d.vk.DestroyFence(d.handle, h.probe)
	}
	d.samplers.destroy(d)
	if d.patterns != nil {
		d.patterns.destroy()
	}
	if d.absent.memory != nil {
		d.absent.memory.destroy()
	}
	d.reserve.mu.Lock()
	d.freeReserveLocked()
	d.reserve.mu.Unlock()
	d.vk.DestroyDevice(d.handle)
	return errors.Join(err, d.validation.err())
}

func (d *device) hasAddresses() bool { return d.features.v12.BufferDeviceAddress != 0 }

func (d *device) Capabilities() driver.Capabilities {
	limits := &d.properties.Limits
	imports, exports := d.semaphoreSharing()
	return driver.Capabilities{
		Granularity:        d.granularity(),
		MaxAllocation:      d.maxAllocation(d.granularity()),
		Fallbacks:          d.probed.Fallbacks,
		DeviceExports:      d.exportKinds(deviceUse),
		MappedExports:      d.exportKinds(coherentUse),
		Imports:            d.handleKinds(vk.ExternalMemoryFeatureImportableBit),
		HostAlignment:      d.probed.HostAlignment,
		PreferAsOwner:      true,
		Addresses:          d.hasAddresses(),
		ReportsFreeMemory:  d.extensions[vk.EXTMemoryBudgetExtensionName],
		CopiesOnCPU:        d.info.Type == driver.CPU,
		KernelFormats:      kernelFormats(),
		NativeRegions:      true,
		AllArguments:       true,
		IndirectBlocks:     true,
		BindAlignment:      int64(limits.MinStorageBufferOffsetAlignment),
		MaxBindSize:        int64(limits.MaxStorageBufferRange),
		MaxBlocks:          toDim(limits.MaxComputeWorkGroupCount),
		MaxThreads:         toDim(limits.MaxComputeWorkGroupSize),
		Sequences:          true,
		Operations:         d.operations(),
		OperationLibraries: true,
		// lavapipe waits for the whole device before it returns a query's result,
		// and a CPU device has no better clock than the SDK's.
		Timestamps:        d.compute.stampBits > 0 && d.features.v12.HostQueryReset != 0 && d.info.Type != driver.CPU,
		ImportsSemaphores: imports,
		MakesSemaphores:   exports,
		ReadsSemaphores:   imports,
	}
}

func toDim(v [3]uint32) driver.Dim { return driver.Dim{X: v[0], Y: v[1], Z: v[2]} }

func (d *device) granularity() int64 {
	if d.properties.VendorID == vendorNVIDIA {
		return 2 << 20 // CUDA maps imported memory only in such steps
	}
	return 4096
}

func (d *device) FreeMemory() (int64, error) {
	var (
		all    vk.PhysicalDeviceMemoryProperties2
		budget vk.PhysicalDeviceMemoryBudgetPropertiesEXT
	)
	vk.Extend(&all, &budget)
	d.vk.GetPhysicalDeviceMemoryProperties2(d.physical, &all)
	heap := d.memory.deviceHeap()
	return max(0, int64(budget.HeapBudget[heap])-int64(budget.HeapUsage[heap])), nil
}
