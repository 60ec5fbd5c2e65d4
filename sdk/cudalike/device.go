package cudalike

import (
	"errors"
	"os"
	"sync/atomic"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

type device struct {
	identity
	api        *api
	dialect    *Dialect
	context    uintptr // 0 if the library has no contexts
	attributes map[int]int
	caps       driver.Capabilities
	virtual    bool // its own memory is virtual memory
	undo       undo

	busy    atomic.Int32 // how many queues have unfinished commands
	retired retirement
	words   wordPool
	clock   clock
	fusion  fusionPolicy
	fusers  fuserSet
	copier  copier

	operations operationSet
	// releases is the stream on which semaphores are released.
	releases uintptr
}

func (d *device) open() error {
	for _, step := range []func() error{
		d.readAttributes, d.enter, d.describe, d.probeVirtualMemory, d.listOperations, d.probeHostPages, d.openReleases,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	d.undo.add(d.closeClock)
	d.undo.add(d.closeCopier)
	return nil
}

func (d *device) readAttributes() error {
	d.attributes = map[int]int{}
	for _, attribute := range []int{
		attrMaxThreadsX, attrMaxThreadsX + 1, attrMaxThreadsX + 2, attrMaxBlocksX, attrMaxBlocksX + 1, attrMaxBlocksX + 2,
		attrMaxShared, attrMaxSharedOptIn, attrMajor, attrMinor, attrHostRegister, attrReadOnlyRegister,
		attrVirtualMemory, attrExportsFDs, attrTimelines, attrStreamWrites,
		attrWarpSize, attrMultiprocessors, attrCooperative, attrClusters,
	} {
		own, known := d.dialect.Attributes[attribute]
		if d.dialect.Attributes == nil {
			own, known = attribute, true
		}
		var value int32
		if known {
			// A driver calls an attribute that is newer than itself invalid.
			if err := d.api.Attribute.call(&value, own, d.handle); err != nil && !returned(err, invalidValue) {
				return err
			}
		}
		d.attributes[attribute] = int(value)
	}
	return nil
}

func (d *device) has(attribute int) bool { return d.attributes[attribute] != 0 }

func (d *device) limits(x int) driver.Dim {
	return driver.Dim{X: uint32(d.attributes[x]), Y: uint32(d.attributes[x+1]), Z: uint32(d.attributes[x+2])}
}

// enter starts the driver on this device and makes it current.
func (d *device) enter() error {
	if !present(d.api.ContextRetain) {
		if err := d.BindThread(); err != nil {
			return err
		}
		d.undo.add(d.api.RuntimeReset.later())
		return nil
	}
	if err := d.api.ContextRetain.call(&d.context, d.handle); err != nil {
		return err
	}
	d.undo.add(d.api.ContextFree.later(d.handle))
	return d.BindThread()
}

func (d *device) BindThread() error {
	if d.context == 0 {
		return d.api.RuntimeSetDevice.call(d.handle)
	}
	return d.api.ContextSet.call(d.context)
}

func (d *device) canCooperate() bool {
	return len(d.dialect.Formats) > 0 && d.has(attrCooperative) && d.has(attrMultiprocessors) &&
		present(d.api.LaunchCooperative, d.api.ResidentBlocks)
}

func (d *device) canCluster() bool {
	return len(d.dialect.Formats) > 0 && d.has(attrClusters) &&
		present(d.api.LaunchConfigured, d.api.ResidentClusters, d.api.FunctionSet)
}

func (d *device) describe() error {
	d.caps = driver.Capabilities{
		Granularity:       int64(os.Getpagesize()),
		Imports:           []driver.HandleKind{d.dialect.Handle},
		Addresses:         true,
		ReportsFreeMemory: true,
		NativeRegions:     d.api.copiesRegions(),
		KernelFormats:     d.dialect.Formats,
		AllArguments:      len(d.dialect.Formats) > 0,
		Globals:           d.dialect.hasModules() && present(d.api.GlobalGet, d.api.StreamWait),
		Cooperative:       d.canCooperate(),
		Clusters:          d.canCluster(),
		MaxBlocks:         d.limits(attrMaxBlocksX),
		MaxThreads:        d.limits(attrMaxThreadsX),
		Sequences:         d.api.hasGraphs(),
		Timestamps:        true,
		ImportsSemaphores: d.has(attrTimelines) && d.api.hasSemaphores(),
	}
	return nil
}

func (d *device) Capabilities() driver.Capabilities { return d.caps }

func (d *device) FreeMemory() (int64, error) {
	if d.idle() {
		d.sweep()
	}
	var free, total int64
	err := d.api.MemoryInfo.call(&free, &total)
	return free, err
}

func (d *device) Close() error {
	d.AwaitBuilders()
	return errors.Join(d.finishRetirement(), d.undo.run())
}
