package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gpuhost/gpuhost/core/internal/sched"
	"github.com/gpuhost/gpuhost/core/internal/supervise"
	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/wire"
)

// Module is code that is compiled and loaded once, and gives many kernels.
type Module struct {
	// object is not used on a device without Capabilities.Modules. There each
	// kernel loads the image for itself.
	object  supervise.Object
	dev     *device
	name    string
	image   []byte
	cached  bool
	globals globals

	// Guarded by rt.mu.
	closed bool
	refs   int          // the caller's, and one for each kernel and each call in progress
	users  set[*object] // the kernels and sequences whose commands run its code
}

var errNilModule = check.Invalid("the module is nil")

func (d *device) LoadModule(ctx context.Context, src ModuleSource) (*Module, error) {
	src.Filename = cmp.Or(src.Filename, "module")
	load, err := d.moduleLoader(src)
	var m *Module
	if err == nil {
		m, err = sched.Detach(ctx, d.rt.mu, load, func(m *Module) { _ = m.Close() })
	}
	if err != nil {
		return nil, fmt.Errorf("loading %s on %s: %w", src.Filename, d.id, err)
	}
	return m, nil
}

// moduleLoader checks and copies a source, and returns the function that loads
// it. That may still run after the caller has stopped waiting and changed the source.
func (d *device) moduleLoader(src ModuleSource) (func() (*Module, error), error) {
	src.Filename = wire.CleanText(src.Filename[:min(len(src.Filename), check.MaxName)])
	err := makeFoldersAbsolute(&src)
	if err := cmp.Or(d.checkCompiles(&src), err, check.Source(&src)); err != nil {
		return nil, err
	}
	blob, err := d.encode(&src)
	if err != nil {
		return nil, err
	}
	m := &Module{dev: d, name: src.Filename, refs: 1, users: set[*object]{}}
	m.object.Create, m.object.Name, m.object.Code = m.loadIn, "the module "+m.name, true
	return func() (*Module, error) { return m, m.load(blob) }, nil
}

func (d *device) checkCompiles(src *ModuleSource) error {
	switch {
	case len(d.caps.KernelFormats) == 0:
		return check.Errorf(ErrUnsupported, "%s runs no kernels", d.id)
	case !d.caps.Modules && src.NeedsCompiler():
		return check.Errorf(ErrUnsupported, "its plugin takes no defines, headers, include folders or options")
	}
	return nil
}

// makeFoldersAbsolute is needed as a plugin keeps the working directory of its start.
func makeFoldersAbsolute(src *ModuleSource) (err error) {
	if src.Dir != "" {
		if src.Dir, err = absolute(src.Dir); err != nil {
			return err
		}
	}
	include := make([]string, len(src.Include))
	for i, folder := range src.Include {
		if include[i], err = absolute(folder); err != nil {
			return err
		}
	}
	src.Include = include
	return nil
}

// absolute does not clean the path, which would be wrong for ".." after a symbolic link.
func absolute(path string) (string, error) {
	if filepath.IsAbs(path) {
		return path, nil
	}
	dir, err := os.Getwd()
	return dir + "/" + path, err
}

// encode returns a copy of what the device's plugin is sent to compile.
func (d *device) encode(src *ModuleSource) ([]byte, error) {
	if !d.caps.Modules {
		return append([]byte(nil), src.Code...), nil
	}
	blob, err := wire.EncodeSource(src)
	if len(blob) > wire.MaxBlob {
		return nil, check.Invalid("the code and its headers have %d bytes; the limit is %d", len(blob), wire.MaxBlob)
	}
	return blob, err
}

func (m *Module) load(blob []byte) error {
	d := m.dev
	err := d.object.With(func(p *supervise.Process) (err error) {
		if d.caps.Modules {
			m.image, m.cached, err = p.CompileModule(d.object.Device, blob, d.rt.opts.KernelCache)
		} else {
			m.image, err = p.Compile(d.object.Device, blob, m.name)
		}
		return err
	})
	if err != nil || !d.caps.Modules {
		return err
	}
	if err := m.object.Open(&d.object); err != nil {
		return err
	}
	m.object.RestoreEagerly()
	return nil
}

func (m *Module) loadIn(p *supervise.Process, _ uint64) (uint64, error) {
	switch err := p.LoadModule(m.object.Ref, m.image); {
	case errors.Is(err, ErrUnsupported): // Programs tell by ErrCompile that code did not load, whatever the cause.
		return 0, fmt.Errorf("%w: %w", ErrCompile, err)
	case err != nil:
		return 0, err
	}
	if err := m.restoreGlobals(p); err != nil {
		return 0, cmp.Or(p.Destroy(m.object.ID), err)
	}
	return 0, nil
}

func (m *Module) isNil() bool { return m == nil || m.dev == nil }

// Cached reports whether the module's compiled code came from [Options.KernelCache], so
// that nothing was compiled.
func (m *Module) Cached() bool { return m != nil && m.cached }

// holding runs do while the module stays loaded, even if it is closed meanwhile.
func (m *Module) holding(do func() error) (err error) {
	rt := m.dev.rt
	rt.mu.Do(func() {
		if m.closed {
			err = closed("module")
		} else {
			m.refs++
		}
	})
	if err != nil {
		return err
	}
	return errors.Join(do(), m.unref())
}

// Close gives the module up. Its kernels stay valid, and it is unloaded after the last of them.
func (m *Module) Close() error {
	if m.isNil() {
		return nil
	}
	var wasClosed bool
	m.dev.rt.mu.Do(func() { wasClosed, m.closed = m.closed, true })
	if wasClosed {
		return nil
	}
	return m.unref()
}

// unref unloads the module after its last reference. By then its kernels are gone.
func (m *Module) unref() error {
	rt := m.dev.rt
	rt.mu.Lock()
	defer rt.mu.Unlock()
	m.refs--
	if m.refs > 0 || rt.mu.ClosedLocked() || !m.dev.caps.Modules {
		return nil
	}
	return rt.finishLocked(context.Background(), rt.releaseAfterLocked(nil, m.object.Destroy))
}
