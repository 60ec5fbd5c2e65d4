package amdf

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/gpuhost/gpuhost/plugins/amdf/internal/libamdf"
	"github.com/gpuhost/gpuhost/sdk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

var pageSize = uint64(os.Getpagesize())

// device owns an endpoint and the library's device on it.
type device struct {
	backend  *backend
	lib      *libamdf.Library
	engine   libamdf.Engine
	endpoint libamdf.Endpoint
	handle   libamdf.Device

	local, system []scope
	capabilities  driver.Capabilities
}

func (b *backend) Open(index int) (driver.Device, error) {
	d := &device{backend: b, lib: b.lib, engine: b.endpoints[index].Engine}
	if err := d.open(b.endpoints[index].ID); err != nil {
		if errors.Is(err, fs.ErrPermission) {
			err = fmt.Errorf("%w; the user needs /dev/kfd, /dev/dri and /dev/accel, usually through the group render", err)
		}
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *device) open(id [2]uint64) (err error) {
	if d.endpoint, err = d.lib.OpenEndpoint(d.backend.instance, id); err != nil {
		return err
	}
	if d.handle, err = d.lib.CreateDevice(d.endpoint, d.engine); err != nil {
		return err
	}
	if err := d.findScopes(); err != nil {
		return err
	}
	return d.probe()
}

// probe derives the capabilities from the profiles that the library offers, and tries host pages.
func (d *device) probe() error {
	c := driver.Capabilities{Granularity: int64(pageSize), AdmitsPeers: true, Addresses: true, CopiesOnCPU: true}
	dmaBuf := []driver.HandleKind{driver.DMABuf}
	for _, question := range []struct {
		role  uint64
		claim func(*plan)
	}{
		{libamdf.RoleCreate | libamdf.RoleExport, func(*plan) { c.DeviceExports, c.MappedExports = dmaBuf, dmaBuf }},
		{libamdf.RoleImport, func(*plan) { c.Imports = dmaBuf }},
		{libamdf.RoleRegister, func(p *plan) { c.HostAlignment = int64(max(pageSize, p.limits.PointerAlignment, p.granularity)) }},
	} {
		switch p, err := d.choose(need{roles: question.role, devices: []*device{d}}); {
		case err == nil:
			question.claim(p)
		case !errors.Is(err, driver.ErrUnsupported):
			return err
		}
	}
	d.capabilities = c
	return sdk.ProbeHostPages(d, &d.capabilities)
}

func (d *device) Capabilities() driver.Capabilities { return d.capabilities }

// addressKind is the address that the device's DMA engines use.
func (d *device) addressKind() uint32 {
	if d.engine == libamdf.XDNA {
		return libamdf.AddressXDNADMA
	}
	return libamdf.AddressGPU
}

func (d *device) NewQueue() (driver.Queue, error) { return &queue{&d.backend.cacheLines}, nil }

func (d *device) Close() (err error) {
	if d.handle != 0 {
		err = d.lib.DestroyDevice(d.handle)
	}
	if d.endpoint != 0 {
		err = errors.Join(err, d.lib.CloseEndpoint(d.endpoint))
	}
	return err
}
