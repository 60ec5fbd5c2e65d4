package hip

import (
	"encoding/binary"
	"errors"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/standin/rig"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
	"github.com/gpuhost/gpuhost/sdk/cudalike"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

func eachVersion(t *testing.T, test func(t *testing.T, version string, env []string)) {
	t.Helper()
	for _, version := range []string{"5.2", "6.3", "7.1"} {
		t.Run(version, func(t *testing.T) { test(t, version, standin.HIP(t, version)) })
	}
}

func TestEveryCallCanFail(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string, env []string) {
		if version != "7.1" {
			testenv.Long(t)
		}
		failed := rig.FailEachCall(t, env, New, rig.Everything)
		rig.FailEachCall(t, env, New, rig.Operations)
		// The engine's tests fail the queries. Pinned allocation is for drivers that refuse a memfd.
		spared := []string{"hipGetErrorName", "hipStreamQuery", "hipEventQuery", "hipHostMalloc", "hipHostFree", "hipMalloc"}
		if version == "5.2" { // It has no descriptor to import.
			spared = append(spared[:5], "hipImportExternalMemory", "hipExternalMemoryGetMappedBuffer", "hipDestroyExternalMemory")
		}
		_, v, err := loadRuntime()
		if err != nil {
			t.Fatal(err)
		}
		for _, symbol := range symbols(v) {
			if !failed[symbol] && !slices.Contains(spared, symbol) {
				t.Errorf("%s was never made to fail", symbol)
			}
		}
	})
}

func TestDevicesAndCapabilities(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string, env []string) {
		controls := standin.Attach(t, env)
		devices, err := New().Devices()
		if err != nil {
			t.Fatal(err)
		}
		if d := devices[0]; d.Driver != "HIP "+version || d.PCI != "ffff:a0:00.0" || d.UUID == (driver.UUID{}) {
			t.Errorf("the first device is %+v", d)
		}
		if uuid := devices[1].UUID; uuid != (driver.UUID{}) {
			t.Errorf("a card with no serial number has the UUID %v", uuid)
		}
		controls.Fail("hipHostRegister", 1, standin.InvalidValue)
		if err := rig.Run(New(), func(r *rig.Rig) {
			c := r.Caps
			if slices.Contains(c.DeviceExports, driver.DMABuf) != (version != "5.2") || c.ImportsSemaphores || c.HostAlignment != 0 ||
				c.Cooperative != (version != "5.2") || c.Clusters || !c.Globals ||
				!slices.Equal(c.Imports, []driver.HandleKind{driver.DMABuf}) {
				t.Errorf("the capabilities are %+v", c)
			}
			rig.Everything(r)
		}); err != nil {
			t.Error(err)
		}
	})
}

func TestAbsentWithoutADevice(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string, env []string) {
		standin.Attach(t, append(env, standin.NoDevice))
		if _, err := New().Devices(); !errors.Is(err, driver.ErrAbsent) || !strings.Contains(err.Error(), "HIP "+version+" finds no device") {
			t.Errorf("got %v, want ErrAbsent and its reason", err)
		}
	})
}

func TestOtherVersionsAreAbsent(t *testing.T) {
	for v, absent := range map[version]bool{50120531: true, 50221153: false, 70253210: false, 80000000: true} {
		if err := v.check("it"); errors.Is(err, driver.ErrAbsent) != absent {
			t.Errorf("%v gives %v", v, err)
		}
	}
}

func TestANewerLibraryIsFoundAndNamed(t *testing.T) {
	_, built, _ := strings.Cut(standin.HIP(t, "8.0")[0], "=")
	root := t.TempDir()
	if err := errors.Join(os.Mkdir(root+"/lib", 0o700), os.Symlink(built, root+"/lib/libamdhip64.so.8")); err != nil {
		t.Fatal(err)
	}
	t.Setenv("ROCM_PATH", root)
	t.Setenv("GPUHOST_HIP_LIBRARY", "")
	defer func(names []string) { knownNames = names }(knownNames)
	knownNames = nil // One that is installed here would be preferred.
	if _, err := New().Devices(); !errors.Is(err, driver.ErrAbsent) || !strings.Contains(err.Error(), built+" is HIP 8.0, but") {
		t.Errorf("got %v, want ErrAbsent with the library and its version", err)
	}
}

func TestReleasesThatLeakVirtualMemoryDoWithoutIt(t *testing.T) {
	for v, usable := range map[version]bool{
		60140093: false, 60241133: false, 60241134: false, 60342134: true, 60443482: false, 60443483: false, 60443484: true, 70253210: true,
	} {
		if fault := v.virtualMemoryFault(); (fault == "") != usable {
			t.Errorf("%d gives %q", v, fault)
		}
	}
	controls := standin.Attach(t, standin.HIP(t, "6.2"))
	err := rig.Run(New(), func(r *rig.Rig) {
		if f := r.Caps.Fallbacks; len(r.Caps.DeviceExports) != 0 || len(f) != 1 || !strings.Contains(f[0].Reason, "never free it") {
			t.Errorf("the capabilities are %+v", r.Caps)
		}
		rig.Everything(r)
	})
	if n := controls.Calls("hipMemCreate"); err != nil || n != 0 {
		t.Errorf("got %v after %d calls of hipMemCreate", err, n)
	}
}

