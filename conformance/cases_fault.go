package conformance

import (
	"slices"
	"syscall"
	"time"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/kernels"
)

func faultCases() []testCase {
	const survives = "Recoverable memory, kernels, globals, operations, sequences and idle streams survive the plugin's death; other memory is reported lost."
	return []testCase{
		{"fault/dead-producer", "When another plugin dies, the work that reads its results fails with the cause, and no other work.", deadProducer},
		{"fault/semaphore", "A stream that waits on the semaphore of a plugin that dies is released, and fails with the cause.", deadSignaller},
		{"fault/signal", "The plugin's death fails the semaphores that it was to signal, with the cause. Others carry on.", killSignaller},
		{"fault/kill", survives, killIdle},
		{"fault/pending-work", "The plugin's death fails its pending work and its readers, and taints exactly what that was to write.", killPending},
		{"fault/region", "A failed copy of a region taints exactly its rows, and a good one clears exactly its own.", killRegion},
		{"fault/images", "Images of recoverable memory, and sequences that bind them, survive the plugin's death.", killImages},
		{"fault/bad-pointer", "A kernel's wild write gives ErrDeviceLost, and costs no recoverable data.", badPointer},
		{"fault/addresses", "After a restart AddressOf is still right, and a sequence that holds an outdated address is refused.", movedAddresses},
		{"fault/spare", "A spare process takes over the memory and kernels of a dead one.", spare},
		{"fault/teardown", teardownRule, teardown},
	}
}

const faultSize = 12 * kib

// crash runs cause, which ends the plugin of dev, and waits for its successor.
func (c *check) crash(dev core.Device, cause func(pid int)) {
	before := c.status(dev)
	expect(before.PID > 0, "%s has no process: %+v", dev.ID(), before)
	c.restartsAllowed[before.Backend]++
	cause(before.PID)
	c.await("the plugin of "+dev.ID()+" is replaced", func() bool {
		now := c.status(dev)
		expect(now.State != core.StateFailed && now.State != core.StateAbsent, "the plugin did not start again: %s", now.Reason)
		return now.State == core.StateReady && now.PID != before.PID
	})
}

func (c *check) kill(dev core.Device) {
	c.crash(dev, func(pid int) { succeed(syscall.Kill(pid, syscall.SIGKILL)) })
}

// promisesRecovery reports whether the capabilities amount to a descriptor for
// a kind of memory that the device can import again.
func (c *check) promisesRecovery(kind core.MemoryKind) bool {
	if kind == core.HostMemory {
		return true
	}
	return slices.ContainsFunc(exportsOf(c.dev, kind), func(k core.HandleKind) bool { return canImport(c.dev, c.dev, k) })
}

// populate makes objects of every sort, and returns a check of them for after a crash.
func (c *check) populate() (verify func()) {
	var checks []func()
	watch := func(what string, b core.Buffer, want []byte) {
		recoverable := b.Info().Recoverable
		checks = append(checks, func() {
			if !recoverable {
				refused(b.Read(c.ctx, 0, make([]byte, 1)), core.ErrMemoryLost, "reading "+what+" that is not recoverable")
				return
			}
			same(c.deviceRead(b), want, "%s, read by the device after the crash", what)
			same(c.read(b), want, "%s, read by the host after the crash", what)
		})
	}
	s := c.stream(c.dev)
	for _, kind := range c.kinds() {
		b, want := c.alloc(kind, faultSize), c.random(faultSize)
		expect(b.Info().Recoverable || !c.promisesRecovery(kind), "%s memory is not recoverable, though the device imports its exports", kind)
		c.deviceWrite(b, want)
		watch(string(kind)+" memory", b, want)
		watch("a view of "+string(kind)+" memory", c.view(b, 1001, 99), want[1001:1100])
	}
	pool := c.newPool(core.AllocOptions{})
	for range 2 {
		b, want := c.block(pool, s, 3000), c.random(3000)
		c.write(b, want)
		watch("a pool's block", b, want)
	}
	if c.caps.HostAlignment > 0 {
		b, want := c.allocOn(c.peer, faultSize, core.AllocOptions{Kind: core.HostMemory}), c.random(faultSize)
		c.write(b, want)
		watch("an alias of the peer's memory", c.share(b, c.dev), want)
	}
	if b, want := c.readOnlyImport(); b != nil {
		checks = append(checks, func() { c.verifyReadOnly(b, want) })
	}
	if c.runs(kernels.AXPB) {
		k := c.kernel(kernels.AXPB)
		checks = append(checks, func() { c.verifyAXPB(k) })
	}
	if c.caps.Globals && c.runs(kernels.Tally) {
		t := c.newTally()
		succeed(t.SetGlobal(c.ctx, "weights", words(1, 1, 1, 1)))
		succeed(t.SetGlobal(c.ctx, "weights", words(10, 20, 30, 40)))
		checks = append(checks, func() {
			t.addWeight(1)
			t.verifyTotal(120, "after the crash, with weights that were set before it")
		})
	}
	if b := c.alloc(core.DeviceMemory, faultSize); b.Info().Recoverable {
		seq := keep(c, must(c.dev.NewSequence(c.ctx, core.FillStep(b, 9))))
		checks = append(checks, func() {
			succeed(s.Replay(c.ctx, seq))
			same(c.read(b), repeated(9, faultSize), "the replay of a sequence from before the crash")
		})
		for _, t := range c.trials() {
			checks = append(checks, func() {
				succeed(t.call(s))
				t.rerun(c)
			})
		}
	}
	succeed(s.Sync(c.ctx))
	return func() {
		fresh, want := c.filled(core.DeviceMemory, faultSize)
		same(c.deviceRead(fresh), want, "new memory, copied on a stream from before the crash")
		for _, check := range checks {
			check()
		}
	}
}

