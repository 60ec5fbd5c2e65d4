package conformance

import (
	"fmt"
	"slices"

	"github.com/gpuhost/gpuhost/core"
)

func regionCases() []testCase {
	return slices.Concat(
		eachKind("region/shapes", "A copy of a region moves exactly its rows, at any offsets and pitches.", regionShapes),
		[]testCase{
			{"region/one-allocation", "The two sides of a region's copy may interleave, but not overlap.", regionWithin},
			{"region/between-devices", "A region is copied to and from another plugin's buffer, on a stream of either.", regionBetweenDevices},
			{"region/order", "A region's copy keeps its place in a stream, and its rows are ordered between streams.", regionOrder},
			{"region/sequence", "A sequence replays copies of regions.", regionSequence},
			{"region/bad-input", "A region that does not fit its buffer or its pitches is refused by name.", badRegions},
		},
	)
}

// side is a core.Region without its buffer, and with both pitches.
type side struct{ offset, pitch, slicePitch int64 }

func (s side) of(b core.Buffer) core.Region {
	return core.Region{Buffer: b, Offset: s.offset, Pitch: s.pitch, SlicePitch: s.slicePitch}
}

// regionCopy is a copy, with a Depth of at least 1.
type regionCopy struct {
	dst, src side
	size     core.Extent
}

func (r regionCopy) String() string {
	return fmt.Sprintf("%+v from %+v to %+v", r.size, r.src, r.dst)
}

// apply is the reference.
func (r regionCopy) apply(dst, src []byte) {
	for z := range r.size.Depth {
		for y := range r.size.Height {
			copy(dst[r.dst.offset+z*r.dst.slicePitch+y*r.dst.pitch:][:r.size.Width], src[r.src.offset+z*r.src.slicePitch+y*r.src.pitch:])
		}
	}
}

func (c *check) copyRegion(s core.Stream, r regionCopy, dst, src core.Buffer) {
	succeed(s.CopyRegion(c.ctx, r.dst.of(dst), r.src.of(src), r.size))
}

func extent(width, height, depth int64) core.Extent {
	return core.Extent{Width: width, Height: height, Depth: depth}
}

// regionSize holds each of awkwardRegions.
const regionSize = 2*mib + 64*kib

var awkwardRegions = []regionCopy{
	{side{0, 512, 0}, side{256, 1024, 0}, extent(256, 9, 1)},
	{side{3, 11, 0}, side{6, 7, 0}, extent(5, 13, 1)},
	{side{1, 2, 0}, side{0, 3, 0}, extent(1, 4500, 1)},            // a column, of more rows than one call may take
	{side{9, 101, 0}, side{2, 333, 0}, extent(101, 17, 1)},        // packed on one side
	{side{5, 40, 400}, side{7, 64, 512}, extent(33, 6, 4)},        // slices that are whole rows apart
	{side{5, 40, 247}, side{7, 64, 355}, extent(33, 6, 4)},        // and slices that are not
	{side{1, 16, 100}, side{2, 16, 64}, extent(16, 4, 5)},         // rows that touch
	{side{1, 16, 64}, side{2, 16, 64}, extent(16, 4, 5)},          // slices that touch too
	{side{8, 90, 300}, side{0, 70, 71}, extent(70, 1, 6)},         // slices of one row
	{side{4, 2*mib + 1, 0}, side{0, 50, 0}, extent(50, 2, 1)},     // a pitch above the limit of some devices
	{side{64, 8192, 0}, side{128, 7680, 0}, extent(7680, 250, 1)}, // enough for several cores
}

func regionShapes(c *check, to core.MemoryKind) {
	need(c.caps.Regions, "Regions")
	dst, want := c.filled(to, regionSize)
	for _, from := range c.kinds() {
		src, data := c.filled(from, regionSize)
		for _, r := range awkwardRegions {
			c.copyRegion(c.stream(c.dev), r, dst, src)
			r.apply(want, data)
			same(c.read(dst), want, "after a copy of %v in %s memory", r, from)
		}
		same(c.read(src), data, "the source, in %s memory", from)
	}
}