func TestAMapThatFailsInSilenceIsNotUnmapped(t *testing.T) {
	controls := standin.Attach(t, standin.HIP(t, "6.3"))
	controls.Fail("hipMemMap", 1, standin.Unknown)
	err := rig.Run(New(), func(r *rig.Rig) {
		if f := r.Caps.Fallbacks; len(f) != 1 || !strings.Contains(f[0].Reason, "hipMemMap reported success and mapped nothing") {
			t.Errorf("the fallbacks are %+v", f)
		}
		rig.Everything(r)
	})
	if n := controls.Calls("hipMemUnmap"); err != nil || n != 0 {
		t.Errorf("got %v after %d calls of hipMemUnmap", err, n)
	}
}

func TestAnUnmapIsPutOffWhileTheDeviceIsBusy(t *testing.T) {
	controls := standin.Attach(t, standin.HIP(t, "7.1"))
	err := rig.Run(New(), func(r *rig.Rig) {
		m, err := r.Device.Alloc(driver.AllocRequest{Size: r.Caps.Granularity, Kind: driver.DeviceMemory})
		r.Check(err)
		before := controls.Calls("hipMemUnmap")
		r.Check(r.Queue.Fill(r.Alloc(driver.DeviceMemory, ""), 1)) // Unsubmitted, it keeps the device busy.
		r.Check(m.Free())
		if controls.Calls("hipMemUnmap") != before {
			t.Error("the memory was unmapped at once")
		}
		r.Finish(r.Queue)
		r.Await("the unmap", func() bool { return controls.Calls("hipMemUnmap") == before+1 })
	})
	if err != nil {
		t.Error(err)
	}
}

// loadOn loads the library and makes a device current for the rest of the test.
func loadOn(t *testing.T, device int) cudalike.Dialect {
	t.Helper()
	runtime.LockOSThread()
	t.Cleanup(runtime.UnlockOSThread)
	d, err := load()
	if err == nil {
		err = errors.Join(d.Library.Call("hipInit", 0), d.Library.Call("hipSetDevice", device))
	}
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func TestTheCompilerIsToldTheCurrentArchitecture(t *testing.T) {
	eachVersion(t, func(t *testing.T, _ string, env []string) {
		controls := standin.Attach(t, env)
		library, v, err := loadRuntime()
		if err != nil {
			t.Fatal(err)
		}
		for device, want := range []string{"gfx90a:sramecc+:xnack-", "gfx1030"} {
			loadOn(t, device)
			if got, err := findCompiler(library, v).architecture(); got != want || err != nil {
				t.Errorf("device %d is %q, %v; want %q", device, got, err, want)
			}
		}
		d := loadOn(t, 0)
		for _, call := range []string{"hipGetDevice", propertiesOf(v).symbol} {
			controls.Fail(call, 1, standin.Unknown)
			if _, _, err := d.CompileModule(driver.ModuleSource{Code: rig.Code(d.Formats)}, cudalike.Target{}); err == nil || !strings.Contains(err.Error(), call+":") {
				t.Errorf("a failure of %s gives %v", call, err)
			}
		}
	})
}

// bundleOf is a bundle as hipcc writes it, with an empty part for the host.
func bundleOf(object []byte) []byte {
	const host, target = "host-x86_64-unknown-linux", "hipv4-amdgcn-amd-amdhsa--gfx1030"
	start := uint64(len(bundleMagic) + 8 + 2*24 + len(host) + len(target))
	bundle, _ := binary.Append([]byte(bundleMagic), binary.LittleEndian, []uint64{2, start, 0, uint64(len(host))})
	bundle, _ = binary.Append(append(bundle, host...), binary.LittleEndian, []uint64{start, uint64(len(object)), uint64(len(target))})
	return slices.Concat(bundle, []byte(target), object)
}

// symbolIn returns the zero value for a name that an image lacks.
func symbolIn(t *testing.T, image []byte, name string) cudalike.Symbol {
	t.Helper()
	_, symbols, err := inspect(image)
	if err != nil {
		t.Fatal(err)
	}
	if i := slices.IndexFunc(symbols, func(s cudalike.Symbol) bool { return s.Name == name }); i >= 0 {
		return symbols[i]
	}
	return cudalike.Symbol{}
}

func TestSignaturesAndDamagedCodeObjects(t *testing.T) {
	standin.Attach(t, standin.HIP(t, "6.3"))
	d := loadOn(t, 0)
	compiled, _, err := d.CompileModule(driver.ModuleSource{Code: rig.Code(d.Formats)}, cudalike.Target{})
	if err != nil {
		t.Fatal(err)
	}
	object := compiled.Code
	bundle := bundleOf(object)
	for _, image := range [][]byte{object, bundle} {
		sig := symbolIn(t, image, "step3").Signature
		if want := []driver.Param{{Kind: driver.ParamPointer, Size: 8}, {Size: 4}}; !sig.Known || !slices.Equal(sig.Params, want) {
			t.Errorf("got %+v, want %v", sig, want)
		}
	}
	for size := 0; size < len(bundle); size += 7 {
		if _, _, err := inspect(bundle[:size]); !errors.Is(err, driver.ErrCompile) {
			t.Fatalf("%d bytes of the bundle give %v", size, err)
		}
	}
	const list = "amdhsa.kernels"
	copy(object[strings.Index(string(object), list)+len(list):], "\xdd\xff\xff\xff\xff") // four billion of them
	if sig := symbolIn(t, object, "step3").Signature; sig.Known {
		t.Errorf("damaged metadata gives %+v", sig)
	}
}
