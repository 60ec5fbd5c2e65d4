package sdk

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// device is an open driver.Device whose claims have been checked, so that a
// capability makes the type assertion behind it safe.
type device struct {
	impl driver.Device
	info driver.DeviceInfo
	caps driver.Capabilities

	// clockOffset turns the device's stamps into shm.Now; nil until measured.
	clockOffset atomic.Pointer[int64]

	_           cpu.CacheLinePad // Every thread reads what is above.
	submissions atomic.Uint64    // how many its driver has taken, from all streams

	cacheMu sync.Mutex // held from an invalidate to its flush

	regionRefused sync.Once // tells the log

	zeroer *zeroer
}

func openDevice(backend driver.Backend, index int, info driver.DeviceInfo) (*device, error) {
	impl, err := backend.Open(index)
	if err != nil {
		return nil, err
	}
	d := &device{impl: impl, info: info}
	if err = d.bind(); err == nil {
		d.caps = impl.Capabilities()
		d.caps.Modules = is[driver.ModuleLoader](impl)
		d.caps.Regions, d.caps.Images = true, is[driver.Imager](impl)
		d.caps.Semaphores = true
		if !is[driver.Planner](impl) { // A device that wraps another passes on claims that it cannot be asked to honour.
			d.caps.Operations, d.caps.OperationLibraries = nil, false
		}
		err = check.Capabilities(&d.caps)
	}
	if err == nil {
		d.zeroer, err = newZeroer(d)
	}
	if err != nil {
		return nil, errors.Join(err, impl.Close())
	}
	// A queue that wraps another's hides its regions.
	d.caps.NativeRegions = d.caps.NativeRegions && is[driver.RegionQueue](d.zeroer.queue)
	return d, nil
}

func (d *device) bind() error {
	if binder, ok := d.impl.(driver.ThreadBinder); ok {
		return binder.BindThread()
	}
	return nil
}

func (d *device) close() error {
	return errors.Join(d.zeroer.close(), d.bind(), d.impl.Close())
}

// newQueue makes a queue on the calling thread, which must be locked.
func (d *device) newQueue() (driver.Queue, error) {
	if err := d.bind(); err != nil {
		return nil, err
	}
	q, err := d.impl.NewQueue()
	if err != nil {
		return nil, err
	}
	if err := d.checkClaims(q); err != nil {
		return nil, errors.Join(err, q.Close())
	}
	return q, nil
}

func is[T any](v any) bool {
	_, ok := v.(T)
	return ok
}

func (d *device) checkClaims(q driver.Queue) error {
	c, async := &d.caps, is[driver.AsyncQueue](q)
	for _, claim := range []struct {
		name, needs    string
		made, honoured bool
	}{
		{"Imports", "Importer", len(c.Imports) > 0, is[driver.Importer](d.impl)},
		{"HostAlignment", "Registrar", c.HostAlignment > 0, is[driver.Registrar](d.impl)},
		{"AdmitsPeers", "Admitter", c.AdmitsPeers, is[driver.Admitter](d.impl)},
		{"ReportsFreeMemory", "MemoryReporter", c.ReportsFreeMemory, is[driver.MemoryReporter](d.impl)},
		{
			"KernelFormats", "KernelLoader or ModuleLoader, and LaunchQueue", len(c.KernelFormats) > 0,
			(c.Modules || is[driver.KernelLoader](d.impl)) && is[driver.LaunchQueue](q),
		},
		{"Sequences", "Recorder and ReplayQueue", c.Sequences, is[driver.Recorder](d.impl) && is[driver.ReplayQueue](q)},
		{"NativeRegions", "RegionQueue on every queue", c.NativeRegions && d.zeroer != nil, is[driver.RegionQueue](q)},
		{"Timestamps", "AsyncQueue and TimedQueue", c.Timestamps, async && is[driver.TimedQueue](q)},
		{"MakesSemaphores", "SemaphoreMaker", c.MakesSemaphores, is[driver.SemaphoreMaker](d.impl)},
		{
			"ImportsSemaphores", "SemaphoreImporter, AsyncQueue and SemaphoreQueue", c.ImportsSemaphores,
			async && is[driver.SemaphoreImporter](d.impl) && is[driver.SemaphoreQueue](q),
		},
	} {
		if claim.made && !claim.honoured {
			return broken("the device claims %s but does not implement %s", claim.name, claim.needs)
		}
	}
	return nil
}

// pollInterval is how long to sleep on work that has run for a while. It adds
// under 1 % to a long wait.
func pollInterval(waited time.Duration) time.Duration {
	return min(max(waited/128, 25*time.Microsecond), time.Millisecond)
}

// asLost marks an error after which nothing says what the device still runs.
func asLost(err error) error {
	if err == nil || errors.Is(err, driver.ErrDeviceLost) {
		return err
	}
	return fmt.Errorf("%w: %w", driver.ErrDeviceLost, err)
}
