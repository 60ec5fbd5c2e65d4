package integration

import (
	"slices"

	"github.com/gpuhost/gpuhost/core"
)

// pitchedCopy is a copy of a region on a burst's device. The model takes it for a copy of each row.
type pitchedCopy struct {
	dst, src core.Region
	size     core.Extent
	rows     []command
}

// randomPitched reports false if what it draws does not fit, or has rows that overlap.
func (b *burst) randomPitched(in []*memory) (c pitchedCopy, ok bool) {
	height, depth := 1+b.rand.IntN(6), 1+b.rand.IntN(3)
	width := 1 + b.rand.IntN(1+len(pick(b.rand, in).cells)/(3*height*depth))
	side := func() (core.Region, []region) {
		pitch := width + b.rand.IntN(2*width)
		slicePitch := height*pitch + b.rand.IntN(2)*b.rand.IntN(pitch)
		hull, fits := b.place(in, (depth-1)*slicePitch+(height-1)*pitch+width, 1)
		if !fits {
			return core.Region{}, nil
		}
		var rows []region
		for i := range height * depth {
			lo := hull.lo + i/height*slicePitch + i%height*pitch
			rows = append(rows, region{hull.memory, lo, lo + width})
		}
		return core.Region{Buffer: hull.aliases[b.lane.member], Offset: int64(hull.lo), Pitch: int64(pitch), SlicePitch: int64(slicePitch)}, rows
	}
	var to, from []region
	c.dst, to = side()
	c.src, from = side()
	if to == nil || from == nil {
		return c, false
	}
	for i, row := range to {
		if slices.ContainsFunc(from, row.overlaps) {
			return c, false
		}
		c.rows = append(c.rows, command{op: opCopy, dst: row, src: from[i : i+1]})
	}
	c.size = core.Extent{Width: int64(width), Height: int64(height), Depth: int64(depth)}
	return c, true
}

func (b *burst) copyPitched(in []*memory) {
	if c, ok := b.randomPitched(in); ok {
		_ = b.submit(c.rows, func() error { return b.lane.stream.CopyRegion(b.hasty(), c.dst, c.src, c.size) })
	}
}
