package driver

import (
	"os"
	"time"
)

// Queue runs commands in order: each sees all that the earlier ones wrote.
//
// A plain Queue finishes each command before it returns. One that only starts
// them implements [AsyncQueue]. A command that returns an error other than
// [ErrDeviceLost] has not started and leaves the earlier ones intact.
type Queue interface {
	// Copy copies between two ranges of equal size that do not overlap.
	Copy(dst, src Range) error
	// Fill sets every byte of dst.
	Fill(dst Range, value byte) error
	// Close releases the queue, which has run dry.
	Close() error
}

// AsyncQueue is a [Queue] whose commands finish later. It needs no capability.
// An error from either method ends the process, as nothing then says which
// commands still run.
type AsyncQueue interface {
	// Submit hands the driver every command since the last Submit, which may
	// be none, and names the end of them. Points rise, with gaps. At most
	// [MaxSubmissions] are unfinished at a time.
	Submit(point uint64) error

	// Completed returns the highest submitted point whose commands have all
	// finished, with their writes visible to the host and to other devices, or
	// 0. It is polled while work is pending, so it must be quick, must not
	// block, and must notice a faulted device.
	Completed() (uint64, error)
}

// MaxSubmissions is how many submissions of an [AsyncQueue] can be unfinished.
const MaxSubmissions = 64

// RoamingQueue is a [Queue] that no thread owns. Its calls still come one at a
// time, each after [ThreadBinder.BindThread] on its thread, but that may differ
// from call to call. An idle stream then costs no thread. It needs no capability.
type RoamingQueue interface {
	// Blocks reports whether calls wait for the device as a rule. Such a queue has
	// a thread to itself while it has work. The others are [AsyncQueue]s that
	// share a few threads, and a call that does wait briefly holds the rest up.
	Blocks() bool
}

// BatchQueue is an [AsyncQueue] that gains from seeing copies, fills and launches
// together. It then gets them in no other way, except the SDK's own fills and
// copies. It needs no capability.
type BatchQueue interface {
	// Run starts up to [MaxLaunches] commands in order. With an error it returns
	// how many it started; the rest never run. It must not keep the slices. After
	// a small copy from host memory the SDK briefly waits for the commands that
	// follow, so a request's upload, kernels and download tend to come as one batch.
	Run([]Command) (int, error)
}

// FollowingQueue is an [AsyncQueue] that can have the device wait for another
// queue of the same device. It needs no capability.
type FollowingQueue interface {
	// Lead makes the next Submit one that other queues can follow.
	Lead()

	// Follow holds later commands until such a submission of another queue has
	// finished. That Submit has returned, and fewer than [MaxSubmissions] have
	// begun after it. The other queue is open, and may be in a call on another thread.
	Follow(leader Queue, point uint64) error
}

// Command is one step of a sequence or a batch.
type Command struct {
	Op       Op
	Dst, Src Range  // OpCopy; OpFill has no Src
	Value    byte   // OpFill
	Launch   Launch // OpLaunch
	Call     *Call  // OpCall, which is never in a batch
	// Shape is that of an OpCopyRegion, which has Dst and Src too and is never in a batch.
	Shape *CopyShape
}

// Op says what a [Command] does.
type Op uint8

// The commands that a sequence can hold.
const (
	OpCopy Op = iota + 1
	OpFill
	OpLaunch
	OpCall       // comes only to a [Planner]
	OpCopyRegion // comes only with [Capabilities.NativeRegions]
)

// Recorder is a [Device] that claims [Capabilities.Sequences].
type Recorder interface {
	// Record builds a native form of the commands, which it may keep. After
	// [ErrUnsupported] the SDK replays them one by one.
	Record([]Command) (Sequence, error)
}

// Sequence is recorded commands. It is closed before the memory and kernels that it uses.
type Sequence interface {
	Close() error
}

// ReplayQueue is a [Queue] of a [Recorder].
type ReplayQueue interface {
	// Replay runs a sequence. It may be pending several times, on several queues.
	Replay(Sequence) error
}

// TimedQueue is an [AsyncQueue] that claims [Capabilities.Timestamps].
type TimedQueue interface {
	// Stamp is a command that notes the time once the earlier ones have
	// finished. At most [MaxStamps] are uncollected at a time.
	Stamp() error

	// NextStamp collects the oldest stamp, which has completed. It returns
	// nanoseconds on a clock that all queues of the device share.
	NextStamp() (int64, error)
}

// MaxStamps is how many stamps of a [TimedQueue] can be uncollected.
const MaxStamps = 1024

// SemaphoreMaker is a [Device] that claims [Capabilities.MakesSemaphores].
type SemaphoreMaker interface {
	// NewSemaphore returns the opaque descriptor of a new timeline semaphore at 0.
	NewSemaphore() (*os.File, error)
}

// SemaphoreImporter is a [Device] that claims [Capabilities.ImportsSemaphores].
type SemaphoreImporter interface {
	// ImportSemaphore opens a semaphore that was made on the same physical device.
	ImportSemaphore(*os.File) (Semaphore, error)
}

// Semaphore is a timeline semaphore that several processes share.
type Semaphore interface {
	// Release raises the semaphore to value, unless it is there already, without
	// the help of any queue. It frees waiters whose producer has failed.
	Release(value uint64) error
	// Close releases this process's reference.
	Close() error
}

// SemaphoreReader is a [Semaphore] of a device that claims [Capabilities.ReadsSemaphores].
type SemaphoreReader interface {
	// Await returns the counter once it has reached value, or after limit. It may
	// overlap other calls of Await and Release.
	Await(value uint64, limit time.Duration) (uint64, error)
}

// SemaphoreQueue is an [AsyncQueue] of a [SemaphoreImporter].
type SemaphoreQueue interface {
	// WaitSemaphore holds later commands until s reaches value. It is the first
	// command of a submission, and the signal is already with its driver.
	WaitSemaphore(s Semaphore, value uint64) error

	// SignalSemaphore raises s to value once all earlier commands have
	// finished. When it returns, they and the signal are with the driver, and
	// other processes may start to wait. Submit follows at once.
	SignalSemaphore(s Semaphore, value uint64) error
}
