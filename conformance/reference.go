package conformance

import (
	"encoding/binary"
	"math"
	"math/cmplx"
	"slices"

	"github.com/x448/float16"

	"github.com/gpuhost/gpuhost/core/ops"
)

// numberFormat is a type of floating-point element.
type numberFormat struct {
	size    int64
	epsilon float64 // the distance from 1 to the next number
	put     func([]byte, float64)
	get     func([]byte) float64
}

var le = binary.LittleEndian

var doubleFormat = numberFormat{
	8, 0x1p-52,
	func(p []byte, x float64) { le.PutUint64(p, math.Float64bits(x)) },
	func(p []byte) float64 { return math.Float64frombits(le.Uint64(p)) },
}

var numberFormats = map[ops.Type]numberFormat{
	ops.Float32: {
		4, 0x1p-23,
		func(p []byte, x float64) { le.PutUint32(p, math.Float32bits(float32(x))) },
		func(p []byte) float64 { return float64(math.Float32frombits(le.Uint32(p))) },
	},
	ops.Float16: {
		2, 0x1p-10,
		func(p []byte, x float64) { le.PutUint16(p, float16.Fromfloat32(float32(x)).Bits()) },
		func(p []byte) float64 { return float64(float16.Frombits(le.Uint16(p)).Float32()) },
	},
	ops.BFloat16: {
		2, 0x1p-7,
		func(p []byte, x float64) { le.PutUint16(p, uint16(math.Float32bits(float32(x))>>16)) },
		func(p []byte) float64 { return float64(math.Float32frombits(uint32(le.Uint16(p)) << 16)) },
	},
}

func (f numberFormat) at(data []byte, i int64) float64 { return f.get(data[i*f.size:]) }

func (f numberFormat) all(data []byte) []float64 {
	values := make([]float64, int64(len(data))/f.size)
	for i := range values {
		values[i] = f.at(data, int64(i))
	}
	return values
}

// numbers returns some random elements from -1 to 1.
func (c *check) numbers(f numberFormat, count int64) []byte {
	data := make([]byte, count*f.size)
	for i := range count {
		f.put(data[i*f.size:], 2*c.rng.Float64()-1)
	}
	return data
}

// dot returns the sum of n products of values that are some steps apart, and the sum of their magnitudes.
// The race detector would make its arithmetic on private slices ten times slower.
//
//go:norace
//go:nocheckptr
func dot(x []float64, xStep int64, y []float64, yStep, n int64) (sum, magnitude float64) {
	for k := range n {
		term := x[k*xStep] * y[k*yStep]
		sum, magnitude = sum+term, magnitude+math.Abs(term)
	}
	return sum, magnitude
}

// dft is the unscaled transform. sign is that of the exponent.
func dft(x []complex128, sign float64) []complex128 {
	roots := make([]complex128, len(x))
	for k := range roots {
		roots[k] = cmplx.Rect(1, sign*2*math.Pi*float64(k)/float64(len(x)))
	}
	return dftOfEvery(x, 1, roots)
}

// dftOfEvery transforms x[0], x[stride] and so on, split by the least prime factor of their number.
// Like [dot], it is spared the race detector.
//
//go:norace
//go:nocheckptr
func dftOfEvery(x []complex128, stride int, roots []complex128) []complex128 {
	n, factor := len(roots)/stride, 2
	for factor < n && n%factor != 0 {
		factor++
	}
	// Value i of the transform of every factor-th value from r on is parts[i*factor+r].
	factor, parts := min(factor, n), make([]complex128, n)
	for r := range factor {
		if factor == n {
			parts[r] = x[r*stride]
			continue
		}
		for i, value := range dftOfEvery(x[r*stride:], stride*factor, roots) {
			parts[i*factor+r] = value
		}
	}
	out := make([]complex128, n)
	for k := range out {
		sum, root := 0i, 0
		for _, value := range parts[k*factor%n:][:factor] {
			sum, root = sum+value*roots[root], root+k*stride
			if root >= len(roots) {
				root -= len(roots)
			}
		}
		out[k] = sum
	}
	return out
}

// transformAxis transforms every line of a length whose values are stride apart.
func transformAxis(x []complex128, length, stride int64, sign float64) {
	line := make([]complex128, length)
	for block := range slices.Chunk(x, int(length*stride)) {
		for first := range stride {
			for i := range length {
				line[i] = block[first+i*stride]
			}
			for i, value := range dft(line, sign) {
				block[first+int64(i)*stride] = value
			}
		}
	}
}

// referenceFFT does what NumPy does. Real values are complex ones with no imaginary part.
func referenceFFT(x []complex128, o *ops.FFTOptions) []complex128 {
	n := o.Shape[len(o.Shape)-1]
	kept, sign := n, -1.0
	if o.Real {
		kept = n/2 + 1
	}
	if o.Inverse {
		sign = 1
	}
	otherAxes := func(x []complex128) {
		stride := kept
		for _, length := range slices.Backward(o.Shape[:len(o.Shape)-1]) {
			transformAxis(x, length, stride, sign)
			stride *= length
		}
	}
	var out []complex128
	if !o.Inverse {
		for row := range slices.Chunk(x, int(n)) {
			out = append(out, dft(row, sign)[:kept]...)
		}
		otherAxes(out)
		return out
	}
	x = slices.Clone(x)
	otherAxes(x)
	for row := range slices.Chunk(x, int(kept)) {
		for k := kept; k < n; k++ {
			row = append(row, cmplx.Conj(row[n-k]))
		}
		out = append(out, dft(row, sign)...)
	}
	for i := range out {
		if out[i] /= complex(float64(product(o.Shape)), 0); o.Real {
			out[i] = complex(real(out[i]), 0)
		}
	}
	return out
}

func product(lengths []int64) int64 {
	all := int64(1)
	for _, n := range lengths {
		all *= n
	}
	return all
}
