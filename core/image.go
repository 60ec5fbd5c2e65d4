package core

import (
	"context"
	"errors"
	"fmt"

	"github.com/gpuhost/gpuhost/core/internal/sched"
	"github.com/gpuhost/gpuhost/core/internal/supervise"
	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// Image is a view of a buffer as rows of pixels, so it is shared, ordered and
// recovered as its bytes are. [In], [Out] and [InOut] bind it as an image where
// the kernel takes one, and otherwise as any buffer. Its Export has the layout too.
// Its views and aliases are plain buffers; see [Buffer.AsImage].
type Image interface {
	Buffer
	// Layout says how the pixels lie in the buffer.
	Layout() ImageLayout
	// Region returns the rows from a pixel on, for [Stream.CopyRegion]. The
	// copy's [Extent] still counts its Width in bytes, and may not pass the image's edge.
	Region(x, y int) Region
}

// Types of images that applications and backends share. Package driver documents their fields.
type (
	// ImageFormat says what a pixel holds.
	ImageFormat = driver.ImageFormat
	// ImageShape is a format, a width and a height.
	ImageShape = driver.ImageShape
	// ImageLayout says how an image lies in memory, and how kernels can bind it.
	ImageLayout = driver.ImageLayout
	// Sampler says how a kernel samples an image: one edge, with or without [FilterLinear].
	Sampler = driver.Sampler
)

// The formats. A kernel reads the 8-bit ones as floats from 0 to 1, except those
// that end in UI, which are unsigned integers. F is for half and single floats.
const (
	R8        = driver.R8
	RG8       = driver.RG8
	RGBA8     = driver.RGBA8
	BGRA8     = driver.BGRA8
	RGBA8SRGB = driver.RGBA8SRGB
	R8UI      = driver.R8UI
	RGBA8UI   = driver.RGBA8UI
	R16F      = driver.R16F
	RG16F     = driver.RG16F
	RGBA16F   = driver.RGBA16F
	R32F      = driver.R32F
	RG32F     = driver.RG32F
	RGBA32F   = driver.RGBA32F
	R32UI     = driver.R32UI
)

// The parts of a [Sampler], which are joined with |. The zero value is EdgeClamp,
// and takes the nearest pixel.
const (
	EdgeClamp    = driver.EdgeClamp    // beyond the edge is the last pixel
	EdgeRepeat   = driver.EdgeRepeat   // the image starts again
	EdgeMirror   = driver.EdgeMirror   // it is mirrored
	EdgeZero     = driver.EdgeZero     // all is 0
	FilterLinear = driver.FilterLinear // blend the four nearest pixels
)

// Sampled is [In] of an image, with the sampler for a binding that has one of its own.
func Sampled(img Image, s Sampler) Arg {
	a := In(img)
	a.sampler = s
	return a
}

// WithSampler fills a binding that is only a sampler.
func WithSampler(s Sampler) Arg { return Arg{typ: driver.ArgSampler, sampler: s} }

type image struct{ *imageBytes }

// imageBytes lets an image embed a buffer, which has a method of that name.
type imageBytes = buffer

func (m image) Layout() ImageLayout { return m.pixels.layout }

func (m image) Region(x, y int) Region {
	l := &m.pixels.layout
	return Region{Buffer: m, Offset: int64(y)*l.Pitch + int64(x)*l.Format.PixelSize(), Pitch: l.Pitch, corner: &corner{l.ImageShape, int64(x), int64(y)}}
}

// corner is the pixel of an image at which a region starts.
type corner struct {
	ImageShape
	x, y int64
}

// fits refuses an extent that would run into the padding, or from one row into the next.
func (c *corner) fits(size Extent) error {
	switch {
	case c.x < 0 || c.y < 0 || c.x >= int64(c.Width) || c.y >= int64(c.Height):
		return check.Invalid("the pixel (%d, %d) is outside an image of %d×%d", c.x, c.y, c.Width, c.Height)
	case size.Width > (int64(c.Width)-c.x)*c.Format.PixelSize():
		return check.Invalid("%d bytes from the pixel (%d, %d) pass the image's width of %d pixels of %s", size.Width, c.x, c.y, c.Width, c.Format)
	case size.Height > int64(c.Height)-c.y:
		return check.Invalid("%d rows from the pixel (%d, %d) pass the image's height of %d", size.Height, c.x, c.y, c.Height)
	}
	return nil
}

// pixels is what makes a buffer an image. It has that buffer's reference to the block.
type pixels struct {
	layout ImageLayout
	object *object // nil on a device that binds no images
	block  *block
	refs   int // the buffer's, and one for each sequence; guarded by rt.mu
}

// unrefLocked destroys the plugin's image behind its last launch, and only then lets go of the bytes.
func (p *pixels) unrefLocked() *release {
	rt := p.block.alloc.rt
	p.refs--
	switch {
	case p.refs > 0:
		return nil
	case p.object == nil || rt.mu.ClosedLocked():
		return p.block.unrefLocked()
	}
	return rt.releaseAfterLocked(p.object.uses.All(), func() error {
		err := p.object.Destroy()
		rt.mu.Lock()
		defer rt.mu.Unlock()
		return errors.Join(err, rt.finishLocked(context.Background(), p.block.unrefLocked()))
	})
}

// plainPitch is what rows are padded to where no driver has a say, so that each starts a memory transaction.
const plainPitch = 256

func (d *device) ImageLayout(ctx context.Context, shape ImageShape) (ImageLayout, error) {
	if err := check.ImageShape(shape); err != nil {
		return ImageLayout{}, err
	}
	if !d.caps.Images {
		pixel := shape.Format.PixelSize()
		pitch := check.RoundUp(int64(shape.Width)*pixel, plainPitch)
		return ImageLayout{ImageShape: shape, Pitch: pitch, Size: pitch * int64(shape.Height), Alignment: pixel}, nil
	}
	return sched.Detach(ctx, d.rt.mu, func() (layout ImageLayout, err error) {
		err = d.object.With(func(p *supervise.Process) (err error) {
			layout, err = p.LayOutImage(d.object.Device, shape)
			return err
		})
		if err != nil {
			err = fmt.Errorf("laying out %d×%d pixels of %s on %s: %w", shape.Width, shape.Height, shape.Format, d.id, err)
		}
		return layout, err
	}, nil)
}

// imageLayout returns the layout that suits all the devices.
func (p *placement) imageLayout(ctx context.Context, shape ImageShape) (layout ImageLayout, err error) {
	var chooser *device
	for _, d := range p.devices {
		if !d.caps.Images {
			continue
		}
		own, err := d.ImageLayout(ctx, shape)
		switch {
		case err != nil:
			return layout, err
		case chooser == nil:
			layout, chooser = own, d
		case own.Pitch != layout.Pitch:
			return layout, noRoute("%s needs a pitch of %d for this image, but %s one of %d", chooser.id, layout.Pitch, d.id, own.Pitch)
		}
		layout.Size = max(layout.Size, own.Size)
	}
	if chooser == nil {
		return p.devices[0].ImageLayout(ctx, shape)
	}
	return layout, nil
}

func (d *device) NewImage(ctx context.Context, shape ImageShape, opts AllocOptions) (Image, error) {
	p, err := d.placement(opts)
	if err != nil {
		return nil, err
	}
	layout, err := p.imageLayout(ctx, shape)
	if err != nil {
		return nil, err
	}
	whole, err := d.Alloc(ctx, layout.Size, opts)
	if err != nil {
		return nil, err
	}
	img, err := whole.AsImage(ctx, layout)
	return img, errors.Join(err, whole.Close())
}

// fitLayout completes a layout that a caller asks for, and holds it against the device and the buffer.
func (b *buffer) fitLayout(ctx context.Context, asked ImageLayout) (ImageLayout, error) {
	layout, err := b.dev.ImageLayout(ctx, asked.ImageShape)
	switch {
	case err != nil:
		return layout, err
	case asked.Pitch == 0:
	case !b.dev.caps.Images:
		span, err := check.ImagePitch(asked.ImageShape, asked.Pitch)
		if err != nil {
			return layout, err
		}
		asked.Size, asked.Alignment = max(asked.Size, span), max(asked.Alignment, layout.Alignment)
		layout = asked
	case asked.Pitch != layout.Pitch:
		return layout, check.Invalid("the pitch is %d, but %s needs %d for such an image", asked.Pitch, b.dev.id, layout.Pitch)
	}
	if layout.Size > b.size {
		return layout, check.Invalid("the image takes %d bytes on %s, but the buffer has %d", layout.Size, b.dev.id, b.size)
	}
	if offset := b.alloc.handle.Offset + b.offset; offset%layout.Alignment != 0 {
		return layout, check.Invalid("the buffer starts at byte %d of its memory, but the image needs a multiple of %d", offset, layout.Alignment)
	}
	return layout, nil
}

func (b *buffer) AsImage(ctx context.Context, asked ImageLayout) (Image, error) {
	layout, err := b.fitLayout(ctx, asked)
	if err != nil {
		return nil, err
	}
	view, err := sched.Detach(ctx, b.alloc.rt.mu, func() (*buffer, error) {
		view, err := b.part(0, layout.Size, Read)
		if err != nil {
			return nil, err
		}
		p := &pixels{layout: layout, block: view.block, refs: 1}
		if view.dev.caps.Images {
			if p.object, err = view.openImage(layout); err != nil {
				view.drop()
				return nil, fmt.Errorf("making an image of %s on %s: %w", layout.Format, view.dev.id, err)
			}
		}
		view.pixels = p
		return view, nil
	}, (*buffer).drop)
	if _, err := handOut(view, err); err != nil {
		return nil, err
	}
	return image{view}, nil
}

func (b *buffer) openImage(layout ImageLayout) (*object, error) {
	o, memory, offset := &object{}, &b.object, b.offset // The recipe must not keep the caller's buffer from the collector.
	o.Needs, o.Name = []*supervise.Object{memory}, "an image"
	o.Create = func(p *supervise.Process, _ uint64) (uint64, error) {
		return 0, p.NewImage(o.Ref, memory.ID, offset, layout)
	}
	if err := o.Open(&b.dev.object); err != nil {
		return nil, err
	}
	if b.recoverable {
		o.RestoreEagerly()
	}
	return o, nil
}

// bindImages turns each image that fills a parameter of that kind from a buffer
// into an image. order has each argument's place among the caller's, or is nil.
func (d *draft) bindImages(sig *check.Kernel, args []Arg, order []int) error {
	for i, param := range sig.Bindings(d.command.Args) {
		w, given := &d.command.Args[i], i
		if order != nil {
			given = order[i]
		}
		a := &args[given]
		if !check.TakesImage(param) || w.Type != driver.ArgBuffer || a.buffer.pixels == nil || a.buffer.pixels.object == nil {
			continue
		}
		p := a.buffer.pixels
		if err := check.ImageArg(given, &p.layout, a.sampler, param); err != nil {
			return err
		}
		*w = wire.Arg{Type: driver.ArgImage, Access: w.Access, Range: wire.Range{Memory: p.object.ID}, Bits: uint64(a.sampler)}
		d.objects = append(d.objects, p.object)
	}
	return nil
}
