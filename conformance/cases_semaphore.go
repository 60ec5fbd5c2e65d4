package conformance

import (
	"os"
	"time"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/ring"
)

func semaphoreCases() []testCase {
	return []testCase{
		{"semaphore/wait", "Work behind WaitSemaphore starts once the value is there, and holds no other stream.", semaphoreWait},
		{"semaphore/signal", "SignalSemaphore raises a semaphore only after the earlier work, whose writes are then visible.", semaphoreSignal},
		{"semaphore/frames", "Frames pass to another process and back, ordered by an exported semaphore alone.", semaphoreFrames},
		{"semaphore/silence", "A wait for a value that never comes ends at the deadline or a Close, and the plugin carries on.", semaphoreSilence},
		{"semaphore/device", "Where the driver shares timelines, the device itself waits for a promised value.", semaphoreOnDevice},
		{"semaphore/timeline", "A program that has only the driver's timeline sees signals and failures, and is heard.", semaphoreTimeline},
		{"semaphore/broken-promise", "A device that waits for a promised value in vain is released, and the plugin carries on.", brokenPromise},
	}
}

// newSemaphore has a timeline if the device can have one. Its maker must be open for that.
func (c *check) newSemaphore() *core.Semaphore {
	need(c.caps.Semaphores, "Semaphores")
	return keep(c, must(c.rt.NewSemaphore(c.ctx, core.SemaphoreOptions{Device: c.dev})))
}

// timelinePartner is semaphorePartner for a case that needs a semaphore with a timeline.
func (c *check) timelinePartner() core.Device {
	need(c.caps.Semaphores, "Semaphores")
	partner := c.semaphorePartner()
	need(partner.Capabilities().ReadsSemaphores, "ReadsSemaphores")
	return partner
}

func (c *check) handleOf(s *core.Semaphore) core.SemaphoreHandle { return keep(c, must(s.Export())) }

func (c *check) importSemaphore(h core.SemaphoreHandle, dev core.Device) *core.Semaphore {
	return keep(c, must(c.rt.ImportSemaphore(c.ctx, h, core.SemaphoreOptions{Device: dev})))
}

func semaphoreWait(c *check) {
	sem, s := c.newSemaphore(), c.newStream(c.dev)
	x, want := c.filled(core.DeviceMemory, 2*orderSize)
	written := c.view(x, 0, orderSize)
	succeed(s.WaitSemaphore(c.ctx, sem, 10))
	succeed(s.Fill(c.ctx, written, 7))
	succeed(sem.Signal(9))
	c.held(s, "the work behind the wait")
	same(c.deviceRead(c.view(x, orderSize, orderSize)), want[orderSize:], "what another stream read meanwhile")
	succeed(sem.Signal(11))
	same(c.read(written), repeated(7, orderSize), "after the signal")
}

func semaphoreSignal(c *check) {
	sem, gate, s := c.newSemaphore(), c.newSemaphore(), c.newStream(c.dev)
	x := c.alloc(core.DeviceMemory, 16*mib)
	succeed(s.WaitSemaphore(c.ctx, gate, 1))
	succeed(s.Fill(c.ctx, x, 7))
	succeed(s.SignalSemaphore(c.ctx, sem, 1))
	c.held(s, "the signal")
	expect(must(sem.Value()) == 0, "the semaphore rose before the work that came first")
	succeed(gate.Signal(1))
	succeed(sem.Wait(c.ctx, 1))
	got := make([]byte, orderSize)
	succeed(x.TryRead(c.ctx, x.Size()-orderSize, got))
	same(got, repeated(7, orderSize), "straight after the signal")
}

func semaphoreFrames(c *check) {
	need(c.caps.Semaphores, "Semaphores")
	need(c.caps.HostAlignment > 0, "HostAlignment")
	size := max(c.caps.HostAlignment, orderSize)
	file := c.memfd(make([]byte, size))
	ours := keep(c, must(c.dev.MapFile(c.ctx, file, 0, size, core.ReadWrite)))
	theirs := keep(c, must(c.peer.MapFile(c.ctx, file, 0, size, core.ReadWrite)))
	c.passFrames(ours, theirs)
	c.passFrames(theirs, ours)
}

// passFrames has one device write numbered frames and another read them. The runtime takes
// the two buffers for unrelated, so only the semaphore keeps each frame whole. A large fill
// goes before each, so that a frame is still unwritten when its driver has taken it.
func (c *check) passFrames(written, read core.Buffer) {
	const frames, size = 12, 256
	producer, consumer := c.stream(written.Device()), c.stream(read.Device())
	ours, start := c.newSemaphore(), c.newSemaphore()
	theirs := c.importSemaphore(c.handleOf(ours), read.Device())
	seen, ballast := c.allocOn(read.Device(), frames*size, core.AllocOptions{}), c.allocOn(written.Device(), 16*mib, core.AllocOptions{})
	var want []byte
	succeed(producer.WaitSemaphore(c.ctx, start, 1))
	for n := range uint64(frames) {
		succeed(producer.WaitSemaphore(c.ctx, ours, 2*n))
		succeed(producer.Fill(c.ctx, ballast, 0))
		succeed(producer.Fill(c.ctx, c.view(written, 0, size), byte(n+1)))
		succeed(producer.SignalSemaphore(c.ctx, ours, 2*n+1))
		succeed(consumer.WaitSemaphore(c.ctx, theirs, 2*n+1))
		succeed(consumer.Copy(c.ctx, c.view(seen, int64(n)*size, size), c.view(read, 0, size)))
		succeed(consumer.SignalSemaphore(c.ctx, theirs, 2*n+2))
		want = append(want, repeated(byte(n+1), size)...)
	}
	c.held(consumer, "the reader of the frames")
	succeed(start.Signal(1))
	succeed(ours.Wait(c.ctx, 2*frames))
	succeed(producer.Sync(c.ctx))
	same(c.read(seen), want, "the frames that %s read from %s", read.Device().ID(), written.Device().ID())
}

