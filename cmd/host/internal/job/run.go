package job

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/gpuhost/gpuhost/core"
)

// runner is one run of a job.
type runner struct {
	job      *Job
	rt       *core.Runtime
	progress func(done, total int64)

	devices  map[*role]core.Device
	streams  map[*role]core.Stream
	kernels  map[deviceKernel]*loadedKernel
	modules  []*module
	launches map[*step]launch
	plans    map[planKey]io.Closer
	calls    map[*step]plannedCall
	memories map[*buffer]*memory
	pictures map[pictureKey]*picture
	files    []*outputFile

	report  *Report
	closers []io.Closer
}

// Run runs the job. No step starts until the files, devices, kernels and
// launches have all been checked, and no output is replaced until all are
// written. progress is told how many bytes of the inputs have been read.
func (j *Job) Run(ctx context.Context, rt *core.Runtime, progress func(done, total int64)) (*Report, error) {
	r := &runner{
		job: j, rt: rt, progress: progress,
		devices: map[*role]core.Device{}, streams: map[*role]core.Stream{},
		kernels: map[deviceKernel]*loadedKernel{}, launches: map[*step]launch{}, memories: map[*buffer]*memory{},
		plans: map[planKey]io.Closer{}, calls: map[*step]plannedCall{}, pictures: map[pictureKey]*picture{}, report: newReport(),
	}
	if err := errors.Join(r.run(ctx), r.close()); err != nil {
		return nil, fmt.Errorf("%s: %w", j.path, err)
	}
	return r.report, nil
}

func (r *runner) run(ctx context.Context) error {
	// These need no device, so their mistakes show before any plugin starts.
	for _, check := range []func() error{r.describeBuffers, r.checkSizes, r.checkShapes, r.checkImages, r.createOutputs} {
		if err := check(); err != nil {
			return err
		}
	}
	before := r.rt.Stats()
	for _, phase := range []func(context.Context) error{
		r.openDevices, r.loadKernels, r.allocate, r.makePictures, r.checkLaunches, r.planCalls, r.checkGlobals,
		r.loadInputs, r.runSteps, r.writeOutputs,
	} {
		if err := phase(ctx); err != nil {
			return err
		}
	}
	r.finishReport(before)
	return nil
}

func (r *runner) close() error {
	for _, f := range r.files {
		f.file.Discard()
	}
	var errs []error
	for _, c := range slices.Backward(r.closers) {
		errs = append(errs, c.Close())
	}
	return errors.Join(errs...)
}

func (r *runner) openDevices(ctx context.Context) error {
	for _, role := range r.job.roles {
		dev, err := r.firstPresent(ctx, role)
		if err != nil {
			return role.wrap(err)
		}
		stream, err := dev.NewStream(ctx, core.StreamOptions{Name: role.name})
		if err != nil {
			return role.wrap(err)
		}
		r.devices[role], r.streams[role], r.closers = dev, stream, append(r.closers, stream)
	}
	return nil
}

func (r *runner) firstPresent(ctx context.Context, role *role) (core.Device, error) {
	var reasons []error
	for _, id := range role.candidates {
		dev, err := r.rt.Device(ctx, id)
		if !errors.Is(err, core.ErrAbsent) && !errors.Is(err, core.ErrBackendFailed) {
			return dev, err
		}
		reasons = append(reasons, err)
		r.report.skip(role.name, id, err)
	}
	return nil, fmt.Errorf("no device is present of %s:\n%w", oneOf(role.candidates), errors.Join(reasons...))
}
