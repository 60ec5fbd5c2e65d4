package conformance

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/x448/float16"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/kernels"
)

func imageCases() []testCase {
	var cases []testCase
	for _, format := range []core.ImageFormat{
		core.R8, core.RG8, core.RGBA8, core.BGRA8, core.RGBA8SRGB, core.R8UI, core.RGBA8UI, core.R32UI,
		core.R16F, core.RG16F, core.RGBA16F, core.R32F, core.RG32F, core.RGBA32F,
	} {
		cases = append(cases, testCase{
			"image/format/" + string(format), "A kernel reads and writes the pixels that the layout says lie in an image's bytes.",
			func(c *check) { imageFormat(c, format) },
		})
	}
	return slices.Concat(cases,
		eachKind("image/storage", "Launches on images are ordered with one another and with copies of their bytes, also in a sequence.", storageImages),
		[]testCase{
			{"image/bytes", "An image is a buffer with a layout that holds its rows, on every device.", imageBytes},
			{"image/samplers", "Each sampler filters and treats the edge as it says, in a binding of its own or with its image.", imageSamplers},
			{"image/views", "Images lie at any offset that has their alignment, and are shared with another plugin.", imageViews},
			{"image/export", "The handle of an image is enough to bind it in another process.", exportImage},
			{"image/lifetime", "A launch and a replay still run after their images are closed, and nothing is left.", imageLifetime},
			{"image/bad-input", "An image that does not fit its buffer, its device or its binding is refused by name.", badImages},
		},
	)
}

// testShape has rows that no device leaves unpadded.
func testShape(format core.ImageFormat) core.ImageShape {
	return core.ImageShape{Format: format, Width: 37, Height: 11}
}

func rowsOf(s core.ImageShape) core.Extent {
	return extent(int64(s.Width)*s.Format.PixelSize(), int64(s.Height), 1)
}

func packedSize(s core.ImageShape) int64 { return rowsOf(s).Width * rowsOf(s).Height }

func overPixels(s core.ImageShape) core.Grid {
	return core.Grid{Blocks: core.Dim{X: s.Width, Y: s.Height}}
}

// keepImage skips the case if the device has no such image.
func (c *check) keepImage(img core.Image, err error) core.Image {
	if errors.Is(err, core.ErrUnsupported) {
		skipf("needs more of the device: %v", err)
	}
	return keep(c, must(img, err))
}

func (c *check) newImage(shape core.ImageShape, opts core.AllocOptions) core.Image {
	need(c.caps.Regions, "Regions")
	return c.keepImage(c.dev.NewImage(c.ctx, shape, opts))
}

// setPixels has an image's device copy packed rows into it.
func (c *check) setPixels(img core.Image, pixels []byte) {
	rows := c.allocOn(img.Device(), int64(len(pixels)), core.AllocOptions{})
	c.write(rows, pixels)
	succeed(c.stream(img.Device()).CopyRegion(c.ctx, img.Region(0, 0), core.Region{Buffer: rows}, rowsOf(img.Layout().ImageShape)))
}

// pixelsOf packs an image's rows on the host, which knows only their pitch.
func (c *check) pixelsOf(img core.Image) (pixels []byte) {
	l, all := img.Layout(), c.read(img)
	for y := range int64(l.Height) {
		pixels = append(pixels, all[y*l.Pitch:][:rowsOf(l.ImageShape).Width]...)
	}
	return pixels
}

func (c *check) imageKernel(name string) *core.Kernel {
	need(c.caps.Images, "Images")
	return must(c.specialize(c.shader(name), nil))
}

// turned is the reference for the kernel Turn.
func turned(pixels []byte) (out []byte) {
	for i := len(pixels) - 4; i >= 0; i -= 4 {
		out = append(out, pixels[i+1], pixels[i+2], pixels[i+3], pixels[i])
	}
	return out
}

func (c *check) turn(s core.Stream, k *core.Kernel, result, source core.Image) {
	succeed(s.Launch(c.ctx, k, overPixels(source.Layout().ImageShape), core.In(source), core.Out(result)))
}

