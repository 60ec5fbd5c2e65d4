package cudalike

import (
	"errors"
	"sync"
)

// A small product takes the library several times as long to start as the device
// to compute. A graph starts much sooner, so operands that keep coming get one.

const (
	// mostRepeatedWork is in multiplications. A larger product hides the library's time.
	mostRepeatedWork = 1 << 30
	// callSightings is how many calls cost about as much as building their graph.
	callSightings = 32
	// maxRepeats bounds a plan's graphs. Further operands go to the library.
	maxRepeats = 256
	// maxCounted is how many sets of operands are counted before the counts start afresh.
	maxCounted = 4 * maxRepeats
)

// operands are the addresses of a product's matrices and workspace.
type operands struct{ a, b, c, workspace uintptr }

// repeats is one plan's graphs. Its calls never overlap, so all streams share them.
type repeats struct {
	device *device
	start  func(stream uintptr, at operands) error

	mu sync.Mutex // guards the rest
	frame
	seen  census[operands]
	execs map[operands]uintptr // 0 where the driver has refused one
}

func (d *device) newRepeats(start func(stream uintptr, at operands) error) *repeats {
	return &repeats{device: d, start: start, seen: newCensus[operands](maxCounted), execs: map[operands]uintptr{}}
}

// launch starts a call by its graph, and reports false if it has none.
func (r *repeats) launch(stream uintptr, at operands) (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	exec, tried := r.execs[at]
	if !tried && len(r.execs) < maxRepeats && r.seen.earned(at, callSightings) {
		exec = r.buildLocked(at)
	}
	if exec == 0 {
		return false, nil
	}
	return true, r.call(&r.device.api.ExecLaunch, exec, stream)
}

// buildLocked runs on the call's thread, as only the call keeps the operands alive.
// If it fails, the calls go on to the library and report their own errors.
func (r *repeats) buildLocked(at operands) (exec uintptr) {
	d := r.device
	if !d.operations.mu.TryLock() { // Another plan is being made, which can take seconds.
		return 0
	}
	defer d.operations.mu.Unlock()
	_ = d.captureLocked(
		func(stream uintptr) error { return r.start(stream, at) },
		func(captured uintptr) error { return d.api.ExecCreate.call(&exec, captured, 0) })
	r.execs[at] = exec
	return exec
}

func (r *repeats) close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	var errs []error
	for _, exec := range r.execs {
		if exec != 0 {
			errs = append(errs, r.device.api.ExecFree.call(exec))
		}
	}
	return errors.Join(errs...)
}
