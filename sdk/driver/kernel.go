package driver

// KernelFormat names a kind of kernel code. A backend may define its own.
type KernelFormat string

// The formats of the backends that come with gpuhost.
const (
	FormatC            KernelFormat = "c"
	FormatSharedObject KernelFormat = "shared-object"
	FormatCUDA         KernelFormat = "cuda-c"
	FormatPTX          KernelFormat = "ptx"
	FormatCubin        KernelFormat = "cubin"
	FormatHIP          KernelFormat = "hip-c"
	FormatCodeObject   KernelFormat = "code-object"
	FormatGLSL         KernelFormat = "glsl"
	FormatSPIRV        KernelFormat = "spirv"
)

// KernelLoader is a [Device] that claims [Capabilities.KernelFormats]. It is the
// short form of [ModuleLoader], with no options.
type KernelLoader interface {
	// Compile turns code into an image for Load. It tells the format from the
	// bytes, and returns code that needs no compiler as it is. The host keeps
	// the image, so a restart does not compile again. The file name is for the
	// compiler's messages only.
	Compile(code []byte, filename string) (image []byte, err error)

	// Load loads one entry point of an image, which may be any bytes.
	Load(image []byte, entry string) (Kernel, error)
}

// Kernel is a loaded entry point.
type Kernel interface {
	// Signature describes the kernel. It is called once.
	Signature() Signature
	// Close unloads the kernel.
	Close() error
}

// Signature is what a launch must fit. The zero value accepts any arguments.
type Signature struct {
	// Known says that Params is the whole list.
	Known  bool
	Params []Param
	// Separate says that buffers are matched in order with the buffer
	// parameters and scalars with the others, however the two are interleaved.
	Separate bool
	// MaxPackedBytes, if it is not 0, lets one [ArgBytes] stand for all the
	// scalars of a Separate signature, laid out as the kernel has them. It has
	// from PackedBytes to MaxPackedBytes; what is beyond PackedBytes is ignored.
	PackedBytes, MaxPackedBytes uint32
	// NumbersBindings says that each buffer parameter has its Set and Binding.
	// The host then puts buffers that name theirs into the parameters' order.
	NumbersBindings bool

	// PerBlock says that the kernel's code or limits depend on the shape of a
	// block, which its [KernelRequest] left open. Such a kernel is never
	// launched. The host asks for another for each [Block] that launches use.
	PerBlock bool
	// Threads is the block size if the kernel fixes it.
	Threads Dim
	// MaxThreads limits the threads in one block. 0 means no limit.
	MaxThreads uint32
	// MaxSharedBytes is how much [Grid.SharedBytes] the kernel can have; 0 means none.
	MaxSharedBytes uint32
	// MaxResidentBlocks limits the blocks of a cooperative launch, in all. 0 means no limit.
	MaxResidentBlocks uint32
	// Cluster is what each dimension of [Grid.Blocks] must be a multiple of. 0 means 1.
	Cluster Dim
}

// Param is one parameter of a kernel.
type Param struct {
	Kind ParamKind
	Size uint32 // bytes; a buffer counts as 8
	// Access is what a buffer argument must declare at least, or 0 if that is unknown.
	Access Access
	// Set and Binding number a buffer, with [Signature.NumbersBindings]. The
	// elements of an array of bindings are parameters with the same numbers.
	Set, Binding uint32
	// Format is the one that an image must have, if the kernel declares that.
	// Integer says that its pixels are unsigned integers, and not floats.
	Format  ImageFormat
	Integer bool
}

// ParamKind says which arguments of the right size a parameter takes.
type ParamKind uint8

// The parameter kinds.
const (
	ParamAny     ParamKind = iota // only the size is known; the one kind that takes bytes
	ParamBuffer                   // a buffer, or none
	ParamPointer                  // a buffer, none, or an address as a 64-bit integer
	ParamInteger                  // an integer; also a bool if it has 1 or 4 bytes, and a bfloat16 if it has 2
	ParamFloat                    // an IEEE floating-point number
	ParamBFloat                   // a bfloat16

	// These are bindings, like buffers, of a signature that is Separate.

	ParamStorageImage // an image whose pixels are loaded and stored
	ParamSampledImage // one that is only read, with or without a sampler of its own
	ParamSampler      // a sampler on its own
)

// Dim is a size in three dimensions.
type Dim struct{ X, Y, Z uint32 }

// Grid is the shape of a launch. A caller may leave Y and Z at 0, which means
// 1, and may leave out Threads if the kernel fixes them. With a Blocks.X of 0
// the launch does nothing. A backend receives all six numbers at 1 or more.
type Grid struct {
	Blocks      Dim
	Threads     Dim    // in each block
	SharedBytes uint32 // dynamic shared memory for each block
}

// Launch is one run of a kernel. It fits the kernel's [Signature] and the
// device's [Capabilities].
type Launch struct {
	Kernel Kernel
	Grid   Grid
	Args   []Arg
	// Data holds the arguments of type [ArgBytes].
	Data []byte
}

// Bytes returns the value of one of the launch's arguments of type [ArgBytes].
func (l *Launch) Bytes(a *Arg) []byte { return l.Data[a.Range.Offset:][:a.Range.Size] }

// LaunchQueue is a [Queue] of a [KernelLoader] or a [ModuleLoader].
type LaunchQueue interface {
	// Launch runs kernels in order. An [AsyncQueue] gets up to [MaxLaunches] at
	// once when there is a backlog, and may fuse them. With an error it returns
	// how many it started; the rest never run. It must not keep the slices.
	Launch([]Launch) (int, error)
}

// MaxLaunches is how many launches one call of [LaunchQueue.Launch] can get.
const MaxLaunches = 256
