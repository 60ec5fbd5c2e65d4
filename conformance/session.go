package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/locate"
)

// resolve fills in the name, both paths and their pins. Each executable also runs
// under a name by which no search would find it.
func resolve(cfg Config) (Config, error) {
	if cfg.Name == "" {
		if cfg.Plugin.Path == "" {
			return cfg, fmt.Errorf("%w: neither a backend's name nor its executable is given", core.ErrInvalid)
		}
		var named bool
		if cfg.Name, named = strings.CutPrefix(filepath.Base(cfg.Plugin.Path), "gpuhost-"); !named || !locate.ValidName(cfg.Name) {
			cfg.Name = "backend"
		}
	}
	pins, err := locate.Pins()
	if err != nil {
		return cfg, fmt.Errorf("%w: %w", core.ErrInvalid, err)
	}
	cfg.Plugin.SHA256, cfg.Peer.SHA256 = cmp.Or(cfg.Plugin.SHA256, pins[cfg.Name]), cmp.Or(cfg.Peer.SHA256, pins["cpu"])
	if cfg.Plugin, err = findPlugin(cfg.Name, cfg.Plugin); err != nil {
		return cfg, err
	}
	if cfg.Peer, err = findPlugin("cpu", cfg.Peer); err != nil {
		return cfg, peerError(err)
	}
	return cfg, nil
}

// peerError drops the class of err, or a missing peer would pass for an absent backend.
func peerError(err error) error {
	return errors.New("the suite needs the cpu plugin as a peer: " + err.Error())
}

// findPlugin searches for a plugin that has no path, as a runtime would.
func findPlugin(name string, p core.Plugin) (core.Plugin, error) {
	if p.Path != "" {
		return p, nil
	}
	if !locate.ValidName(name) {
		return p, fmt.Errorf("%w: backend name %q is not %s", core.ErrInvalid, name, locate.NameRule)
	}
	path, args := locate.Find(locate.SearchPath(nil), name)
	if path == "" {
		return p, fmt.Errorf("%w: found no executable gpuhost-%s on the plugin search path", core.ErrAbsent, name)
	}
	p.Path, p.Args = path, append(args, p.Args...)
	return p, nil
}

// session is a runtime with three backends: the one under test, its twin (a
// second process of the same plugin, started on first use) and the cpu peer.
type session struct {
	rt        *core.Runtime
	dev, peer core.Device
	twinName  string
	kernels   map[kernelKey]*core.Kernel
	pids      map[int]string // every plugin process seen, with its backend
}

type kernelKey struct {
	dev  core.Device
	name string
}

func openSession(ctx context.Context, cfg Config, opts core.Options) (*session, error) {
	peerName, twinName := "peer", "twin"
	if cfg.Name == peerName || cfg.Name == twinName {
		peerName, twinName = "peer2", "twin2"
	}
	twin := cfg.Plugin
	twin.Spare = false
	opts.Plugins, opts.Logger = map[string]core.Plugin{cfg.Name: cfg.Plugin, twinName: twin, peerName: cfg.Peer}, cfg.Logger
	rt, err := core.Open(ctx, opts)
	if err != nil {
		return nil, err
	}
	s := &session{rt: rt, twinName: twinName, kernels: map[kernelKey]*core.Kernel{}, pids: map[int]string{}}
	if s.dev, err = rt.Device(ctx, deviceID(cfg.Name, cfg.Device)); err != nil {
		return nil, errors.Join(err, rt.Close())
	}
	if s.peer, err = rt.Device(ctx, peerName); err != nil {
		return nil, errors.Join(peerError(err), rt.Close())
	}
	return s, nil
}

func deviceID(backend string, index int) string { return fmt.Sprintf("%s:%d", backend, index) }

func backendOf(dev core.Device) string {
	name, _, _ := strings.Cut(dev.ID(), ":")
	return name
}

func (s *session) status(dev core.Device) core.Status {
	all := s.rt.Health()
	return all[slices.IndexFunc(all, func(st core.Status) bool { return st.Backend == backendOf(dev) })]
}

// restarts counts the restarts of each backend, and notes its processes.
func (s *session) restarts() map[string]int {
	counts := map[string]int{}
	for _, st := range s.rt.Health() {
		counts[st.Backend] = st.Restarts
		s.pids[st.PID], s.pids[st.SparePID] = st.Backend, st.Backend
	}
	maps.DeleteFunc(s.pids, func(pid int, _ string) bool { return pid <= 0 })
	return counts
}

// close reports what the plugins' teardown found, and any that outlived it.
func (s *session) close() error {
	s.restarts()
	err := s.rt.Close()
	for pid, backend := range s.pids {
		if syscall.Kill(pid, 0) == nil {
			err = errors.Join(err, fmt.Errorf("process %d of %s outlived its runtime", pid, backend))
		}
	}
	return err
}
