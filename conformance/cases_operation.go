package conformance

import (
	"slices"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/ops"
)

func operationCases() []testCase {
	return slices.Concat(matmulCases(), fftCases(), []testCase{
		{"operation/list", "An operation says what serves it, or what is missing, and one that is not listed is refused.", operationList},
		{"operation/sequence", "Calls stand in a sequence, which keeps their plans alive.", operationSequence},
		{"operation/streams", "One plan can be called on several streams at once.", operationStreams},
		{"operation/budget", "A workspace is charged to its budget until the operation is closed.", operationBudget},
		{"operation/library", "A user's library gets its attributes, operands and workspace, and its refusals reach the caller.", operationLibrary},
	})
}

func (c *check) serves(name string) bool {
	return slices.ContainsFunc(c.caps.Operations, func(o core.OperationInfo) bool { return o.Name == name && o.Missing == "" })
}

// guarded is a view with bytes on either side that nothing may change.
type guarded struct {
	core.Buffer
	whole  core.Buffer
	offset int64
	before []byte // all of whole, as it was written
}

func (c *check) guarded(data []byte, offset int64) guarded {
	g := guarded{offset: offset, before: slices.Concat(c.random(offset), data, c.random(64))}
	g.whole = c.block(c.dev.Pool(), c.stream(c.dev), int64(len(g.before)))
	c.write(g.whole, g.before)
	g.Buffer = c.view(g.whole, offset, int64(len(data)))
	return g
}

func (g guarded) original() []byte { return g.before[g.offset:][:g.Size()] }

// contents returns the view's bytes, and checks those around it.
func (g guarded) contents(c *check, what string) []byte {
	now, end := c.read(g.whole), g.offset+g.Size()
	same(now[:g.offset], g.before[:g.offset], "the bytes before %s", what)
	same(now[end:], g.before[end:], "the bytes after %s", what)
	return now[g.offset:end]
}

func (g guarded) verifyUnchanged(c *check, what string) {
	same(g.contents(c, what), g.original(), "%s, which is only read", what)
}

// trial is a planned operation with operands, and the check of one call.
type trial struct {
	plan   interface{ Close() error }
	step   core.Step
	call   func(core.Stream) error
	result guarded
	verify func()
}

// rerun verifies the result, and sets it back for the next call.
func (t *trial) rerun(c *check) {
	t.verify()
	c.write(t.result.whole, t.result.before)
}

// trials returns a modest call of each operation that the device has.
func (c *check) trials() (all []*trial) {
	if c.serves("matmul") {
		all = append(all, c.matmulTrial(ops.MatmulOptions{M: 33, N: 17, K: 40, Beta: 0.5}, 0))
	}
	if c.serves("fft") {
		all = append(all, c.fftTrial(ops.FFTOptions{Shape: []int64{6, 131}, Real: true, Inverse: true}, 0))
	}
	return all
}

func operationList(c *check) {
	for _, o := range c.caps.Operations {
		expect(o.Name != "" && (o.ServedBy != "" || o.Missing != ""), "an operation is listed as %+v", o)
		if o.Missing != "" {
			_, err := c.dev.NewOperation(c.ctx, core.OperationSource{Name: o.Name})
			refusedNaming(err, core.ErrUnsupported, "planning "+o.Name, o.Missing)
		}
	}
	_, err := c.dev.NewOperation(c.ctx, core.OperationSource{Name: "nonesuch"})
	refusedNaming(err, core.ErrUnsupported, "planning an unknown operation", "nonesuch")
}

func operationSequence(c *check) {
	trials, s := c.trials(), c.stream(c.dev)
	need(len(trials) > 0, "Operations with matmul or fft")
	filled := c.alloc(core.DeviceMemory, 64)
	var steps []core.Step
	for _, t := range trials {
		steps = append(steps, t.step, core.FillStep(filled, 7))
	}
	seq := keep(c, must(c.dev.NewSequence(c.ctx, steps...)))
	for _, t := range trials {
		succeed(t.plan.Close())
		refused(t.call(s), core.ErrClosed, "a call of a closed operation")
		same(t.result.contents(c, "the result"), t.result.original(), "the result before any replay")
	}
	for range 3 {
		c.write(filled, repeated(0, 64))
		succeed(s.Replay(c.ctx, seq))
		same(c.read(filled), repeated(7, 64), "a fill between the calls")
		for _, t := range trials {
			t.rerun(c)
		}
	}
}

func operationStreams(c *check) {
	need(c.serves("fft"), "Operations with fft")
	o := ops.FFTOptions{Shape: []int64{521}, Batch: 12} // A prime length is the likeliest to need a workspace.
	plan := keep(c, must(ops.NewFFT(c.ctx, c.dev, o)))
	var trials []*trial
	var streams []core.Stream
	for range 4 {
		trials, streams = append(trials, c.fftTrialOf(plan, o, 0)), append(streams, c.newStream(c.dev))
	}
	for range 5 {
		for i, t := range trials {
			succeed(t.call(streams[i]))
		}
	}
	for _, t := range trials {
		t.verify()
	}
}

func operationBudget(c *check) {
	need(c.serves("fft"), "Operations with fft")
	o := ops.FFTOptions{Shape: []int64{8, 20011}, Real: true, Inverse: true, Budget: core.NewBudget(1 << 40)}
	plan := keep(c, must(ops.NewFFT(c.ctx, c.dev, o)))
	charged := o.Budget.Used()
	succeed(plan.Close())
	c.await("the workspace is refunded", func() bool { return o.Budget.Used() == 0 })
	if charged == 0 {
		skipf("needs a transform with a workspace")
	}
	o.Budget = core.NewBudget(charged - 1)
	refusedNaming(errorOf(ops.NewFFT(c.ctx, c.dev, o)), core.ErrOverBudget, "a plan above its budget", "workspace")
}
