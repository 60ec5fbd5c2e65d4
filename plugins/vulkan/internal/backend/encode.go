package backend

import (
	"errors"
	"slices"

	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
)

// maxTransfer keeps each copy and fill command well inside 32 bits.
const maxTransfer = 1 << 30

// encoder turns steps into command buffers. It lives on the heap and holds all
// that the driver is pointed at, so that encoding does not allocate.
type encoder struct {
	d       *device
	vk      *vk.Commands
	queries vk.QueryPool

	family      *family
	cb          vk.CommandBuffer
	bound       *kernel
	boundSpans  []span // what its descriptors name
	hazards     hazards
	descriptors *descriptorPools
	scope       scope // of the steps

	begin      vk.CommandBufferBeginInfo
	global     [1]vk.MemoryBarrier
	shared     []vk.BufferMemoryBarrier
	indexOf    map[*memory]int // in shared
	images     []vk.ImageMemoryBarrier
	seenImages map[*image]struct{}
	rows       []vk.BufferCopy
	views      []vk.DescriptorImageInfo
	region     [1]vk.BufferCopy
	buffers    []vk.DescriptorBufferInfo
	writes     []vk.WriteDescriptorSet
	setInfo    vk.DescriptorSetAllocateInfo
	set        [1]vk.DescriptorSet
}

func newEncoder(d *device) *encoder {
	return &encoder{d: d, vk: d.vk, indexOf: map[*memory]int{}, seenImages: map[*image]struct{}{}}
}

// encode fills cb with some steps of p, none of them a buffer itself. The buffer
// stands alone: it starts after all earlier work on its VkQueue, and leaves its
// results visible to the host and to other drivers.
func (e *encoder) encode(cb *commandBuffer, usage uint32, p *program, steps []step) error {
	e.cb, e.descriptors, e.family, e.bound, e.begin.Flags = cb.handle, &cb.descriptors, cb.pool.family, nil, usage
	if err := e.descriptors.reset(e.d); err != nil {
		return err
	}
	if err := check("vkBeginCommandBuffer", e.vk.BeginCommandBuffer(e.cb, &e.begin)); err != nil {
		return err
	}
	e.scope = scopeOf(steps)
	e.findShared(p, steps)
	e.acquire()
	e.hazards.reset()
	var err error
	for i := 0; i < len(steps) && err == nil; i++ {
		err = e.step(p, &steps[i])
	}
	e.release()
	// A buffer is ended after an error too, or it could not be begun again.
	return errors.Join(err, check("vkEndCommandBuffer", e.vk.EndCommandBuffer(e.cb)))
}

func (e *encoder) step(p *program, s *step) error {
	spans := p.spans[s.from:s.to]
	if e.hazards.next(spans, s.alone()) {
		e.barrier(e.scope, e.scope, nil)
	}
	switch s.kind {
	case copyStep:
		e.copy(spans[0], spans[1].memory, spans[1].start)
	case regionStep:
		e.copyRegion(spans[0], spans[1], &p.shapes[s.constants])
	case fillStep:
		e.fill(spans[0], s.value)
	case launchStep:
		return e.launch(s, spans, p.constants[s.constants:][:s.kernel.pushSize])
	case callStep:
		e.bound = nil
		return s.library.plan.Run(uintptr(e.cb), s.library.call)
	default:
		e.vk.CmdWriteTimestamp(e.cb, vk.PipelineStageBottomOfPipeBit, e.queries, s.query)
	}
	return nil
}

// findShared lists the hull of what the steps use of each memory that others may hold, and their images.
func (e *encoder) findShared(p *program, steps []step) {
	e.shared, e.images = e.shared[:0], e.images[:0]
	for i := range steps {
		for _, s := range p.spans[steps[i].from:steps[i].to] {
			if s.image != nil {
				e.noteImage(s.image)
			}
			if s.memory.origin == private {
				continue
			}
			at, seen := e.indexOf[s.memory]
			if !seen {
				at, e.indexOf[s.memory] = len(e.shared), len(e.shared)
				e.shared = append(e.shared, vk.BufferMemoryBarrier{Buffer: s.memory.buffer, Offset: s.start, SrcQueueFamilyIndex: s.memory.outsiders()})
			}
			b := &e.shared[at]
			start, end := min(b.Offset, s.start), max(b.Offset+b.Size, s.end)
			b.Offset, b.Size = start, end-start
		}
	}
	clear(e.indexOf)
	clear(e.seenImages)
}

