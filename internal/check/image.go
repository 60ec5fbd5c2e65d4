package check

import (
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// maxSide keeps the size of any image within MaxSize.
const maxSide = 1 << 24

// ImageShape checks a format and a size.
func ImageShape(s driver.ImageShape) error {
	if s.Format.PixelSize() == 0 {
		return Invalid("unknown image format %.40q; expected a name such as rgba8, rgba16f or r32f", s.Format)
	}
	if s.Width == 0 || s.Height == 0 || max(s.Width, s.Height) > maxSide {
		return Invalid("an image cannot have %d×%d pixels; each side has 1 to %d", s.Width, s.Height, maxSide)
	}
	return nil
}

// ImagePitch checks a shape and a pitch, and returns the bytes from the first pixel to the end of the last.
func ImagePitch(s driver.ImageShape, pitch int64) (int64, error) {
	if err := ImageShape(s); err != nil {
		return 0, err
	}
	pixel := s.Format.PixelSize()
	if pitch%pixel != 0 {
		return 0, Invalid("the pitch %d is no multiple of the %d bytes of a pixel of %s", pitch, pixel, s.Format)
	}
	return Region(&driver.CopyShape{Width: int64(s.Width) * pixel, Height: int64(s.Height), Depth: 1}, pitch, MaxSize)
}

// ImageLayout checks what a device has answered for a shape.
func ImageLayout(l *driver.ImageLayout, asked driver.ImageShape) error {
	span, err := ImagePitch(l.ImageShape, l.Pitch)
	if err != nil {
		return err
	}
	if l.ImageShape != asked || l.Size < span || l.Size > MaxSize || l.Alignment <= 0 {
		return Invalid("%+v is no layout of %+v", *l, asked)
	}
	return nil
}

// TakesImage reports whether a parameter is filled by an image.
func TakesImage(p *driver.Param) bool {
	return p.Kind == driver.ParamStorageImage || p.Kind == driver.ParamSampledImage
}

// IsBinding reports whether a parameter is a buffer, an image or a sampler.
func IsBinding(p *driver.Param) bool {
	return p.Kind == driver.ParamBuffer || p.Kind == driver.ParamSampler || TakesImage(p)
}

// ImageArg holds the image of an argument against its parameter.
func ImageArg(index int, l *driver.ImageLayout, sampler driver.Sampler, p *driver.Param) error {
	integer := l.Format == driver.R8UI || l.Format == driver.RGBA8UI || l.Format == driver.R32UI
	switch {
	case p.Format != "" && p.Format != l.Format:
		return badArg(index, "is an image of %s, but the kernel declares %s", l.Format, p.Format)
	case p.Integer && !integer:
		return badArg(index, "is an image of %s, but the kernel takes one of unsigned integers", l.Format)
	case integer && !p.Integer:
		return badArg(index, "is an image of %s, but the kernel takes one that reads as floats", l.Format)
	case p.Kind == driver.ParamStorageImage && sampler != 0:
		return badArg(index, "has a filter or an edge, but the kernel takes a storage image, which is not sampled")
	case p.Kind == driver.ParamStorageImage && !l.Storage:
		return &ArgError{index, driver.ErrUnsupported, "is an image of " + string(l.Format) + ", which the device cannot bind as a storage image"}
	case p.Kind == driver.ParamSampledImage && !l.Sampled:
		return &ArgError{index, driver.ErrUnsupported, "is an image of " + string(l.Format) + ", which the device cannot sample"}
	case p.Kind == driver.ParamSampledImage && sampler&driver.FilterLinear != 0 && !l.Filtered:
		return &ArgError{index, driver.ErrUnsupported, "is an image of " + string(l.Format) + ", which the device cannot filter"}
	}
	return nil
}
