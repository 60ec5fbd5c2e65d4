package job

import (
	"math"
	"slices"

	"github.com/gpuhost/gpuhost/core"
)

// call is what a step asks of an operation. At most one of product and transform is set.
type call struct {
	name       string
	attributes map[string]string
	product    *product
	transform  *transform
}

// product is a matmul step. Its arguments are a, b and out.
type product struct {
	transposeA, transposeB bool
	alpha, beta            float32
	reducedPrecision       bool
}

// transform is an fft step. Its arguments are in and out.
type transform struct {
	dims    int
	inverse *bool // nil if the job does not say
}

// parseCall takes a name that is no kernel of the job for one of the device's own operations.
func (p *parser) parseCall(s *step, r record) {
	s.call = &call{name: r.get("call").text("the name of a kernel or an operation"), attributes: map[string]string{}}
	s.op, s.kernel, s.args = opCall, p.kernels[s.call.name], p.parseArguments(r.get("args"))
	if slices.ContainsFunc(s.args, func(a argument) bool { return a.format != "" }) {
		r.get("args").fail(`"image" goes only with "launch"`)
	}
	for _, f := range r.get("attributes").fields("attributes and their values, as in {n: 1024}") {
		s.call.attributes[f.name] = f.verbatim("an attribute's text, in quotes if it has brackets")
	}
}

func (p *parser) parseMatmul(s *step, n node) {
	r := n.record("a", "b", "out", "transpose_a", "transpose_b", "alpha", "beta", "reduced_precision")
	m := &product{
		transposeA: r.flag("transpose_a"), transposeB: r.flag("transpose_b"),
		alpha: r.factor("alpha", 1), beta: r.factor("beta", 0), reducedPrecision: r.flag("reduced_precision"),
	}
	result := core.Write
	if m.beta != 0 {
		result = core.ReadWrite
	}
	s.op, s.call = opCall, &call{name: "matmul", product: m}
	s.args = []argument{
		p.bufferArgument(r.get("a"), core.Read), p.bufferArgument(r.get("b"), core.Read), p.bufferArgument(r.get("out"), result),
	}
}

func (r record) factor(key string, otherwise float32) float32 {
	n := r.get(key)
	if !n.present() {
		return otherwise
	}
	value := n.float(32)
	if math.IsNaN(value) || math.IsInf(value, 0) {
		n.fail("expected a finite number, found %v", value)
	}
	return float32(value)
}

func (p *parser) parseFFT(s *step, n node) {
	r := n.record("in", "out", "inverse", "dims")
	t := &transform{dims: 1}
	if dims := r.get("dims"); dims.present() {
		t.dims = int(dims.whole(1, 3).Int64())
	}
	if inverse := r.get("inverse"); inverse.present() {
		t.inverse = new(inverse.boolean())
	}
	s.op, s.call = opCall, &call{name: "fft", transform: t}
	s.args = []argument{p.bufferArgument(r.get("in"), core.Read), p.bufferArgument(r.get("out"), core.Write)}
}
