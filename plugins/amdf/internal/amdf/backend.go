// Package amdf is the backend for AMD GPUs and XDNA NPUs through libamdf, ABI 5.
// It manages and shares memory; the host's processor does the copies and fills,
// and there are no kernels.
//
// It has been tested against a stand-in library only, never on AMD hardware.
package amdf

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/plugins/amdf/internal/libamdf"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

const libraryVariable = "GPUHOST_AMDF_LIBRARY"

// New returns the backend, for sdk.Serve. It loads the library that
// $GPUHOST_AMDF_LIBRARY names, or else the system's.
func New() driver.Backend { return new(backend) }

// backend owns the instance, which all devices share.
type backend struct {
	lib       *libamdf.Library
	instance  libamdf.Instance
	endpoints []libamdf.EndpointSummary
	shared    backings

	// cacheLines is held for each step of a copy or fill, and exclusively if the
	// step controls the cache: that acts on whole lines, whose other bytes may
	// be another queue's.
	cacheLines sync.RWMutex
}

func (b *backend) Devices() ([]driver.DeviceInfo, error) {
	files := []string{"libamdf.so.5", "libamdf.so.0", "libamdf.so"} // ROCm/rocm-systems builds the second.
	if file := os.Getenv(libraryVariable); file != "" {
		files = []string{file}
	}
	var err error
	if b.lib, err = libamdf.Load(files...); err != nil {
		return nil, fmt.Errorf("%w; install libamdf ABI %d from ROCm/hrx-system, or set %s", err, libamdf.ABI, libraryVariable)
	}
	if b.instance, err = b.lib.CreateInstance(); err != nil {
		return nil, err
	}
	infos, err := b.list()
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return infos, nil
}

// list finds the endpoints that the library can make devices of, GPUs first.
func (b *backend) list() ([]driver.DeviceInfo, error) {
	all, err := b.lib.Endpoints(b.instance)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(all, func(x, y libamdf.EndpointSummary) int {
		return cmp.Or(cmp.Compare(x.Engine, y.Engine), slices.Compare(x.ID[:], y.ID[:]))
	})
	var infos []driver.DeviceInfo
	for _, e := range all {
		if err := b.lib.CheckEngine(e.Engine); errors.Is(err, driver.ErrUnsupported) {
			continue
		} else if err != nil {
			return nil, err
		}
		info, err := b.describe(e)
		if err != nil {
			return nil, err
		}
		b.endpoints, infos = append(b.endpoints, e), append(infos, info)
	}
	switch {
	case len(all) == 0:
		return nil, fmt.Errorf("%w: libamdf finds no AMD GPU or NPU; it needs the amdgpu or amdxdna kernel driver", driver.ErrAbsent)
	case len(infos) == 0:
		return nil, fmt.Errorf("%w: libamdf finds %d devices, but was built without their extensions", driver.ErrAbsent, len(all))
	}
	return infos, nil
}

func (b *backend) describe(e libamdf.EndpointSummary) (driver.DeviceInfo, error) {
	info := driver.DeviceInfo{
		Name:   unix.ByteSliceToString(e.Name[:]),
		Type:   driver.GPU,
		Driver: fmt.Sprintf("libamdf ABI %d", libamdf.ABI),
	}
	if e.Engine == libamdf.XDNA {
		info.Type = driver.NPU
	}
	endpoint, err := b.lib.OpenEndpoint(b.instance, e.ID)
	if errors.Is(err, fs.ErrPermission) {
		return info, nil // Open will say so, and the other devices stay usable.
	} else if err != nil {
		return info, err
	}
	native, err := b.lib.EndpointInfo(endpoint)
	if err == nil && native.IdentityType == libamdf.LinuxDevice {
		info.PCI = pciAddress(fmt.Sprintf("/sys/dev/char/%d:%d/device", native.Major, native.Minor))
	}
	return info, errors.Join(err, b.lib.CloseEndpoint(endpoint))
}

var pciPattern = regexp.MustCompile(`^[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)

// pciAddress reads a device link of sysfs. It is empty for other buses.
func pciAddress(link string) string {
	target, _ := os.Readlink(link)
	return pciPattern.FindString(filepath.Base(target))
}

// Close destroys the instance, after every device has been closed.
func (b *backend) Close() error {
	if b.instance == 0 {
		return nil
	}
	instance := b.instance
	b.instance = 0
	return b.lib.DestroyInstance(instance)
}
