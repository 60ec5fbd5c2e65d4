package job

import (
	"cmp"
	"context"

	"github.com/gpuhost/gpuhost/core"
)

// launch is a step's kernel and arguments, made once for all its rounds.
type launch struct {
	kernel *core.Kernel
	args   []core.Arg
}

func (r *runner) coreArgs(s *step) (args []core.Arg) {
	for _, a := range s.args {
		args = append(args, r.coreArg(s, a))
	}
	return args
}

var passes = map[core.Access]func(core.Buffer) core.Arg{core.Read: core.In, core.Write: core.Out, core.ReadWrite: core.InOut}

func (r *runner) coreArg(s *step, a argument) core.Arg {
	arg, img := a.scalar, r.pictureOf(s, a)
	switch {
	case a.form == asAddress:
		return core.AddressOf(r.bufferOf(s, a), a.access)
	case a.form == asMember:
		return core.AddressOf(r.bufferOf(s, a), a.access).At(a.at)
	case a.form == asBlocks:
		return core.BlocksFrom(r.bufferOf(s, a))
	case img != nil && a.access == core.Read:
		arg = core.Sampled(img.Image, a.sampler)
	case img != nil:
		arg = passes[a.access](img.Image)
	case a.access != 0:
		arg = passes[a.access](r.bufferOf(s, a))
	}
	if a.form == asBinding {
		return arg.Binding(a.set, a.binding)
	}
	return arg
}

// bufferOf returns a step's argument as the step's device sees it.
func (r *runner) bufferOf(s *step, a argument) core.Buffer {
	return r.memories[a.buffer].buffers[r.devices[s.role]]
}

// runSteps enqueues every step and then waits. Of several errors it reports the
// earliest step's, since the later ones may only be its consequences.
func (r *runner) runSteps(ctx context.Context) error {
	t := &tracker{streams: r.streams}
	refused := r.runItems(ctx, t, r.job.program, nil)
	return cmp.Or(t.finish(ctx), refused)
}

func (r *runner) runItems(ctx context.Context, t *tracker, items []item, at rounds) error {
	for _, it := range items {
		var err error
		if it.repeat != nil {
			err = r.runRepeat(ctx, t, it.repeat, at)
		} else {
			err = r.runStep(ctx, t, it.step, at)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *runner) runRepeat(ctx context.Context, t *tracker, rep *repeat, outer rounds) error {
	at := append(outer, 0) //nolint:gocritic // Only one repeat at a time runs at each depth.
	for round := range rep.rounds {
		at[len(outer)] = round + 1
		if err := ctx.Err(); err != nil {
			return rep.errorf("%s%w", at.prefix(), err)
		}
		if err := r.runItems(ctx, t, rep.body, at); err != nil {
			return err
		}
	}
	return nil
}

func (r *runner) runStep(ctx context.Context, t *tracker, s *step, at rounds) error {
	if s.idle() {
		return nil
	}
	if err := t.before(ctx, at); err != nil {
		return err
	}
	if err := r.enqueue(ctx, s); err != nil {
		return s.errorf("%s%w", at.prefix(), err)
	}
	return t.after(ctx, s, at)
}

func (r *runner) enqueue(ctx context.Context, s *step) error {
	dev, stream := r.devices[s.role], r.streams[s.role]
	for _, a := range s.args {
		// A grid from a buffer may turn out to have no blocks, and then nothing is overwritten.
		if a.buffer != nil && (a.access&core.Read != 0 || s.indirect()) {
			if err := r.memories[a.buffer].refresh(ctx, stream); err != nil {
				return err
			}
		}
	}
	var err error
	switch {
	case s.op == opLaunch:
		err = r.launch(ctx, s)
	case s.op == opCall:
		err = r.calls[s].enqueue(ctx, stream)
	case s.copiesGlobal():
		err = r.copyGlobal(ctx, s)
	case s.op == opCopy:
		err = stream.Copy(ctx, r.bufferOf(s, s.args[1]), r.bufferOf(s, s.args[0]))
	case s.op == opFill:
		err = stream.Fill(ctx, r.bufferOf(s, s.args[0]), s.value)
	}
	if err != nil {
		return err
	}
	for _, a := range s.args {
		if a.buffer != nil && a.access&core.Write != 0 {
			r.memories[a.buffer].written(dev)
		}
	}
	return nil
}
