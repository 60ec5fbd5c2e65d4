// Package cpu is the backend that runs on the host's own processors. It needs
// no driver, and it is the reference for authors of other backends.
//
// Its memory is sealed memfds, and its kernels are C functions that are called
// once for each block of a launch:
//
//	#include <gpuhost.h>
//
//	void scale(const gpuhost_block *b, const float *x, float *y, float k, uint32_t n)
package cpu

import (
	"fmt"
	"math"
	"os"
	"sync"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// deviceUUID is the same in every process, as they all share one memory.
var deviceUUID = driver.UUID([]byte("gpuhost cpu dev0"))

// New returns the backend, for sdk.Serve. It has one device.
func New() driver.Backend { return backend{} }

type backend struct{}

func (backend) Devices() ([]driver.DeviceInfo, error) {
	total, err := thisMachine.totalMemory()
	if err != nil {
		return nil, err
	}
	return []driver.DeviceInfo{{
		Name:        thisMachine.processorName(),
		Type:        driver.CPU,
		UUID:        deviceUUID,
		TotalMemory: total,
		Driver:      fmt.Sprintf("gpuhost on %d cores", cores),
	}}, nil
}

func (backend) Open(int) (driver.Device, error) {
	total, err := thisMachine.totalMemory()
	if err != nil {
		return nil, err
	}
	return &device{compiler: findCompiler(), free: total}, nil
}

type device struct {
	compiler compiler

	mu   sync.Mutex // guards free
	free int64      // the machine's memory less this device's allocations
}

func (d *device) Capabilities() driver.Capabilities {
	page := int64(os.Getpagesize())
	formats := []driver.KernelFormat{driver.FormatSharedObject}
	if d.compiler.missing == nil {
		formats = append(formats, driver.FormatC)
	}
	return driver.Capabilities{
		Granularity:        page,
		DeviceExports:      []driver.HandleKind{driver.HostPages},
		MappedExports:      []driver.HandleKind{driver.HostPages},
		HostAlignment:      page,
		Addresses:          true,
		ReportsFreeMemory:  true,
		CopiesOnCPU:        true,
		NativeRegions:      true,
		KernelFormats:      formats,
		Globals:            true,
		AllArguments:       true,
		Operations:         operations,
		OperationLibraries: true,
		// The limits of a CUDA grid, which keep the number of blocks in an int64.
		MaxBlocks: driver.Dim{X: math.MaxInt32, Y: math.MaxUint16, Z: math.MaxUint16},
	}
}

func (d *device) NewQueue() (driver.Queue, error) { return new(queue), nil }

func (d *device) Close() error { return nil }
