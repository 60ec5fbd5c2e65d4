package supervise

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gpuhost/gpuhost/core/internal/conn"
	"github.com/gpuhost/gpuhost/core/internal/sched"
)

// An object that a process was making when it failed is a suspect. No process that
// serves others gets it again until it has passed a trial, in a process of its own.

const (
	// maxTrials is how many trial processes a backend runs at a time.
	maxTrials = 4
	// trialDeaths is how many must die of an object, as one may be killed for no fault of its.
	trialDeaths = 2
)

// suspicion is what is held against an object.
type suspicion struct {
	trying sync.Mutex // held during its trial

	// Guarded by the scheduling lock.
	suspect  bool
	verdict  error // why it cannot be used
	appealAt time.Time
}

// suspectError is what making a suspect gives, and any object that needs it.
type suspectError struct{ *Object }

func (e suspectError) Error() string {
	return e.name() + " was being loaded when a process failed, and is left until it is used"
}

func (o *Object) name() string { return cmp.Or(o.Name, "an object") }

// accuseLocked notes that a process failed while it was making the object.
func (o *Object) accuseLocked(p *Process, err error) {
	o.suspect, p.accuses = true, true
	if errors.Is(err, conn.ErrHung) {
		o.convictLocked(p.Lost())
	}
}

func (o *Object) convictLocked(cause error) {
	o.verdict = fmt.Errorf("%s brings its plugin down when it is loaded: %w", o.name(), cause)
	o.appealAt = time.Now().Add(retryAfter)
}

// createOrTryIn is createIn, after a trial for each suspect that is in the way.
func (o *Object) createOrTryIn(p *Process) (uint64, error) {
	for {
		address, err := o.createIn(p)
		var suspect suspectError
		if !errors.As(err, &suspect) {
			return address, err
		}
		if err := suspect.try(); err != nil {
			return 0, err
		}
	}
}

// try clears a suspect, or returns the verdict on it.
func (o *Object) try() error {
	b := o.backend
	o.trying.Lock()
	defer o.trying.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case !o.suspect:
		return nil
	case time.Now().Before(o.appealAt):
		return o.verdict
	}
	death := b.mu.OutsideLocked(o.runTrials)
	switch {
	case b.mu.ClosedLocked():
		return sched.ErrRuntimeClosed
	case death != nil:
		o.convictLocked(death)
		return o.verdict
	}
	o.suspect, o.verdict = false, nil
	return nil
}

// runTrials returns the last death if every process died of the object.
func (o *Object) runTrials() (death error) {
	o.backend.trials <- struct{}{}
	defer func() { <-o.backend.trials }()
	for range trialDeaths {
		var hung bool
		if hung, death = o.runTrial(); death == nil || hung {
			break
		}
	}
	return death
}

// runTrial makes the object in a new process, and returns that one's death if the
// object caused it. A trial that cannot be held, as on a device with no room for a
// second process, is no reason to refuse the object.
func (o *Object) runTrial() (hung bool, death error) {
	b := o.backend
	p, err := b.launch()
	if err != nil {
		b.Logger.Warn("no process started for a trial", "object", o.name(), "error", err)
		return false, nil
	}
	p.onTrial = true
	defer func() { _ = b.discard(p, sched.ErrClosed) }()
	for _, need := range o.Needs {
		if _, err := need.createIn(p); err != nil {
			return false, nil
		}
	}
	if _, err = o.createIn(p); err == nil || p.Cause() == nil {
		return false, nil
	}
	return errors.Is(err, conn.ErrHung), p.awaitCause()
}