// randomChannel appends a channel of a format, and returns what a kernel reads of it.
func (c *check) randomChannel(to []byte, format core.ImageFormat, isAlpha bool) ([]byte, float32) {
	n, name := c.rng.Uint32N(256), string(format)
	switch value := (float32(n) - 100) / 8; {
	case format == core.R32UI:
		return binary.LittleEndian.AppendUint32(to, n<<16), float32(n << 16)
	case strings.HasSuffix(name, "ui"):
		return append(to, byte(n)), float32(n)
	case strings.HasSuffix(name, "16f"):
		return binary.LittleEndian.AppendUint16(to, float16.Fromfloat32(value).Bits()), value
	case strings.HasSuffix(name, "32f"):
		return binary.LittleEndian.AppendUint32(to, math.Float32bits(value)), value
	case format == core.RGBA8SRGB && !isAlpha:
		n |= 16 // This keeps it off the curve's straight part.
		return append(to, byte(n)), float32(math.Pow((float64(n)/255+0.055)/1.055, 2.4))
	}
	return append(to, byte(n)), float32(n) / 255
}

// randomPixels returns packed pixels, and the four floats that a kernel reads of each.
func (c *check) randomPixels(s core.ImageShape) (pixels []byte, values []float32) {
	for range s.Width * s.Height {
		rgba := [4]float32{3: 1}
		for _, letter := range string(s.Format)[:strings.IndexAny(string(s.Format), "138")] {
			pixels, rgba[strings.IndexRune("rgba", letter)] = c.randomChannel(pixels, s.Format, letter == 'a')
		}
		values = append(values, rgba[:]...)
	}
	return pixels, values
}

func (c *check) closeTo(b core.Buffer, want []float32, tolerance float64, what string) {
	got := c.read(b)
	for i, value := range want {
		read := math.Float32frombits(wordAt(got, i))
		expect(math.Abs(float64(read-value)) <= tolerance, "%s: value %d is %v, not %v", what, i, read, value)
	}
}

func imageFormat(c *check, format core.ImageFormat) {
	need(c.caps.Images, "Images")
	shape, s, fetch := testShape(format), c.stream(c.dev), kernels.Fetch
	integer := strings.HasSuffix(string(format), "ui")
	if integer {
		fetch = kernels.UFetch
	}
	img := c.newImage(shape, core.AllocOptions{})
	if img.Layout().Sampled {
		pixels, values := c.randomPixels(shape)
		c.setPixels(img, pixels)
		result, tolerance := c.alloc(core.DeviceMemory, int64(4*len(values))), 1e-4
		if format == core.RGBA8SRGB {
			tolerance = 1e-2 // Devices approximate the curve.
		}
		succeed(s.Launch(c.ctx, c.imageKernel(fetch), overPixels(shape), core.In(img), core.Out(result)))
		c.closeTo(result, values, tolerance, fmt.Sprintf("what a kernel read of %+v", img.Layout()))
	}
	if img.Layout().Storage && !integer && format != core.RGBA8SRGB {
		pixels, values := c.randomPixels(shape)
		succeed(s.Launch(c.ctx, c.imageKernel(kernels.Paint), overPixels(shape), core.In(c.holding(packed(values))), core.Out(img)))
		same(c.pixelsOf(img), pixels, "what a kernel wrote to %+v", img.Layout())
	}
}

