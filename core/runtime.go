package core

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/gpuhost/gpuhost/core/internal/sched"
	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/locate"
	"github.com/gpuhost/gpuhost/internal/spin"
)

// Runtime owns plugin processes and everything made in them.
type Runtime struct {
	// Nothing points back from host, so the collector can tell a Runtime that was dropped while open.
	host      *host
	closeOnce sync.Once
	leak      *leakWatch // guarded by host.mu
}

// host is the state of a runtime, which all its objects share.
//
// Locks are taken in this order, and any of them may be left out:
//
//  1. stream.copier.busy, for a copy that needs other devices' streams
//  2. a lease, then staging's seats or stagers.opening, then the arena's growing
//  3. Pool.growing, or Kernel.specializing
//  4. allocation.attaching, or timeline.linking
//  5. a supervisor's locks on last attempts and trials, the lock of a supervise.Object, and then Module.globals.mu
//  6. the lock on calls of a conn.Process
//  7. mu, the scheduling lock
//
// The first two are semaphores, as their waits must end with a context. The others
// are taken only on a goroutine of sched's, which a caller can stop waiting for. A
// function with Locked in its name needs mu. If it takes a context, it lets go of mu while it waits.
type host struct {
	opts Options
	dirs []string
	log  hclog.Logger
	mu   *sched.Lock

	lookout lookout

	// Guarded by mu.
	backends    map[domain]*backend
	allocations set[*allocation]
	pools       set[*Pool]
	semaphores  set[*Semaphore]
	releases    set[*release]
	watchers    set[chan Status]
	idleWatch   *leakWatch
	streamsMade int
	stats       Stats
	trace       *trace
	draft       draft
}

type set[T comparable] = map[T]struct{}

// Stats counts what a runtime has done that a caller might not expect.
type Stats struct {
	// CopiedBetweenDevices is the bytes of [Stream.Copy] whose two buffers are
	// of different devices. Nothing else copies between devices.
	CopiedBetweenDevices int64
	// Staged is the bytes of Stream.Copy that took a detour through pinned memory.
	Staged int64
	// DeviceWaits is how often a device waited for another stream by itself, on
	// a shared semaphore or its driver's event, and RelayedWaits how often its plugin had to.
	// A wait for a [Semaphore] is counted once it has succeeded, unless it had when it was enqueued.
	DeviceWaits, RelayedWaits int64
}

// Open makes a runtime. Plugins start on first use, and ctx does not limit their life.
func Open(ctx context.Context, opts Options) (*Runtime, error) {
	opts, err := opts.withDefaults()
	if err := cmp.Or(ctx.Err(), err); err != nil {
		return nil, err
	}
	rt := &host{
		opts: opts, dirs: locate.SearchPath(opts.PluginPath), log: opts.Logger, mu: sched.NewLock(),
		backends: map[domain]*backend{}, allocations: set[*allocation]{}, pools: set[*Pool]{},
		releases: set[*release]{}, watchers: set[chan Status]{}, semaphores: set[*Semaphore]{},
	}
	if spin.Ample {
		rt.mu.Patience = 2 * spin.Brief
	}
	if opts.Trace != nil {
		rt.trace = &trace{}
	}
	r := &Runtime{host: rt}
	rt.mu.Do(func() { r.leak = rt.watchLocked(runtimeLeak, 0) })
	return r, nil
}

func (o Options) withDefaults() (_ Options, err error) {
	if o.FreezeTimeout < 0 || o.CallTimeout < 0 || o.MaxRestarts < 0 || o.IdleExit < 0 {
		return o, check.Invalid("FreezeTimeout, CallTimeout, MaxRestarts and IdleExit cannot be negative")
	}
	o.FreezeTimeout = max(cmp.Or(o.FreezeTimeout, 10*time.Second), 20*time.Millisecond)
	o.MaxRestarts = cmp.Or(o.MaxRestarts, 5)
	if o.Plugins, err = withPins(maps.Clone(o.Plugins)); err != nil {
		return o, err
	}
	for name := range o.Plugins {
		if !locate.ValidName(name) {
			return o, check.Invalid("backend name %q is not %s", name, locate.NameRule)
		}
	}
	if o.Logger == nil {
		level := cmp.Or(hclog.LevelFromString(os.Getenv("GPUHOST_LOG")), hclog.Off)
		o.Logger = hclog.New(&hclog.LoggerOptions{Name: "gpuhost", Level: level})
	}
	o.KernelCache = cmp.Or(o.KernelCache, os.Getenv("GPUHOST_KERNEL_CACHE"))
	if o.KernelCache != "" {
		o.KernelCache, err = absolute(o.KernelCache)
	}
	return o, err
}

// Device opens a device, starting its plugin if need be. An id is a backend's
// name and an index, as in "cuda:1"; "cuda" means "cuda:0" and "" means "cpu:0".
//
// An id may end with a domain, as in "cuda:1@tenant". Each domain has a plugin
// process of its own, and a fault stays inside it. The same hardware in two
// domains is two devices, between which buffers pass by [Buffer.Share].
func (r *Runtime) Device(ctx context.Context, id string) (Device, error) {
	parsed, err := locate.ParseID(id)
	if err != nil {
		return nil, check.Invalid("%w", err)
	}
	in := domain{parsed.Backend, parsed.Domain}
	if in.name == "" && r.host.opts.ProcessPerDevice {
		if in, err = r.host.domainOfDevice(ctx, parsed.Backend, parsed.Index); err != nil {
			return nil, err
		}
	}
	b, err := r.host.openBackend(in)
	if err != nil {
		return nil, err
	}
	return sched.Detach(ctx, r.host.mu, func() (Device, error) { return b.openDevice(parsed.Index) }, nil)
}

// Stats returns the counts so far.
func (r *Runtime) Stats() (stats Stats) {
	r.host.mu.Do(func() { stats = r.host.stats })
	return stats
}

// Close ends every plugin and releases everything. Work that has not finished
// fails with [ErrClosed]. The error is what the plugins' own teardown or the
// writing of the trace reported.
func (r *Runtime) Close() (err error) {
	if r == nil || r.host == nil {
		return nil // It did not come from Open.
	}
	r.closeOnce.Do(func() { err = r.host.close() })
	return err
}

func (rt *host) close() error {
	rt.leaveSemaphores()
	rt.mu.Lock()
	rt.mu.CloseLocked()
	backends := slices.Collect(maps.Values(rt.backends))
	rt.mu.Unlock()

	errs := make([]error, len(backends))
	var shutdowns sync.WaitGroup
	for i, b := range backends {
		shutdowns.Go(func() { errs[i] = b.ShutDown() })
	}
	shutdowns.Wait()
	rt.mu.Cancel()

	rt.mu.Lock()
	for _, b := range backends {
		for _, d := range b.devices {
			d.recycler.emptyLocked()
		}
		for _, s := range b.streams {
			s.closeLocked()
		}
	}
	for s := range rt.semaphores {
		s.closeLocked()
	}
	for a := range rt.allocations {
		a.releaseLocked()
	}
	rt.mu.WaitLocked()
	rt.mu.Unlock()

	if rt.trace != nil {
		errs = append(errs, rt.trace.write(rt.opts.Trace))
	}
	return errors.Join(errs...)
}
