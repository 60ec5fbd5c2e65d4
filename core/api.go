package core

import (
	"context"
	"io"
	"os"
	"time"
)

// Device is one device of a backend. It stays valid when its plugin restarts.
type Device interface {
	// ID returns the backend's name and the device's index, as in "cuda:0", and
	// its domain if it has one, as in "cuda:0@tenant".
	ID() string
	// Status returns the health of the device's plugin. It starts nothing.
	Status() Status
	// Info names and identifies the device.
	Info() DeviceInfo
	// Capabilities says what the device can do.
	Capabilities() Capabilities
	// FreeMemory returns the driver's own figure for free device memory.
	FreeMemory(ctx context.Context) (int64, error)

	// Alloc makes a zeroed allocation of its own, which costs a call to the
	// plugin and a file descriptor. Use a [Pool] for many or short-lived buffers.
	Alloc(ctx context.Context, size int64, opts AllocOptions) (Buffer, error)
	// Pool returns the default pool of device memory, which cannot be closed.
	Pool() *Pool
	// NewPool makes a pool whose slabs are allocated with opts.
	NewPool(opts AllocOptions) (*Pool, error)

	// ImageLayout returns the pitch, size and alignment that the device asks of an image.
	ImageLayout(ctx context.Context, shape ImageShape) (ImageLayout, error)
	// NewImage is Alloc of an image, whose layout also suits the devices that it is shared with.
	NewImage(ctx context.Context, shape ImageShape, opts AllocOptions) (Image, error)

	// Import opens memory that another program made, for Read or ReadWrite.
	// h.File stays the caller's, whatever the outcome. A Size of 0 means the
	// rest of the allocation; for host pages AllocationSize may be 0 too. An
	// opaque handle must carry the UUID of this device.
	Import(ctx context.Context, h Handle, access Access) (ExternalMemory, error)
	// MapFile makes a range of a file or memfd a buffer, for Read or ReadWrite,
	// with no copy, or fails with [ErrNoRoute]. The offset is a multiple of the
	// device's BindAlignment. f stays the caller's.
	MapFile(ctx context.Context, f *os.File, offset, size int64, access Access) (Buffer, error)

	// NewStream makes an in-order stream of work.
	NewStream(ctx context.Context, opts StreamOptions) (Stream, error)
	// LoadModule compiles code if it is source, and loads it for [Module.Kernel].
	LoadModule(ctx context.Context, src ModuleSource) (*Module, error)
	// LoadKernel is the short form: one kernel of a module of its own, with no options.
	LoadKernel(ctx context.Context, src KernelSource) (*Kernel, error)
	// NewOperation plans an operation for [Stream.Call], and allocates its workspace.
	NewOperation(ctx context.Context, src OperationSource) (*Operation, error)
	// NewSequence prepares steps for [Stream.Replay]. The sequence keeps their
	// buffers, kernels and operations alive until it is closed.
	NewSequence(ctx context.Context, steps ...Step) (*Sequence, error)

	device() *device
}

// Buffer is a range of memory as one device sees it.
//
// Views and aliases are buffers too. Each is closed on its own and keeps the
// memory alive, and all of them share one record of who reads and writes which
// bytes.
type Buffer interface {
	// Device returns the device whose kernels can use the buffer.
	Device() Device
	// Size returns the buffer's length in bytes.
	Size() int64
	// Info says what backs the buffer and how it is reached.
	Info() BufferInfo
	// Address returns the device address of the first byte. It can change when
	// the plugin restarts, so give kernels [AddressOf]; see [Status.AddressChanges].
	Address(ctx context.Context) (uint64, error)

	// View returns a part of the buffer.
	View(offset, size int64) (Buffer, error)
	// AsImage returns a view of the buffer's first bytes as an image. A layout needs
	// only its shape; a Pitch of 0 is the device's, and a device with
	// Capabilities.Images takes no other.
	AsImage(ctx context.Context, layout ImageLayout) (Image, error)
	// Share returns an alias: the same bytes on another device. It never copies;
	// where it would have to, it fails with [ErrNoRoute].
	Share(ctx context.Context, to Device) (Buffer, error)
	// Export returns a handle for another program, for Read or ReadWrite; the
	// caller closes its File. The descriptor exposes the whole allocation, so
	// pooled buffers are refused. Only that of host pages has a read-only form.
	// Export does not wait for work; see Sync.
	Export(access Access) (Handle, error)

	// Read waits for the work that writes the bytes at offset and copies them to p.
	Read(ctx context.Context, offset int64, p []byte) error
	// Write waits for the work that uses the bytes at offset and sets them to p.
	// After an error, some of them may have been written.
	Write(ctx context.Context, offset int64, p []byte) error
	// TryRead is Read, but fails with [ErrBusy] where that would wait for other work.
	TryRead(ctx context.Context, offset int64, p []byte) error
	// TryWrite is Write, but fails with [ErrBusy] where that would wait for other work.
	TryWrite(ctx context.Context, offset int64, p []byte) error
	// WriteFrom is Write of the whole buffer from the first Size bytes of src.
	// It reads from several goroutines, straight into pinned memory, and may
	// read a part twice.
	WriteFrom(ctx context.Context, src io.ReaderAt) error

	// LoadUint32 atomically reads an aligned word of coherent host-visible
	// memory (see [BufferInfo]) without waiting for the work that writes it.
	LoadUint32(ctx context.Context, offset int64) (uint32, error)
	// Flush makes the processor's writes to non-coherent memory visible to the
	// device. Write and [Map] do so themselves.
	Flush(ctx context.Context) error
	// Invalidate makes the device's writes to non-coherent memory visible to the
	// processor. Read, Write and [Map] do so themselves.
	Invalidate(ctx context.Context) error

	// Sync waits for the work that writes the buffer and fails as a Read of all
	// of it would. Call it before another program reads exported memory.
	Sync(ctx context.Context) error
	// Accept waits for the work that uses the buffer and declares the bytes good
	// as they are, which ends [ErrTainted].
	Accept(ctx context.Context) error

	// Close gives the buffer up. The memory is released after its last view,
	// alias and use; Close does not wait for work.
	Close() error

	buffer() *buffer
}

