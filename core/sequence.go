package core

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/gpuhost/gpuhost/core/internal/sched"
	"github.com/gpuhost/gpuhost/core/internal/supervise"
	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// Step is one command of a [Sequence].
type Step struct {
	op       wire.Op
	kernel   *Kernel
	called   *Operation
	grid     Grid
	args     []Arg
	dst, src Buffer
	value    byte
	region   *regionCopy
	flaw     error // why the region is none
}

// LaunchStep is the step that does what [Stream.Launch] does.
func LaunchStep(k *Kernel, grid Grid, args ...Arg) Step {
	return Step{op: wire.OpLaunch, kernel: k, grid: grid, args: cloneArgs(args)}
}

// CallStep is the step that does what [Stream.Call] does.
func CallStep(o *Operation, args ...Arg) Step {
	return Step{op: wire.OpCall, called: o, args: cloneArgs(args)}
}

func cloneArgs(args []Arg) []Arg {
	args = slices.Clone(args)
	for i := range args {
		if args[i].typ == driver.ArgBytes {
			args[i] = Bytes(slices.Clone(args[i].bytes()))
		}
	}
	return args
}

// CopyStep is the step that does what [Stream.Copy] does, between two buffers
// of the sequence's device.
func CopyStep(dst, src Buffer) Step { return Step{op: wire.OpCopy, dst: dst, src: src} }

// CopyRegionStep is the step that does what [Stream.CopyRegion] does, between two
// buffers of the sequence's device.
func CopyRegionStep(dst, src Region, size Extent) Step {
	c, err := newRegionCopy(dst, src, size)
	return Step{op: wire.OpCopyRegion, dst: dst.Buffer, src: src.Buffer, region: &c, flaw: err}
}

// FillStep is the step that does what [Stream.Fill] does.
func FillStep(dst Buffer, value byte) Step { return Step{op: wire.OpFill, dst: dst, value: value} }

func (t *Step) buildLocked(d *draft, dev *device) error {
	switch t.op {
	case wire.OpLaunch:
		return d.launchLocked(dev, t.kernel, &t.grid, t.args)
	case wire.OpCall:
		return d.callLocked(dev, t.called, t.args)
	case wire.OpCopy:
		return d.copyLocked(dev, t.dst, t.src)
	case wire.OpCopyRegion:
		if t.flaw != nil {
			return t.flaw
		}
		return d.copyRegionLocked(dev, t.region)
	case wire.OpFill:
		return d.fillLocked(dev, t.dst, t.value)
	default:
		return check.Invalid("it is the zero Step")
	}
}

// Sequence is commands that are recorded once and replayed often. A replay is
// ordered, and fails, as one command.
type Sequence struct {
	object   object
	dev      *device
	encoded  []byte
	accesses []access
	pins     []pin
	codes    set[*code]
	blocks   set[*block]
	images   set[*pixels]

	// Guarded by rt.mu.
	native, closed bool
}

// maxSteps keeps a sequence's encoding within wire.MaxBlob, unless it passes many bytes by value.
const maxSteps = 100_000

func (d *device) NewSequence(ctx context.Context, steps ...Step) (*Sequence, error) {
	if len(steps) == 0 || len(steps) > maxSteps {
		return nil, check.Invalid("a sequence has 1 to %d steps, not %d", maxSteps, len(steps))
	}
	steps = slices.Clone(steps)
	for i, step := range steps {
		if step.kernel == nil || !step.kernel.signature.PerBlock {
			continue
		}
		var err error
		if steps[i].kernel, err = step.kernel.variantFor(ctx, step.grid); err != nil {
			return nil, fmt.Errorf("recording a sequence on %s: step %d: %w", d.id, i, err)
		}
	}
	return sched.Detach(ctx, d.rt.mu, func() (q *Sequence, err error) {
		q = &Sequence{dev: d, codes: set[*code]{}, blocks: set[*block]{}, images: set[*pixels]{}}
		q.object.Create, q.object.Name = q.recordIn, fmt.Sprintf("a sequence of %d steps", len(steps))
		err = q.build(steps)
		if err == nil {
			err = q.object.Open(&d.object)
		}
		if err != nil {
			q.unrefParts()
			return nil, fmt.Errorf("recording a sequence on %s: %w", d.id, err)
		}
		q.object.RestoreEagerly()
		return q, nil
	}, func(q *Sequence) { _ = q.Close() })
}

