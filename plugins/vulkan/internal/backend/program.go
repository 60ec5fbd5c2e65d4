package backend

import (
	"slices"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// span is bytes of a VkBuffer that a step uses.
type span struct {
	memory     *memory
	start, end uint64
	write      bool
	// A binding may take the bytes as an image, with a sampler, or only a sampler.
	sampler driver.Sampler
	image   *image
}

func toSpan(r driver.Range, write bool) span {
	m := r.Memory.(*memory)
	start := m.base + uint64(r.Offset)
	return span{memory: m, start: start, end: start + uint64(r.Size), write: write}
}

// largeFill is worth a turn on the compute units. An H100's copy engines take 16 ms longer to fill a GiB.
const largeFill = 1 << 20

type stepKind uint8

const (
	copyStep   stepKind = iota // spans: destination, source
	regionStep                 // the same
	fillStep                   // spans: destination
	launchStep                 // spans: the bindings, what is reached by address, and the blocks if they are indirect
	callStep                   // spans: the buffers that a library is given
	stampStep
	// These two are command buffers already.
	replayStep
	encodedStep
)

// step is one command. Its spans and constants lie in its program.
type step struct {
	kind     stepKind
	value    byte
	from, to int // in spans

	kernel    *kernel
	blocks    driver.Dim
	indirect  bool
	constants int // or the index of a region's shape

	query    uint32
	library  libraryCall
	sequence *sequence
	encoded  *commandBuffer
}

// alone reports whether the step must overlap no other, as its spans do not say all that it depends on.
func (s *step) alone() bool {
	return s.kind == stampStep || s.kind == callStep || s.kind == launchStep && s.kernel.usesAddresses
}

// program is commands that have been accepted but not yet encoded. Which queue
// family they are encoded for is decided once all of them are known.
type program struct {
	steps     []step
	spans     []span
	constants []byte
	shapes    []driver.CopyShape

	launches, transfers, largeFills, stamps bool
}

func (p *program) reset() {
	*p = program{steps: p.steps[:0], spans: p.spans[:0], constants: p.constants[:0], shapes: p.shapes[:0]}
}

func (p *program) equal(q *program) bool {
	return slices.Equal(p.steps, q.steps) && slices.Equal(p.spans, q.spans) && slices.Equal(p.constants, q.constants) &&
		slices.Equal(p.shapes, q.shapes)
}

// set copies what equal compares.
func (p *program) set(q *program) {
	p.steps = append(p.steps[:0], q.steps...)
	p.spans = append(p.spans[:0], q.spans...)
	p.constants = append(p.constants[:0], q.constants...)
	p.shapes = append(p.shapes[:0], q.shapes...)
}

func (p *program) addTransfer(s step, spans ...span) {
	s.from, s.to = len(p.spans), len(p.spans)+len(spans)
	p.steps, p.spans, p.transfers = append(p.steps, s), append(p.spans, spans...), true
}

func (p *program) addCopy(dst, src driver.Range) {
	p.addTransfer(step{kind: copyStep}, toSpan(dst, true), toSpan(src, false))
}

func (p *program) addFill(dst driver.Range, value byte) {
	p.addTransfer(step{kind: fillStep, value: value}, toSpan(dst, true))
	p.largeFills = p.largeFills || dst.Size >= largeFill
}

func (p *program) addStamp(query uint32) {
	p.steps, p.stamps = append(p.steps, step{kind: stampStep, query: query}), true
}

func (p *program) addReplay(s *sequence) {
	p.steps = append(p.steps, step{kind: replayStep, sequence: s})
	p.launches, p.transfers = p.launches || s.launches, true
}

// addEncoded adds a buffer of the compute family, which the submission then holds.
func (p *program) addEncoded(cb *commandBuffer) {
	p.steps, p.launches = append(p.steps, step{kind: encodedStep, encoded: cb}), true
}