// owner is our side of a transfer of ownership. Concurrent buffers name no family.
func (e *encoder) owner() uint32 {
	if e.d.transfer != nil {
		return vk.QueueFamilyIgnored
	}
	return e.family.index
}

func (e *encoder) acquire() {
	all := e.family.with(e.scope)
	for i := range e.shared {
		b := &e.shared[i]
		b.DstQueueFamilyIndex = e.owner()
		b.SrcAccessMask, b.DstAccessMask = 0, all.access
	}
	e.barrier(e.family.scope, all, e.shared)
	e.passImages(scope{stages: e.family.stages}, shaderScope)
}

func (e *encoder) release() {
	e.passImages(shaderScope, scope{stages: vk.PipelineStageBottomOfPipeBit})
	for i := range e.shared {
		b := &e.shared[i]
		b.SrcQueueFamilyIndex, b.DstQueueFamilyIndex = b.DstQueueFamilyIndex, b.SrcQueueFamilyIndex
		b.SrcAccessMask, b.DstAccessMask = e.family.writes, 0
	}
	e.barrier(e.family.scope, hostScope, nil)
	// A barrier that names the host may not transfer ownership.
	if len(e.shared) > 0 {
		e.vk.CmdPipelineBarrier(e.cb, e.family.stages, vk.PipelineStageBottomOfPipeBit, 0, nil, e.shared, nil)
	}
}

// barrier makes the earlier work of one scope, and its writes, come before the later work of another.
func (e *encoder) barrier(before, after scope, buffers []vk.BufferMemoryBarrier) {
	e.global[0].SrcAccessMask, e.global[0].DstAccessMask = before.writes, after.access
	e.vk.CmdPipelineBarrier(e.cb, before.stages, after.stages, 0, e.global[:], buffers, nil)
}

func (e *encoder) copy(dst span, src *memory, from uint64) {
	for at := dst.start; at < dst.end; at += maxTransfer {
		e.region[0] = vk.BufferCopy{SrcOffset: from + at - dst.start, DstOffset: at, Size: min(dst.end-at, maxTransfer)}
		e.vk.CmdCopyBuffer(e.cb, src.buffer, dst.memory.buffer, e.region[:])
	}
}

// makePatterns makes a buffer that holds each byte value four times.
func (d *device) makePatterns() (err error) {
	if d.patterns, err = d.allocate(4*256, coherentUse, 0); err != nil {
		return err
	}
	for i := range d.patterns.info.Bytes {
		d.patterns.info.Bytes[i] = byte(i / 4)
	}
	return nil
}

// fill has the driver fill whole words, and copies the bytes before and after them.
func (e *encoder) fill(dst span, value byte) {
	first := min(roundUp(dst.start, 4), dst.end)
	last := max(roundDown(dst.end, 4), first)
	e.copy(span{memory: dst.memory, start: dst.start, end: first}, e.d.patterns, 4*uint64(value))
	for at := first; at < last; at += maxTransfer {
		e.vk.CmdFillBuffer(e.cb, dst.memory.buffer, at, min(last-at, maxTransfer), uint32(value)*0x01010101)
	}
	e.copy(span{memory: dst.memory, start: last, end: dst.end}, e.d.patterns, 4*uint64(value))
}

func (e *encoder) launch(s *step, spans []span, constants []byte) error {
	k := s.kernel
	if e.bound != k {
		e.vk.CmdBindPipeline(e.cb, vk.PipelineBindPointCompute, k.pipeline)
	}
	named := spans[:len(k.bindings)]
	// Descriptors stay bound across pipelines whose layouts are alike.
	if e.bound == nil || !k.hasLayoutOf(e.bound) || !slices.Equal(named, e.boundSpans) {
		if err := e.bind(k, named); err != nil {
			return err
		}
	}
	e.bound, e.boundSpans = k, named
	if len(constants) > 0 {
		e.vk.CmdPushConstants(e.cb, k.layout, vk.ShaderStageComputeBit, 0, constants)
	}
	if s.indirect {
		blocks := spans[len(spans)-1]
		e.vk.CmdDispatchIndirect(e.cb, blocks.memory.buffer, blocks.start)
	} else {
		e.vk.CmdDispatch(e.cb, s.blocks.X, s.blocks.Y, s.blocks.Z)
	}
	return nil
}
