package conformance

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/ops"
)

func matmulCases() []testCase {
	const rule = "A matrix product matches a float64 reference as sums in float32 would, and changes only the elements of its result."
	var cases []testCase
	for _, typ := range []ops.Type{ops.Float32, ops.Float16, ops.BFloat16} {
		cases = append(cases, testCase{"operation/matmul/" + string(typ), rule, func(c *check) { matmulProducts(c, typ) }})
	}
	return append(cases, testCase{"operation/matmul/refusals", "Operands that do not fit a product are refused before it runs.", matmulRefusals})
}

// products has sizes on, below and above the usual tiles.
var products = []ops.MatmulOptions{
	{M: 1, N: 1, K: 1},
	{M: 128, N: 256, K: 64},
	{M: 256, N: 128, K: 96, B: ops.Layout{Transposed: true}, ResultType: ops.Float32},
	{M: 131, N: 67, K: 37, Alpha: new(float32(-1.5)), Beta: 0.25},
	{M: 19, N: 133, K: 71, A: ops.Layout{Transposed: true}, ResultType: ops.Float32},
	{M: 64, N: 48, K: 32, A: ops.Layout{Transposed: true}, B: ops.Layout{Transposed: true}, Beta: 1},
	{M: 1, N: 77, K: 3001, B: ops.Layout{Transposed: true}, ResultType: ops.Float32},
	{M: 45, N: 1, K: 300},
	{M: 7, N: 9, K: 5, Alpha: new(float32(0)), Beta: 2},
	{M: 17, N: 13, K: 21, Batch: 3, A: ops.Layout{RowStride: 25}, B: ops.Layout{Shared: true}, C: ops.Layout{RowStride: 15, BatchStride: 301}},
	{M: 32, N: 16, K: 16, Batch: 4, A: ops.Layout{Shared: true, Transposed: true, RowStride: 40}, C: ops.Layout{RowStride: 64, BatchStride: 16}},
	{M: 2, N: 3, K: 2, Batch: 70_001},
}

func matmulProducts(c *check, typ ops.Type) {
	need(c.serves("matmul"), "Operations with matmul")
	for _, o := range products {
		o.Type = typ
		for _, offset := range []int64{0, 3} {
			c.scope(func() {
				t := c.matmulTrial(o, offset)
				succeed(t.call(c.stream(c.dev)))
				t.verify()
			})
		}
	}
	matmulRepeats(c, typ)
}

// matmulRepeats calls one small product again and again on the same buffers, with
// new values each time. A backend may start such a call another way once it recurs.
func matmulRepeats(c *check, typ ops.Type) {
	const rounds = 80
	o := ops.MatmulOptions{M: 16, N: 24, K: 8, Batch: 1, Type: typ, Alpha: new(float32(-1.5)), Beta: 0.5}
	a, b, out := c.newMatrices(o.A, typ, 1, o.M, o.K, 0), c.newMatrices(o.B, typ, 1, o.K, o.N, 0), c.newMatrices(o.C, typ, 1, o.M, o.N, 0)
	plan := keep(c, must(ops.NewMatmul(c.ctx, c.dev, o)))
	streams := []core.Stream{c.stream(c.dev), c.newStream(c.dev)}
	for round := range rounds {
		s, what := streams[round/3%2], fmt.Sprintf("call %d of one product", round+1)
		for _, m := range []*matrices{a, b, out} {
			copy(m.original(), c.numbers(m.format, m.Size()/m.format.size))
			succeed(s.Write(c.ctx, m.Buffer, 0, m.original()))
		}
		succeed(plan.Call(c.ctx, s, out.Buffer, a.Buffer, b.Buffer))
		verifyProduct(&o, a, b, out, out.contents(c, what), what)
	}
}

// matrices is an operand of a product.
type matrices struct {
	guarded
	format                 numberFormat
	rowStep, step, between int64 // in elements: along a column, along a row, and to the next matrix
}

func (m *matrices) index(batch, row, column int64) int64 {
	return batch*m.between + row*m.rowStep + column*m.step
}

