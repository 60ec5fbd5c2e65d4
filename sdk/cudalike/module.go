package cudalike

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

const (
	// jitLogSize bounds the log of a module that does not load.
	jitLogSize = 16 << 10
	// namesMagic starts an image that has templates' instances. One line of JSON
	// with their symbols follows, and then the dialect's image.
	namesMagic = "\x00names"
)

type module struct {
	device  *device
	code    []byte // HIP goes on reading it after the load
	handle  uintptr
	symbols *symbolTable
	fused   atomic.Bool // a cached graph may refer to one of its kernels
}

func (d *device) target() Target {
	return Target{Major: d.attributes[attrMajor], Minor: d.attributes[attrMinor]}
}

func (d *device) Compiler() string {
	if !d.dialect.hasModules() {
		return fmt.Sprint(d.dialect.Library.Path(), " ", d.dialect.Driver, " for ", d.info.Name, " ", d.target())
	}
	return d.dialect.Compiler(d.target()) + " with headers " + standardHeadersHash()
}

func (d *device) CompileModule(src driver.ModuleSource) (driver.Compiled, error) {
	if !d.dialect.hasModules() {
		return d.compileShort(src)
	}
	image, names, err := d.dialect.CompileModule(src, d.target())
	if err != nil || len(names) == 0 {
		return image, err
	}
	line, err := json.Marshal(names)
	image.Code = slices.Concat([]byte(namesMagic), line, []byte("\n"), image.Code)
	return image, err
}

// cutNames undoes what CompileModule adds to a dialect's image.
func cutNames(image []byte) (names map[string]string, rest []byte, err error) {
	rest, found := bytes.CutPrefix(image, []byte(namesMagic))
	if !found {
		return nil, image, nil
	}
	line, rest, _ := bytes.Cut(rest, []byte("\n"))
	if err := json.Unmarshal(line, &names); err != nil {
		return nil, nil, fmt.Errorf("%w: the image's names are damaged: %w", driver.ErrCompile, err)
	}
	return names, rest, nil
}

func (d *device) LoadModule(image []byte) (driver.Module, error) {
	if !d.dialect.hasModules() {
		return &shortModule{d, bytes.Clone(image)}, nil
	}
	m, err := d.loadImage(image)
	if err != nil {
		return nil, err
	}
	return m, nil
}

func (d *device) loadImage(image []byte) (*module, error) {
	names, image, err := cutNames(image)
	if err != nil {
		return nil, err
	}
	code, symbols, err := d.dialect.InspectModule(image)
	if err != nil {
		return nil, err
	}
	return d.loadCode(code, newSymbolTable(symbols, names))
}

func (d *device) loadCode(code []byte, symbols *symbolTable) (*module, error) {
	if err := checkELF(code); err != nil {
		return nil, err
	}
	// The zeros end a text, and cover a magic number that the driver looks for.
	m := &module{device: d, code: make([]byte, len(code)+64), symbols: symbols}
	copy(m.code, code)
	log := make([]byte, jitLogSize)
	options, values := []int32{jitErrorLog, jitErrorLogSize}, []uintptr{word(log), jitLogSize}
	err := blameDescriptors(d.api.ModuleLoad.call(&m.handle, m.code, len(options), options, values))
	runtime.KeepAlive(log)
	switch {
	case err == nil:
		d.loadCopier()
		return m, nil
	case lost(err) || errors.Is(err, driver.ErrOutOfMemory) || errors.Is(err, syscall.EMFILE):
		return nil, err
	default:
		return nil, withLog(as(nil, err), log)
	}
}

func (m *module) Close() error {
	return m.device.retire(int64(len(m.code)), func() error {
		defer runtime.KeepAlive(m.code)
		var err error
		if m.fused.Load() {
			err = m.device.fusers.clear()
		}
		return errors.Join(err, m.device.api.ModuleFree.call(m.handle))
	})
}
