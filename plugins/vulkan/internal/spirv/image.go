package spirv

import (
	"errors"
	"fmt"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// Resource says what a [Binding] takes.
type Resource uint8

// The resources.
const (
	Buffer Resource = iota
	StorageImage
	SampledImage
	CombinedImage // a sampled image with its sampler
	Sampler
)

// declaredFormats has SPIR-V's image formats that an image can have. 0 is any.
var declaredFormats = map[uint32]driver.ImageFormat{
	0: "", 1: driver.RGBA32F, 2: driver.RGBA16F, 3: driver.R32F, 4: driver.RGBA8, 6: driver.RG32F, 7: driver.RG16F,
	9: driver.R16F, 13: driver.RG8, 15: driver.R8, 32: driver.RGBA8UI, 33: driver.R32UI, 39: driver.R8UI,
}

// describeImage sets what a binding of an opaque type takes.
func (s *specialization) describeImage(b *Binding, variable, typ uint32) error {
	def := s.defs[typ]
	b.Resource, b.ReadOnly = SampledImage, true
	switch def.op {
	case opTypeSampler:
		b.Resource, b.ReadOnly = Sampler, false
		return nil
	case opTypeSampledImage:
		b.Resource, def = CombinedImage, s.defs[def.args[1]]
	}
	if def.op != opTypeImage {
		return errors.New("is neither a buffer, an image nor a sampler, nor an array of a fixed length of those")
	}
	channel, dim, depth, arrayed, multisampled, sampled, format := s.defs[def.args[1]], def.args[2], def.args[3], def.args[4], def.args[5], def.args[6], def.args[7]
	if dim != dim2D || depth == 1 || arrayed != 0 || multisampled != 0 {
		return errors.New("is not a plain 2-D image; cubes, volumes, layers, depth, samples and texel buffers cannot be bound")
	}
	b.Integer = channel.op == opTypeInt
	if b.Integer && (channel.args[1] != 32 || channel.args[2] != 0) {
		return errors.New("is an image of signed or 64-bit integers, which no format has")
	}
	var known bool
	if b.Format, known = declaredFormats[format]; !known {
		return fmt.Errorf("is an image of SPIR-V's format %d, which is none of the 8-bit, half and float formats that an image can have", format)
	}
	if sampled == imageStored && b.Resource == SampledImage {
		b.Resource = StorageImage
		_, b.ReadOnly = s.decoration(variable, decorationNonWritable)
		_, b.WriteOnly = s.decoration(variable, decorationNonReadable)
	}
	return nil
}
