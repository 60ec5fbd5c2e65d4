package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/gpuhost/gpuhost/core/internal/sched"
	"github.com/gpuhost/gpuhost/core/internal/supervise"
	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// KernelSource is code for [Device.LoadKernel].
type KernelSource struct {
	// Entry names the entry point.
	Entry string
	// Code is source or a binary in one of the device's KernelFormats, up to
	// 256 MiB. The backend tells which from the bytes.
	Code []byte
	// Filename is what the compiler's messages call the code.
	Filename string
}

// Kernel is an entry point loaded on a device.
type Kernel struct {
	code
	request driver.KernelRequest

	// These are set by the object's first creation.
	signature check.Kernel
	loaded    bool

	specializing sync.Mutex // held while a variant is loaded

	// variants are what is launched in place of a kernel whose signature is PerBlock. Guarded by rt.mu.
	variants map[driver.Block]*Kernel
}

func (d *device) LoadKernel(ctx context.Context, src KernelSource) (*Kernel, error) {
	load, err := d.moduleLoader(ModuleSource{Code: src.Code, Filename: cmp.Or(src.Filename, src.Entry), Entries: []string{src.Entry}})
	var k *Kernel
	if err == nil {
		k, err = sched.Detach(ctx, d.rt.mu, func() (*Kernel, error) {
			m, err := load()
			if err != nil {
				return nil, err
			}
			k, err := m.newKernel(driver.KernelRequest{Entry: src.Entry})
			return k, errors.Join(err, m.Close())
		}, func(k *Kernel) { _ = k.Close() })
	}
	if err != nil {
		return nil, fmt.Errorf("loading %.80s on %s: %w", src.Entry, d.id, err)
	}
	return k, nil
}

// Kernel loads an entry point of the module. In C++ its name is as the source
// has it, such as "ns::scale<float>". Each call gives a kernel of its own.
func (m *Module) Kernel(ctx context.Context, entry string, opts KernelOptions) (*Kernel, error) {
	if m.isNil() {
		return nil, errNilModule
	}
	req := driver.KernelRequest{Entry: entry, KernelOptions: opts}
	err := check.KernelRequest(&req, &m.dev.caps)
	var k *Kernel
	if err == nil {
		k, err = sched.Detach(ctx, m.dev.rt.mu, func() (k *Kernel, err error) {
			err = m.holding(func() (err error) {
				k, err = m.newKernel(req)
				return err
			})
			return k, err
		}, func(k *Kernel) { _ = k.Close() })
	}
	if err != nil {
		return nil, fmt.Errorf("loading %.80s of %s on %s: %w", entry, m.name, m.dev.id, err)
	}
	return k, nil
}

// newKernel's caller has a reference to the module.
func (m *Module) newKernel(req driver.KernelRequest) (*Kernel, error) {
	d := m.dev
	k := &Kernel{code: code{dev: d, name: req.Entry, module: m, refs: 1}, request: req}
	k.object.Create, k.object.Name, k.object.Code = k.loadIn, fmt.Sprintf("the kernel %.80s of %s", req.Entry, m.name), true
	if d.caps.Modules {
		k.object.Needs = []*supervise.Object{&m.object}
	}
	if err := k.object.Open(&d.object); err != nil {
		return nil, err
	}
	d.rt.mu.Do(func() {
		m.refs++
		m.users[&k.object] = struct{}{}
	})
	k.object.RestoreEagerly()
	return k, nil
}

func (k *Kernel) loadIn(p *supervise.Process, _ uint64) (_ uint64, err error) {
	var signature driver.Signature
	if k.dev.caps.Modules {
		signature, err = p.ModuleKernel(k.object.ID, k.module.object.ID, &k.request)
	} else {
		signature, err = p.LoadKernel(k.object.Ref, k.module.image, k.request.Entry)
	}
	if err == nil && !k.loaded {
		k.signature, k.loaded = check.NewKernel(signature), true
	}
	return 0, err
}

// variantFor returns the variant for a grid's shape of block, which it loads the first time.
func (k *Kernel) variantFor(ctx context.Context, grid Grid) (*Kernel, error) {
	block, rt := check.Block(grid.Threads, grid.SharedBytes), k.dev.rt
	rt.mu.Lock()
	variant := k.variants[block]
	rt.mu.Unlock()
	if variant != nil {
		return variant, nil
	}
	variant, err := sched.Detach(ctx, rt.mu, func() (*Kernel, error) { return k.loadVariant(block) }, nil)
	if err != nil {
		return nil, fmt.Errorf("launching %s: %w", k.request.Entry, err)
	}
	return variant, nil
}

func (k *Kernel) loadVariant(block driver.Block) (variant *Kernel, err error) {
	req, rt := k.request, k.dev.rt
	req.Block = &block
	if err := check.KernelRequest(&req, &k.dev.caps); err != nil {
		return nil, err
	}
	k.specializing.Lock()
	defer k.specializing.Unlock()
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if k.closed {
		return nil, closed("kernel")
	}
	if variant := k.variants[block]; variant != nil {
		return variant, nil
	}
	k.refs++ // This keeps the module loaded.
	defer k.unrefLocked()
	err = rt.mu.OutsideLocked(func() (err error) {
		variant, err = k.module.newKernel(req)
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case k.closed:
		variant.closeLocked()
		return nil, closed("kernel")
	case k.variants == nil:
		k.variants = map[driver.Block]*Kernel{}
	}
	k.variants[block] = variant
	return variant, nil
}

// Device returns the device that the kernel runs on.
func (k *Kernel) Device() Device {
	if k == nil || k.dev == nil {
		return nil
	}
	return k.dev
}

// Close unloads the kernel behind its last launch.
func (k *Kernel) Close() error {
	if k == nil || k.dev == nil {
		return nil
	}
	rt := k.dev.rt
	rt.mu.Lock()
	defer rt.mu.Unlock()
	return rt.finishLocked(context.Background(), k.closeLocked()...)
}

func (k *Kernel) closeLocked() (releases []*release) {
	if k.closed {
		return nil
	}
	k.closed = true
	for _, variant := range k.variants {
		releases = append(releases, variant.closeLocked()...)
	}
	return append(releases, k.unrefLocked())
}
