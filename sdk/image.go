package sdk

import (
	"context"

	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/internal/wire/pb"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// imageView is some memory as an image that kernels can bind.
type imageView struct {
	impl     driver.Memory
	layout   driver.ImageLayout
	readOnly bool
}

func (v *imageView) close() error { return v.impl.Free() }

// layoutFor returns the layout that a request's device takes for its shape.
func (s *service) layoutFor(req *pb.ImageRequest) (d *device, layout driver.ImageLayout, err error) {
	if d, err = s.device(req.GetDevice()); err != nil {
		return nil, layout, err
	}
	if !d.caps.Images {
		return nil, layout, unsupported("Images")
	}
	shape := wire.LayoutFromPB(req.GetLayout()).ImageShape
	if err := check.ImageShape(shape); err != nil {
		return nil, layout, err
	}
	if layout, err = d.impl.(driver.Imager).ImageLayout(shape); err != nil {
		return nil, layout, err
	}
	if err := check.ImageLayout(&layout, shape); err != nil {
		return nil, layout, broken("ImageLayout: %v", err)
	}
	return d, layout, nil
}

func (s *service) LayOutImage(_ context.Context, req *pb.ImageRequest) (*pb.ImageLayout, error) {
	_, layout, err := s.layoutFor(req)
	return wire.LayoutToPB(layout), err
}

func (s *service) NewImage(_ context.Context, req *pb.ImageRequest) (*pb.Empty, error) {
	d, layout, err := s.layoutFor(req)
	if err != nil {
		return nil, err
	}
	if asked := wire.LayoutFromPB(req.GetLayout()); asked != layout {
		return nil, check.Invalid("the image is laid out as %+v, but the device now asks for %+v", asked, layout)
	}
	r := resolver{objects: &s.objects, device: d}
	bytes, err := r.span(&wire.Range{Memory: wire.ID(req.GetMemory()), Offset: req.GetOffset(), Size: layout.Size}, driver.Read)
	if err != nil {
		return nil, err
	}
	if bytes.impl == nil {
		return nil, errNotRegistered
	}
	impl, err := d.impl.(driver.Imager).NewImage(bytes.driverRange(), layout)
	if err != nil {
		return nil, err
	}
	return &pb.Empty{}, s.objects.add(req.GetId(), d, &imageView{impl, layout, bytes.readOnly})
}

// checkImages holds the images of a launch that fits its kernel against their parameters.
func (r *resolver) checkImages(k *check.Kernel, args []wire.Arg) error {
	for i, p := range k.Bindings(args) {
		if args[i].Type != driver.ArgImage {
			continue
		}
		v, err := lookup[*imageView](r.objects, args[i].Range.Memory, r.device)
		if err != nil {
			return err
		}
		if err := check.ImageArg(i, &v.layout, driver.Sampler(args[i].Bits), p); err != nil {
			return err
		}
	}
	return nil
}

func (r *resolver) addImage(a *wire.Arg) error {
	v, err := lookup[*imageView](r.objects, a.Range.Memory, r.device)
	if err != nil {
		return err
	}
	if v.readOnly && a.Access&driver.Write != 0 {
		return check.Invalid("a write to read-only memory")
	}
	r.args = append(r.args, driver.Arg{Type: a.Type, Access: a.Access, Range: driver.Range{Memory: v.impl, Size: v.layout.Size}, Bits: a.Bits})
	return nil
}
