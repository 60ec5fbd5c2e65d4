package driver

// ImageFormat says what a pixel holds.
type ImageFormat string

// The formats. A kernel reads the 8-bit ones as floats from 0 to 1, except those
// that end in UI, which are unsigned integers. F is for half and single floats.
const (
	R8        ImageFormat = "r8"
	RG8       ImageFormat = "rg8"
	RGBA8     ImageFormat = "rgba8"
	BGRA8     ImageFormat = "bgra8"
	RGBA8SRGB ImageFormat = "rgba8-srgb"
	R8UI      ImageFormat = "r8ui"
	RGBA8UI   ImageFormat = "rgba8ui"
	R16F      ImageFormat = "r16f"
	RG16F     ImageFormat = "rg16f"
	RGBA16F   ImageFormat = "rgba16f"
	R32F      ImageFormat = "r32f"
	RG32F     ImageFormat = "rg32f"
	RGBA32F   ImageFormat = "rgba32f"
	R32UI     ImageFormat = "r32ui"
)

// PixelSize returns the bytes of a pixel, or 0 for an unknown format.
func (f ImageFormat) PixelSize() int64 {
	switch f {
	case R8, R8UI:
		return 1
	case RG8, R16F:
		return 2
	case RGBA8, BGRA8, RGBA8SRGB, RGBA8UI, RG16F, R32F, R32UI:
		return 4
	case RGBA16F, RG32F:
		return 8
	case RGBA32F:
		return 16
	}
	return 0
}

// ImageShape is the format of a 2-D image, and its size in pixels.
type ImageShape struct {
	Format        ImageFormat
	Width, Height uint32
}

// ImageLayout says how an image lies in memory: row after row, from its first byte.
type ImageLayout struct {
	ImageShape
	// Pitch is the bytes from the start of a row to that of the next.
	Pitch int64
	// Size is the bytes that the image takes. It can be more than those of its rows.
	Size int64
	// Alignment is what its offset in an allocation must be a multiple of.
	Alignment int64

	// Storage and Sampled say how kernels can bind the image, and Filtered that a
	// [Sampler] of it can have FilterLinear. All are false if no [Imager] chose the layout.
	Storage, Sampled, Filtered bool
	// VulkanFormat and VulkanUsage are the VkFormat and the VkImageUsageFlags with
	// which a VkImage in linear tiling has this layout, or 0 if no Vulkan device chose it.
	VulkanFormat, VulkanUsage uint32
}

// Sampler says how a kernel samples an image, at coordinates from 0 to 1. It is
// at most one edge, with or without [FilterLinear].
type Sampler uint8

// The parts of a sampler, which are joined with |. The zero value is EdgeClamp,
// and takes the nearest pixel.
const (
	EdgeClamp  Sampler = iota // beyond the edge is the last pixel
	EdgeRepeat                // the image starts again
	EdgeMirror                // it is mirrored
	EdgeZero                  // all is 0

	FilterLinear Sampler = 4 // blend the four nearest pixels
)

// Imager is a [Device] whose kernels bind images; see [Capabilities.Images].
type Imager interface {
	// ImageLayout returns the one layout that the device takes for a shape, which
	// has a known format and is not empty.
	ImageLayout(ImageShape) (ImageLayout, error)

	// NewImage returns a range as an image with a layout from ImageLayout, whose
	// Size it has. The result serves only in arguments of type [ArgImage], and is
	// freed before the range's memory.
	NewImage(Range, ImageLayout) (Memory, error)
}
