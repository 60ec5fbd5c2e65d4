package core

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gpuhost/gpuhost/core/internal/sched"
	"github.com/gpuhost/gpuhost/core/internal/supervise"
	"github.com/gpuhost/gpuhost/internal/locate"
)

// State is where a backend is in its life.
type State string

// The states.
const (
	StateIdle       State = "idle"       // no process runs; the next use starts one
	StateStarting   State = "starting"   // calls wait
	StateReady      State = "ready"      // healthy
	StateRestarting State = "restarting" // after a fault; calls wait
	StateAbsent     State = "absent"     // the plugin, its driver or its hardware is not installed
	StateFailed     State = "failed"     // refused, crashed at its start or keeps crashing
)

// Status is the health of a backend, or of one of its domains.
type Status struct {
	Backend string
	// Domain is empty for the backend's default process.
	Domain string
	State  State
	// Reason says why the backend is restarting, absent or failed.
	Reason string
	// Path is the plugin's executable.
	Path string
	// PID is the plugin's process while it is ready, and SparePID its spare's
	// while that is warm; otherwise they are 0.
	PID, SparePID int
	// Devices lists the devices; the one at index 1 has the id "NAME:1".
	Devices []DeviceInfo

	// Restarts counts the processes that have taken over after a fault.
	Restarts int
	// AddressChanges counts the allocations whose device address a restart changed.
	AddressChanges int
	// LastReap is the time from noticing the last fault until the old process was
	// gone and its work was failed, or 0 until then. LastRecovery runs from the same
	// moment until the backend was ready again, which with a spare comes first.
	LastReap, LastRecovery time.Duration
}

// knownBackends are reported even when they are not installed.
var knownBackends = []string{"amdf", "cpu", "cuda", "hip", "vulkan"}

// Probe starts every backend that comes with gpuhost, is named in the options
// or is found on the search path, and returns their status in order of name.
// It leaves domains out.
func (r *Runtime) Probe(ctx context.Context) ([]Status, error) {
	rt := r.host
	names := slices.Concat(knownBackends, locate.List(rt.dirs), slices.Collect(maps.Keys(rt.opts.Plugins)))
	slices.Sort(names)
	names = slices.Compact(names)
	return sched.Detach(ctx, rt.mu, func() ([]Status, error) {
		all := make([]Status, len(names))
		var probes sync.WaitGroup
		for i, name := range names {
			probes.Go(func() {
				b, err := rt.openBackend(domain{backend: name})
				if err != nil {
					all[i] = Status{Backend: name, State: StateAbsent, Reason: supervise.Reason(err)}
					return
				}
				_, _ = b.Start() // The status tells the outcome.
				rt.mu.Do(func() { all[i] = b.statusLocked() })
			})
		}
		probes.Wait()
		return all, context.Cause(rt.mu.Context)
	}, nil)
}

// Health returns the status of the backends used so far in order of name, each
// followed by its domains. It starts nothing.
func (r *Runtime) Health() []Status {
	rt := r.host
	rt.mu.Lock()
	defer rt.mu.Unlock()
	var all []Status
	for _, in := range rt.domainsLocked() {
		rt.backends[in].NoticeFailureLocked()
		all = append(all, rt.backends[in].statusLocked())
	}
	return all
}

func (d *device) Status() Status {
	d.rt.mu.Lock()
	defer d.rt.mu.Unlock()
	d.backend.NoticeFailureLocked()
	return d.backend.statusLocked()
}

// watchBacklog is how many changes a slow receiver keeps.
const watchBacklog = 256

// Watch delivers each change of any backend's status until ctx ends or the
// runtime closes, and then closes the channel. A receiver that is far behind
// misses the oldest changes.
func (r *Runtime) Watch(ctx context.Context) <-chan Status {
	rt, ch := r.host, make(chan Status, watchBacklog)
	rt.mu.Lock()
	defer rt.mu.Unlock()
	rt.watchers[ch] = struct{}{}
	rt.mu.GoLocked(func() {
		rt.mu.Lock()
		defer rt.mu.Unlock()
		_ = rt.mu.SleepLocked(ctx, rt.mu.Context.Done()) // Either one ends the watch.
		delete(rt.watchers, ch)
		close(ch)
	})
	return ch
}

func (b *backend) statusLocked() Status {
	s := b.StatusLocked()
	return Status{
		Backend: b.domain.backend, Domain: b.domain.name, State: State(s.State), Reason: s.Reason, Path: b.Path,
		PID: s.PID, SparePID: s.SparePID, Devices: s.Devices,
		Restarts: s.Restarts, AddressChanges: s.AddressChanges, LastReap: s.LastReap, LastRecovery: s.LastRecovery,
	}
}

func (b *backend) StatusChangedLocked() {
	for ch := range b.rt.watchers {
		if len(ch) == cap(ch) {
			select {
			case <-ch:
			default:
			}
		}
		ch <- b.statusLocked()
	}
}
