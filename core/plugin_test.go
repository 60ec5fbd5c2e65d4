package core_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/internal/testing/testenv"
	"github.com/gpuhost/gpuhost/plugins/cpu"
	"github.com/gpuhost/gpuhost/sdk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// The test binary is also the plugin, so that the race detector sees the SDK.
// It is the cpu backend, which tests steer by the value of a fill and by files
// in a folder.
const (
	holdValue   = 0xAA // the fill waits for the file "open"
	refuseValue = 0xEE // the fill returns an error
	stickyValue = 0xDD // the fill loses the device
	fatalSize   = 77 << 16
	slowSize    = 79 << 16
	poisonSize  = 78 << 16 // it can be allocated, but an import of it crashes
)

func TestMain(m *testing.M) {
	if dir := os.Getenv("TEST_PLUGIN_DIR"); dir != "" {
		sdk.Serve(steered{cpu.New(), switches(dir), os.Getenv("TEST_PLUGIN_MODE")})
	}
	testenv.MainWithCPU(m)
}

type switches string

func (s switches) on(name string) bool {
	_, err := os.Stat(filepath.Join(string(s), name))
	return err == nil
}

// holdWhile sleeps while a switch is on, too deeply to look like work.
func (s switches) holdWhile(name string) {
	for s.on(name) {
		time.Sleep(20 * time.Millisecond)
	}
}

type steered struct {
	driver.Backend
	switches
	mode string
}

func (b steered) Devices() ([]driver.DeviceInfo, error) {
	if b.on("crash-at-start") {
		panic("told to crash")
	}
	b.holdWhile("hold-start")
	infos, err := b.Backend.Devices()
	if b.mode == "isolated" {
		infos[0].UUID[0]++
	}
	return infos, err
}

type cpuDevice interface {
	driver.Device
	driver.Registrar
	driver.KernelLoader
	driver.MemoryReporter
}

func (b steered) Open(index int) (driver.Device, error) {
	b.holdWhile("hold-open")
	d, err := b.Backend.Open(index)
	if err != nil {
		return nil, err
	}
	device := &steeredDevice{d.(cpuDevice), b}
	if b.mode == "shaped" {
		return shapedDevice{device, d.(driver.ModuleLoader)}, nil
	}
	return device, nil
}

type steeredDevice struct {
	cpuDevice
	backend steered
}

func (d *steeredDevice) Capabilities() driver.Capabilities {
	c := d.cpuDevice.Capabilities()
	c.Operations = steeredOperations
	switch d.backend.mode {
	case "isolated": // It shares nothing and recovers nothing.
		return driver.Capabilities{Operations: steeredOperations}
	case "importer": // It has timelines as CUDA does.
		c.ImportsSemaphores = true
	case "semaphores":
		c.ImportsSemaphores, c.MakesSemaphores, c.ReadsSemaphores = true, true, true
	}
	return c
}

// stubborn is memory that the driver refuses to release.
type stubborn struct {
	driver.Memory
	driver.Exporter
}

func (stubborn) Free() error { return errors.New("the driver says no") }

func (d *steeredDevice) Alloc(r driver.AllocRequest) (driver.Memory, error) {
	d.backend.holdWhile("hold-alloc")
	for d.backend.on("busy-alloc") {
		continue
	}
	if r.Size == slowSize {
		time.Sleep(300 * time.Millisecond)
	}
	if r.Size == fatalSize {
		time.Sleep(20 * time.Millisecond) // so that other calls have begun
		panic("the driver crashes on this size")
	}
	m, err := d.cpuDevice.Alloc(r)
	if err == nil && d.backend.on("refuse-free") {
		m = stubborn{m, m.(driver.Exporter)}
	}
	return m, err
}

func (d *steeredDevice) Register(pages []byte, opts driver.ImportOptions) (driver.Memory, error) {
	if len(pages) == poisonSize {
		panic("the driver crashes on this import")
	}
	if d.backend.on("refuse-import") {
		return nil, driver.ErrOutOfMemory
	}
	if d.backend.on("move") { // A second mapping of the pages has another address.
		twin, err := unix.MremapPtr(unsafe.Pointer(&pages[0]), 0, nil, uintptr(len(pages)), unix.MREMAP_MAYMOVE)
		if err != nil {
			return nil, err
		}
		pages = unsafe.Slice((*byte)(twin), len(pages))
	}
	return d.cpuDevice.Register(pages, opts)
}

type cpuQueue interface {
	driver.Queue
	driver.LaunchQueue
}

func (d *steeredDevice) NewQueue() (driver.Queue, error) {
	q, err := d.cpuDevice.NewQueue()
	if err != nil {
		return nil, err
	}
	s := steeredQueue{q.(cpuQueue), d.backend.switches}
	switch d.backend.mode {
	case "semaphores", "importer":
		return newLateQueue(s), nil
	case "shared":
		return sharedQueue{newLateQueue(s)}, nil
	case "bound", "isolated":
		return boundQueue{s, unix.Gettid()}, nil
	}
	return roamingQueue{s}, nil
}

type steeredQueue struct {
	cpuQueue
	switches
}

func (q steeredQueue) Fill(dst driver.Range, value byte) error {
	switch value {
	case refuseValue:
		return fmt.Errorf("%w: the driver refuses this fill", driver.ErrInvalid)
	case stickyValue:
		return fmt.Errorf("%w: illegal address", driver.ErrDeviceLost)
	case holdValue:
		_ = os.WriteFile(filepath.Join(string(q.switches), "holding"), nil, 0o600) // The folder may be gone.
		for !q.on("open") {
			time.Sleep(time.Millisecond)
		}
	}
	return q.cpuQueue.Fill(dst, value)
}
