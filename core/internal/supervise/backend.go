// Package supervise keeps a backend's plugin running. It starts processes,
// notices their failure, replaces them and keeps a spare. Each Object carries the
// recipe by which it is made again in every one of them.
//
// It knows nothing of memory or streams, and tells its Client what they must
// know. It may call conn and sched. A function with Locked in its name needs the scheduling lock.
package supervise

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gpuhost/gpuhost/core/internal/conn"
	"github.com/gpuhost/gpuhost/core/internal/sched"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// ErrFailed means that a plugin was refused, did not start or keeps crashing.
var ErrFailed = errors.New("backend failed")

// State is where a backend is in its life. Package core describes each.
type State string

// The states.
const (
	Idle       State = "idle"
	Starting   State = "starting"
	Ready      State = "ready"
	Restarting State = "restarting"
	Absent     State = "absent"
	Failed     State = "failed"
)

// Status is a backend's health. Package core describes its fields.
type Status struct {
	State                    State
	Reason                   string
	PID, SparePID            int
	Devices                  []driver.DeviceInfo
	Restarts, AddressChanges int
	LastReap, LastRecovery   time.Duration
}

// Config says how to run a backend.
type Config struct {
	conn.Spec
	DeviceID    func(index int) string // what errors call a device
	Spare       bool
	MaxRestarts int
	IdleExit    time.Duration // 0 is never
}

// Client is whoever has work in a backend.
type Client interface {
	// StatusChangedLocked is told of each change.
	StatusChangedLocked()
	// RefreshLocked reads the progress of all work, and reports whether any is pending.
	RefreshLocked() (busy bool)
	// OrphanLocked fails the work of a process that is gone.
	OrphanLocked(p *Process, cause error)
	// TrimLocked releases what is only cached, if that is all of the open objects.
	TrimLocked(open int)
	// ReleaseLocked runs a teardown in the background. The channel is closed after it.
	ReleaseLocked(teardown func() error) <-chan struct{}
}

// Backend is one plugin across all the processes that serve it.
type Backend struct {
	Config
	mu     *sched.Lock
	client Client

	lastAttempt sync.Mutex    // held by a call whose earlier attempts all died
	trials      chan struct{} // has an element for each trial that is running

	// Guarded by mu.
	status  Status
	changed sched.Change
	ready   *Process // nil unless the state is Ready
	spare   *Process
	err     error     // why it is absent or failed
	retryAt time.Time // when a call may try again after err
	faultAt time.Time
	faulted bool                // the next process takes over after a fault
	opened  map[int]driver.UUID // the devices that every process must have, by index
	ids     wire.IDs
	eager   map[*Object]struct{} // what a new process gets before it is ready
	users   int                  // the application's objects and calls, which keep the process running
	lastUse time.Time
}

// Process is one incarnation of a plugin.
type Process struct {
	*conn.Process
	born    time.Time
	onTrial bool // it serves nobody, so it may be given suspects

	// Guarded by the scheduling lock.
	excused  bool            // its death is no part of a crash loop
	accuses  bool            // it failed while it was making an object
	cleaning <-chan struct{} // closed after the last teardown that it got as a spare
}

// ExcuseLocked notes that the process has done something useful.
func (p *Process) ExcuseLocked() { p.excused = true }

// New returns an idle backend.
func New(cfg Config, mu *sched.Lock, client Client) *Backend {
	return &Backend{
		Config: cfg, mu: mu, client: client, trials: make(chan struct{}, maxTrials),
		status: Status{State: Idle}, opened: map[int]driver.UUID{}, eager: map[*Object]struct{}{},
	}
}

// StatusLocked returns a copy of the status.
func (b *Backend) StatusLocked() Status {
	s := b.status
	s.Devices = slices.Clone(s.Devices)
	return s
}

func (b *Backend) announceLocked() {
	b.changed.Announce()
	b.client.StatusChangedLocked()
}