func storageImages(c *check, kind core.MemoryKind) {
	k, shape, opts := c.imageKernel(kernels.Turn), testShape(core.RGBA8), core.AllocOptions{Kind: kind}
	a, b, want := c.newImage(shape, opts), c.newImage(shape, opts), c.random(packedSize(shape))
	streams := []core.Stream{c.stream(c.dev), c.newStream(c.dev)}
	c.backlog(streams[0], func() {
		c.setPixels(a, want)
		for i := range 7 {
			c.turn(streams[i/5], k, b, a)
			a, b, want = b, a, turned(want)
		}
	})
	same(c.pixelsOf(a), want, "after launches on two streams")

	rows := c.alloc(core.DeviceMemory, packedSize(shape))
	seq := keep(c, must(c.dev.NewSequence(c.ctx,
		core.CopyRegionStep(a.Region(0, 0), core.Region{Buffer: rows}, rowsOf(shape)),
		core.LaunchStep(k, overPixels(shape), core.Out(b).Binding(0, 1), core.In(a)),
		core.CopyRegionStep(core.Region{Buffer: rows}, b.Region(0, 0), rowsOf(shape)))))
	c.write(rows, want)
	for i := range 3 {
		succeed(streams[i%2].Replay(c.ctx, seq))
		want = turned(want)
	}
	same(c.read(rows), want, "after replays")
}

func imageBytes(c *check) {
	shape := testShape(core.RGBA8)
	img, want := c.newImage(shape, core.AllocOptions{}), c.random(packedSize(shape))
	l := img.Layout()
	expect(l == must(c.dev.ImageLayout(c.ctx, shape)), "the image has the layout %+v, which is not the device's", l)
	expect(l.ImageShape == shape && img.Size() == l.Size && l.Size >= 10*l.Pitch+37*4, "an image of %d bytes has the layout %+v", img.Size(), l)
	same(c.read(img), make([]byte, l.Size), "a new image")
	c.setPixels(img, want)
	same(c.pixelsOf(img), want, "its rows")
	corner := c.alloc(core.DeviceMemory, 8)
	succeed(c.stream(c.dev).CopyRegion(c.ctx, core.Region{Buffer: corner}, img.Region(36, 9), extent(4, 2, 1)))
	same(c.read(corner), slices.Concat(want[(10*37-1)*4:][:4], want[len(want)-4:]), "the last pixels of the last two rows")
	if c.runs(kernels.Affine) {
		before, n := c.read(img), int(l.Size/4)
		succeed(c.stream(c.dev).Launch(c.ctx, c.kernel(kernels.Affine), kernels.Over(n), core.InOut(img), core.Uint32(3), core.Uint32(1), core.Uint32(uint32(n))))
		same(c.read(img), axpb(before, 3, 1), "after a kernel that takes a buffer")
	}
}

func imageSamplers(c *check) {
	k, shape, result := c.imageKernel(kernels.Probe), core.ImageShape{Format: core.R8, Width: 4, Height: 1}, c.alloc(core.DeviceMemory, 12)
	ramp, half := c.newImage(shape, core.AllocOptions{}), c.newImage(shape, core.AllocOptions{})
	c.setPixels(ramp, []byte{40, 80, 160, 240})
	c.setPixels(half, []byte{20, 40, 80, 120})
	for _, probe := range []struct {
		sampler core.Sampler
		u, want float32
	}{
		{core.EdgeClamp, 0.45, 80}, {core.EdgeClamp, 1.375, 240}, {core.EdgeRepeat, 1.375, 80}, {core.EdgeMirror, 1.375, 160}, {core.EdgeZero, 1.375, 0},
		{core.FilterLinear, 0.5, 120}, {core.FilterLinear | core.EdgeRepeat, 1, 140}, {core.FilterLinear | core.EdgeMirror, 1.25, 200}, {core.FilterLinear | core.EdgeZero, 1, 120},
	} {
		if probe.sampler&core.FilterLinear != 0 && !ramp.Layout().Filtered {
			continue
		}
		u, v, want := core.Float32(probe.u), core.Float32(0.5), probe.want/255
		c.runBlock(k, core.Sampled(ramp, probe.sampler), core.Out(result), core.In(ramp), core.In(half), core.WithSampler(probe.sampler), u, v)
		c.closeTo(result, []float32{want, want, want / 2}, 0.01, fmt.Sprintf("%+v", probe))
	}
	c.runBlock(k, core.WithSampler(core.EdgeRepeat).Binding(1, 1), core.Float32(1.375), core.Out(result).Binding(0, 1),
		core.Sampled(ramp, core.EdgeMirror), core.In(half), core.In(ramp), core.Float32(0.5))
	c.closeTo(result, []float32{160.0 / 255, 40.0 / 255, 80.0 / 255}, 0.01, "with two samplers, and bindings by number")
}

