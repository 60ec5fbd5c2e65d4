package conn

import (
	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/internal/wire/pb"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// LayOutImage returns the layout that a device takes for a shape.
func (p *Process) LayOutImage(device uint32, shape driver.ImageShape) (driver.ImageLayout, error) {
	return ask(p, func(c *call) (driver.ImageLayout, error) {
		reply, err := c.LayOutImage(c, &pb.ImageRequest{Device: device, Layout: wire.LayoutToPB(driver.ImageLayout{ImageShape: shape})})
		if err != nil {
			return driver.ImageLayout{}, err
		}
		layout := wire.LayoutFromPB(reply)
		if err := check.ImageLayout(&layout, shape); err != nil {
			return driver.ImageLayout{}, c.reject(err)
		}
		return layout, nil
	})
}

// NewImage makes an image of such a layout, at an offset in some memory.
func (p *Process) NewImage(at Ref, memory wire.ID, offset int64, layout driver.ImageLayout) error {
	req := &pb.ImageRequest{Id: uint64(at.ID), Device: at.Device, Layout: wire.LayoutToPB(layout), Memory: uint64(memory), Offset: offset}
	return p.call(func(c *call) error { return errorOf(c.NewImage(c, req)) })
}