// NoticeFailureLocked withdraws the ready process if it has failed. The
// supervisor does so too, but a caller may have seen the failure first.
func (b *Backend) NoticeFailureLocked() {
	p := b.ready
	if p == nil || p.Cause() == nil {
		return
	}
	b.ready, b.faultAt, b.status.LastReap, b.status.PID = nil, time.Now(), 0, 0
	if b.mu.ClosedLocked() {
		b.status.State, b.status.Reason = Idle, ""
		return
	}
	b.status.State, b.status.Reason, b.faulted = Restarting, p.Explain().Error(), true
	b.announceLocked()
}

// Start waits for a ready process, and starts one if none is on its way.
func (b *Backend) Start() (*Process, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for waited := false; ; waited = true {
		b.lastUse = time.Now()
		b.NoticeFailureLocked()
		stopped := b.status.State == Absent || b.status.State == Failed
		switch {
		case b.mu.ClosedLocked():
			return nil, sched.ErrRuntimeClosed
		case b.ready != nil:
			return b.ready, nil
		case stopped && (waited || b.lastUse.Before(b.retryAt)):
			return nil, b.err
		case stopped || b.status.State == Idle:
			b.status.State, b.status.Reason = Starting, ""
			b.announceLocked()
			b.mu.GoLocked(b.supervise)
		}
		_ = b.mu.SleepLocked(context.Background(), b.changed.Next()) // ShutDown announces too.
	}
}

// Attempts is how many processes an operation is tried on. Only operations that
// are safe to repeat are; a stream's commands never are.
const Attempts = 3

// withProcess runs fn on the ready process, and on its successor if it dies meanwhile.
func (b *Backend) withProcess(fn func(*Process) error) (err error) {
	b.mu.Do(func() { b.users++ })
	defer b.mu.Do(func() { b.users-- })
	for attempt := range Attempts {
		if attempt == Attempts-1 {
			// Calls that have died together twice go on one at a time, so that only the guilty one fails.
			b.lastAttempt.Lock()
			defer b.lastAttempt.Unlock()
		}
		var p *Process
		if p, err = b.Start(); err != nil {
			return err
		}
		if attempt > 0 {
			// A call that crashes every process must count as one crash, or it alone would fail the backend.
			b.mu.Do(p.ExcuseLocked)
		}
		err = fn(p)
		if err == nil || p.Cause() == nil {
			b.mu.Do(p.ExcuseLocked)
			return err
		}
		hung := errors.Is(err, conn.ErrHung)
		err = p.awaitCause()
		if hung || errors.Is(err, conn.ErrRejected) {
			break
		}
	}
	return err
}

// reapPatience bounds the wait for a killed process that is stuck in the kernel.
const reapPatience = 30 * time.Second

// awaitReap reports whether a failed process has gone in time.
func (p *Process) awaitReap() bool {
	select {
	case <-p.Reaped():
		return true
	case <-time.After(reapPatience):
		return false
	}
}

// awaitCause explains a failed process once its exit status is known.
func (p *Process) awaitCause() error {
	p.awaitReap()
	if errors.Is(p.Cause(), sched.ErrClosed) {
		return sched.ErrRuntimeClosed
	}
	return p.Lost()
}

// ShutDown ends the plugin of a closed runtime. An idle one first closes its driver properly.
func (b *Backend) ShutDown() error {
	b.mu.Lock()
	b.changed.Announce()
	b.NoticeFailureLocked()
	p, busy := b.ready, b.client.RefreshLocked()
	b.mu.Unlock()
	switch {
	case p == nil:
		return nil
	case busy:
		p.Fail(sched.ErrRuntimeClosed)
		return nil
	}
	return b.stop(p)
}

// stop ends a process that has no work. Only an error or a crash in its teardown
// is reported, because killing one that does not answer releases just as much.
func (b *Backend) stop(p *Process) error {
	defer time.AfterFunc(b.FreezeTimeout, func() { p.Fail(sched.ErrRuntimeClosed) }).Stop()
	defer p.Fail(sched.ErrRuntimeClosed)
	err := p.Shutdown()
	if err != nil && p.Cause() != nil {
		if reaped := p.awaitReap(); !reaped || !p.Crashed() {
			return nil
		}
		err = p.Explain()
	}
	if err != nil {
		return fmt.Errorf("shutting down the %s plugin: %w", b.Name, err)
	}
	return nil
}
