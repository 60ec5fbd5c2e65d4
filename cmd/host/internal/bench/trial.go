package bench

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/room"
)

// trial is one row while it runs. It owns all that the row opens.
type trial struct {
	*runner
	closers
	shape shape
	peer  core.Device // Vulkan, in a handoff
}

// closers are closed together, the last first.
type closers []io.Closer

func (cs *closers) keep(c io.Closer) { *cs = append(*cs, c) }

func (cs *closers) close() error {
	var errs []error
	for _, c := range slices.Backward(*cs) {
		errs = append(errs, c.Close())
	}
	return errors.Join(errs...)
}

type closerFunc func() error

func (f closerFunc) Close() error { return f() }

func (t *trial) alloc(ctx context.Context, size int64, opts core.AllocOptions) (core.Buffer, error) {
	b, err := t.dev.Alloc(ctx, size, opts)
	if err == nil {
		t.keep(b)
	}
	return b, err
}

// newStream makes a plain stream. In a handoff, where a device can be left
// waiting, it has a deadline, which restarts the plugin for the rows that follow.
func (t *trial) newStream(ctx context.Context, dev core.Device) (core.Stream, error) {
	opts := core.StreamOptions{Name: "bench"}
	if t.peer != nil {
		opts.Deadline = t.Timeout / 2
	}
	s, err := dev.NewStream(ctx, opts)
	if err == nil {
		t.keep(s)
	}
	return s, err
}

// usePolling moves the trial to the same device in a new runtime that polls.
// That runtime ends with the row, so it takes no core from the others.
func (t *trial) usePolling(ctx context.Context) error {
	opts := t.Options
	opts.Poll = true
	rt, err := core.Open(ctx, opts)
	if err != nil {
		return err
	}
	t.keep(rt)
	dev, err := rt.Device(ctx, t.dev.ID())
	if err != nil {
		return err
	}
	t.runner = &runner{Config: t.Config, rt: rt, dev: dev, kernels: map[core.Device][]*core.Kernel{}}
	t.keep(closerFunc(t.owned.close))
	return nil
}

// work is gpuhost's part of a row. A row with kernels has plan and state, and any other has check.
type work struct {
	plan   func(ctx context.Context, steps []step) error
	sample func(ctx context.Context, index int) (time.Duration, error)
	state  func(ctx context.Context, slots int) ([]uint32, error)
	clear  func(ctx context.Context) error
	check  func(ctx context.Context) error
}

// timed makes a sample of the whole of fn.
func timed(fn func(ctx context.Context, index int) error) func(context.Context, int) (time.Duration, error) {
	return func(ctx context.Context, index int) (time.Duration, error) {
		start := time.Now()
		err := fn(ctx, index)
		return time.Since(start), err
	}
}

// ourSide makes a side of work.
type ourSide struct {
	work  work
	trial *trial
}

func (o *ourSide) plan(ctx context.Context, steps []step) error { return o.work.plan(ctx, steps) }

func (o *ourSide) run(ctx context.Context) (samples []time.Duration, err error) {
	samples = make([]time.Duration, o.trial.shape.samples)
	for i := range samples {
		if samples[i], err = o.work.sample(ctx, i); err != nil {
			return nil, err
		}
	}
	return samples, nil
}

func (o *ourSide) state(ctx context.Context, slots int) ([]uint32, error) {
	return o.work.state(ctx, slots)
}

func (o *ourSide) clear(ctx context.Context) error {
	if o.work.clear == nil {
		return nil
	}
	return o.work.clear(ctx)
}

func (o *ourSide) check(ctx context.Context) error { return o.work.check(ctx) }

func (o *ourSide) cpuTime() (time.Duration, error) {
	pids := []int{os.Getpid()}
	for _, status := range o.trial.rt.Health() {
		if status.State == core.StateReady {
			pids = append(pids, status.PID)
		}
	}
	return room.ProcessorTime(pids...)
}
