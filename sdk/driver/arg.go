package driver

// Access says what is done with memory.
type Access uint8

// The kinds of access. Write alone promises to overwrite every byte.
const (
	Read      Access = 1
	Write     Access = 2
	ReadWrite Access = Read | Write
)

// ArgType says what an [Arg] holds.
type ArgType uint8

// The argument types.
const (
	ArgBuffer  ArgType = iota + 1
	ArgUnbound         // memory that the kernel reaches by address; it fills no parameter
	ArgInt32
	ArgUint32
	ArgFloat32
	ArgInt64
	ArgUint64
	ArgFloat64

	// These come only to a device that claims [Capabilities.AllArguments].

	ArgBool // 0 or 1
	ArgInt8
	ArgUint8
	ArgInt16
	ArgUint16
	ArgFloat16
	ArgBFloat16
	ArgNone  // a null pointer, or a binding with no buffer
	ArgBytes // a struct by value, for a kernel whose signature is known; see [Launch.Bytes]

	// ArgBlocks is three uint32 at a multiple of 4, which the device reads in
	// place of [Grid.Blocks]. It fills no parameter, a launch has at most one,
	// and it needs [Capabilities.IndirectBlocks].
	ArgBlocks

	// These come only to a device that claims [Capabilities.Images].

	ArgSampler // a [Sampler] in Bits
	ArgImage   // all of a result of [Imager.NewImage] in Range, and a [Sampler] in Bits
)

// Size returns the bytes that an argument takes among a kernel's parameters.
// It is 0 for [ArgBytes], whose size varies.
func (t ArgType) Size() uint32 {
	switch t {
	case ArgUnbound, ArgBytes, ArgBlocks:
		return 0
	case ArgBool, ArgInt8, ArgUint8:
		return 1
	case ArgInt16, ArgUint16, ArgFloat16, ArgBFloat16:
		return 2
	case ArgInt32, ArgUint32, ArgFloat32:
		return 4
	default:
		return 8
	}
}

// Arg is one argument of a launch. A buffer's address arrives as an
// [ArgUint64], or inside bytes, with an [ArgUnbound] for the buffer.
type Arg struct {
	Type   ArgType
	Access Access // of a buffer
	// Padded says that the bytes from a buffer's end to the next multiple of 4
	// are inside its memory and belong to nobody, so a write to them is harmless.
	Padded bool
	Range  Range  // of a buffer; for bytes, see [Launch.Bytes]
	Bits   uint64 // of a scalar, in the low Type.Size() bytes; the others are 0
}

const (
	// MaxArgs is how many arguments a launch can have.
	MaxArgs = 64
	// MaxArgBytes is how many bytes a launch's [ArgBytes] can have together.
	MaxArgBytes = 4096
)