func semaphoreSilence(c *check) {
	sem, x := c.newSemaphore(), c.alloc(core.DeviceMemory, orderSize)
	hasty := keep(c, must(c.dev.NewStream(c.ctx, core.StreamOptions{Deadline: 100 * time.Millisecond})))
	succeed(hasty.WaitSemaphore(c.ctx, sem, 1))
	refused(hasty.Sync(c.ctx), os.ErrDeadlineExceeded, "a wait past its stream's deadline")

	closing := c.newStream(c.dev)
	succeed(closing.WaitSemaphore(c.ctx, sem, 1))
	succeed(closing.Fill(c.ctx, x, 7))
	succeed(closing.Close())
	refusedNaming(x.Sync(c.ctx), core.ErrTainted, "what a closed stream was to write behind a wait", "the stream is closed")

	s := c.stream(c.dev)
	succeed(s.SignalSemaphore(c.ctx, sem, 1))
	succeed(sem.Wait(c.ctx, 1))
}

func semaphoreOnDevice(c *check) {
	partner := c.timelinePartner()
	x := c.sharedWith(partner, "", orderSize)
	alias := c.imported(partner, c.export(x), core.ReadWrite)
	before := c.rt.Stats()
	c.passFrames(x, alias)
	c.passFrames(alias, x)
	after := c.rt.Stats()
	expect(after.DeviceWaits > before.DeviceWaits, "none of the waits between %s and %s was the device's; %d were relayed",
		c.dev.ID(), partner.ID(), after.RelayedWaits-before.RelayedWaits)
}

func semaphoreTimeline(c *check) {
	partner := c.timelinePartner()
	ours := c.newSemaphore()
	h := c.handleOf(ours)
	expect(h.Timeline != nil, "the semaphore has no timeline")
	// With a page of its own, this one hears of the other only through the driver.
	theirs := c.importSemaphore(core.SemaphoreHandle{Timeline: h.Timeline, DeviceUUID: h.DeviceUUID}, partner)
	s := c.stream(c.dev)
	succeed(s.SignalSemaphore(c.ctx, ours, 1))
	succeed(s.WaitSemaphore(c.ctx, ours, 2))
	succeed(s.SignalSemaphore(c.ctx, ours, 3))
	succeed(theirs.Wait(c.ctx, 1))
	c.held(s, "the wait for the other program")
	succeed(theirs.Signal(2))
	succeed(theirs.Wait(c.ctx, 3))
	succeed(ours.Fail(os.ErrInvalid))
	refused(theirs.Wait(c.ctx, 4), core.ErrSemaphoreFailed, "a wait on the timeline of a failed semaphore")
}

// brokenPromise parks the device for a moment. Either of two processes can release it.
func brokenPromise(c *check) {
	c.timelinePartner()
	x := c.alloc(core.DeviceMemory, orderSize)
	succeed(c.stream(c.dev).Fill(c.ctx, x, 1)) // A driver's first fill may wait for the whole device.
	succeed(x.Sync(c.ctx))
	for _, how := range []string{"closing its stream", "failing its semaphore"} {
		sem, next, s := c.newSemaphore(), c.newSemaphore(), c.newStream(c.dev)
		page, nextPage := keep(c, must(ring.OpenSemaphore(c.handleOf(sem).Page))), keep(c, must(ring.OpenSemaphore(c.handleOf(next).Page)))
		succeed(s.SignalSemaphore(c.ctx, next, 1))
		page.Promise(1)
		succeed(s.WaitSemaphore(c.ctx, sem, 1))
		succeed(s.Fill(c.ctx, x, 7))
		succeed(s.SignalSemaphore(c.ctx, next, 2))
		end := c.record(s)
		c.await("the device has been given the wait", func() bool { return nextPage.Submitted.Load() == 2 })
		c.held(s, "the work behind the promise")
		if how == "closing its stream" {
			succeed(s.Close())
		} else {
			page.FailOnce("the renderer gave up")
		}
		expect(end.Wait(c.ctx) != nil, "the work behind a wait succeeded after %s", how)
		refused(sem.Wait(c.ctx, 1), core.ErrSemaphoreFailed, "a wait for the promised value after "+how)
		refused(next.Wait(c.ctx, 2), core.ErrSemaphoreFailed, "a wait for the signal behind it after "+how)
	}
	c.write(x, repeated(3, orderSize))
	same(c.deviceRead(x), repeated(3, orderSize), "afterwards")
}

func killSignaller(c *check) {
	idle, owed, gate, s := c.newSemaphore(), c.newSemaphore(), c.newSemaphore(), c.newStream(c.dev)
	succeed(s.SignalSemaphore(c.ctx, idle, 1))
	succeed(s.Sync(c.ctx))
	succeed(s.WaitSemaphore(c.ctx, gate, 1))
	succeed(s.SignalSemaphore(c.ctx, owed, 1))
	theirs := c.importSemaphore(c.handleOf(owed), nil)
	c.kill(c.dev)
	refusedNaming(theirs.Wait(c.ctx, 1), core.ErrSemaphoreFailed, "a wait for a dead plugin's signal", "killed")

	s = c.newStream(c.dev)
	succeed(s.WaitSemaphore(c.ctx, gate, 1))
	succeed(s.SignalSemaphore(c.ctx, idle, 2))
	succeed(gate.Signal(1))
	succeed(idle.Wait(c.ctx, 2))
}
