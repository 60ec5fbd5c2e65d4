package core

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

func (s *stream) Launch(ctx context.Context, k *Kernel, grid Grid, args ...Arg) error {
	if k != nil && k.signature.PerBlock {
		var err error
		if k, err = k.variantFor(ctx, grid); err != nil {
			return err
		}
	}
	return s.enqueue(ctx, func(d *draft) error {
		err := d.launchLocked(s.dev, k, &grid, args)
		if err == nil {
			d.keepNamedPins()
		}
		return err
	})
}

// launchLocked leaves the draft empty if the grid has no blocks.
func (d *draft) launchLocked(dev *device, k *Kernel, grid *Grid, args []Arg) error {
	if k == nil {
		return check.Invalid("the kernel is nil")
	}
	if err := k.draftLocked(d, dev, "kernel"); err != nil {
		return err
	}
	c := &d.command
	c.Op, c.Grid = wire.OpLaunch, *grid
	if err := d.bindLocked(dev, &k.signature, args); err != nil {
		return fmt.Errorf("launching %s: %w", k.request.Entry, err)
	}
	if c.Grid.Blocks.X == 0 {
		d.reset()
	}
	return nil
}

// bindLocked puts a launch's arguments into the command, and checks it.
func (d *draft) bindLocked(dev *device, sig *check.Kernel, args []Arg) error {
	if len(args) > driver.MaxArgs {
		return check.Invalid("%d arguments are above the limit of %d", len(args), driver.MaxArgs)
	}
	c := &d.command
	named, err := d.putArgsLocked(dev, args)
	if err != nil {
		return err
	}
	var order []int // of the arguments among the caller's, if they have moved
	if named && sig.NumbersBindings {
		if err := d.bindings.arrange(c, args, sig.Params); err != nil {
			return err
		}
		order = d.bindings.order
	}
	if sig.HasImages {
		if err := d.bindImages(sig, args, order); err != nil {
			return err
		}
	}
	err = check.Launch(&c.Grid, c.Args, sig, &dev.caps)
	if order == nil {
		return err
	}
	if misfit, ok := errors.AsType[*check.ArgError](err); ok {
		misfit.Index = order[misfit.Index]
	}
	return err
}

// putArgsLocked puts arguments into the command, and reports whether any names its binding.
func (d *draft) putArgsLocked(dev *device, args []Arg) (named bool, err error) {
	c := &d.command
	c.Args = slices.Grow(c.Args, len(args))[:len(args)]
	for i := range args {
		a, w := &args[i], &c.Args[i] // It is filled in place, as copying a fresh struct stalls the processor.
		w.Type, w.Access, w.Bits, w.Padded = a.typ, a.access, a.bits, false
		if a.typ >= driver.ArgInt32 && a.typ <= driver.ArgBFloat16 {
			continue
		}
		if err := d.bindOneLocked(dev, a, w); err != nil {
			return false, fmt.Errorf("argument %d: %w", i, err)
		}
		named = named || a.named
	}
	return named, nil
}

// bindOneLocked completes an argument that is no scalar.
func (d *draft) bindOneLocked(dev *device, a *Arg, w *wire.Arg) error {
	w.Bits = 0
	switch a.typ {
	case 0:
		return check.Invalid("%s", flawTexts[a.flaw])
	case driver.ArgBytes:
		return d.bindBytes(a.bytes(), w)
	case driver.ArgNone:
		return nil
	case driver.ArgSampler:
		w.Bits = uint64(a.sampler)
		return nil
	}
	if err := d.touchLocked(dev, a.buffer, a.access, &w.Range); err != nil {
		return err
	}
	switch a.typ {
	case driver.ArgBuffer:
		w.Padded = w.Range.Size%4 != 0 && a.buffer.padded()
	case driver.ArgUnbound:
		d.pins = a.buffer.appendPinLocked(d.pins)
	case wire.ArgAddressIn:
		w.Bits = a.bits
	case driver.ArgBlocks:
		if d.command.Grid.Blocks.X > 1 || d.command.Grid.Blocks.Y > 1 || d.command.Grid.Blocks.Z > 1 {
			return check.Invalid("the grid's blocks come from this buffer, so Grid.Blocks must be left out")
		}
		d.command.Grid.Blocks.X = 1
	}
	return nil
}

func (d *draft) bindBytes(p []byte, w *wire.Arg) error {
	c := &d.command
	if len(p) == 0 {
		return check.Invalid("it has no bytes")
	}
	if total := len(c.Data) + len(p); total > driver.MaxArgBytes {
		return check.Invalid("with it the launch has %d bytes by value; the limit is %d", total, driver.MaxArgBytes)
	}
	w.Range = wire.Range{Offset: int64(len(c.Data)), Size: int64(len(p))}
	c.Data = append(c.Data, p...)
	return nil
}
