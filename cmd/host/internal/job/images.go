package job

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/tensor"
)

// A job's buffers are always packed. Where a device wants an image's rows padded,
// a launch gets a padded twin, and the rows are copied to it before and from it after.

// picture is a buffer as the image that one device binds.
type picture struct {
	core.Image
	packed core.Buffer // nil if the image is a view of the buffer itself
}

type pictureKey struct {
	buffer *buffer
	device core.Device
	format core.ImageFormat
}

var (
	filters = map[string]core.Sampler{"nearest": 0, "linear": core.FilterLinear}
	edges   = map[string]core.Sampler{"clamp": core.EdgeClamp, "repeat": core.EdgeRepeat, "mirror": core.EdgeMirror, "zero": core.EdgeZero}
)

// parseImage reads the keys that make a buffer argument an image.
func (a *argument) parseImage(r record) {
	r.only("image", "filter", "edge")
	format := r.get("image")
	if !format.present() {
		return
	}
	a.format, a.sampler = core.ImageFormat(format.text("a format such as rgba8")), parseSampler(r)
	switch {
	case a.format.PixelSize() == 0:
		format.fail("unknown format %.60q; expected a name such as rgba8, r8, rgba16f or r32f", string(a.format))
	case a.form == asAddress || a.form == asMember:
		format.fail("an address is no image")
	case a.sampler != 0 && a.access != core.Read:
		format.fail(`"filter" and "edge" go only with "in"`)
	}
}

func parseSampler(r record) core.Sampler {
	return samplerPart(r.get("filter"), "nearest or linear", filters) | samplerPart(r.get("edge"), "clamp, repeat, mirror or zero", edges)
}

func samplerPart(n node, what string, parts map[string]core.Sampler) core.Sampler {
	if !n.present() {
		return 0
	}
	name := n.text(what)
	part, known := parts[name]
	if !known {
		n.fail("expected %s, found %.60q", what, name)
	}
	return part
}

// imageShape takes the first two dimensions for the height and the width, and the rest for a pixel.
func imageShape(info tensor.Info, format core.ImageFormat) (core.ImageShape, error) {
	if len(info.Shape) < 2 || info.Shape[0]*info.Shape[1]*format.PixelSize() != info.Size() || max(info.Shape[0], info.Shape[1]) > math.MaxInt32 {
		return core.ImageShape{}, fmt.Errorf("%s of the shape %v is no image of %s, which is [height, width] or [height, width, channels] with %d bytes to a pixel",
			info.DType, info.Shape, format, format.PixelSize())
	}
	return core.ImageShape{Format: format, Width: uint32(info.Shape[1]), Height: uint32(info.Shape[0])}, nil
}

func (r *runner) checkImages() error {
	for _, s := range r.job.steps {
		for _, a := range s.args {
			if a.format == "" {
				continue
			}
			if _, err := imageShape(r.memories[a.buffer].info, a.format); err != nil {
				return s.errorf("the buffer %q: %w", a.buffer.info.Name, err)
			}
		}
	}
	return nil
}

// pictureOf returns nil for an argument that is passed as a plain buffer.
func (r *runner) pictureOf(s *step, a argument) *picture {
	if a.format == "" {
		return nil
	}
	return r.pictures[pictureKey{a.buffer, r.devices[s.role], a.format}]
}

// makePictures serves the devices that bind images. The others get a pointer to the packed rows.
func (r *runner) makePictures(ctx context.Context) error {
	for _, s := range r.job.steps {
		dev := r.devices[s.role]
		for _, a := range s.args {
			if a.format == "" || !dev.Capabilities().Images || r.emptyBuffer(s) != nil || r.pictureOf(s, a) != nil {
				continue
			}
			shape, _ := imageShape(r.memories[a.buffer].info, a.format) // It has been checked.
			p, err := newPicture(ctx, r.bufferOf(s, a), shape)
			if err != nil {
				return s.errorf("the buffer %q: %w", a.buffer.info.Name, err)
			}
			r.pictures[pictureKey{a.buffer, dev, a.format}], r.closers = p, append(r.closers, p)
		}
	}
	return nil
}

func newPicture(ctx context.Context, b core.Buffer, shape core.ImageShape) (*picture, error) {
	layout, err := b.Device().ImageLayout(ctx, shape)
	if err != nil {
		return nil, err
	}
	if layout.Size == b.Size() && layout.Pitch == int64(shape.Width)*shape.Format.PixelSize() {
		view, err := b.AsImage(ctx, layout)
		if !errors.Is(err, core.ErrUnsupported) { // A driver may take no image in memory of that kind.
			return &picture{Image: view}, err
		}
	}
	twin, err := b.Device().NewImage(ctx, shape, core.AllocOptions{})
	return &picture{twin, b}, err
}

// launch runs a step's kernel, between the copies to and from its padded images.
func (r *runner) launch(ctx context.Context, s *step) error {
	if err := r.repitch(ctx, s, core.Read); err != nil {
		return err
	}
	l := r.launches[s]
	if err := r.streams[s.role].Launch(ctx, l.kernel, s.grid, l.args...); err != nil {
		return err
	}
	return r.repitch(ctx, s, core.Write)
}

// repitch copies the rows of the padded images that a step reads, or else those that it writes.
func (r *runner) repitch(ctx context.Context, s *step, access core.Access) error {
	for _, a := range s.args {
		p := r.pictureOf(s, a)
		if p == nil || p.packed == nil || (a.access&access == 0 && (access == core.Write || !s.indirect())) {
			continue
		}
		dst, src, height := p.Region(0, 0), core.Region{Buffer: p.packed}, int64(p.Layout().Height)
		if access == core.Write {
			dst, src = src, dst
		}
		if err := r.streams[s.role].CopyRegion(ctx, dst, src, core.Extent{Width: p.packed.Size() / height, Height: height}); err != nil {
			return err
		}
		r.memories[a.buffer].repitched += p.packed.Size()
	}
	return nil
}
