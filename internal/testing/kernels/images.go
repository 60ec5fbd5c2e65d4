package kernels

// These shaders bind images. All but Probe take a block for each pixel.
const (
	// Fetch takes a sampled image and Out(pixels), and stores each pixel as four float32.
	Fetch = "fetch"
	// UFetch is Fetch of an image of integers.
	UFetch = "ufetch"
	// Paint takes In(pixels) of four float32 each, and stores them in Out(image) of any format of floats.
	Paint = "paint"
	// Turn takes In(source) and Out(result), storage images of rgba8 and of one size.
	// It turns the source by half a circle, and moves each channel one place down.
	Turn = "turn"
	// Probe takes an image with a sampler and Out(values) in set 0, two images and a sampler
	// in set 1, and two Float32. It stores the red of each image at those coordinates.
	Probe = "probe"
)