// newMatrices makes random matrices that start some elements into their memory.
func (c *check) newMatrices(l ops.Layout, typ ops.Type, batch, rows, columns, offset int64) *matrices {
	m := &matrices{format: numberFormats[typ], rowStep: cmp.Or(l.RowStride, columns), step: 1}
	m.between = cmp.Or(l.BatchStride, rows*m.rowStep)
	if l.Transposed {
		m.rowStep, m.step = 1, cmp.Or(l.RowStride, rows)
		m.between = cmp.Or(l.BatchStride, columns*m.step)
	}
	if l.Shared {
		m.between = 0
	}
	m.guarded = c.guarded(c.numbers(m.format, m.index(batch-1, rows-1, columns-1)+1), offset*m.format.size)
	return m
}

func (c *check) matmulTrial(o ops.MatmulOptions, offset int64) *trial {
	o.Type, o.Batch = cmp.Or(o.Type, ops.Float32), cmp.Or(o.Batch, 1)
	a := c.newMatrices(o.A, o.Type, o.Batch, o.M, o.K, offset)
	b := c.newMatrices(o.B, o.Type, o.Batch, o.K, o.N, offset/3)
	out := c.newMatrices(o.C, cmp.Or(o.ResultType, o.Type), o.Batch, o.M, o.N, offset)
	if o.Beta == 0 {
		out.format.put(out.original(), math.NaN())
		c.write(out.whole, out.before)
	}
	what := fmt.Sprintf("the product %+v at offset %d", o, offset)
	plan, err := ops.NewMatmul(c.ctx, c.dev, o)
	expect(err == nil, "%s: %v", what, err)
	return &trial{
		plan: keep(c, plan), step: plan.Step(out.Buffer, a.Buffer, b.Buffer), result: out.guarded,
		call: func(s core.Stream) error { return plan.Call(c.ctx, s, out.Buffer, a.Buffer, b.Buffer) },
		verify: func() {
			verifyProduct(&o, a, b, out, out.contents(c, what), what)
			a.verifyUnchanged(c, "A")
			b.verifyUnchanged(c, "B")
		},
	}
}

// verifyProduct allows a few roundings of float32 in each sum, and one of the result's type both
// before and after C is added. TF32 would be far outside that.
func verifyProduct(o *ops.MatmulOptions, a, b, out *matrices, got []byte, what string) {
	alpha := float64(*cmp.Or(o.Alpha, new(float32(1))))
	left, right, old := a.format.all(a.original()), b.format.all(b.original()), out.original()
	gaps, size := slices.Clone(got), out.format.size
	for n := range o.Batch * o.M * o.N {
		batch, row, column := n/(o.M*o.N), n/o.N%o.M, n%o.N
		want, magnitude := dot(left[a.index(batch, row, 0):], a.step, right[b.index(batch, 0, column):], b.rowStep, o.K)
		want, magnitude = alpha*want, math.Abs(alpha)*magnitude
		i := out.index(batch, row, column)
		rounded := math.Abs(want)
		if o.Beta != 0 {
			term := float64(o.Beta) * out.format.at(old, i)
			want, magnitude = want+term, magnitude+math.Abs(term)
			rounded += math.Abs(want)
		}
		allowed := magnitude*0x1p-23*(4+math.Sqrt(float64(o.K))) + out.format.epsilon*max(rounded, 0x1p-14)
		if value := out.format.at(got, i); !(math.Abs(value-want) <= allowed) {
			failf("%s: row %d, column %d of matrix %d is %g; want %g within %.2g", what, row, column, batch, value, want, allowed)
		}
		copy(gaps[i*size:][:size], old[i*size:])
	}
	same(gaps, old, "%s: the bytes between its rows", what)
}

func matmulRefusals(c *check) {
	need(c.serves("matmul"), "Operations with matmul")
	plan, s := keep(c, must(ops.NewMatmul(c.ctx, c.dev, ops.MatmulOptions{M: 4, N: 4, K: 4}))), c.stream(c.dev)
	memory, want := c.filled(core.DeviceMemory, kib)
	a, out := c.view(memory, 0, 64), c.view(memory, 256, 64)
	refusedNaming(plan.Call(c.ctx, s, out, a, c.view(memory, 64, 60)), core.ErrInvalid, "a short operand", "b has 60 bytes", "64")
	refusedNaming(plan.Call(c.ctx, s, out, c.view(memory, 2, 64), a), core.ErrInvalid, "a misaligned operand", "a starts at byte 2")
	refusedNaming(plan.Call(c.ctx, s, c.view(memory, 60, 64), a, a), core.ErrInvalid, "a result on an operand", "overlaps")
	same(c.read(memory), want, "the operands after the refusals")
}
