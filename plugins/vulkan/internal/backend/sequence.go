package backend

import (
	"errors"
	"fmt"

	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// sequence is a reusable command buffer for each family that can run it.
type sequence struct {
	pools    commandPools
	buffers  map[*family]vk.CommandBuffer
	launches bool
}

func (d *device) Record(commands []driver.Command) (driver.Sequence, error) {
	p, err := toProgram(commands)
	if err != nil {
		return nil, err
	}
	s := &sequence{pools: d.newCommandPools(), buffers: map[*family]vk.CommandBuffer{}, launches: p.launches}
	e := newEncoder(d)
	for f, pool := range s.pools {
		if f == d.transfer && p.launches {
			continue
		}
		cb, err := pool.get()
		if err == nil {
			err = e.encode(cb, vk.CommandBufferUsageSimultaneousUseBit, p, p.steps)
		}
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
		s.buffers[f] = cb.handle
	}
	return s, nil
}

func toProgram(commands []driver.Command) (*program, error) {
	p := new(program)
	for i := range commands {
		switch c := &commands[i]; c.Op {
		case driver.OpCopy:
			p.addCopy(c.Dst, c.Src)
		case driver.OpCopyRegion:
			p.addRegion(c.Dst, c.Src, c.Shape)
		case driver.OpFill:
			p.addFill(c.Dst, c.Value)
		case driver.OpLaunch:
			if err := p.addLaunch(&c.Launch); err != nil {
				return nil, fmt.Errorf("step %d: %w", i, err)
			}
		case driver.OpCall:
			if err := c.Call.Operation.(recordable).record(p, c.Call); err != nil {
				return nil, fmt.Errorf("step %d: %w", i, err)
			}
		default:
			return nil, fmt.Errorf("%w: step %d has operation %d", driver.ErrUnsupported, i, c.Op)
		}
	}
	return p, nil
}

func (s *sequence) Close() error {
	s.pools.destroy()
	return nil
}
