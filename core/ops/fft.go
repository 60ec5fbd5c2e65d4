package ops

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/gpuhost/gpuhost/core"
)

// FFTOptions describe a Fourier transform over the last axes of a dense array in C order.
// The conventions are those of NumPy's fftn, ifftn, rfftn and irfftn.
type FFTOptions struct {
	// Shape has the lengths of one to three axes. For a real transform they are the real array's.
	Shape []int64
	// Batch is how many arrays follow one another. 0 means 1.
	Batch int64
	// Inverse also divides by the number of points.
	Inverse bool
	// Real says that the input is real, or for an inverse the output. The other
	// side then has n/2+1 complex values along the last axis.
	Real bool
	// Double asks for float64 and complex128, which not every device has.
	Double bool
	// InPlace has the result replace the input. Real rows then start where their
	// complex ones do, and their padding is left undefined.
	InPlace bool
	// Budget is charged for the workspace.
	Budget *core.Budget
}

// FFT is a planned Fourier transform.
type FFT struct {
	plan    plan
	inPlace bool
}

// NewFFT plans a Fourier transform.
func NewFFT(ctx context.Context, dev core.Device, o FFTOptions) (*FFT, error) {
	var lengths []string
	for _, n := range o.Shape {
		lengths = append(lengths, strconv.FormatInt(n, 10))
	}
	values := map[string]any{
		"shape": strings.Join(lengths, ","), "batch": o.Batch,
		"inverse": o.Inverse, "real": o.Real, "double": o.Double, "in_place": o.InPlace,
	}
	p, err := newPlan(ctx, dev, core.OperationSource{Name: "fft", Attributes: attributes(values), Budget: o.Budget})
	if err != nil {
		return nil, err
	}
	return &FFT{p, o.InPlace}, nil
}

// Call enqueues the transform. Each buffer starts at a whole complex value. In
// place both are the same buffer; otherwise they do not overlap, and src keeps its contents.
func (f *FFT) Call(ctx context.Context, s core.Stream, dst, src core.Buffer) error {
	switch {
	case !f.inPlace:
		return s.Call(ctx, f.plan.operation, core.In(src), f.plan.result(dst))
	case dst != src:
		return fmt.Errorf("%w: a transform in place takes the same buffer twice", core.ErrInvalid)
	}
	return s.Call(ctx, f.plan.operation, core.InOut(dst))
}

// Step is Call as a step of a sequence. [core.Device.NewSequence] reports wrong buffers.
func (f *FFT) Step(dst, src core.Buffer) core.Step {
	if f.inPlace && dst == src {
		return core.CallStep(f.plan.operation, core.InOut(dst))
	}
	return core.CallStep(f.plan.operation, core.In(src), f.plan.result(dst))
}

// Close releases the plan behind its last call.
func (f *FFT) Close() error { return f.plan.operation.Close() }
