package core

import (
	"errors"
	"fmt"

	"github.com/gpuhost/gpuhost/core/internal/sched"
	"github.com/gpuhost/gpuhost/core/internal/supervise"
	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// The classes of error, for errors.Is. One error can be in several: a read of
// what a crashed kernel was to write is both ErrTainted and ErrDeviceLost.
var (
	// ErrInvalid is misuse: a bad range or size, wrong arguments, an object of
	// another runtime or device.
	ErrInvalid = driver.ErrInvalid
	// ErrClosed means that the object or its runtime has been closed.
	ErrClosed = sched.ErrClosed
	// ErrReadOnly refuses a write to a read-only buffer.
	ErrReadOnly = errors.New("buffer is read-only")
	// ErrBusy means that a device or a [Map] callback holds a lease on the bytes.
	ErrBusy = errors.New("buffer is busy")
	// ErrNoRoute means that the memory cannot be reached from there without a copy.
	ErrNoRoute = errors.New("no zero-copy route")
	// ErrUnsupported means that the device lacks the capability.
	ErrUnsupported = driver.ErrUnsupported
	// ErrCompile means that a kernel did not compile or load; the text holds the log.
	// For a SPIR-V capability that the device or its plugin lacks, it is ErrUnsupported too.
	ErrCompile = driver.ErrCompile

	// ErrOverBudget means that a [Budget] has no room.
	ErrOverBudget = errors.New("over budget")
	// ErrOutOfMemory means that the device or the system has no memory left.
	ErrOutOfMemory = driver.ErrOutOfMemory
	// ErrOutOfFDs means that the host or a plugin has no file descriptor left.
	ErrOutOfFDs = wire.ErrOutOfFDs

	// ErrAbsent means that a backend's plugin, driver or device is not installed.
	ErrAbsent = driver.ErrAbsent
	// ErrBackendFailed means that a plugin was refused, did not start or keeps crashing.
	ErrBackendFailed = supervise.ErrFailed
	// ErrDeviceLost means that a plugin died, froze or met a sticky driver error.
	ErrDeviceLost = driver.ErrDeviceLost
	// ErrTainted refuses a read of bytes that failed work was to write. It wraps
	// that failure. Overwrite the bytes, or call [Buffer.Accept].
	ErrTainted = errors.New("buffer is tainted")
	// ErrMemoryLost means that memory went with its plugin, because it was not
	// [BufferInfo.Recoverable].
	ErrMemoryLost = errors.New("memory lost")
)

var (
	errBufferClosed = closed("buffer")
	errStreamClosed = closed("stream")
)

func closed(what string) error { return fmt.Errorf("the %s is %w", what, ErrClosed) }

func noRoute(format string, args ...any) error { return check.Errorf(ErrNoRoute, format, args...) }
