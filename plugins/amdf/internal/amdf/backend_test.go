package amdf

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

func TestDevicesAndCapabilities(t *testing.T) {
	r, _ := openRig(t)
	if len(r.infos) != 2 || r.infos[0].Type != driver.GPU || r.infos[1].Type != driver.NPU || !strings.Contains(r.infos[1].Name, "NPU") {
		t.Errorf("the devices are %+v, want the GPU and then the NPU", r.infos)
	}
	dmaBuf := []driver.HandleKind{driver.DMABuf}
	for d, imports := range map[driver.Device][]driver.HandleKind{r.gpu: nil, r.npu: dmaBuf} {
		c := d.Capabilities()
		if !slices.Equal(c.Imports, imports) || !slices.Equal(c.DeviceExports, dmaBuf) || c.HostAlignment != page || !c.CopiesOnCPU {
			t.Errorf("a device that should import %v claims %+v", imports, c)
		}
	}
}

func TestAbsent(t *testing.T) {
	for _, abi := range []uint64{1, 4, 6, 20} {
		t.Run(fmt.Sprint("ABI ", abi), func(t *testing.T) {
			useStandIn(t).ABI.Store(abi)
			wantError(t, newRig().close(), driver.ErrAbsent, fmt.Sprintf("has ABI %d,", abi), "needs ABI 5")
		})
	}
	t.Run("no device", func(t *testing.T) {
		control := useStandIn(t)
		control.Engines.Store(0)
		_, err := New().Devices()
		wantError(t, err, driver.ErrAbsent, "no AMD GPU or NPU")
		if n := control.Open.Load(); n != 0 {
			t.Errorf("%d objects stay open", n)
		}
	})
	for library, want := range map[string]string{"/nowhere/libamdf.so": "/nowhere/libamdf.so", "libc.so.6": "amdf_query_api"} {
		t.Run(filepath.Base(library), func(t *testing.T) {
			t.Setenv(libraryVariable, library)
			wantError(t, newRig().close(), driver.ErrAbsent, want, libraryVariable)
		})
	}
}

func TestPCIAddress(t *testing.T) {
	for target, want := range map[string]string{"../../../0000:c5:00.1": "0000:c5:00.1", "../../amdgpu_xcp_0": ""} {
		link := filepath.Join(t.TempDir(), "device")
		if err := os.Symlink(target, link); err != nil {
			t.Fatal(err)
		}
		if got := pciAddress(link); got != want {
			t.Errorf("a link to %s gives %q, want %q", target, got, want)
		}
	}
}

// useEverything makes every call of the library that the backend knows.
func useEverything(pages []byte) error {
	r := newRig()
	shared := exportable(page)
	shared.Peers = []driver.Device{r.npu}
	owned := r.alloc(r.gpu, shared)
	admitted := r.keep(func() (driver.Memory, error) { return r.npu.(driver.Admitter).Admit(owned) })
	alias := r.alias(r.export(r.alloc(r.gpu, exportable(page))), driver.ImportOptions{})
	pinned := r.keep(func() (driver.Memory, error) { return r.npu.(driver.Registrar).Register(pages, driver.ImportOptions{}) })
	r.fill(r.gpu, part(r.alloc(r.gpu, driver.AllocRequest{Size: page, Kind: driver.DeviceMemory}), 0, page), 1)
	r.copy(r.npu, part(alias, 1, 9), part(admitted, 0, 9))
	r.copy(r.npu, part(pinned, 0, 9), part(alias, 1, 9))
	return r.close()
}

// holdings counts this process's descriptors and its mappings of the stand-in's memory.
func holdings(t *testing.T) [2]int {
	fds, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		t.Fatal(err)
	}
	return [2]int{len(fds), strings.Count(string(maps), "memfd:amdf-standin")}
}

func TestEveryCallFailsInTurn(t *testing.T) {
	pages, err := unix.Mmap(-1, 0, int(page), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Munmap(pages) }()
	control := useStandIn(t)
	if err := useEverything(pages); err != nil {
		t.Fatal(err)
	}
	calls, before, failed := control.Calls.Load(), holdings(t), map[string]bool{}
	for n := range calls {
		control.FailCall(n, syscall.EIO)
		err := useEverything(pages)
		name := control.FailedCall()
		failed[name] = true
		switch name {
		case "endpoint_close", "instance_destroy", "external_memory_release": // tried again, or without a status
			if err != nil {
				t.Errorf("call %d, %s: %v", n, name, err)
			}
		default:
			wantError(t, err, syscall.EIO, strings.TrimPrefix(strings.TrimPrefix(name, "gpu_"), "xdna_"))
		}
		if open, after := control.Open.Load(), holdings(t); open != 0 || after != before {
			t.Fatalf("call %d, %s: %d objects stay open; descriptors and mappings went from %v to %v", n, name, open, before, after)
		}
	}
	// The entry point, 23 functions of the core table, and one of each extension.
	if len(failed) != 26 {
		t.Errorf("%d calls made %d functions fail, want 26: %v", calls, len(failed), failed)
	}
}

func TestTheSecondNameIsLookedFor(t *testing.T) {
	t.Setenv(libraryVariable, "")
	r := newRig()
	if r.err == nil {
		t.Skip("a library is installed, or a stand-in is loaded under its name", r.close())
	}
	wantError(t, r.close(), driver.ErrAbsent, "libamdf.so.5:", "libamdf.so.0:")
}

func TestHostPagesThatTheKernelRefusesAreNotClaimed(t *testing.T) {
	control := useStandIn(t)
	for n := uint64(0); ; n++ {
		control.FailCall(n, syscall.EFAULT)
		r := newRig()
		failed, err := control.FailedCall(), r.close()
		switch failed {
		case "":
			t.Fatal("opening the devices registers no pages")
		case "memory_create": // The first is the probe's.
			if err != nil {
				t.Fatal(err)
			}
			if c := r.gpu.Capabilities(); c.HostAlignment != 0 || len(c.Fallbacks) != 1 || !strings.Contains(c.Fallbacks[0].Reason, "refuses these pages") {
				t.Errorf("the capabilities are %+v", c)
			}
			return
		}
	}
}
