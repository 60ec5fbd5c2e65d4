package job

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gpuhost/gpuhost/core/ops"
	"github.com/gpuhost/gpuhost/core/tensor"
)

func count(dims []int64) int64 {
	n := int64(1)
	for _, d := range dims {
		n *= d
	}
	return n
}

// matrices is an operand of a product as NumPy's matmul sees it.
type matrices struct {
	batch         []int64
	rows, columns int64
}

// matricesOf takes a vector for one row.
func matricesOf(shape []int64, transposed bool) matrices {
	n := len(shape)
	switch {
	case n == 1:
		return matrices{rows: 1, columns: shape[0]}
	case transposed:
		return matrices{shape[:n-2], shape[n-1], shape[n-2]}
	}
	return matrices{shape[:n-2], shape[n-2], shape[n-1]}
}

// commonBatch is NumPy's broadcasting, where that repeats either all of an operand or nothing.
func commonBatch(a, b []int64) ([]int64, error) {
	rank := max(len(a), len(b))
	pad := func(dims []int64) []int64 { return slices.Concat(slices.Repeat([]int64{1}, rank-len(dims)), dims) }
	switch {
	case count(a) == 1:
		return pad(b), nil
	case count(b) == 1 || slices.Equal(pad(a), pad(b)):
		return pad(a), nil
	}
	return nil, fmt.Errorf("the leading dimensions of a are %v and those of b %v; they must be equal, or one operand a single matrix", a, b)
}

func (p *product) options(a, b, out tensor.Info) (o ops.MatmulOptions, err error) {
	switch {
	case len(a.Shape) == 0 || len(b.Shape) == 0:
		return o, errors.New("a scalar is no operand of a matrix product")
	case a.DType != b.DType:
		return o, fmt.Errorf("a is %s and b is %s; they must have one type", a.DType, b.DType)
	}
	left, right := matricesOf(a.Shape, p.transposeA), matricesOf(b.Shape, p.transposeB)
	if len(b.Shape) == 1 {
		right.rows, right.columns = right.columns, 1
	}
	if left.columns != right.rows {
		return o, fmt.Errorf("the shapes %v and %v do not agree: a gives rows of %d, and b columns of %d", a.Shape, b.Shape, left.columns, right.rows)
	}
	batch, err := commonBatch(left.batch, right.batch)
	if err != nil {
		return o, err
	}
	want := slices.Clone(batch)
	if len(a.Shape) > 1 {
		want = append(want, left.rows)
	}
	if len(b.Shape) > 1 {
		want = append(want, right.columns)
	}
	if !slices.Equal(out.Shape, want) {
		return o, fmt.Errorf("the product has the shape %v, but out has %v", want, out.Shape)
	}
	return ops.MatmulOptions{
		M: left.rows, N: right.columns, K: left.columns, Batch: count(batch),
		Type: a.DType, ResultType: out.DType,
		A:     ops.Layout{Transposed: p.transposeA && len(a.Shape) > 1, Shared: count(left.batch) < count(batch)},
		B:     ops.Layout{Transposed: p.transposeB && len(b.Shape) > 1, Shared: count(right.batch) < count(batch)},
		Alpha: &p.alpha, Beta: p.beta, ReducedPrecision: p.reducedPrecision,
	}, nil
}

// complexTypes has, for each type that can be transformed, the complex one of its precision.
var complexTypes = map[tensor.DType]tensor.DType{
	tensor.Float32: tensor.Complex64, tensor.Complex64: tensor.Complex64,
	tensor.Float64: tensor.Complex128, tensor.Complex128: tensor.Complex128,
}

func (t *transform) options(in, out tensor.Info) (o ops.FFTOptions, err error) {
	precision := complexTypes[in.DType]
	realIn, realOut := in.DType != precision, out.DType != precision
	switch {
	case precision == "":
		return o, fmt.Errorf("in is %s; a transform takes complex64, complex128, float32 or float64", in.DType)
	case complexTypes[out.DType] != precision || (realIn && realOut):
		return o, fmt.Errorf("in is %s, so out cannot be %s; make it %s", in.DType, out.DType, precision)
	case realIn && t.inverse != nil && *t.inverse:
		return o, fmt.Errorf("an inverse transform takes complex values, but in is %s", in.DType)
	case realOut && t.inverse != nil && !*t.inverse:
		return o, fmt.Errorf("a forward transform gives complex values, but out is %s", out.DType)
	case min(len(in.Shape), len(out.Shape)) < t.dims:
		return o, fmt.Errorf("the transform is over the last %d axes, but the shapes are %v and %v", t.dims, in.Shape, out.Shape)
	}
	signal, spectrum := in.Shape, out.Shape
	if realOut {
		signal, spectrum = spectrum, signal
	}
	want := slices.Clone(signal)
	if realIn || realOut {
		want[len(want)-1] = want[len(want)-1]/2 + 1
	}
	switch {
	case slices.Equal(spectrum, want):
	case realIn || realOut:
		return o, fmt.Errorf("real values of the shape %v go with complex ones of %v, not %v", signal, want, spectrum)
	default:
		return o, fmt.Errorf("in has the shape %v, but out has %v", in.Shape, out.Shape)
	}
	batch := len(signal) - t.dims
	return ops.FFTOptions{
		Shape: signal[batch:], Batch: count(signal[:batch]), Inverse: realOut || (t.inverse != nil && *t.inverse),
		Real: realIn || realOut, Double: precision == tensor.Complex128,
	}, nil
}
