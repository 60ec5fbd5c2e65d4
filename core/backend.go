package core

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/gpuhost/gpuhost/core/internal/conn"
	"github.com/gpuhost/gpuhost/core/internal/hazard"
	"github.com/gpuhost/gpuhost/core/internal/sched"
	"github.com/gpuhost/gpuhost/core/internal/supervise"
	"github.com/gpuhost/gpuhost/internal/locate"
	"github.com/gpuhost/gpuhost/internal/wire"
)

// backend is what the runtime has in one domain of a plugin. It is the client of that domain's supervisor.
type backend struct {
	*supervise.Backend
	rt      *host
	domain  domain
	opening *semaphore.Weighted // the callers' new streams

	// Guarded by rt.mu.
	devices    map[int]*device
	streams    map[wire.ID]*stream
	threadEach bool // its last stream has a thread for life
}

// object is something in a plugin that commands name. Memory has a tracker instead.
type object struct {
	supervise.Object
	uses hazard.Uses // guarded by rt.mu
}

// openBackend returns the backend of a domain. One with no executable is not remembered.
func (rt *host) openBackend(in domain) (*backend, error) {
	rt.mu.Lock()
	b, isClosed := rt.backends[in], rt.mu.ClosedLocked()
	rt.mu.Unlock()
	if isClosed {
		return nil, sched.ErrRuntimeClosed
	}
	if b != nil {
		return b, nil
	}
	name := in.backend
	plugin := rt.opts.Plugins[name]
	if plugin.Path == "" {
		path, args := locate.Find(rt.dirs, name)
		if path == "" {
			return nil, fmt.Errorf("%w: there is no executable gpuhost-%s in GPUHOST_PLUGIN_PATH, beside this program or in PATH", ErrAbsent, name)
		}
		plugin.Path, plugin.Args = path, append(args, plugin.Args...)
	}
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if rt.backends[in] == nil {
		rt.backends[in] = rt.newBackend(in, plugin)
	}
	return rt.backends[in], nil
}

func (rt *host) newBackend(in domain, plugin Plugin) *backend {
	name := in.String()
	b := &backend{rt: rt, domain: in, opening: semaphore.NewWeighted(maxOpening), devices: map[int]*device{}, streams: map[wire.ID]*stream{}}
	if rt.opts.Poll {
		plugin.Env = append(slices.Clip(plugin.Env), wire.PollEnv+"=1")
	}
	b.Backend = supervise.New(supervise.Config{
		Spec: conn.Spec{
			Name: name, Path: plugin.Path, Args: plugin.Args, Env: plugin.Env, SHA256: plugin.SHA256,
			Logger: rt.log.Named(name), FreezeTimeout: rt.opts.FreezeTimeout, OnWake: b.wake, Limits: b.limits(),
			Debug: slices.Contains(strings.Split(os.Getenv("GPUHOST_DEBUG"), ","), name),
		},
		DeviceID: in.deviceID, Spare: plugin.Spare, MaxRestarts: rt.opts.MaxRestarts, IdleExit: rt.opts.IdleExit,
	}, rt.mu, b)
	return b
}

func (b *backend) limits() conn.Limits {
	opts := &b.rt.opts
	usual := max(3*min(opts.FreezeTimeout, math.MaxInt64/6), 6*time.Second)
	return conn.Limits{Call: cmp.Or(opts.CallTimeout, usual), Start: cmp.Or(opts.CallTimeout, max(2*usual, time.Minute)), Backlog: b.backlog}
}

// wake handles a plugin's message that a stream's timeline has moved.
func (b *backend) wake(id wire.ID) {
	b.rt.mu.Lock()
	defer b.rt.mu.Unlock()
	if s := b.streams[id]; s != nil {
		s.requestWakeLocked()
	}
}

func (b *backend) RefreshLocked() (busy bool) {
	for _, s := range b.streams {
		s.requestWakeLocked()
		busy = busy || !s.tailLocked().Stopped()
	}
	return busy
}

func (b *backend) OrphanLocked(p *supervise.Process, cause error) {
	for _, s := range b.streams {
		if s.object.ProcessLocked() == p {
			s.orphanLocked(cause)
		}
	}
}

func (b *backend) TrimLocked(open int) {
	for _, d := range b.devices {
		open -= d.pool.emptySlabsLocked()
	}
	if open > 0 {
		return
	}
	for _, d := range b.devices {
		d.pool.trimLocked(0)
	}
}

func (b *backend) ReleaseLocked(teardown func() error) <-chan struct{} {
	return b.rt.releaseAfterLocked(nil, teardown).done
}
