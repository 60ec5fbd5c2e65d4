package cudalike

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/standin/rig"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

func TestAnImportHasTheBytesAndTheAddressOfFreedMemory(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig.Rig) {
		m, err := r.Device.Alloc(driver.AllocRequest{Size: r.Caps.Granularity, Kind: driver.DeviceMemory, Export: driver.OpaqueFD})
		r.Check(err)
		word := driver.Range{Memory: m, Offset: 512, Size: 4}
		r.Check(r.Queue.Fill(word, 3))
		r.Finish(r.Queue)
		h, address := r.Export(word), m.Info().Address+512
		r.Check(m.Free())

		h.Offset, h.Size = 512, 4
		again := r.Import(h, driver.ImportOptions{Address: address, ReadOnly: true})
		if got := again.Memory.Info().Address; got != address {
			t.Errorf("the address was %#x and is %#x", address, got)
		}
		r.Expect(again, 0x03030303)
		r.Expect(r.Import(h, driver.ImportOptions{Address: address}), 0x03030303) // That address is taken.
	})
}

func TestBadDescriptorsAreRefusedAndStayOpen(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig.Rig) {
		f, err := os.Open(os.DevNull)
		r.Check(err)
		r.Defer(f.Close)
		size := r.Caps.Granularity
		_, err = r.Device.(driver.Importer).Import(driver.Handle{File: f, Kind: driver.OpaqueFD, AllocationSize: size, Size: size}, driver.ImportOptions{})
		wantError(t, err, driver.ErrInvalid)
		_, err = r.Device.(driver.SemaphoreImporter).ImportSemaphore(f)
		wantError(t, err, driver.ErrInvalid)
	})
}

func TestAFileCanBeRegisteredOnlyForReading(t *testing.T) {
	onStandIn(t, func(r *rig.Rig, _ *standin.Controls) {
		f, err := os.Create(filepath.Join(t.TempDir(), "data"))
		r.Check(err)
		r.Defer(f.Close)
		_, err = f.WriteString("abcd")
		r.Check(err)
		register := func(protection int) (driver.Memory, error) {
			pages, err := unix.Mmap(int(f.Fd()), 0, os.Getpagesize(), protection, unix.MAP_SHARED)
			r.Check(err)
			r.Defer(func() error { return unix.Munmap(pages) })
			return r.Device.(driver.Registrar).Register(pages, driver.ImportOptions{ReadOnly: protection == unix.PROT_READ})
		}
		_, err = register(unix.PROT_READ | unix.PROT_WRITE)
		wantError(t, err, driver.ErrUnsupported)
		word := r.Alloc(driver.DeviceMemory, "")
		r.Check(r.Queue.Copy(word, r.Keep(register(unix.PROT_READ))))
		r.Expect(word, 0x64636261)
	})
}

func TestReleasesThatWaitForTheDeviceArePutOffWhileItIsBusy(t *testing.T) {
	onStandIn(t, func(r *rig.Rig, c *standin.Controls) {
		word := r.Alloc(driver.MappedMemory, "")
		k := r.Load(rig.Code(r.Caps.KernelFormats), "step0")
		registered, err := r.Device.(driver.Registrar).Register(word.Memory.Info().Bytes, driver.ImportOptions{})
		r.Check(err)
		virtual, err := r.Device.Alloc(driver.AllocRequest{Size: r.Caps.Granularity, Kind: driver.DeviceMemory})
		r.Check(err)

		released := c.Calls("cuMemRelease")
		c.Hold(true)
		r.Check(r.Queue.Fill(word, 1))
		r.Submit(r.Queue)
		for _, release := range []func() error{k.Close, registered.Free, virtual.Free} {
			r.Check(release())
		}
		wantCalls(t, c, map[string]int{"cuModuleUnload": 0, "cuMemHostUnregister": 0, "cuMemRelease": released + 1})
		c.Hold(false)
		r.Finish(r.Queue)
		r.Await("the releases", func() bool { return c.Calls("cuModuleUnload") == 1 && c.Calls("cuMemHostUnregister") == 1 })
	})
}

func TestReleasesArePutOffOnlyUpToALimitOrUntilMemoryIsShort(t *testing.T) {
	onStandIn(t, func(r *rig.Rig, c *standin.Controls) {
		r.Check(r.Queue.Fill(r.Alloc(driver.DeviceMemory, ""), 1)) // Unsubmitted, it keeps the device busy.
		churn := func(size int64) {
			m, err := r.Device.Alloc(driver.AllocRequest{Size: size, Kind: driver.MappedMemory})
			r.Check(err)
			r.Check(m.Free())
		}
		const unregister = "cuMemHostUnregister"
		churn(maxRetiredBytes)
		wantCalls(t, c, map[string]int{unregister: 0})
		churn(r.Caps.Granularity)
		wantCalls(t, c, map[string]int{unregister: 2})
		churn(r.Caps.Granularity)
		c.Fail("cuMemCreate", 1, standin.OutOfMemory)
		r.Alloc(driver.DeviceMemory, "")
		wantCalls(t, c, map[string]int{unregister: 3})
	})
}

func TestMappedMemoryWorksWhereNoMemfdCanBeRegistered(t *testing.T) {
	c := standin.Attach(t, standin.CUDA(t))
	c.Fail("cuMemHostRegister_v2", 1, standin.InvalidValue)
	run(t, New(loadStandIn), func(r *rig.Rig) {
		if r.Caps.HostAlignment != 0 || len(r.Caps.MappedExports) != 0 || len(r.Caps.Fallbacks) != 1 || r.Caps.Fallbacks[0].Lost != "host pages" {
			t.Errorf("host pages are claimed: %+v", r.Caps)
		}
		rig.Everything(r)
	})
}

func TestOutOfDescriptorsIsNotOutOfMemory(t *testing.T) {
	onStandIn(t, func(r *rig.Rig, _ *standin.Controls) {
		word := r.Alloc(driver.DeviceMemory, driver.OpaqueFD)
		var limit unix.Rlimit
		r.Check(unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
		r.Check(unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}))
		_, exported := word.Memory.(driver.Exporter).Export()
		_, allocated := r.Device.Alloc(driver.AllocRequest{Size: r.Caps.Granularity, Kind: driver.MappedMemory})
		r.Check(unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))
		wantError(t, exported, syscall.EMFILE)
		wantError(t, allocated, syscall.EMFILE)
	})
}
