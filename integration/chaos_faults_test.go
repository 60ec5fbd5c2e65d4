package integration

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// faults is the record of the harm done, against which every error is held.
type faults struct {
	planted map[string]*regexp.Regexp // what a backend's planted failures say
	met     sync.Map                  // the backends whose planted failures have shown in an error

	mu sync.Mutex
	// replaced has each process that was killed or stopped for good, and when it
	// was seen to have been replaced, or the zero time.
	replaced map[int]time.Time
}

// cause is the fault that an error tells of.
type cause struct {
	backends []string // each with its domain; or, if planted, standing for all their domains
	planted  bool
	over     time.Time // no work that began later can have met it; zero if unknown
}

func (c cause) couldHit(f *fate) bool {
	hit := func(name string) bool {
		if c.planted {
			name, _, _ = strings.Cut(name, "@")
		}
		return slices.Contains(c.backends, name)
	}
	return (c.over.IsZero() || f.began.Before(c.over)) && slices.ContainsFunc(f.backends, hit)
}

var lostProcess = regexp.MustCompile(`the (\S+) plugin \(process (\d+)\) (ended with signal: killed|froze)`)

// explain finds the fault behind an error. A freeze needs no signal of ours: with
// a short limit, a loaded machine can starve a plugin for long enough.
func (f *faults) explain(err error) (c cause, explained bool) {
	if err == nil {
		return c, false
	}
	for name, pattern := range f.planted {
		if pattern.MatchString(err.Error()) {
			c.backends, c.planted = append(c.backends, name), true
			f.met.Store(name, true)
		}
	}
	match := lostProcess.FindStringSubmatch(err.Error())
	if len(c.backends) > 0 || match == nil || !errors.Is(err, core.ErrDeviceLost) {
		return c, len(c.backends) > 0
	}
	pid, _ := strconv.Atoi(match[2])
	over, harmed := f.lookUp(pid)
	return cause{backends: match[1:2], over: over}, harmed || match[3] == "froze"
}

// unmet returns the backends whose planted failures have not shown yet.
func (f *faults) unmet() (backends []string) {
	for name := range f.planted {
		if _, met := f.met.Load(name); !met {
			backends = append(backends, name)
		}
	}
	return backends
}

func (f *faults) lookUp(pid int) (replaced time.Time, harmed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	replaced, harmed = f.replaced[pid]
	return replaced, harmed
}

func (f *faults) set(pid int, replaced time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.replaced[pid] = replaced
}

// saboteur harms the plugins of one run. It signals only children of this process.
type saboteur struct {
	*chaos
	rand    *rand.Rand
	victims []*os.Process // harmed, and not yet seen to have been replaced

	kills, pauses, freezes int
}

// run strikes until it has made enough kills and the run has seen every outcome.
func (s *saboteur) run(kills int) {
	const extraKills = 200
	for s.ctx.Err() == nil && (s.kills < kills || !s.counts.coverAll() || len(s.faults.unmet()) > 0) {
		if s.kills > kills+extraKills {
			s.failf("the run does not exercise every outcome: %v; no planted failure showed in %v", &s.counts, s.faults.unmet())
		}
		ctx, cancel := context.WithTimeout(s.ctx, *hangLimit)
		s.letWork(ctx, 10+s.rand.Int64N(120))
		s.strike(ctx)
		s.settle(ctx)
		cancel()
	}
}

func (s *saboteur) await(ctx context.Context, what string, holds func() bool) {
	if err := until(ctx, what, holds); err != nil {
		s.failf("%v; the plugins: %+v", err, s.rt.Health())
	}
}

func (s *saboteur) letWork(ctx context.Context, actions int64) {
	goal := s.counts.actions.Load() + actions
	s.await(ctx, "the program goes on", func() bool { return s.counts.actions.Load() >= goal })
}

