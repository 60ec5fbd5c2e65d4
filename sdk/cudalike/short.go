package cudalike

import (
	"errors"
	"fmt"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// This file has the short forms, in which a kernel has a module to itself: the
// device as a [driver.KernelLoader], and a dialect with only Compile and Inspect.

func (d *device) Compile(code []byte, filename string) ([]byte, error) {
	image, err := d.CompileModule(driver.ModuleSource{Code: code, Filename: filename})
	return image.Code, err
}

func (d *device) Load(image []byte, entry string) (driver.Kernel, error) {
	return d.loadAlone(image, driver.KernelRequest{Entry: entry, Block: &driver.Block{}})
}

func (d *device) loadAlone(image []byte, r driver.KernelRequest) (driver.Kernel, error) {
	if err := checkName(r.Entry); err != nil {
		return nil, err
	}
	m, err := d.loadFor(image, r.Entry)
	if err != nil {
		return nil, err
	}
	k, err := m.newKernel(r)
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	k.ownsModule = true
	return k, nil
}

// loadFor loads a module that need only serve one entry point.
func (d *device) loadFor(image []byte, entry string) (*module, error) {
	if d.dialect.hasModules() {
		return d.loadImage(image)
	}
	code, signature, err := d.dialect.Inspect(image, entry)
	if err != nil {
		return nil, err
	}
	var symbols []Symbol
	if signature.Known {
		symbols = []Symbol{{Name: entry, Signature: signature}}
	}
	return d.loadCode(code, newSymbolTable(symbols, nil))
}

func (d *device) compileShort(src driver.ModuleSource) (driver.Compiled, error) {
	if src.NeedsCompiler() {
		return driver.Compiled{}, fmt.Errorf("%w: the backend for %s takes no defines, headers, include folders or options",
			driver.ErrUnsupported, d.dialect.Driver)
	}
	code, err := d.dialect.Compile(src.Code, src.Filename, d.target())
	return driver.Compiled{Code: code}, err
}

// shortModule is an image that is loaded anew for each kernel, because Inspect
// may choose another part of it for each.
type shortModule struct {
	device *device
	image  []byte
}

func (m *shortModule) Kernel(r driver.KernelRequest) (driver.Kernel, error) {
	return m.device.loadAlone(m.image, r)
}

func (m *shortModule) Close() error { return nil }
