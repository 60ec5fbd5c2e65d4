package cudalike

import (
	"errors"
	"math/bits"
	"slices"
	"sync"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// A launch in a graph costs about a quarter of a plain one, even when its
// arguments are set first. So a backlog is cut into runs whose lengths are
// powers of two, and a run of a sort that keeps coming gets a chain.

// fusionPolicy is the strategy. BenchmarkLaunch and BenchmarkRequest compare the alternatives.
type fusionPolicy struct {
	// shortest and longest bound the length of a fused run. A longest of 0 turns fusion off.
	shortest, longest int
	// byKernels gives a recurring order of kernels chains of its own, in which
	// only arguments change.
	byKernels bool
	// byLength gives all other runs of one length chains in which kernels change too.
	byLength bool
	// copies is how many chains take turns, so that the one being rewritten has
	// usually finished.
	copies int
	// request is the least length at which a stretch with copies gets a chain as a whole.
	request int
	// pieces bounds the loads of a copy that the copier does. With 0 it does none.
	pieces int64
	// signals lets the copier report the end of a batch.
	signals bool
}

var defaultFusion = fusionPolicy{
	shortest: 8, longest: driver.MaxLaunches, byKernels: true, byLength: true, copies: 3,
	request: 2, pieces: 2*copierThreads + 1, signals: true,
}

// span returns the length of the first run of a backlog.
func (p *fusionPolicy) span(backlog int) int { return min(1<<(bits.Len(uint(backlog))-1), p.longest) }

const (
	// sightings is how often a sort of run must come before it gets a chain.
	sightings = 3
	// maxSeen is how many sorts are counted before the counts start afresh.
	maxSeen = 256
	// The cache is bounded in nodes.
	maxQueueNodes  = 16 << 10
	maxDeviceNodes = 32 << 10
	// nodePrice is how many launches earn the building of one node, which costs
	// about as much as a launch. A queue starts with enough to fill its cache,
	// so a workload that defeats the cache then loses about 1/nodePrice.
	nodePrice = 64
)

// fuser is a queue's cache of chains.
type fuser struct {
	q      *queue
	policy *fusionPolicy

	mu     sync.Mutex        // guards the rest, because unloading a module clears the cache from another thread
	groups map[uint64]*group // nil, like seen, before the first run
	nodes  int
	credit int
	clock  uint64
	seen   census[uint64]
}

func newFuser(q *queue) *fuser {
	return &fuser{q: q, policy: &q.device.fusion, credit: maxQueueNodes * nodePrice}
}

// group is the chains for one sort of run, least recently launched first.
type group struct {
	key     uint64
	chains  []*chain
	used    uint64
	length  int
	ordered bool // one more chain is being built, and its nodes are counted
}

// keyOf has the run's length in its low bits. Any chain of that length can
// launch it, so a collision costs only time.
func keyOf(run []driver.Command, byKernels bool) uint64 {
	hash := uint64(0)
	for i := 0; i < len(run) && byKernels; i++ {
		hash = bits.RotateLeft64((hash^uint64(functionOf(&run[i])))*golden, 29) + 1
	}
	return hash<<16 | uint64(len(run))
}

const golden = 0x9e3779b97f4a7c15

// launch starts a whole run or, with false, none of it. Only a lost device is
// an error: plain launches will tell which one is wrong. byLength is the
// sighting at which the run earns a chain for its length, or 0 for never.
func (f *fuser) launch(run []driver.Command, byLength int) (bool, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.groups == nil {
		f.groups, f.seen = map[uint64]*group{}, newCensus[uint64](maxSeen)
		f.q.device.fusers.members.Store(f, nil)
	}
	f.credit = min(f.credit+len(run), maxQueueNodes*nodePrice)
	var g *group
	var err error
	if f.policy.byKernels {
		g, err = f.prepareLocked(keyOf(run, true), run, sightings)
	}
	if g == nil && err == nil && f.policy.byLength && byLength > 0 {
		g, err = f.prepareLocked(keyOf(run, false), run, byLength)
	}
	if g != nil && len(g.chains) > 0 {
		err = g.chains[len(g.chains)-1].launch(f.q, run)
		if err == nil {
			return true, nil
		}
		err = errors.Join(err, f.dropLocked(g))
	}
	if lost(err) {
		return false, err
	}
	return false, nil
}

// prepareLocked returns the group for a key with the chain to use last, or nil.
// The group has no chain while its first is being built.
func (f *fuser) prepareLocked(key uint64, run []driver.Command, needed int) (*group, error) {
	g := f.groups[key]
	if g == nil {
		if !f.seen.earned(key, needed) {
			return nil, nil
		}
		g = &group{key: key, length: len(run)}
	}
	f.clock++
	g.used = f.clock
	short := len(g.chains) == 0 || (g.chains[0].point > f.q.finished && len(g.chains) < f.policy.copies)
	if short && !g.ordered {
		if err := f.orderLocked(g, run); err != nil {
			return nil, err
		}
	}
	if len(g.chains) > 0 {
		oldest := g.chains[0]
		g.chains = append(slices.Delete(g.chains, 0, 1), oldest)
	} else if !g.ordered {
		return nil, nil
	}
	return g, nil
}

// orderLocked has another chain built for a group, if credit and room allow.
func (f *fuser) orderLocked(g *group, run []driver.Command) error {
	if f.credit < g.length*nodePrice {
		return nil
	}
	for f.nodes+g.length > maxQueueNodes {
		victim := f.leastRecentLocked()
		if victim == g {
			return nil
		}
		if err := f.dropLocked(victim); err != nil {
			return err
		}
	}
	f.credit -= g.length * nodePrice
	f.groups[g.key], g.ordered = g, true
	f.countLocked(g.length)
	kept := cloneRun(run)
	f.q.device.fusers.builders.Go(func() { f.build(g, kept) })
	return nil
}

func (f *fuser) countLocked(nodes int) {
	f.nodes += nodes
	f.q.device.fusers.nodes.Add(int64(nodes))
}

func (f *fuser) leastRecentLocked() (victim *group) {
	for _, g := range f.groups {
		if victim == nil || g.used < victim.used {
			victim = g
		}
	}
	return victim
}

func (f *fuser) dropLocked(g *group) error {
	delete(f.groups, g.key)
	if g.ordered {
		f.countLocked(-g.length)
	}
	var errs []error
	for _, c := range g.chains {
		errs = append(errs, c.close())
		f.countLocked(-len(c.links))
	}
	return errors.Join(errs...)
}

func (f *fuser) clear() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	var errs []error
	for _, g := range f.groups {
		errs = append(errs, f.dropLocked(g))
	}
	return errors.Join(errs...)
}