func imageViews(c *check) {
	k, shape := c.imageKernel(kernels.Turn), testShape(core.RGBA8)
	l := must(c.dev.ImageLayout(c.ctx, shape))
	stride := (l.Size/l.Alignment + 1) * l.Alignment
	both := c.alloc(core.DeviceMemory, l.Alignment+2*stride)
	a := c.keepImage(c.view(both, l.Alignment, stride).AsImage(c.ctx, l))
	b := c.keepImage(c.view(both, l.Alignment+stride, stride).AsImage(c.ctx, core.ImageLayout{ImageShape: shape}))
	want := c.random(packedSize(shape))
	c.setPixels(a, want)
	c.turn(c.stream(c.dev), k, b, a)
	same(c.pixelsOf(b), turned(want), "the second image of one allocation")
	same(c.pixelsOf(a), want, "the first")

	need(c.caps.HostAlignment > 0, "HostAlignment")
	there := c.keepImage(c.peer.NewImage(c.ctx, shape, core.AllocOptions{SharedWith: []core.Device{c.dev}}))
	here := c.keepImage(c.share(there, c.dev).AsImage(c.ctx, there.Layout()))
	want = c.random(packedSize(shape))
	c.setPixels(there, want)
	c.turn(c.stream(c.dev), k, a, here)
	c.turn(c.stream(c.dev), k, here, a)
	same(c.pixelsOf(there), turned(turned(want)), "an image of the peer")
}

func exportImage(c *check) {
	k, shape := c.imageKernel(kernels.Turn), testShape(core.RGBA8)
	need(len(c.caps.DeviceExports) > 0 && canImport(c.twin(), c.dev, c.caps.DeviceExports[0]), "Imports of DeviceExports")
	source, result := c.newImage(shape, core.AllocOptions{}), c.newImage(shape, core.AllocOptions{})
	h := c.export(source)
	expect(h.Image == source.Layout() && h.Size == h.Image.Size, "the handle of %+v has %d bytes and the layout %+v", source.Layout(), h.Size, h.Image)
	expect(c.export(c.view(source, 0, 4)).Image == core.ImageLayout{}, "the handle of a part of an image has a layout")

	theirs := c.keepImage(c.imported(c.twin(), h, core.ReadWrite).AsImage(c.ctx, h.Image))
	pixels, values := c.randomPixels(shape)
	input := c.allocOn(c.twin(), int64(4*len(values)), core.AllocOptions{})
	c.write(input, packed(values))
	succeed(c.stream(c.twin()).Launch(c.ctx, c.kernelOn(c.twin(), kernels.Paint), overPixels(shape), core.In(input), core.Out(theirs)))
	succeed(theirs.Sync(c.ctx))
	c.turn(c.stream(c.dev), k, result, source)
	same(c.pixelsOf(result), turned(pixels), "what the other process painted")
}

func imageLifetime(c *check) {
	k, shape, s := c.imageKernel(kernels.Turn), testShape(core.RGBA8), c.stream(c.dev)
	budget := core.NewBudget(math.MaxInt64)
	a, b := c.newImage(shape, core.AllocOptions{Budget: budget}), c.newImage(shape, core.AllocOptions{Budget: budget})
	result, want := c.newImage(shape, core.AllocOptions{}), c.random(packedSize(shape))
	c.setPixels(a, want)
	seq := keep(c, must(c.dev.NewSequence(c.ctx, core.LaunchStep(k, overPixels(shape), core.In(b), core.Out(result)))))
	g := c.hold(s)
	c.turn(s, k, b, a)
	succeed(errors.Join(a.Close(), b.Close()))
	refused(s.Launch(c.ctx, k, overPixels(shape), core.In(a), core.Out(result)), core.ErrClosed, "a launch on a closed image")
	succeed(errors.Join(s.Replay(c.ctx, seq), seq.Close(), g.open()))
	same(c.pixelsOf(result), turned(turned(want)), "what the launch and the replay wrote")
	c.released(budget)
}

