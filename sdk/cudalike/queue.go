package cudalike

import (
	"errors"
	"sync/atomic"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// queue is a stream.
type queue struct {
	frame
	device *device
	api    *api
	stream uintptr
	marker marker

	submitted, finished uint64      // points
	dirty               bool        // there are commands that no point covers
	signalled           bool        // the last command ends with the marker's latest signal
	busy                atomic.Bool // there are unfinished commands

	leads     leads
	burst     *burst       // nil except during a call that launches
	fuser     *fuser       // nil if the device fuses nothing
	config    launchConfig // of the launch that is being made with attributes
	stamps    eventList
	semaphore semaphoreCall
}

func (d *device) NewQueue() (driver.Queue, error) {
	q := &queue{device: d, api: d.api}
	if err := d.api.StreamCreate.call(&q.stream, streamNonBlocking, 0); err != nil {
		return nil, blameDescriptors(err)
	}
	q.marker = newMarker(q)
	if d.api.hasGraphs() && d.fusion.longest > 0 {
		q.fuser = newFuser(q)
	}
	if !present(d.api.StreamFollow) {
		return loneQueue{q, q, q, q, q, q, q, q, q}, nil
	}
	return q, nil
}

// Blocks is false, because the driver waits only when a stream's backlog is very long.
func (q *queue) Blocks() bool { return false }

// begin comes before every command.
func (q *queue) begin() {
	q.dirty, q.signalled = true, false
	q.setBusy(true)
}

func (q *queue) setBusy(busy bool) {
	if q.busy.Load() == busy {
		return
	}
	q.busy.Store(busy)
	if busy {
		q.device.busy.Add(1)
	} else {
		q.device.busy.Add(-1)
	}
}

func (q *queue) Copy(dst, src driver.Range) error {
	q.begin()
	to, from, size := addressOf(&dst), addressOf(&src), uintptr(dst.Size)
	if !present(q.api.Copy) {
		return q.call(&q.api.RuntimeCopy, to, from, size, copyAnyDirection, q.stream)
	}
	// The general call does a copy within the host's memory on the spot, once it
	// has waited for the stream. The device can do it through its own addresses.
	if onHost(&dst) && onHost(&src) {
		if r := q.try(&q.api.CopyOnDevice, to, from, size, q.stream); r != invalidValue && r != notSupported {
			return q.api.CopyOnDevice.check(r)
		}
	}
	return q.call(&q.api.Copy, to, from, size, q.stream)
}

func (q *queue) Fill(dst driver.Range, value byte) error {
	q.begin()
	return q.call(&q.api.Fill, addressOf(&dst), uintptr(value), uintptr(dst.Size), q.stream)
}

func (q *queue) Submit(point uint64) error {
	if !q.busy.Load() {
		q.finished = point
	} else if err := q.mark(point); err != nil {
		return err
	}
	q.submitted, q.dirty = point, false
	q.leads.wanted, q.leads.follows = false, false
	return nil
}

// mark ends a submission. Followers need not wait for the marker, so their event comes first.
func (q *queue) mark(point uint64) error {
	if q.leads.wanted {
		if err := q.recordLead(point); err != nil {
			return err
		}
		spared := q.leads.countTurn()
		if spared && !q.signalled {
			q.leads.unmarked = point
			return nil
		}
	}
	return q.marker.mark(point)
}

func (q *queue) Completed() (point uint64, err error) {
	if q.finished < q.submitted {
		q.finished, err = q.marker.reached()
	}
	if err == nil {
		err = q.pollUnmarked()
	}
	if q.finished == q.submitted && !q.dirty {
		q.setBusy(false)
	}
	return q.finished, err
}

func (q *queue) Close() error {
	q.setBusy(false)
	err := q.awaitLeads()
	if q.fuser != nil {
		err = errors.Join(err, q.fuser.close())
	}
	return errors.Join(err, q.api.StreamFree.call(q.stream), q.marker.close(), q.stamps.close(q.api), q.leads.events.close(q.api))
}
