package ops

import (
	"context"
	"fmt"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/tensor"
)

// Type is the type of a matrix's elements.
type Type = tensor.DType

// The types that a product takes.
const (
	Float32  = tensor.Float32
	Float16  = tensor.Float16
	BFloat16 = tensor.BFloat16
)

// MatmulOptions describe C = Alpha·A·B + Beta·C, for matrices that are stored in rows. Sums are in float32.
type MatmulOptions struct {
	// A is M×K, B is K×N and C is M×N.
	M, N, K int64
	// Batch is how many products are made. 0 means 1.
	Batch int64
	// Type is that of A and B. The default is Float32.
	Type Type
	// ResultType is that of C: Type, which is the default, or Float32.
	ResultType Type
	// A, B and C are dense by default.
	A, B, C Layout
	// Alpha is 1 if it is nil.
	Alpha *float32
	// With a Beta of 0, C's old values do not count, even if they are NaN.
	Beta float32
	// ReducedPrecision lets float32 inputs be rounded, as to TF32, where that is faster.
	ReducedPrecision bool
	// Budget is charged for the workspace.
	Budget *core.Budget
}

// Layout says how the matrices of one operand are stored.
type Layout struct {
	// Transposed says that the stored rows are the operand's columns. It is for A and B.
	Transposed bool
	// RowStride is the elements from one stored row to the next, which BLAS calls the leading dimension. 0 means a row's.
	RowStride int64
	// BatchStride is the elements from one matrix to the next. 0 means all of its rows'.
	BatchStride int64
	// Shared says that one matrix serves the whole batch. It is for A and B.
	Shared bool
}

// Matmul is a planned matrix product.
type Matmul struct{ plan plan }

// NewMatmul plans a matrix product.
func NewMatmul(ctx context.Context, dev core.Device, o MatmulOptions) (*Matmul, error) {
	if o.C.Transposed || o.C.Shared {
		return nil, fmt.Errorf("%w: C can be neither Transposed nor Shared", core.ErrInvalid)
	}
	values := map[string]any{
		"m": fmt.Sprint(o.M), "n": fmt.Sprint(o.N), "k": fmt.Sprint(o.K), "batch": o.Batch, "type": o.Type, "c_type": o.ResultType,
		"a_transposed": o.A.Transposed, "b_transposed": o.B.Transposed, "beta": o.Beta, "reduced_precision": o.ReducedPrecision,
	}
	if o.Alpha != nil {
		values["alpha"] = *o.Alpha
	}
	for name, l := range map[string]Layout{"a": o.A, "b": o.B, "c": o.C} {
		if l.Shared && l.BatchStride != 0 {
			return nil, fmt.Errorf("%w: an operand that is Shared has no BatchStride", core.ErrInvalid)
		}
		values[name+"_row_stride"], values[name+"_batch_stride"] = l.RowStride, l.BatchStride
		if l.Shared {
			values[name+"_batch_stride"] = "0"
		}
	}
	p, err := newPlan(ctx, dev, core.OperationSource{Name: "matmul", Attributes: attributes(values), Budget: o.Budget})
	if err != nil {
		return nil, err
	}
	return &Matmul{p}, nil
}

// Call enqueues the product. Each buffer starts at a whole element, and c overlaps neither of the others.
func (m *Matmul) Call(ctx context.Context, s core.Stream, c, a, b core.Buffer) error {
	return s.Call(ctx, m.plan.operation, core.In(a), core.In(b), m.plan.result(c))
}

// Step is Call as a step of a sequence. [core.Device.NewSequence] reports wrong buffers.
func (m *Matmul) Step(c, a, b core.Buffer) core.Step {
	return core.CallStep(m.plan.operation, core.In(a), core.In(b), m.plan.result(c))
}

// Close releases the plan behind its last call.
func (m *Matmul) Close() error { return m.plan.operation.Close() }
