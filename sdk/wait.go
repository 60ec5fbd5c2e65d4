package sdk

import (
	"slices"
	"sync"
	"time"

	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// gate is a wait for a point of another stream. With a semaphore or a leader the
// device does the waiting. It cannot tell a producer that succeeded from one that
// failed, so the producer's timeline still decides whether the points from here on succeed.
type gate struct {
	point     uint64
	producer  *watch
	value     uint64
	needed    bool             // the producer's failure is this stream's
	semaphore driver.Semaphore // of a producer in another plugin, or nil
	leader    *worker          // a producer on this device, or nil
	vainSince time.Time        // when a failed stream began to wait for a shared semaphore in vain
}

// passable reports whether the commands behind the gate can go to the queue.
// Streams share hardware queues, so the device may wait only for work that is
// already on its way.
func (g *gate) passable() bool {
	if stopped, _ := g.producer.Outcome(g.value); stopped {
		return true
	}
	return (g.semaphore != nil || g.leader != nil) && g.producer.Submitted.Load() >= g.value
}

// beginWait holds later commands until a point of another stream has stopped.
func (w *worker) beginWait(c *wire.Command) error {
	producer, err := lookup[*watch](w.objects, c.Object, w.device)
	if err != nil {
		return err
	}
	g := gate{point: w.point + 1, producer: producer, value: c.Value, needed: c.Op == wire.OpWait}
	if producer.shared != nil {
		g.semaphore = producer.shared.native
	} else if c.Semaphore != 0 {
		s, err := lookup[*semaphore](w.objects, c.Semaphore, w.device)
		if err != nil {
			return err
		}
		g.semaphore = s.impl
	} else if e := w.objects.find(producer.stream); w.follower != nil && e != nil && e.device == w.device {
		g.leader, _ = e.object.(*worker)
	}
	w.awaited = g
	if stopped, _ := producer.Outcome(g.value); stopped {
		w.pass()
	} else {
		w.submit() // A wait is the first command of its submission, which keeps the device free of cycles.
	}
	return nil
}

// pass ends the awaited wait, or leaves it to the device, if either can be done yet.
func (w *worker) pass() {
	g := w.awaited
	stopped, ok := g.producer.Outcome(g.value)
	var err error
	switch {
	case ok || (stopped && !g.needed):
	case stopped:
		err = errUpstream
	case !g.passable():
		return
	case g.semaphore != nil:
		err = w.queue.(driver.SemaphoreQueue).WaitSemaphore(g.semaphore, g.value)
		if g.producer.shared != nil {
			w.timeline.CountDeviceWait()
		}
	default:
		var followed bool
		if followed, err = w.follow(g.leader, g.value); !followed {
			w.awaited.leader = nil // That submission has finished, or was made before anyone watched.
			return
		}
	}
	w.awaited = gate{}
	if err != nil {
		w.fail(err)
		return
	}
	if !stopped {
		w.dirty, w.gates = true, append(w.gates, g)
	}
	if w.point++; w.async == nil {
		w.submit()
	}
}

// leads are a stream's unfinished submissions that other streams can follow.
type leads struct {
	mu   sync.Mutex
	list []lead // only the stream itself changes it
}

// lead is a submission of the points after one, up to another.
type lead struct{ ticket, after, point uint64 }

func (l *leads) add(next lead) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.list = append(l.list, next)
}

func (l *leads) dropFinished(ticket uint64) {
	if len(l.list) == 0 || l.list[0].ticket > ticket {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.list = slices.DeleteFunc(l.list, func(l lead) bool { return l.ticket <= ticket })
}

// follow has the device wait for the submission that holds a leader's point, and
// reports whether there is one. The lock keeps that submission unfinished in the
// leader's eyes, so its queue stays open and does not reuse what stands for it.
func (w *worker) follow(leader *worker, point uint64) (bool, error) {
	leader.leads.mu.Lock()
	defer leader.leads.mu.Unlock()
	for _, l := range leader.leads.list {
		if l.after < point && point <= l.point {
			return true, w.follower.Follow(leader.queue, l.ticket)
		}
	}
	return false, nil
}

// passGates drops the gates that are decided, and returns the last point that
// the others allow to succeed.
func (w *worker) passGates() uint64 {
	allowed, open := w.point, w.gates[:0]
	for _, g := range w.gates {
		stopped, ok := g.producer.Outcome(g.value)
		switch {
		case g.producer.shared != nil:
			if over := w.passShared(&g, stopped, ok); !over {
				open = append(open, g)
			}
			if !ok {
				allowed = min(allowed, g.point-1)
			}
		case ok, !g.needed && w.finished >= g.point:
		case stopped:
			w.release(g)
		default:
			open = append(open, g)
			if g.needed {
				allowed = min(allowed, g.point-1)
			}
		}
	}
	w.gates = open
	return allowed
}

// release lets the device past a failed producer. Every consumer of a semaphore
// uses the same final value, so that none can lower it.
func (w *worker) release(g gate) {
	if g.semaphore != nil {
		if err := g.semaphore.Release(max(g.value, g.producer.Submitted.Load())); err != nil {
			w.lose(err)
		}
	}
	if g.needed {
		w.failFrom(g.point)
	}
}

// failFrom fails a wait that is with the device, and all that follows it.
func (w *worker) failFrom(point uint64) {
	if point <= w.ceiling {
		w.ceiling, w.failure = point-1, errUpstream
	}
}
