package backend

import (
	"errors"
	"os"
	"sync"
	"time"

	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

const semaphoreHandleType = vk.ExternalSemaphoreHandleTypeOpaqueFdBit

// semaphore is a timeline semaphore that other processes share.
type semaphore struct {
	d         *device
	handle    vk.Semaphore
	releaseMu sync.Mutex // held from reading the value to raising it
}

func timelineType() vk.Struct {
	return &vk.SemaphoreTypeCreateInfo{SemaphoreType: vk.SemaphoreTypeTimeline}
}

func (d *device) semaphoreSharing() (imports, exports bool) {
	if !d.extensions[vk.KHRExternalSemaphoreFdExtensionName] {
		return false, false
	}
	var out vk.ExternalSemaphoreProperties
	info := &vk.PhysicalDeviceExternalSemaphoreInfo{HandleType: semaphoreHandleType}
	vk.Extend(info, timelineType())
	d.vk.GetPhysicalDeviceExternalSemaphoreProperties(d.physical, info, &out)
	return out.ExternalSemaphoreFeatures&vk.ExternalSemaphoreFeatureImportableBit != 0,
		out.ExternalSemaphoreFeatures&vk.ExternalSemaphoreFeatureExportableBit != 0
}

func (d *device) newTimeline(export vk.Struct) (vk.Semaphore, error) {
	var handle vk.Semaphore
	info := new(vk.SemaphoreCreateInfo)
	vk.Extend(info, timelineType())
	extendIf(export != nil, info, export)
	err := checkFD("vkCreateSemaphore", d.vk.CreateSemaphore(d.handle, info, &handle))
	return handle, err
}

func (d *device) NewSemaphore() (*os.File, error) {
	handle, err := d.newTimeline(&vk.ExportSemaphoreCreateInfo{HandleTypes: semaphoreHandleType})
	if err != nil {
		return nil, err
	}
	defer d.vk.DestroySemaphore(d.handle, handle) // the descriptor holds its own reference
	return takeFD("vkGetSemaphoreFdKHR", func(fd *int32) vk.Result {
		return d.vk.GetSemaphoreFdKHR(d.handle, &vk.SemaphoreGetFdInfoKHR{Semaphore: handle, HandleType: semaphoreHandleType}, fd)
	})
}

func (d *device) ImportSemaphore(f *os.File) (driver.Semaphore, error) {
	if err := checkFile(f, 0); err != nil {
		return nil, err
	}
	handle, err := d.newTimeline(nil)
	if err != nil {
		return nil, err
	}
	s := &semaphore{d: d, handle: handle}
	err = lendFD(f, func(fd int32) error {
		info := &vk.ImportSemaphoreFdInfoKHR{Semaphore: handle, HandleType: semaphoreHandleType, Fd: fd}
		return checkImport(driver.ErrInvalid, "vkImportSemaphoreFdKHR", d.vk.ImportSemaphoreFdKHR(d.handle, info))
	})
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *semaphore) Release(value uint64) error {
	s.releaseMu.Lock()
	defer s.releaseMu.Unlock()
	d := s.d
	reached := &vk.SemaphoreWaitInfo{SemaphoreCount: 1, PSemaphores: &s.handle, PValues: &value}
	if r := d.vk.WaitSemaphores(d.handle, reached, 0); r != vk.Timeout {
		return check("vkWaitSemaphores", r)
	}
	return check("vkSignalSemaphore", d.vk.SignalSemaphore(d.handle, &vk.SemaphoreSignalInfo{Semaphore: s.handle, Value: value}))
}

func (s *semaphore) Await(value uint64, limit time.Duration) (counter uint64, err error) {
	d := s.d
	if limit > 0 {
		reached := &vk.SemaphoreWaitInfo{SemaphoreCount: 1, PSemaphores: &s.handle, PValues: &value}
		if r := d.vk.WaitSemaphores(d.handle, reached, uint64(limit)); r != vk.Timeout && r != vk.Success {
			return 0, check("vkWaitSemaphores", r)
		}
	}
	err = check("vkGetSemaphoreCounterValue", d.vk.GetSemaphoreCounterValue(d.handle, s.handle, &counter))
	return counter, err
}

func (s *semaphore) Close() error {
	s.d.vk.DestroySemaphore(s.d.handle, s.handle)
	return nil
}