// readOnlyImport has the device import an export of its own, if it can.
func (c *check) readOnlyImport() (core.Buffer, []byte) {
	for _, kind := range c.caps.Imports {
		if slices.Contains(c.caps.DeviceExports, kind) {
			b, want := c.allocOn(c.dev, faultSize, core.AllocOptions{Export: kind}), c.random(faultSize)
			c.write(b, want)
			return c.imported(c.dev, c.export(b), core.Read), want
		}
	}
	return nil, nil
}

func killIdle(c *check) {
	verify := c.populate()
	c.kill(c.dev)
	verify()
}

func badPointer(c *check) {
	k := c.kernel(kernels.Wild)
	verify := c.populate()
	result, s := c.alloc(core.DeviceMemory, 4), c.newStream(c.dev)
	recoverable := result.Info().Recoverable
	c.crash(c.dev, func(int) {
		succeed(s.Launch(c.ctx, k, kernels.Single(), core.Out(result), core.Uint64(kernels.BadAddress)))
		refused(s.Sync(c.ctx), core.ErrDeviceLost, "a kernel that writes to a bad address")
	})
	if recoverable {
		refused(result.Read(c.ctx, 0, make([]byte, 4)), core.ErrTainted, "reading the kernel's result")
	}
	verify()
}

func spare(c *check) {
	succeed(c.suite.endSession())
	cfg := c.suite.cfg
	cfg.Plugin.Spare = true
	c.session = must(openSession(c.ctx, cfg, core.Options{}))
	c.suite.session, c.restartsAllowed = c.session, c.restarts()

	verify := c.populate()
	var waiting int
	c.await("a spare is ready", func() bool {
		waiting = c.status(c.dev).SparePID
		return waiting != 0
	})
	c.kill(c.dev)
	expect(c.status(c.dev).PID == waiting, "process %d took over, not the spare %d", c.status(c.dev).PID, waiting)
	verify()
}

// sturdy returns a buffer that survives a crash, or skips the case.
func (c *check) sturdy(size int64) (core.Buffer, []byte) {
	for _, kind := range c.kinds() {
		if b, data := c.filled(kind, size); b.Info().Recoverable {
			return b, data
		}
	}
	skipf("needs recoverable memory: Capabilities.HostAlignment, or exports that the device imports")
	return nil, nil
}

