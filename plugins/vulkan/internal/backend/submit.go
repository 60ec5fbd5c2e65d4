package backend

import (
	"slices"

	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
)

// maxRemembered is the longest program that a command buffer keeps, so that a
// loop which submits the same few commands again and again encodes them once.
const maxRemembered = 8

// points are values of timeline semaphores.
type points struct {
	semaphores []vk.Semaphore
	values     []uint64
}

func (p *points) add(s vk.Semaphore, value uint64) {
	if i := slices.Index(p.semaphores, s); i >= 0 {
		p.values[i] = max(p.values[i], value)
		return
	}
	p.semaphores, p.values = append(p.semaphores, s), append(p.values, value)
}

func (p *points) count() uint32 { return uint32(len(p.values)) }

func (p *points) reset() { p.semaphores, p.values = p.semaphores[:0], p.values[:0] }

// batch is what one vkQueueSubmit points at.
type batch struct {
	waits, signals points
	buffers        []vk.CommandBuffer

	stages []uint32
	values vk.TimelineSemaphoreSubmitInfo
	info   [1]vk.SubmitInfo
}

func (b *batch) describe() []vk.SubmitInfo {
	for len(b.stages) < len(b.waits.values) {
		b.stages = append(b.stages, vk.PipelineStageAllCommandsBit)
	}
	b.values = vk.TimelineSemaphoreSubmitInfo{
		WaitSemaphoreValueCount: b.waits.count(), PWaitSemaphoreValues: vk.First(b.waits.values),
		SignalSemaphoreValueCount: b.signals.count(), PSignalSemaphoreValues: vk.First(b.signals.values),
	}
	b.info[0] = vk.SubmitInfo{
		WaitSemaphoreCount: b.waits.count(), PWaitSemaphores: vk.First(b.waits.semaphores), PWaitDstStageMask: vk.First(b.stages),
		CommandBufferCount: uint32(len(b.buffers)), PCommandBuffers: vk.First(b.buffers),
		SignalSemaphoreCount: b.signals.count(), PSignalSemaphores: vk.First(b.signals.semaphores),
	}
	vk.Extend(&b.info[0], &b.values)
	return b.info[:]
}

func (b *batch) reset() {
	b.waits.reset()
	b.signals.reset()
	b.buffers = b.buffers[:0]
}

func (q *queue) Submit(point uint64) error {
	b := &q.batch
	if point == q.submitted { // SignalSemaphore has submitted it.
		return nil
	}
	s := submission{point: point}
	if q.next.launches {
		q.lastLaunch = point
	}
	if q.next.launches || b.waits.count() > 0 {
		q.lastStall = point
	}
	s.stalls = q.lastStall > q.reached

	previous := q.tenant.last
	want, other := q.families()
	s.on = q.d.scheduler.place(&q.tenant, want, other, s.stalls)
	if s.on != previous && q.reached < q.submitted {
		b.waits.add(q.timeline, q.submitted)
	}
	b.signals.add(q.timeline, point) // last, so that a batch which waits for it follows the other signals

	before := len(q.inFlight)
	if err := q.encodeAll(s.on.family); err != nil {
		return err
	}
	if err := q.d.submit(s.on, b.describe()); err != nil {
		return err
	}
	s.buffers = len(q.inFlight) - before
	q.pending, q.submitted = append(q.pending, s), point
	q.next.reset()
	b.reset()
	return nil
}

// families returns the family that suits the batch, and one that can run it too.
// Copies and small fills go to the transfer family, except among launches: there
// a barrier costs less than moving between queues and back.
func (q *queue) families() (want, other *family) {
	d := q.d
	switch {
	case d.transfer == nil, q.lastLaunch > q.reached, q.next.stamps && d.transfer.stampBits != d.compute.stampBits:
		return d.compute, d.compute
	case q.next.largeFills:
		return d.compute, d.transfer
	case q.next.transfers:
		return d.transfer, d.compute
	}
	return q.tenant.last.family, d.compute
}

// encodeAll gives the batch a buffer for each step that is one, and for each run of steps between those.
func (q *queue) encodeAll(f *family) error {
	for steps := q.next.steps; len(steps) > 0; {
		n := 0
		for n < len(steps) && steps[n].kind != replayStep && steps[n].kind != encodedStep {
			n++
		}
		switch first := &steps[0]; first.kind {
		case replayStep:
			q.batch.buffers = append(q.batch.buffers, first.sequence.buffers[f])
		case encodedStep:
			q.addToBatch(first.encoded)
		default:
			if err := q.encodeRun(f, steps[:n]); err != nil {
				return err
			}
		}
		steps = steps[max(n, 1):]
	}
	return nil
}

// addToBatch adds a buffer that goes back to its pool when the batch has finished.
func (q *queue) addToBatch(cb *commandBuffer) {
	q.inFlight, q.batch.buffers = append(q.inFlight, cb), append(q.batch.buffers, cb.handle)
}

func (q *queue) encodeRun(f *family, steps []step) error {
	if parts := q.partsOf(steps); parts > 1 {
		return q.encodeInParts(f, steps, parts)
	}
	cb, err := q.pools[f].get()
	if err != nil {
		return err
	}
	q.addToBatch(cb)
	if len(steps) < len(q.next.steps) || len(steps) > maxRemembered {
		cb.holds.reset()
		return q.encoder.encode(cb, vk.CommandBufferUsageOneTimeSubmitBit, &q.next, steps)
	}
	// Equal programs name the same objects, which are therefore still open.
	if cb.holds.equal(&q.next) {
		return nil
	}
	cb.holds.set(&q.next)
	return q.encoder.encode(cb, 0, &q.next, steps)
}
