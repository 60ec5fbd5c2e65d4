package sdk

import (
	"errors"
	"fmt"

	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// region resolves the two sides of a copy of a region.
func (r *resolver) region(c *wire.Command) (dst, src span, err error) {
	if dst, err = r.span(&c.Dst, driver.Write); err != nil {
		return dst, src, err
	}
	if src, err = r.span(&c.Src, driver.Read); err != nil {
		return dst, src, err
	}
	return dst, src, check.RegionCopy(dst.offset, dst.size, src.offset, src.size, c.Shape, dst.memory == src.memory)
}

func regionCommand(dst, src span, shape *driver.CopyShape) driver.Command {
	return driver.Command{Op: driver.OpCopyRegion, Dst: dst.driverRange(), Src: src.driverRange(), Shape: shape}
}

func (w *worker) issueRegion(c *wire.Command) error {
	dst, src, err := w.region(c)
	if err != nil {
		return err
	}
	if dst.impl != nil && src.impl != nil {
		command := regionCommand(dst, src, c.Shape)
		return w.start(&command)
	}
	for i := range c.Shape.Height * c.Shape.Depth {
		to, from := c.Shape.Row(i)
		if err := w.copyStaged(span{dst.memory, dst.offset + to, c.Shape.Width}, span{src.memory, src.offset + from, c.Shape.Width}); err != nil {
			return err
		}
	}
	return nil
}

// startRegion gives a copy for each row to a queue that knows no regions, or refuses this one.
func (w *worker) startRegion(c *driver.Command) error {
	if d := w.device; d.caps.NativeRegions {
		err := w.queue.(driver.RegionQueue).CopyRegion(c.Dst, c.Src, c.Shape)
		if !errors.Is(err, driver.ErrUnsupported) {
			return err
		}
		d.regionRefused.Do(func() {
			logger.Warn("regions that the driver refuses are copied row by row", "device", d.info.Name, "first", fmt.Sprintf("%+v", *c.Shape), "error", err)
		})
	}
	for i := range c.Shape.Height * c.Shape.Depth {
		to, from := c.Shape.Row(i)
		dst := driver.Range{Memory: c.Dst.Memory, Offset: c.Dst.Offset + to, Size: c.Shape.Width}
		src := driver.Range{Memory: c.Src.Memory, Offset: c.Src.Offset + from, Size: c.Shape.Width}
		if err := w.queue.Copy(dst, src); err != nil {
			return err
		}
	}
	return nil
}

func isRegion(c driver.Command) bool { return c.Op == driver.OpCopyRegion }
