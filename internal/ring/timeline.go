package ring

import (
	"fmt"
	"math"
	"os"
	"sync/atomic"
	"time"

	"github.com/gpuhost/gpuhost/internal/shm"
	"github.com/gpuhost/gpuhost/internal/wire"
)

// The layout of a timeline's memfd.
const (
	completedOffset   = 0   // u64
	failureOffset     = 8   // u32: a wire.Code, 0 until the stream fails
	deviceWaitsOffset = 16  // u32: waits for shared semaphores that went to the device, less those that the host has counted
	submittedOffset   = 128 // u64
	epochOffset       = 136 // u32 futex: changes when watchers should look again
	behindOffset      = 192 // u64
	placeOffset       = 200 // u64
	textSizeOffset    = 256 // u32
	textOffset        = 260

	// TimelineSize is the size of a timeline's memfd.
	TimelineSize = 4096
)

// NoThread in Behind says that the stream waits for a thread of its plugin.
const NoThread uint64 = math.MaxUint64

// Timeline is a stream's progress. Its plugin writes it, and the host does once
// that plugin is dead. Other plugins map it read-only.
//
// A failure is final and is published only after all of the stream's work has
// stopped, so a reader that sees one then reads final counters.
type Timeline struct {
	mem []byte
	// Completed is the last point whose work has succeeded.
	Completed *atomic.Uint64
	// Submitted is the last point whose work is with the driver.
	Submitted *atomic.Uint64
	// Place numbers the oldest unfinished submission among those of the device, or is 0.
	// Behind is how many there had been when the oldest unfinished work began, or NoThread.
	Place, Behind  *atomic.Uint64
	failure, epoch *atomic.Uint32
}

// OpenTimeline maps a memfd of TimelineSize bytes.
func OpenTimeline(f *os.File, readOnly bool) (*Timeline, error) {
	mem, err := shm.MapSealed(f, TimelineSize, readOnly)
	if err != nil {
		return nil, fmt.Errorf("mapping a timeline: %w", err)
	}
	return &Timeline{
		mem:       mem,
		Completed: shm.Uint64(mem, completedOffset), Submitted: shm.Uint64(mem, submittedOffset),
		Place: shm.Uint64(mem, placeOffset), Behind: shm.Uint64(mem, behindOffset),
		failure: shm.Uint32(mem, failureOffset), epoch: shm.Uint32(mem, epochOffset),
	}, nil
}

// Close unmaps the timeline.
func (t *Timeline) Close() error { return shm.Unmap(t.mem) }

// Failed reports whether the stream has failed.
func (t *Timeline) Failed() bool { return t.failure.Load() != 0 }

// Outcome reports whether the work up to a point has stopped, and if so whether it succeeded.
func (t *Timeline) Outcome(point uint64) (stopped, ok bool) {
	failed := t.Failed()
	ok = t.Completed.Load() >= point
	return failed || ok, ok
}

// Failure returns the code and the text of a failed stream.
func (t *Timeline) Failure() (wire.Code, string) {
	text := t.mem[textOffset:]
	n := min(uint32(len(text)), shm.Uint32(t.mem, textSizeOffset).Load())
	return wire.Code(t.failure.Load()), string(text[:n])
}

// Fail publishes a failure and wakes the watchers.
func (t *Timeline) Fail(code wire.Code, text string) {
	shm.Uint32(t.mem, textSizeOffset).Store(uint32(copy(t.mem[textOffset:], text)))
	t.failure.Store(uint32(code))
	t.Wake()
}

// Restore overwrites whatever a dead plugin left in the timeline.
func (t *Timeline) Restore(completed, submitted uint64) {
	t.Completed.Store(completed)
	t.Submitted.Store(submitted)
	t.Place.Store(0)
	t.Behind.Store(0)
	t.failure.Store(0)
	t.Wake()
}

// Wake makes the watchers look again.
func (t *Timeline) Wake() {
	t.epoch.Add(1)
	shm.Wake(t.epoch)
}

// Sleep blocks until a Wake or for limit, unless awake is true already.
func (t *Timeline) Sleep(limit time.Duration, awake func() bool) {
	if epoch := t.epoch.Load(); !awake() {
		shm.Sleep(t.epoch, epoch, limit)
	}
}

// CountDeviceWait notes that the device itself waits for a shared semaphore.
func (t *Timeline) CountDeviceWait() { shm.Uint32(t.mem, deviceWaitsOffset).Add(1) }

// TakeDeviceWait takes one such note, and reports whether there was any.
func (t *Timeline) TakeDeviceWait() bool {
	n := shm.Uint32(t.mem, deviceWaitsOffset)
	if n.Load() == 0 {
		return false
	}
	n.Add(^uint32(0))
	return true
}