func regionWithin(c *check) {
	need(c.caps.Regions, "Regions")
	b, want := c.filled(core.DeviceMemory, 4*kib)
	leftToRight := regionCopy{side{51, 100, 0}, side{1, 100, 0}, extent(50, 30, 1)}
	oddToEven := regionCopy{side{0, 200, 0}, side{100, 200, 0}, extent(100, 20, 1)}
	for _, r := range []regionCopy{leftToRight, oddToEven} {
		c.copyRegion(c.stream(c.dev), r, b, b)
		r.apply(want, want)
		same(c.read(b), want, "after a copy of %v", r)
	}
	// Only the last row of one side meets the other.
	err := c.stream(c.dev).CopyRegion(c.ctx, side{0, 100, 0}.of(b), side{19, 99, 0}.of(b), extent(10, 11, 1))
	refusedNaming(err, core.ErrInvalid, "a copy between rows that overlap", "overlap")
}

func regionBetweenDevices(c *check) {
	need(c.caps.Regions, "Regions")
	here, there := c.alloc(core.DeviceMemory, 8*kib), c.allocOn(c.peer, 8*kib, core.AllocOptions{Kind: core.DeviceMemory})
	r := regionCopy{side{5, 40, 247}, side{7, 64, 512}, extent(33, 6, 4)}
	for _, s := range []core.Stream{c.stream(c.dev), c.stream(c.peer)} {
		for _, move := range []struct{ dst, src core.Buffer }{{here, there}, {there, here}} {
			want, data, before := c.random(8*kib), c.random(8*kib), c.rt.Stats().CopiedBetweenDevices
			c.write(move.dst, want)
			c.write(move.src, data)
			c.copyRegion(s, r, move.dst, move.src)
			r.apply(want, data)
			same(c.read(move.dst), want, "copied to %s on a stream of %s", move.dst.Device().ID(), s.Device().ID())
			counted := c.rt.Stats().CopiedBetweenDevices - before
			expect(counted == 33*6*4, "%d bytes count as copied, for %v", counted, r)
		}
	}
}

func regionOrder(c *check) {
	need(c.caps.Regions, "Regions")
	const size = 4 * kib
	rows, gaps := side{0, 64, 0}, side{40, 64, 0}
	writer, reader, bystander := c.newStream(c.dev), c.newStream(c.dev), c.newStream(c.dev)
	src, _ := c.filled(core.DeviceMemory, size)
	b, want := c.filled(core.DeviceMemory, size)
	result, between := c.alloc(core.DeviceMemory, size), c.alloc(core.DeviceMemory, size)

	g := c.hold(writer)
	write := regionCopy{rows, rows, extent(40, 60, 1)}
	succeed(writer.Fill(c.ctx, src, 1))
	c.copyRegion(writer, write, b, src)
	succeed(writer.Fill(c.ctx, src, 2))
	write.apply(want, repeated(1, size))

	aside, wantBetween := regionCopy{gaps, gaps, extent(24, 60, 1)}, make([]byte, size)
	c.copyRegion(bystander, aside, between, b)
	aside.apply(wantBetween, want)
	same(c.read(between), wantBetween, "the bytes between the rows of a copy that is held back")

	succeed(reader.Copy(c.ctx, result, b))
	c.held(reader, "a read of the rows")
	succeed(g.open())
	same(c.read(result), want, "what another stream read")
}

func regionSequence(c *check) {
	need(c.caps.Regions, "Regions")
	src, dst := c.alloc(core.DeviceMemory, regionSize), c.alloc(core.DeviceMemory, regionSize)
	for _, copies := range [][]regionCopy{awkwardRegions[:2], awkwardRegions[3:]} {
		steps := []core.Step{core.FillStep(dst, 7)}
		for _, r := range copies {
			steps = append(steps, core.CopyRegionStep(r.dst.of(dst), r.src.of(src), r.size))
		}
		seq := keep(c, must(c.dev.NewSequence(c.ctx, steps...)))
		expect(seq.Native() || len(copies) > 2 || !c.caps.Sequences || !c.caps.NativeRegions, "plain regions are replayed command by command")
		for range 2 {
			data, want := c.random(regionSize), repeated(7, regionSize)
			c.write(src, data)
			succeed(c.stream(c.dev).Replay(c.ctx, seq))
			for _, r := range copies {
				r.apply(want, data)
			}
			same(c.read(dst), want, "after a replay of %d regions", len(copies))
		}
	}
}

