package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/gpuhost/gpuhost/cmd/host/internal/daemon/keeper"
	"github.com/gpuhost/gpuhost/internal/daemonwire"
)

// A set that fails to load, or a device to open, is tried again, after pauses that double.
const (
	firstRetry = time.Second
	lastRetry  = time.Minute
)

// waiting is the reason of a pending set that has not been tried.
const waiting = "waiting"

// loader makes the config's sets resident, one at a time.
type loader struct {
	*Server

	// Only run uses these.
	origins map[string]origin
	kept    *os.File // origins, as the keeper has them, or nil
	serial  int64    // in kept's name

	mu      sync.Mutex
	sources map[string]Source
	pending map[string]string // the sets that are still to be loaded, and why
}

// newLoader reads the config, so that a bad one stops the start.
func newLoader(s *Server) (l *loader, err error) {
	l = &loader{Server: s, origins: map[string]origin{}, pending: map[string]string{}}
	if s.cfg.File == "" {
		return l, nil
	}
	if l.sources, err = readConfig(s.cfg.File); err != nil {
		return l, fmt.Errorf("the config: %w", err)
	}
	for name := range l.sources {
		l.pending[name] = waiting
	}
	return l, nil
}

// run loads the sets, and again on each request to reload, until ctx ends.
func (l *loader) run(ctx context.Context) {
	if l.cfg.File == "" {
		return
	}
	l.adoptResident()
	l.plan(l.sources)
	for pause := firstRetry; ctx.Err() == nil; {
		var retry <-chan time.Time
		if !l.loadPending(ctx) {
			retry = time.After(pause)
		}
		select {
		case <-ctx.Done():
		case <-retry:
			pause = min(2*pause, lastRetry)
		case <-l.cfg.Reload:
			pause = firstRetry
			l.reload()
		}
	}
}

func (l *loader) reload() {
	sources, err := readConfig(l.cfg.File)
	if err != nil {
		l.log.Error("keeping the config as it was", "error", err)
		return
	}
	l.plan(sources)
	l.log.Info("read the config again", "config", l.cfg.File, "to_load", len(l.pendingNames()))
}

// adoptResident takes a resident set of unknown origin for what the config names.
func (l *loader) adoptResident() {
	for name, source := range l.sources {
		if _, known := l.origins[name]; !known && l.store.has(name) {
			l.origins[name] = originOf(source)
		}
	}
	l.keepOrigins()
}

// plan makes sources the config, with what is absent or has changed pending. It
// takes one step, so a daemon that has nothing to load stays ready throughout.
func (l *loader) plan(sources map[string]Source) {
	pending := map[string]string{}
	for name, source := range sources {
		if !l.store.has(name) || originOf(source).differsFrom(l.origins[name]) {
			pending[name] = waiting
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sources, l.pending = sources, pending
}

// loadPending says whether it has loaded all. It gives way to a request to reload,
// after which the rest may no longer be wanted.
func (l *loader) loadPending(ctx context.Context) bool {
	for _, name := range l.pendingNames() {
		if ctx.Err() != nil || len(l.cfg.Reload) > 0 {
			break
		}
		l.setReason(name, "loading")
		source := l.sources[name]
		from := originOf(source) // first, so that a change meanwhile is noticed later
		err := l.cfg.Put(ctx, l.socket.path, name, source)
		if err == nil {
			l.settle(name, from)
		} else if ctx.Err() == nil {
			l.log.Error("cannot load a set", "set", name, "error", err)
			l.setReason(name, err.Error())
		}
	}
	return len(l.pendingNames()) == 0
}

func (l *loader) pendingNames() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Sorted(maps.Keys(l.pending))
}

func (l *loader) setReason(name, reason string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending[name] = reason
}

// settle notes where a set that has just been loaded is from.
func (l *loader) settle(name string, from origin) {
	l.origins[name] = from
	l.keepOrigins()
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.pending, name)
}

func (l *loader) entry() keeper.Entry {
	return keeper.Entry{Name: fmt.Sprintf(originsName, l.serial), File: l.kept}
}

// keepOrigins tells the next daemon where the resident sets are from.
func (l *loader) keepOrigins() {
	maps.DeleteFunc(l.origins, func(name string, _ origin) bool { return !l.store.has(name) })
	if l.mirror == nil {
		return
	}
	if err := l.storeOrigins(); err != nil && !errors.Is(err, errStopping) {
		l.log.Warn("the next daemon will not know where the sets are from", "error", err)
	}
}

func (l *loader) storeOrigins() error {
	f, err := jsonFile("gpuhost-origins", l.origins)
	if err != nil {
		return err
	}
	if err := l.mirror.add(keeper.Entry{Name: fmt.Sprintf(originsName, l.serial+1), File: f}); err != nil {
		return errors.Join(err, f.Close())
	}
	l.mirror.discard(l.entry())
	l.close()
	l.kept = f
	l.serial++
	return nil
}

// restoreOrigins takes the newest that the keeper has.
func (l *loader) restoreOrigins(in *inheritance) {
	for name := range in.held {
		if serial := int64(0); scan(name, originsName, &serial) {
			l.serial = max(l.serial, serial)
		}
	}
	var origins map[string]origin
	if f := in.held[l.entry().Name]; f != nil && readJSONFile(f, &origins) == nil {
		maps.Copy(l.origins, origins)
		l.kept = in.take(l.entry().Name)
		l.mirror.adopt(l.entry())
	}
}

// missing returns the configured sets that are not resident as configured.
func (l *loader) missing() (sets []daemonwire.Missing) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(l.sources)) {
		if reason, pending := l.pending[name]; pending {
			sets = append(sets, daemonwire.Missing{Name: name, Reason: reason})
		} else if !l.store.has(name) {
			sets = append(sets, daemonwire.Missing{Name: name, Reason: "removed; SIGHUP loads it again"})
		}
	}
	return sets
}

func (l *loader) close() {
	if l.kept != nil {
		_ = l.kept.Close()
	}
}
