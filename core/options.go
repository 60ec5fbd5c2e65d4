package core

import (
	"io"
	"time"

	"github.com/hashicorp/go-hclog"
)

// Options configure a [Runtime]. The zero value is ready to use.
type Options struct {
	// Plugins adds backends, or changes how they run, by name. Any other backend
	// is an executable named gpuhost-NAME in PluginPath, $GPUHOST_PLUGIN_PATH,
	// the program's own folder or $PATH. Relative entries of the two variables
	// are ignored, so the working directory is never searched by accident.
	Plugins map[string]Plugin
	// PluginPath lists the folders that are searched first.
	PluginPath []string

	// KernelCache is a folder in which compiled code is kept between runs.
	// The default is $GPUHOST_KERNEL_CACHE, and if that is empty nothing is kept.
	KernelCache string

	// Logger receives the runtime's and the plugins' logs. The default discards
	// them, unless $GPUHOST_LOG names a level such as "debug".
	Logger hclog.Logger
	// Trace receives one timeline of all plugins' work, as JSON that Perfetto
	// reads. It is complete once the runtime is closed. Tracing slows every command.
	Trace io.Writer

	// Poll keeps a thread of each plugin polling while it has streams open. A
	// request after a pause then needs no wake-up, and each plugin uses a whole
	// core. It does nothing for a backend whose queues each own a thread.
	Poll bool

	// ProcessPerDevice gives each device whose id names no domain one of its own:
	// "cuda:1" then means "cuda:1@device1". See [Runtime.Device].
	ProcessPerDevice bool

	// FreezeTimeout is how long a plugin may miss its heartbeat before it is
	// replaced. The default is 10 s.
	FreezeTimeout time.Duration
	// CallTimeout is how long a plugin may take over one call, such as loading a
	// module, before it is replaced. It gets 20 times as long while it compiles,
	// computes or reads from disk, and time behind the device's work does not count.
	// The default is three times FreezeTimeout and at least 6 s; for listing and
	// opening devices it is twice that and at least 1 min.
	CallTimeout time.Duration
	// MaxRestarts is how many times in a row a plugin is restarted without
	// having served a call, finished a command or lived for 10 s. Then its
	// backend is [StateFailed], and a call 10 s later tries again. The default is 5.
	MaxRestarts int
	// IdleExit ends a plugin that has had nothing open for this long. It starts
	// again on its next use. The default is never.
	IdleExit time.Duration
}

// Plugin says how to run one backend.
type Plugin struct {
	// Path is the executable. If empty, it is searched for by the backend's name.
	Path string
	// Args are its arguments.
	Args []string
	// Env holds KEY=VALUE pairs that are added to the program's environment.
	Env []string
	// SHA256 pins the executable's hash, in hexadecimal. It may then lie where
	// others can write. The default is from $GPUHOST_PLUGIN_SHA256, a list such
	// as "cuda=HASH,vulkan=HASH".
	SHA256 string
	// Spare keeps a second process ready, with the same devices, memory and
	// kernels open, to take over after a fault. It costs what an idle driver
	// context does: about 500 MiB for CUDA. Each domain has its own.
	Spare bool
}

// AllocOptions configure [Device.Alloc].
type AllocOptions struct {
	// Kind is DeviceMemory, MappedMemory or HostMemory. If empty, it is device
	// memory where every device of SharedWith can reach that, else host memory.
	Kind MemoryKind
	// SharedWith lists other devices, each once, for which [Buffer.Share] must
	// succeed. Any of them may become the memory's owner.
	SharedWith []Device
	// Coherent demands mapped memory that needs no cache control.
	Coherent bool
	// Export demands a kind of handle from [Buffer.Export], made by this device.
	Export HandleKind
	// Budget is charged until the memory is released.
	Budget *Budget
}

// StreamOptions configure [Device.NewStream].
type StreamOptions struct {
	// Name labels the stream in errors and traces.
	Name string
	// Deadline is how long the stream may have work that could run and finish
	// none. Running work cannot be cancelled, so the plugin is then replaced as
	// if it had crashed. Each command is then submitted alone, so launches are not
	// fused; a replay is one command. It also limits each wait for a [Semaphore],
	// after which only the stream fails. The default is no limit.
	//
	// Work could not run while it waits for another stream, while the driver has
	// earlier work of the device's other streams, or while either process is suspended.
	Deadline time.Duration
}
