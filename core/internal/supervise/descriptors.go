package supervise

import (
	"errors"
	"fmt"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

const (
	// launchFDs is a few more descriptors than the host has open while it starts a process.
	launchFDs = 16
	// fdsPoll is how often a backend that lacks them looks again.
	fdsPoll = 250 * time.Millisecond
)

// shortOfFDs reports whether a start may fail for lack of descriptors. It takes none to find out.
func shortOfFDs() bool {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return false
	}
	free := 0
	for fd := min(limit.Cur, math.MaxInt32); fd > 0 && free < launchFDs; fd-- {
		if _, err := unix.FcntlInt(uintptr(fd-1), unix.F_GETFD, 0); errors.Is(err, unix.EBADF) {
			free++
		}
	}
	return free < launchFDs
}

// blameFDs gives a failed start the class that go-plugin and gRPC drop from their errors.
func blameFDs(err error) error {
	if errors.Is(err, wire.ErrOutOfFDs) || errors.Is(err, driver.ErrAbsent) || !shortOfFDs() {
		return err
	}
	return fmt.Errorf("%w (see ulimit -n): %w", wire.ErrOutOfFDs, err)
}

// startOnceFDsAreFree mends a backend that failed for lack of descriptors. It
// leaves that to the next supervisor if a call has tried meanwhile.
func (b *Backend) startOnceFDsAreFree(failure error) {
	for {
		goOn := b.pause(b.mu.Context, fdsPoll)
		b.mu.Do(func() { goOn = goOn && b.status.State == Failed && errors.Is(b.err, failure) })
		if !goOn {
			return
		}
		if !shortOfFDs() {
			_, _ = b.Start() // The status tells the outcome.
			return
		}
	}
}
