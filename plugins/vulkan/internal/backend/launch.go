package backend

import (
	"encoding/binary"
	"fmt"

	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/spirv"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// addLaunch leaves the program as it was after an error.
func (p *program) addLaunch(l *driver.Launch) error {
	k := l.Kernel.(*kernel)
	s := step{kind: launchStep, kernel: k, blocks: l.Grid.Blocks, from: len(p.spans), constants: len(p.constants)}
	err := p.addBound(k, l.Args)
	if err == nil {
		s.indirect, err = p.addUnbound(l.Args)
	}
	if err != nil {
		p.spans = p.spans[:s.from]
		return err
	}
	s.to = len(p.spans)
	p.constants = append(p.constants, make([]byte, k.pushSize)...)
	k.pack(p.constants[s.constants:], l)
	p.steps, p.launches = append(p.steps, s), true
	return nil
}

func (p *program) addBound(k *kernel, args []driver.Arg) error {
	bindings := k.bindings
	for i := range args {
		switch a := &args[i]; a.Type {
		case driver.ArgNone:
			p.spans, bindings = append(p.spans, k.d.absent), bindings[1:]
		case driver.ArgImage, driver.ArgSampler:
			p.spans, bindings = append(p.spans, k.d.imageSpan(a)), bindings[1:]
		case driver.ArgBuffer:
			s, err := k.d.boundSpan(&bindings[0], a)
			if err != nil {
				return err
			}
			p.spans, bindings = append(p.spans, s), bindings[1:]
		default:
		}
	}
	return nil
}

// boundSpan checks what the SDK cannot: the offset at which an import begins,
// and the stricter limits of uniform buffers.
func (d *device) boundSpan(b *spirv.Binding, a *driver.Arg) (span, error) {
	limits := &d.properties.Limits
	alignment, limit := limits.MinStorageBufferOffsetAlignment, uint64(limits.MaxStorageBufferRange)
	if b.Uniform {
		alignment, limit = limits.MinUniformBufferOffsetAlignment, uint64(limits.MaxUniformBufferRange)
	}
	s := toSpan(a.Range, a.Access&driver.Write != 0)
	size := s.end - s.start
	if s.start&(alignment-1) != 0 || size > limit {
		return s, fmt.Errorf("%w: binding %d of set %d gets %d bytes at offset %d of an allocation; it takes up to %d at a multiple of %d",
			driver.ErrInvalid, b.Number, b.Set, size, s.start, limit, alignment)
	}
	// Robust access makes a word that is partly outside the range read as 0.
	if size%4 != 0 && !b.Counted && (b.ReadOnly || !s.write || a.Padded) {
		s.end = min(s.start+min(roundUp(size, 4), limit), s.memory.bufferSize)
	}
	return s, nil
}

// addUnbound adds what is reached by address, and last the numbers of blocks if a buffer holds them.
func (p *program) addUnbound(args []driver.Arg) (indirect bool, err error) {
	var blocks *driver.Arg
	for i := range args {
		switch a := &args[i]; a.Type {
		case driver.ArgUnbound:
			p.spans = append(p.spans, toSpan(a.Range, a.Access&driver.Write != 0))
		case driver.ArgBlocks:
			blocks = a
		default:
		}
	}
	if blocks == nil {
		return false, nil
	}
	s := toSpan(blocks.Range, false)
	if s.start%4 != 0 {
		return false, fmt.Errorf("%w: the numbers of blocks lie at offset %d of an allocation, which is no multiple of 4", driver.ErrInvalid, s.start)
	}
	p.spans = append(p.spans, s)
	return true, nil
}

// pack puts the scalar arguments where the push constants lie.
func (k *kernel) pack(constants []byte, l *driver.Launch) {
	scalars := k.scalars
	var word [8]byte
	for i := range l.Args {
		switch a := &l.Args[i]; a.Type {
		case driver.ArgBuffer, driver.ArgNone, driver.ArgUnbound, driver.ArgBlocks, driver.ArgImage, driver.ArgSampler:
		case driver.ArgBytes:
			copy(constants, l.Bytes(a))
		default:
			binary.LittleEndian.PutUint64(word[:], a.Bits)
			copy(constants[scalars[0].Offset:], word[:scalars[0].Size])
			scalars = scalars[1:]
		}
	}
}
