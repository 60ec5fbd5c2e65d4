// Package rig drives a backend of package cudalike directly, in the test's own
// process, where a stand-in driver can be steered and counted.
package rig

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// Queue is all that a queue of package cudalike does.
type Queue interface {
	driver.Queue
	driver.AsyncQueue
	driver.LaunchQueue
	driver.ReplayQueue
	driver.TimedQueue
	driver.SemaphoreQueue
	driver.FollowingQueue
	driver.BatchQueue
	driver.RegionQueue
}

// Rig is an open device. The first error of any method ends the scenario.
type Rig struct {
	Device driver.Device
	Caps   driver.Capabilities
	Queue  Queue

	queues   []Queue
	releases []func() error
	point    uint64
}

type failure struct{ error }

// Run opens the first device and a queue, runs a scenario, waits for the queues
// and releases everything. It returns all errors.
func Run(backend driver.Backend, scenario func(*Rig)) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	r := &Rig{}
	errs := []error{r.try(func() {
		r.open(backend)
		scenario(r)
	})}
	for _, q := range r.queues {
		// A planted failure strikes once, so a second attempt gets through.
		if err := r.try(func() { r.Finish(q) }); err != nil {
			errs = append(errs, err, r.try(func() { r.Finish(q) }))
		}
	}
	for _, release := range slices.Backward(r.releases) {
		errs = append(errs, release())
	}
	return errors.Join(errs...)
}

func (r *Rig) try(steps func()) (err error) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case failure:
			err = p.error
		default:
			panic(p)
		}
	}()
	steps()
	return nil
}

// Do runs a part of the scenario on a subtest's own goroutine.
func (r *Rig) Do(t testing.TB, steps func()) {
	t.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := errors.Join(r.Device.(driver.ThreadBinder).BindThread(), r.try(steps)); err != nil {
		t.Fatal(err)
	}
}

// Check ends the scenario if there is an error.
func (r *Rig) Check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

// Defer adds a step to the end of the run, when no work is left.
func (r *Rig) Defer(release func() error) { r.releases = append(r.releases, release) }

func (r *Rig) open(backend driver.Backend) {
	_, err := backend.Devices()
	r.Check(err)
	r.Device, err = backend.Open(0)
	r.Check(err)
	r.Defer(r.Device.Close)
	r.Check(r.Device.(driver.ThreadBinder).BindThread())
	r.Caps = r.Device.Capabilities()
	r.Queue = r.NewQueue()
}

// NewQueue makes another queue.
func (r *Rig) NewQueue() Queue {
	q, err := r.Device.NewQueue()
	r.Check(err)
	r.Defer(q.Close)
	r.queues = append(r.queues, q.(Queue))
	return q.(Queue)
}

// Submit submits a queue's commands and returns their point.
func (r *Rig) Submit(q Queue) uint64 {
	r.point++
	r.Check(q.Submit(r.point))
	return r.point
}

// Reached reports whether a queue has completed a point.
func (r *Rig) Reached(q Queue, point uint64) bool {
	done, err := q.Completed()
	r.Check(err)
	return done >= point
}

// Await polls until a condition holds.
func (r *Rig) Await(what string, condition func() bool) {
	for start := time.Now(); !condition(); {
		switch waited := time.Since(start); {
		case waited > time.Minute:
			r.Check(fmt.Errorf("waited a minute for %s", what))
		case waited > time.Millisecond:
			time.Sleep(100 * time.Microsecond)
		}
	}
}

// Finish submits a queue's commands and waits for them.
func (r *Rig) Finish(q Queue) {
	point := r.Submit(q)
	r.Await("a submission", func() bool { return r.Reached(q, point) })
}

// Keep checks the result of a call that makes memory, and returns its first word.
func (r *Rig) Keep(m driver.Memory, err error) driver.Range {
	r.Check(err)
	r.Defer(m.Free)
	return driver.Range{Memory: m, Size: 4}
}

// Alloc allocates one granule and returns its first word.
func (r *Rig) Alloc(kind driver.MemoryKind, export driver.HandleKind) driver.Range {
	return r.Keep(r.Device.Alloc(driver.AllocRequest{Size: r.Caps.Granularity, Kind: kind, Export: export}))
}

// Export exports the memory of a range.
func (r *Rig) Export(of driver.Range) driver.Handle {
	h, err := of.Memory.(driver.Exporter).Export()
	r.Check(err)
	r.Defer(h.File.Close)
	return h
}

// Import imports a handle and returns its first word.
func (r *Rig) Import(h driver.Handle, opts driver.ImportOptions) driver.Range {
	return r.Keep(r.Device.(driver.Importer).Import(h, opts))
}

// ErrWrongValue is what Expect fails with.
var ErrWrongValue = errors.New("wrong value")

// Expect checks a word once the first queue has finished.
func (r *Rig) Expect(word driver.Range, want uint32) {
	if word.Memory.Info().Bytes == nil {
		mapped := r.Alloc(driver.MappedMemory, "")
		r.Check(r.Queue.Copy(mapped, word))
		word = mapped
	}
	r.Finish(r.Queue)
	if got := binary.LittleEndian.Uint32(word.Memory.Info().Bytes[word.Offset:]); got != want {
		r.Check(fmt.Errorf("%w: got %#x, want %#x", ErrWrongValue, got, want))
	}
}
