package ring

import (
	"fmt"
	"os"
	"sync/atomic"

	"github.com/gpuhost/gpuhost/internal/shm"
	"github.com/gpuhost/gpuhost/internal/wire"
)

// What a semaphore's page has beside a timeline's fields.
const (
	seatsOffset       = 24  // u64: a bit for each seat that is taken
	unconfirmedOffset = 144 // u64
)

// Released is what a driver's timeline is raised to once its semaphore has failed.
// A semaphore's own values are below it.
const Released = 1 << 62

// Semaphore is the page of a counter that other programs share. It is a Timeline, so a
// stream waits for it as for another stream: Completed is the value, and Submitted the
// highest value whose signal is with a driver. But any holder can write anything to it.
type Semaphore struct {
	*Timeline
	unconfirmed *atomic.Uint64
}

// NewSemaphoreFile returns the page of a new semaphore at 0.
func NewSemaphoreFile() (*os.File, error) { return shm.New("gpuhost-semaphore", TimelineSize) }

// CheckSemaphoreFile refuses a page whose mapping could fault.
func CheckSemaphoreFile(f *os.File) error {
	size, err := shm.SealedSize(f)
	switch {
	case err != nil:
		return fmt.Errorf("the semaphore's page: %w", err)
	case size != TimelineSize: // This also rules out huge pages, which can run short.
		return fmt.Errorf("the semaphore's page has %d bytes, not %d", size, TimelineSize)
	case !shm.Allows(f, true):
		return fmt.Errorf("the semaphore's page is not open for reading and writing")
	}
	return nil
}

// OpenSemaphore maps a semaphore's page.
func OpenSemaphore(f *os.File) (*Semaphore, error) {
	if err := CheckSemaphoreFile(f); err != nil {
		return nil, err
	}
	t, err := OpenTimeline(f, false)
	if err != nil {
		return nil, err
	}
	return &Semaphore{t, shm.Uint64(t.mem, unconfirmedOffset)}, nil
}

func (s *Semaphore) raise(word *atomic.Uint64, value uint64) {
	for now := word.Load(); now < value && !s.Failed(); now = word.Load() {
		if word.CompareAndSwap(now, value) {
			s.Wake()
			return
		}
	}
}

// Raise brings the value up to one, unless the semaphore has failed.
func (s *Semaphore) Raise(value uint64) { s.raise(s.Completed, value) }

// Promise says that the signal of a value is with the driver, so that devices may wait for it.
func (s *Semaphore) Promise(value uint64) { s.raise(s.Submitted, value) }

// FailOnce publishes a failure, unless there is one already.
func (s *Semaphore) FailOnce(reason string) {
	if !s.Failed() {
		s.Fail(wire.CodeOther, reason)
	}
}

// Withhold keeps a value, and all above it, from being copied from the driver's timeline:
// the caller will Raise it once its work has succeeded. It reports false if another value is withheld.
func (s *Semaphore) Withhold(value uint64) bool {
	old := s.unconfirmed.Load()
	return old <= s.Completed.Load() && s.unconfirmed.CompareAndSwap(old, value)
}

// WithholdNext passes on to the caller's next value. It comes before the Raise of the last one.
func (s *Semaphore) WithholdNext(value uint64) { s.unconfirmed.Store(value) }

// CopyFromDriver raises the value to what was read from the driver's timeline, short of what is withheld.
func (s *Semaphore) CopyFromDriver(counter uint64) {
	value := s.Completed.Load() // It is read first, as it is written last.
	if withheld := s.unconfirmed.Load(); withheld > value {
		counter = min(counter, withheld-1)
	}
	s.Raise(counter)
}