func badRegions(c *check) {
	need(c.caps.Regions, "Regions")
	dst, want := c.filled(core.DeviceMemory, 1000)
	src, _ := c.filled(core.DeviceMemory, 1000)
	for word, r := range map[string]regionCopy{
		"the destination: invalid argument: 910 bytes at offset 91": {side{91, 100, 0}, side{}, extent(10, 10, 1)},
		"the source: invalid argument: 100 bytes at offset -1":      {side{}, side{offset: -1}, extent(10, 10, 1)},
		"pitch 9 is less":        {side{0, 9, 0}, side{}, extent(10, 10, 1)},
		"pitch -100 is less":     {side{}, side{900, -100, 0}, extent(10, 10, 1)},
		"slice pitch 29 is less": {side{0, 20, 29}, side{}, extent(10, 2, 2)},
		"0 rows":                 {side{}, side{}, extent(10, 0, 1)},
		"-1 slices":              {side{}, side{}, extent(10, 1, -1)},
		"above the limit":        {side{0, 1 << 62, 0}, side{}, extent(10, 5, 1)},
	} {
		refusedNaming(c.stream(c.dev).CopyRegion(c.ctx, r.dst.of(dst), r.src.of(src), r.size), core.ErrInvalid, "a copy of "+r.String(), word)
		step := core.CopyRegionStep(r.dst.of(dst), r.src.of(src), r.size)
		refusedNaming(errorOf(c.dev.NewSequence(c.ctx, step)), core.ErrInvalid, "a step of "+r.String(), word)
	}
	succeed(c.stream(c.dev).Sync(c.ctx))
	same(c.read(dst), want, "after copies that were refused")
}

// killRegion is among the fault cases.
func killRegion(c *check) {
	need(c.caps.Regions, "Regions")
	target, want := c.sturdy(faultSize)
	src, data := c.sturdy(faultSize)
	result, wantResult := c.sturdy(faultSize)
	rows, gaps := side{10, 100, 0}, side{70, 100, 0}
	r := regionCopy{rows, rows, extent(60, 100, 1)}
	doomed := c.newStream(c.dev)
	g := c.hold(doomed)
	c.copyRegion(doomed, r, target, src)
	c.kill(c.dev)
	refused(doomed.Sync(c.ctx), core.ErrDeviceLost, "waiting for the dead plugin's copy")
	succeed(g.open())

	s, gap := c.stream(c.dev), make([]byte, 40)
	for _, at := range []int64{10, 69, 5010, 9969} {
		refused(target.Read(c.ctx, at, gap[:1]), core.ErrTainted, fmt.Sprintf("reading byte %d, which is in a row", at))
	}
	succeed(target.Read(c.ctx, 5070, gap))
	same(gap, want[5070:5110], "the bytes between two tainted rows")
	between := regionCopy{gaps, gaps, extent(40, 100, 1)}
	c.copyRegion(s, between, result, target)
	between.apply(wantResult, want)
	same(c.read(result), wantResult, "a copy of all that is between the tainted rows")
	refused(s.CopyRegion(c.ctx, gaps.of(result), gaps.of(target), extent(41, 100, 1)), core.ErrTainted, "a copy that is one byte wider")

	c.copyRegion(s, between, target, src)
	between.apply(want, data)
	succeed(s.Sync(c.ctx))
	refused(target.Read(c.ctx, 5010, gap[:1]), core.ErrTainted, "reading a tainted row between those of a good copy")
	c.copyRegion(s, r, target, src)
	r.apply(want, data)
	same(c.read(target), want, "after the tainted rows were overwritten")
}
