package backend

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// probeInterval is how long work may make no progress before the driver is
// asked whether the device is lost.
const probeInterval = 2 * time.Millisecond

// queue is one stream. It collects commands, and each Submit makes them one
// batch on one VkQueue, which raises the stream's timeline semaphore to the point.
type queue struct {
	d        *device
	tenant   tenant
	pools    commandPools
	encoder  *encoder
	timeline vk.Semaphore

	assistants []assistant // none before the first long backlog

	next   program
	batch  batch
	stamps stamps

	pending  []submission
	inFlight []*commandBuffer // of pending, in order

	// These are points.
	submitted, reached    uint64
	lastLaunch, lastStall uint64

	counter    uint64 // where the driver writes the timeline's value
	asked      vk.SemaphoreWaitInfo
	quietSince time.Time
}

// submission is what a batch holds until it has finished.
type submission struct {
	point   uint64
	on      *hardwareQueue
	stalls  bool
	buffers int
}

func (d *device) NewQueue() (driver.Queue, error) {
	timeline, err := d.newTimeline(nil)
	if err != nil {
		return nil, err
	}
	return &queue{d: d, tenant: d.scheduler.newTenant(), pools: d.newCommandPools(), encoder: newEncoder(d), timeline: timeline}, nil
}

// Blocks is false. The queue is no [driver.FollowingQueue], because each stream that
// waited on the device would keep one of the few VkQueues from unrelated work.
func (q *queue) Blocks() bool { return false }

// accept adds a command, unless validation has found something.
func (q *queue) accept(add func()) error {
	err := q.d.validation.err()
	if err == nil {
		add()
	}
	return err
}

func (q *queue) Copy(dst, src driver.Range) error {
	return q.accept(func() { q.next.addCopy(dst, src) })
}

func (q *queue) Fill(dst driver.Range, value byte) error {
	return q.accept(func() { q.next.addFill(dst, value) })
}

func (q *queue) Replay(s driver.Sequence) error {
	return q.accept(func() { q.next.addReplay(s.(*sequence)) })
}

func (q *queue) Launch(launches []driver.Launch) (int, error) {
	if err := q.d.validation.err(); err != nil {
		return 0, err
	}
	for i := range launches {
		if err := q.next.addLaunch(&launches[i]); err != nil {
			return i, err
		}
	}
	return len(launches), nil
}

func (q *queue) WaitSemaphore(s driver.Semaphore, value uint64) error {
	return q.accept(func() { q.batch.waits.add(s.(*semaphore).handle, value) })
}

// SignalSemaphore has to submit at once, so it takes the least point that the
// following Submit can name.
func (q *queue) SignalSemaphore(s driver.Semaphore, value uint64) error {
	if err := q.accept(func() { q.batch.signals.add(s.(*semaphore).handle, value) }); err != nil {
		return err
	}
	return q.Submit(q.submitted + 1)
}

func (q *queue) Completed() (uint64, error) {
	if q.reached < q.submitted {
		if err := q.poll(); err != nil {
			return 0, err
		}
	}
	var done, buffers int
	for ; done < len(q.pending) && q.pending[done].point <= q.reached; done++ {
		s := &q.pending[done]
		q.d.scheduler.finish(&q.tenant, s.on, s.stalls)
		buffers += s.buffers
	}
	if done > 0 {
		for _, cb := range q.inFlight[:buffers] {
			cb.put()
		}
		q.pending, q.inFlight = slices.Delete(q.pending, 0, done), slices.Delete(q.inFlight, 0, buffers)
	}
	return q.reached, nil
}

// poll reads the timeline.
func (q *queue) poll() error {
	d := q.d
	if err := check("vkGetSemaphoreCounterValue", d.vk.GetSemaphoreCounterValue(d.handle, q.timeline, &q.counter)); err != nil {
		return err
	}
	switch {
	case q.counter > q.submitted: // how some drivers free the waiters of a lost device
		return fmt.Errorf("%w: a timeline jumped to %#x, past the %d that was submitted", driver.ErrDeviceLost, q.counter, q.submitted)
	case q.counter > q.reached:
		if err := q.askAboutResets(); err != nil {
			return err
		}
		q.reached, q.quietSince = q.counter, time.Time{}
	case q.quietSince.IsZero():
		q.quietSince = time.Now()
	case time.Since(q.quietSince) >= probeInterval:
		q.quietSince = time.Now()
		if err := q.askAboutResets(); err != nil {
			return err
		}
		return d.checkAlive(q.tenant.last)
	}
	return nil
}

func (q *queue) Close() error {
	d := q.d
	q.pools.destroy()
	for _, a := range q.assistants {
		a.pools.destroy()
	}
	d.vk.DestroyQueryPool(d.handle, q.encoder.queries)
	d.vk.DestroySemaphore(d.handle, q.timeline)
	return d.validation.err()
}
