package cudalike

import (
	"slices"
	"sync"
	"time"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// A marker adds a third to a hop between two streams. So once a queue has taken
// relayLength turns in quick succession, only every relayLength-th gets one. When
// the turns pause, the events tell how far the others have come.
const (
	relayLength = 16
	relayPause  = 40 * time.Microsecond
)

// leads is the events at the ends of the submissions that other queues can follow.
type leads struct {
	wanted  bool // the next submission gets one
	follows bool // the next submission waits for another queue

	turns    int // submissions in quick succession that have both followed and led
	lastTurn time.Time
	unmarked uint64 // the last point that has only its event

	// mu guards changes to events, and reads by other queues. A follower holds it while it names an event to the
	// driver, so that the event is not recorded anew meanwhile.
	mu     sync.Mutex
	events pointEvents
}

func (q *queue) Lead() { q.leads.wanted = true }

// recordLead puts an event behind the commands so far.
func (q *queue) recordLead(point uint64) error {
	l := &q.leads
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.events.points) > 0 && l.events.points[0] <= q.finished {
		l.events.retireOldest()
	}
	return l.events.mark(q, point)
}

// countTurn notes a submission that leads, and reports whether it can do without a marker.
func (l *leads) countTurn() bool {
	if !l.follows {
		l.turns = 0
		return false
	}
	now := time.Now()
	if now.Sub(l.lastTurn) >= relayPause {
		l.turns = 0
	}
	l.turns, l.lastTurn = l.turns+1, now
	return l.turns > relayLength && l.turns%relayLength != 0
}

// pollUnmarked finishes the points that have no marker, once the turns have paused.
func (q *queue) pollUnmarked() error {
	l := &q.leads
	if l.unmarked <= q.finished || time.Since(l.lastTurn) < relayPause {
		return nil
	}
	for i, point := range l.events.points {
		if point <= q.finished || point > l.unmarked {
			continue
		}
		if done, err := q.query(&q.api.EventQuery, l.events.recorded[i]); !done {
			return err
		}
		q.finished = point
	}
	return nil
}

// awaitLeads waits for the events of a queue that has run dry, as the last can come just after a signal.
func (q *queue) awaitLeads() error {
	if len(q.leads.events.points) == 0 || !q.signalled {
		return nil
	}
	return q.call(&q.api.StreamWait, q.stream)
}

func (q *queue) Follow(leader driver.Queue, point uint64) error {
	l := &leader.(*queue).leads
	l.mu.Lock()
	defer l.mu.Unlock()
	i, found := slices.BinarySearch(l.events.points, point)
	if !found { // Only a submission that has finished lacks its event.
		return nil
	}
	q.begin()
	q.leads.follows = true
	return q.call(&q.api.StreamFollow, q.stream, l.events.recorded[i], 0)
}

// loneQueue is a queue of a library that cannot wait for an event. It hides Lead and Follow.
type loneQueue struct {
	driver.Queue
	driver.RegionQueue
	driver.AsyncQueue
	driver.RoamingQueue
	driver.BatchQueue
	driver.LaunchQueue
	driver.ReplayQueue
	driver.TimedQueue
	driver.SemaphoreQueue
}