func killPending(c *check) {
	const third = faultSize / 3
	target, want := c.sturdy(faultSize)
	src, data := c.sturdy(third)
	accepted, before := c.sturdy(third)
	middle, there := c.view(target, third, third), c.allocOn(c.peer, third, core.AllocOptions{})
	doomed, reader, bystander := c.newStream(c.dev), c.newStream(c.peer), c.newStream(c.peer)

	g := c.hold(doomed, bystander)
	succeed(doomed.Copy(c.ctx, middle, src))
	succeed(doomed.Fill(c.ctx, accepted, 1))
	pending := c.record(doomed)
	succeed(reader.Copy(c.ctx, there, middle))
	c.kill(c.dev)
	refused(pending.Wait(c.ctx), core.ErrDeviceLost, "waiting for the dead plugin's work")
	refused(reader.Sync(c.ctx), core.ErrDeviceLost, "the peer's copy of its result")
	succeed(g.open())
	succeed(bystander.Sync(c.ctx))
	refused(doomed.Fill(c.ctx, src, 1), core.ErrDeviceLost, "enqueueing on the failed stream")

	one := make([]byte, 1)
	refused(target.Read(c.ctx, third, one), core.ErrTainted, "reading the first byte that was to be written")
	refused(target.Read(c.ctx, 2*third-1, one), core.ErrTainted, "reading the last byte that was to be written")
	refused(there.Read(c.ctx, 0, one), core.ErrTainted, "reading what the peer was to write")
	same(c.deviceRead(c.view(target, 0, third)), want[:third], "the bytes before the tainted ones")
	same(c.deviceRead(c.view(target, 2*third, third)), want[2*third:], "the bytes after the tainted ones")
	same(c.deviceRead(src), data, "the source of the failed copy")

	succeed(c.stream(c.dev).Copy(c.ctx, middle, src))
	copy(want[third:], data)
	same(c.read(target), want, "after the tainted bytes were overwritten")
	succeed(accepted.Accept(c.ctx))
	same(c.read(accepted), before, "accepted bytes, whose fill never started")
}

func deadProducer(c *check) {
	pid := c.status(c.dev).PID
	there := c.allocOn(c.peer, faultSize, core.AllocOptions{})
	result, later := c.alloc(core.DeviceMemory, faultSize), c.alloc(core.DeviceMemory, faultSize)
	reader, waiter, overwriter := c.newStream(c.dev), c.newStream(c.dev), c.newStream(c.dev)
	reused := c.alloc(core.DeviceMemory, faultSize)

	g := c.hold(waiter)
	succeed(g.stream.Fill(c.ctx, there, 7))
	succeed(reader.Copy(c.ctx, result, there))
	succeed(waiter.Fill(c.ctx, later, 1))
	succeed(waiter.Fill(c.ctx, reused, 1))
	succeed(overwriter.Fill(c.ctx, reused, 2))
	c.kill(c.peer)

	refused(reader.Sync(c.ctx), core.ErrDeviceLost, "a copy of the dead producer's result")
	refused(waiter.Sync(c.ctx), core.ErrDeviceLost, "a wait for the dead producer's event")
	for _, b := range []core.Buffer{result, later} {
		refused(b.Read(c.ctx, 0, make([]byte, 1)), core.ErrTainted, "reading what failed work was to write")
	}
	succeed(overwriter.Sync(c.ctx))
	same(c.read(reused), repeated(2, faultSize), "bytes that were overwritten behind failed work")
	expect(c.status(c.dev).PID == pid, "the plugin was replaced because another died")
}

// deadSignaller kills a producer whose driver has seconds of copies still to do.
// Behind a gate they would not be submitted, and nothing would wait on the device.
func deadSignaller(c *check) {
	const size, copies, replays = 64 * mib, 250, 16
	partner := c.semaphorePartner()
	x := c.sharedWith(partner, "", orderSize)
	alias, result := c.share(x, partner), c.alloc(core.DeviceMemory, orderSize)
	c.pingPong(alias, x) // sets the semaphores up
	producer, consumer := c.stream(partner), c.stream(c.dev)

	step := core.CopyStep(c.allocOn(partner, size, core.AllocOptions{}), c.allocOn(partner, size, core.AllocOptions{}))
	slow := keep(c, must(partner.NewSequence(c.ctx, slices.Repeat([]core.Step{step}, copies)...)))
	for range replays {
		succeed(producer.Replay(c.ctx, slow))
	}
	succeed(producer.Fill(c.ctx, alias, 7))
	produced := c.record(producer)
	succeed(consumer.Copy(c.ctx, result, x))
	time.Sleep(holdTime)
	c.kill(partner)

	if produced.Wait(c.ctx) == nil {
		succeed(consumer.Sync(c.ctx))
		skipf("needs a device that takes longer over %d GiB of copies than it takes to kill its plugin", size*copies*replays>>30)
	}
	refused(consumer.Sync(c.ctx), core.ErrDeviceLost, "the work behind the semaphore")
	refused(result.Read(c.ctx, 0, make([]byte, 1)), core.ErrTainted, "reading its result")
	succeed(c.newStream(c.dev).Fill(c.ctx, result, 1))
	same(c.read(result), repeated(1, orderSize), "after the result was overwritten on a new stream")
}