// build checks and encodes the steps. It takes rt.mu for one at a time, so that other work goes on.
func (q *Sequence) build(steps []Step) (err error) {
	var d draft
	sums := effects{}
	for i := range steps {
		d.reset()
		q.dev.rt.mu.Do(func() { err = q.takeLocked(&d, &steps[i]) })
		if err != nil {
			return fmt.Errorf("step %d: %w", i, err)
		}
		if d.command.Op == 0 {
			continue // It is a launch of no blocks.
		}
		q.encoded, q.pins = d.command.Append(q.encoded), append(q.pins, d.pins...)
		if len(q.encoded) > wire.MaxBlob {
			return check.Invalid("step %d: the steps so far take more than %d bytes", i, wire.MaxBlob)
		}
		sums.add(d.accesses)
	}
	for c := range q.codes {
		q.object.Needs = append(q.object.Needs, &c.object.Object)
	}
	for p := range q.images {
		q.object.Needs = append(q.object.Needs, &p.object.Object)
	}
	for memory := range sums {
		q.object.Needs = append(q.object.Needs, &memory.object)
	}
	q.accesses = sums.list()
	q.keepNamedPins()
	return nil
}

// takeLocked drafts a step, and takes references to what it uses.
func (q *Sequence) takeLocked(d *draft, step *Step) error {
	if err := step.buildLocked(d, q.dev); err != nil {
		return err
	}
	if step.kernel != nil {
		q.holdCodeLocked(&step.kernel.code)
		step.kernel.module.users[&q.object] = struct{}{}
	}
	if step.called != nil {
		q.holdCodeLocked(&step.called.code)
	}
	for _, b := range [...]Buffer{step.dst, step.src} {
		if b != nil {
			q.holdLocked(b.buffer().block)
		}
	}
	for _, a := range step.args {
		if a.buffer != nil {
			q.holdLocked(a.buffer.block)
			q.holdImageLocked(a.buffer.pixels)
		}
	}
	return nil
}

// keepNamedPins keeps one pin for each address of a memory that any step holds. A
// step can store an address that only a later one declares and follows.
func (q *Sequence) keepNamedPins() {
	if len(q.pins) == 0 {
		return
	}
	var numbers []uint64
	var c wire.Command
	for rest := q.encoded; len(rest) > 0; {
		rest, _ = c.Decode(rest) // The host has just encoded it.
		numbers = appendNumbers(numbers, &c)
	}
	distinct := map[pin]pin{}
	for _, p := range pinsNamedBy(numbers, q.pins) {
		distinct[pin{memory: p.memory, base: p.base}] = p
	}
	q.pins = slices.Collect(maps.Values(distinct))
}

func (q *Sequence) holdCodeLocked(c *code) {
	if _, held := q.codes[c]; !held {
		c.refs++
		q.codes[c] = struct{}{}
	}
}

func (q *Sequence) holdLocked(b *block) {
	if _, held := q.blocks[b]; !held {
		b.refs++
		q.blocks[b] = struct{}{}
	}
}

func (q *Sequence) holdImageLocked(p *pixels) {
	if _, held := q.images[p]; !held && p != nil && p.object != nil {
		p.refs++
		q.images[p] = struct{}{}
	}
}

func (q *Sequence) unrefParts() {
	mu := q.dev.rt.mu
	for c := range q.codes {
		mu.Do(func() {
			if c.module != nil {
				delete(c.module.users, &q.object)
			}
			c.unrefLocked()
		})
	}
	for p := range q.images {
		mu.Do(func() { p.unrefLocked() })
	}
	for b := range q.blocks {
		mu.Do(func() { b.unrefLocked() })
	}
}

func (q *Sequence) recordIn(p *supervise.Process, _ uint64) (uint64, error) {
	native, err := p.NewSequence(q.object.Ref, q.encoded)
	if err == nil {
		q.dev.rt.mu.Do(func() { q.native = native })
	}
	return 0, err
}

func (s *stream) Replay(ctx context.Context, q *Sequence) error {
	if q == nil || q.dev == nil {
		return check.Invalid("the sequence is nil")
	}
	if err := s.dev.owns("sequence", q.dev); err != nil {
		return err
	}
	return s.enqueue(ctx, func(d *draft) error {
		if q.closed {
			return closed("sequence")
		}
		d.name, d.command.Op, d.command.Object = "replay", wire.OpReplay, q.object.ID
		d.objects, d.accesses = append(d.objects, &q.object), append(d.accesses, q.accesses...)
		d.pins = append(d.pins, q.pins...)
		return nil
	})
}

// Native reports whether the driver replays the sequence, as a graph or a
// command buffer. Otherwise the plugin issues its commands one by one.
func (q *Sequence) Native() (native bool) {
	if q != nil && q.dev != nil {
		q.dev.rt.mu.Do(func() { native = q.native })
	}
	return native
}

// Close releases the sequence behind its last replay.
func (q *Sequence) Close() error {
	if q == nil || q.dev == nil {
		return nil
	}
	rt := q.dev.rt
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if q.closed || rt.mu.ClosedLocked() {
		return nil
	}
	q.closed = true
	return rt.finishLocked(context.Background(), rt.releaseAfterLocked(q.object.uses.All(), func() error {
		defer q.unrefParts()
		return q.object.Destroy()
	}))
}
