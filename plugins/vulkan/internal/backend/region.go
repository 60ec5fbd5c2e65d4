package backend

import (
	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// maxRegions is how many rows one vkCmdCopyBuffer gets. The validation layer compares each pair of them.
const maxRegions = 128

func (q *queue) CopyRegion(dst, src driver.Range, shape *driver.CopyShape) error {
	return q.accept(func() { q.next.addRegion(dst, src, shape) })
}

func (p *program) addRegion(dst, src driver.Range, shape *driver.CopyShape) {
	p.addTransfer(step{kind: regionStep, constants: len(p.shapes)}, toSpan(dst, true), toSpan(src, false))
	p.shapes = append(p.shapes, *shape)
}

// copyRegion gives the driver the rows as the regions of one copy, which is all that Vulkan has between buffers.
func (e *encoder) copyRegion(dst, src span, shape *driver.CopyShape) {
	flush := func() {
		e.vk.CmdCopyBuffer(e.cb, src.memory.buffer, dst.memory.buffer, e.rows)
		e.rows = e.rows[:0]
	}
	for i := range shape.Height * shape.Depth {
		to, from := shape.Row(i)
		for x := int64(0); x < shape.Width; x += maxTransfer {
			if len(e.rows) == maxRegions {
				flush()
			}
			e.rows = append(e.rows, vk.BufferCopy{
				SrcOffset: src.start + uint64(from+x), DstOffset: dst.start + uint64(to+x), Size: uint64(min(shape.Width-x, maxTransfer)),
			})
		}
	}
	flush()
}