// BufferInfo describes a [Buffer].
type BufferInfo struct {
	Kind      MemoryKind
	Owner     Device // the device that allocated the memory; nil if none did
	Route     Route  // how the buffer's device reaches it
	HostRoute Route  // how Read and Write do: RouteDirect or RouteStaged
	ReadOnly  bool
	// Coherent says that the memory is host-visible and needs no cache control.
	Coherent bool
	// Recoverable says that the buffer survives the death of its device's plugin.
	Recoverable bool
}

// ExternalMemory is memory that another program made. The runtime orders its
// own uses of it, but knows nothing of that program's.
type ExternalMemory interface {
	// Size returns the length of the imported range.
	Size() int64
	// Map returns a part of it as a buffer, for Read or ReadWrite. Parts may overlap.
	Map(offset, size int64, access Access) (Buffer, error)
	// Close gives the memory up. Buffers from Map stay valid.
	Close() error

	external() *external
}

// Stream runs work on one device, in order.
//
// A call that enqueues returns once the command is in the stream's ring. It
// blocks while that is full, while the plugin restarts, while the host reads or
// writes the same bytes, and briefly at its first wait for another stream. If it
// returns an error, the command was refused and the stream is as usable as
// before. Work that fails later fails the stream for good, with all its later
// work and all work that reads the results.
type Stream interface {
	// Device returns the stream's device.
	Device() Device

	// Launch runs a kernel. Its buffers belong to the stream's device. With a
	// reused slice of arguments it does not allocate. A grid with no blocks does
	// nothing. Where a kernel's code or limits depend on the size of a block,
	// the first launch with each size waits until that has been loaded.
	Launch(ctx context.Context, k *Kernel, grid Grid, args ...Arg) error
	// Call runs an operation, as Launch runs a kernel.
	Call(ctx context.Context, o *Operation, args ...Arg) error
	// Copy copies between two buffers of equal size that do not overlap, on any
	// devices. It stages through pinned memory if the stream's device cannot
	// reach both, which [Stats] counts; such a copy is enqueued in pieces, and
	// after an error some of them may run.
	Copy(ctx context.Context, dst, src Buffer) error
	// CopyRegion is Copy of rows that lie at a pitch, in two or three dimensions.
	// The bytes between them keep their contents and their taint. The two sides may
	// interleave, as long as no rows overlap.
	CopyRegion(ctx context.Context, dst, src Region, size Extent) error
	// Fill sets every byte of a buffer of the stream's device.
	Fill(ctx context.Context, dst Buffer, value byte) error
	// Replay runs a sequence of the stream's device.
	Replay(ctx context.Context, seq *Sequence) error

	// Write copies p to pinned memory, and enqueues its copy from there to offset
	// in a buffer of the stream's device. p is the caller's again on return. More
	// than 2 MiB is enqueued in pieces, and after an error some of them may run.
	// Write blocks while many megabytes of the stream's copies are pending.
	Write(ctx context.Context, dst Buffer, offset int64, p []byte) error
	// Read enqueues a copy of the bytes at offset in a buffer of the stream's
	// device, waits for it, and so for all earlier work, and fills p. It never
	// touches p after it has returned. More than 2 MiB is enqueued in pieces.
	Read(ctx context.Context, src Buffer, offset int64, p []byte) error

	// Record returns an event for all work enqueued so far.
	Record(ctx context.Context) (Event, error)
	// Timestamp is Record, and also notes when the device got there.
	Timestamp(ctx context.Context) (Event, error)
	// Wait holds later work until an event of any stream has completed, and
	// fails it if the event fails. An event that has failed already is refused,
	// with its error.
	Wait(ctx context.Context, e Event) error
	// SignalSemaphore raises a semaphore to value once all earlier work has succeeded,
	// and fails it, with the cause, if that work fails or has failed. The value must
	// be above the counter and above what streams were told to signal before.
	SignalSemaphore(ctx context.Context, s *Semaphore, value uint64) error
	// WaitSemaphore holds later work until a semaphore has reached value. The stream
	// fails, and its plugin carries on, if the semaphore fails first, if either is
	// closed, or with [os.ErrDeadlineExceeded] after the stream's deadline.
	WaitSemaphore(ctx context.Context, s *Semaphore, value uint64) error
	// Sync blocks until all work enqueued so far has finished or failed.
	Sync(ctx context.Context) error

	// Close gives the stream up. Enqueued work still runs, up to a wait for a
	// semaphore that would hold it, and events stay valid.
	Close() error

	unwrap() *stream
}

// Event is a point in a stream's work. It needs no closing.
type Event interface {
	// Wait blocks until the work before the event has finished or failed.
	Wait(ctx context.Context) error
	// Done reports whether Wait would return at once, and with which error.
	Done() (bool, error)
	// Since waits for both events and returns the device time from start to this
	// one. Both come from [Stream.Timestamp], on one device.
	Since(ctx context.Context, start Event) (time.Duration, error)

	event() *event
}
