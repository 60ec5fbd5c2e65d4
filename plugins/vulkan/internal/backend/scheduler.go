package backend

import (
	"math"
	"sync"
)

// load counts unfinished submissions.
type load struct {
	all int
	// stalling are those that may take any time: they run a kernel, wait for
	// another driver, or follow one that does.
	stalling int
}

func (l *load) add(n int, stalls bool) {
	l.all += n
	if stalls {
		l.stalling += n
	}
}

// scheduler places each submission on a VkQueue. A VkQueue runs in order, so a
// submission that stalls holds up all that come after it, of any stream.
//
// No placement can deadlock: every wait is for work that was submitted earlier.
type scheduler struct {
	queues []*hardwareQueue // those of the compute family first

	mu   sync.Mutex // guards turn, and the loads of every VkQueue and tenant
	turn uint32
}

// tenant is one stream as the scheduler sees it.
type tenant struct {
	last  *hardwareQueue
	loads []load // its own part of each VkQueue's
}

// newTenant spreads streams over the compute family, for when no queue is free.
func (s *scheduler) newTenant() tenant {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.turn = (s.turn + 1) % s.queues[0].family.queueCount
	return tenant{last: s.queues[s.turn], loads: make([]load, len(s.queues))}
}

// place chooses a VkQueue in the wanted family, or else in the other.
func (s *scheduler) place(t *tenant, want, other *family, stalls bool) *hardwareQueue {
	s.mu.Lock()
	defer s.mu.Unlock()
	best, lowest := t.last, math.MaxInt
	for _, h := range s.queues {
		if h.family != want && h.family != other {
			continue
		}
		if cost := t.costLocked(h, want); cost < lowest {
			best, lowest = h, cost
		}
	}
	best.load.add(1, stalls)
	t.loads[best.index].add(1, stalls)
	t.last = best
	return best
}

// costLocked ranks the drawbacks of a VkQueue, the worst first.
func (t *tenant) costLocked(h *hardwareQueue, want *family) int {
	own, cost := t.loads[h.index], 0
	for _, drawback := range [...]bool{
		h.load.stalling > own.stalling, // another stream may block it
		h.family != want,
		h != t.last && t.loads[t.last.index].all > 0, // moving needs a semaphore wait
		h.load.all > own.all,
		h != t.last,
	} {
		cost *= 2
		if drawback {
			cost++
		}
	}
	return cost
}

// finish undoes a place.
func (s *scheduler) finish(t *tenant, h *hardwareQueue, stalls bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h.load.add(-1, stalls)
	t.loads[h.index].add(-1, stalls)
}