func badImages(c *check) {
	shape := testShape(core.RGBA8)
	img := c.newImage(shape, core.AllocOptions{})
	l := img.Layout()
	roomy := c.alloc(core.DeviceMemory, 4*l.Size)
	for word, err := range map[string]error{
		`"rgb8"`:        errorOf(c.dev.NewImage(c.ctx, testShape("rgb8"), core.AllocOptions{})),
		"0×0":           errorOf(c.dev.ImageLayout(c.ctx, core.ImageShape{Format: core.R8})),
		"buffer has":    errorOf(c.view(img, 0, 100).AsImage(c.ctx, l)),
		"a multiple of": errorOf(c.view(roomy, 1, l.Size).AsImage(c.ctx, l)),
		"144":           errorOf(roomy.AsImage(c.ctx, core.ImageLayout{ImageShape: shape, Pitch: 144})),
	} {
		refusedNaming(err, core.ErrInvalid, "a bad image", word)
	}
	if !c.caps.Images {
		return
	}
	huge := core.ImageShape{Format: core.R8, Width: 1 << 24, Height: 1}
	refusedNaming(errorOf(c.dev.ImageLayout(c.ctx, huge)), core.ErrUnsupported, "too wide an image", "at most")
	s, turn, fetch := c.stream(c.dev), c.imageKernel(kernels.Turn), c.imageKernel(kernels.Fetch)
	launch := func(k *core.Kernel, args ...core.Arg) error { return s.Launch(c.ctx, k, overPixels(shape), args...) }
	floats, integers := c.newImage(testShape(core.R32F), core.AllocOptions{}), c.newImage(testShape(core.R32UI), core.AllocOptions{})
	other := c.newImage(shape, core.AllocOptions{})
	for word, err := range map[string]error{
		"argument 0 is a buffer, but the kernel takes an image": launch(turn, core.In(roomy), core.Out(img)),
		"argument 0 is none": launch(turn, core.None(), core.Out(img)),
		"argument 0 is an image of r32f, but the kernel declares rgba8":  launch(turn, core.Out(floats).Binding(0, 1), core.In(img)),
		"argument 1 is declared as in":                                   launch(turn, core.In(img), core.In(img)),
		"argument 0 is an image of r32ui, but the kernel takes one that": launch(fetch, core.In(integers), core.Out(roomy)),
		"argument 0 is a sampler":                                        launch(fetch, core.WithSampler(core.FilterLinear), core.Out(roomy)),
		"argument 0 has a filter or an edge":                             launch(turn, core.Sampled(img, core.FilterLinear), core.Out(other)),
		"argument 0 has the sampler 8":                                   launch(fetch, core.Sampled(img, 8), core.Out(roomy)),
	} {
		refusedNaming(err, core.ErrInvalid, "a launch with a wrong image", word)
	}
	succeed(s.Sync(c.ctx))
}

// killImages is among the fault cases.
func killImages(c *check) {
	k, shape, s := c.imageKernel(kernels.Turn), testShape(core.RGBA8), c.stream(c.dev)
	a, b, want := c.newImage(shape, core.AllocOptions{}), c.newImage(shape, core.AllocOptions{}), c.random(packedSize(shape))
	need(a.Info().Recoverable, "Imports of DeviceExports")
	seq := keep(c, must(c.dev.NewSequence(c.ctx, core.LaunchStep(k, overPixels(shape), core.In(b), core.Out(a)))))
	c.setPixels(a, want)
	succeed(s.Sync(c.ctx))
	c.kill(c.dev)
	c.turn(s, k, b, a)
	succeed(s.Replay(c.ctx, seq))
	same(c.pixelsOf(a), turned(turned(want)), "after a launch and a replay on images from before the crash")
}
