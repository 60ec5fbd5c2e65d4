package driver

// ModuleLoader is a [KernelLoader] in full: it compiles with options, and takes
// many kernels from code that it has loaded once. A [Device] that claims
// [Capabilities.KernelFormats] implements either or both, and the SDK prefers this one.
type ModuleLoader interface {
	// Compiler names all that decides what CompileModule makes of a source,
	// such as the compiler's path, its version, its flags and the target. It is
	// part of the key of the cache of images, and should start no program.
	Compiler() string

	// CompileModule turns a source into an image for LoadModule. It tells the
	// format from the bytes. Code that needs no compiler is returned as it is,
	// or refused with [ErrInvalid] if [ModuleSource.NeedsCompiler]. The host
	// keeps the image, so a restart does not compile again.
	CompileModule(ModuleSource) (Compiled, error)

	// LoadModule loads an image, which may be any bytes.
	LoadModule(image []byte) (Module, error)
}

// ModuleSource is code and all that its compiler is told.
type ModuleSource struct {
	// Code is source text or a binary, in one of the device's KernelFormats.
	Code []byte
	// Filename is what the compiler's messages call the code.
	Filename string

	// Defines are macros, by name. An empty value defines a macro as nothing.
	Defines map[string]string
	// Headers are files that the code can include, by a relative path that does
	// not lead upwards. They are found before any on disk.
	Headers map[string][]byte
	// Dir is the folder that the code came from, or empty. An include in quotes
	// is looked for there before the Include folders.
	Dir string
	// Include lists the folders in which includes are looked for, in order. A
	// backend receives these and Dir as absolute paths.
	Include []string
	// Options are further flags for the compiler or the linker, one in each string.
	Options []string

	// Entries names kernels and globals that will be asked for. Only a C++
	// template's instance, such as "scale<float>", must be listed, as it is
	// not compiled otherwise.
	Entries []string
}

// NeedsCompiler reports whether the source asks for something that would have
// no effect on code that is compiled already.
func (s *ModuleSource) NeedsCompiler() bool {
	return len(s.Defines)+len(s.Headers)+len(s.Include)+len(s.Options) > 0
}

// Compiled is what a compiler has made of a [ModuleSource]: an image of code.
type Compiled struct {
	// Code is what [ModuleLoader.LoadModule] takes.
	Code []byte
	// Inputs are the absolute paths of files that went into Code: the compiler
	// itself, and the system's headers and libraries as far as it tells. A cached
	// image is dropped when one of them changes. The SDK adds the files that
	// the source includes from its own folders.
	Inputs []string
}

// Module is a loaded image. It is closed after its kernels.
type Module interface {
	// Kernel loads one entry point. An option that the device or the entry
	// point cannot honour is an error, never ignored.
	Kernel(KernelRequest) (Kernel, error)
	// Close unloads the module.
	Close() error
}

// KernelRequest asks a [Module] for a kernel.
type KernelRequest struct {
	Entry string
	KernelOptions
	// Block is the only shape of block that the kernel will be launched with,
	// or nil if that is still open. See [Signature.PerBlock].
	Block *Block
}

// Block is the part of a [Grid] that describes one block.
type Block struct {
	// Threads is zero for the kernel's own size, and otherwise 1 or more in each dimension.
	Threads     Dim
	SharedBytes uint32
}

// KernelOptions are fixed when a kernel is taken from its module.
type KernelOptions struct {
	// Constants sets specialization constants by their ids. A value is a bool or
	// any of Go's integers and floats, and takes the type that the module
	// declares. A backend receives bool, int64, uint64 or float64.
	Constants map[uint32]any
	// SubgroupSize demands that many threads in each subgroup, which CUDA calls
	// a warp. 0 leaves it to the device.
	SubgroupSize uint32
	// Cooperative has all blocks of a launch run at once, so that they can wait
	// for one another. It needs [Capabilities.Cooperative].
	Cooperative bool
	// Cluster groups the blocks of a launch into clusters of this size. Y and Z
	// of 0 mean 1, which a backend receives. It needs [Capabilities.Clusters].
	Cluster Dim
}

// Globals is a [Module] of a device that claims [Capabilities.Globals]. The host
// has waited for the module's earlier launches. A name that the module lacks
// is [ErrInvalid].
type Globals interface {
	// Global returns all bytes of a variable.
	Global(name string) ([]byte, error)
	// SetGlobal sets them, visibly to every later launch on any queue. A value
	// of another size than the variable's is [ErrInvalid].
	SetGlobal(name string, value []byte) error
}