func (s *saboteur) strike(ctx context.Context) {
	backend := pick(s.rand, s.members).backend
	if s.spare && s.rand.IntN(2) == 0 {
		s.await(ctx, "the spare is warm", func() bool { return health(s.rt, backend).SparePID != 0 })
	}
	if s.plant != nil && s.rand.IntN(2) == 0 {
		s.plant(s.rand)
	}
	status := health(s.rt, backend)
	switch n := s.rand.IntN(100); {
	case n < 3 || s.freezes == 0:
		s.freezes += s.harm(status.PID, syscall.SIGSTOP)
	case n < 15:
		s.pause(status.PID, syscall.SIGCONT)
		s.pauses++
	case n < 55: // Work piles up in a stopped process.
		s.pause(status.PID, syscall.SIGSTOP)
		s.kill(status.PID)
	case n < 65:
		s.kill(status.PID)
		s.kill(health(s.rt, pick(s.rand, s.members).backend).PID)
	case n < 75:
		s.kill(status.PID)
		s.killNewcomer()
	case n < 80:
		s.kill(status.SparePID)
	default:
		s.kill(status.PID)
	}
}

// pause stops a process for a moment, and then sends it a signal.
func (s *saboteur) pause(pid int, then syscall.Signal) {
	if p, err := child(pid); err == nil {
		_ = p.Signal(syscall.SIGSTOP) // A planted failure may have ended it.
		time.Sleep(time.Duration(s.rand.IntN(20)) * time.Millisecond)
		_ = p.Signal(then)
		_ = p.Release()
	}
}

func (s *saboteur) kill(pid int) { s.kills += s.harm(pid, syscall.SIGKILL) }

// harm returns 1 if it found the process alive and unharmed.
func (s *saboteur) harm(pid int, sig syscall.Signal) int {
	if slices.ContainsFunc(s.victims, func(p *os.Process) bool { return p.Pid == pid }) {
		return 0
	}
	p, err := child(pid)
	if err != nil {
		return 0
	}
	s.note("process %d: %v", pid, sig)
	s.faults.set(pid, time.Time{})
	s.victims = append(s.victims, p)
	if p.Signal(sig) != nil {
		return 0
	}
	return 1
}

// killNewcomer kills a process that is starting, or being given its objects.
func (s *saboteur) killNewcomer() {
	time.Sleep(time.Duration(s.rand.IntN(30)) * time.Millisecond)
	for _, id := range testenv.Children(os.Getpid()) {
		pid, _ := strconv.Atoi(id)
		if !slices.ContainsFunc(s.rt.Health(), func(h core.Status) bool { return h.PID == pid || h.SparePID == pid }) {
			s.kill(pid)
		}
	}
}

// settle waits until the victims are gone and every backend is ready again.
func (s *saboteur) settle(ctx context.Context) {
	s.await(ctx, "the plugins are replaced", func() bool {
		alive := slices.ContainsFunc(s.victims, func(p *os.Process) bool { return p.Signal(syscall.Signal(0)) == nil })
		return !alive && !slices.ContainsFunc(s.rt.Health(), func(h core.Status) bool { return h.State != core.StateReady })
	})
	for _, p := range s.victims {
		s.faults.set(p.Pid, time.Now())
		_ = p.Release()
	}
	s.victims = nil
}

// awaitSpares waits until all processes are up.
func (s *saboteur) awaitSpares() {
	ctx, cancel := context.WithTimeout(s.ctx, *hangLimit)
	defer cancel()
	s.await(ctx, "every process is up", func() bool {
		return !slices.ContainsFunc(s.rt.Health(), func(h core.Status) bool { return h.PID == 0 || (s.spare && h.SparePID == 0) })
	})
}

// replace ends every process of some backends, so that their successors find the trigger as it is now.
func (s *saboteur) replace(backends []string) {
	s.awaitSpares()
	for _, name := range backends {
		status := health(s.rt, name)
		s.harm(status.SparePID, syscall.SIGKILL)
		s.harm(status.PID, syscall.SIGKILL)
	}
	ctx, cancel := context.WithTimeout(s.ctx, *hangLimit)
	defer cancel()
	s.settle(ctx)
}

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }
