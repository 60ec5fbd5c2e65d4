package conformance

import (
	"bytes"
	"math"
	"slices"

	"github.com/gpuhost/gpuhost/core"
)

func memoryCases() []testCase {
	return slices.Concat(
		eachKind("memory/round-trip", "Bytes written at any offset of a buffer are read back, and no others change.", roundTrip),
		eachKind("memory/zeroed", "A new allocation reads as zeros, also where an earlier one was dirty.", zeroed),
		[]testCase{
			{"memory/distinct", "Live allocations do not overlap.", distinct},
			{"memory/views", "A view is the same bytes as its range of the parent, and outlives it.", views},
			{"memory/large", "Transfers much larger than the staging buffers arrive whole.", largeTransfer},
			{"memory/addresses", "Device addresses are not 0, follow views, and keep allocations apart.", addresses},
			{"memory/too-large", "An allocation that cannot fit gives ErrOutOfMemory and changes nothing.", tooLarge},
			{"memory/misuse", "A bad range, size or object is refused, and the stream stays usable.", misuse},
		},
	)
}

func roundTrip(c *check, kind core.MemoryKind) {
	for _, size := range []int64{1, 7, 4*kib + 1, max(c.caps.Granularity, 64*kib) + 3} {
		b, want := c.filled(kind, size)
		info := b.Info()
		expect(b.Size() == size && info.Kind == kind, "asked for %d bytes of %s memory, got %d of %s", size, kind, b.Size(), info.Kind)
		same(c.read(b), want, "a buffer of %d bytes", size)

		offset, part := size/2, c.random((size+2)/3)
		succeed(b.Write(c.ctx, offset, part))
		copy(want[offset:], part)
		same(c.read(b), want, "after a write of %d bytes at offset %d", len(part), offset)
		tail := make([]byte, size-size/3)
		succeed(b.Read(c.ctx, size/3, tail))
		same(tail, want[size/3:], "a read at offset %d", size/3)
	}
}

func zeroed(c *check, kind core.MemoryKind) {
	opts := core.AllocOptions{Kind: kind, Budget: core.NewBudget(math.MaxInt64)}
	for _, size := range []int64{100, 100, 100, 300 * kib, 300 * kib, 300 * kib} {
		b := c.allocOn(c.dev, size, opts)
		same(c.read(b), make([]byte, size), "a new buffer, read by the host")
		same(c.deviceRead(b), make([]byte, size), "a new buffer, read by the device")
		c.deviceWrite(b, repeated(0xa5, size))
		succeed(b.Close())
		c.released(opts.Budget)
	}
}

// released waits until all that was charged to a budget is really freed.
func (c *check) released(budget *core.Budget) {
	c.await("closed memory is released", func() bool { return budget.Used() == 0 })
}

func distinct(c *check) {
	var buffers []core.Buffer
	var want [][]byte
	for i := range int64(8) {
		for _, kind := range c.kinds() {
			b, data := c.filled(kind, 1+i*5000)
			buffers, want = append(buffers, b), append(want, data)
		}
	}
	for i, b := range buffers {
		same(c.read(b), want[i], "buffer %d, of %s memory", i, b.Info().Kind)
	}
}

func views(c *check) {
	parent, want := c.filled(core.DeviceMemory, 10000)
	outer := c.view(parent, 1001, 5000)
	inner := c.view(outer, 30, 77)
	same(c.deviceRead(outer), want[1001:6001], "a view at offset 1001")

	copy(want[1031:], c.random(77))
	c.deviceWrite(inner, want[1031:1108])
	same(c.read(parent), want, "the parent, after a write to a view of a view")

	succeed(parent.Close())
	succeed(outer.Close())
	same(c.deviceRead(inner), want[1031:1108], "a view whose parent is closed")
}

func largeTransfer(c *check) {
	const size = 40*mib + 13
	b, want := c.filled(core.DeviceMemory, size)
	same(c.read(b), want, "after Write")

	shifted := c.view(b, 5, size-5)
	succeed(shifted.WriteFrom(c.ctx, bytes.NewReader(want)))
	same(c.read(shifted), want[:size-5], "after WriteFrom at offset 5")
}

func addresses(c *check) {
	const size = 64 * kib
	if !c.caps.Addresses {
		refused(errorOf(c.alloc(core.DeviceMemory, size).Address(c.ctx)), core.ErrUnsupported, "asking for an address")
	}
	need(c.caps.Addresses, "Addresses")
	var seen []uint64
	for _, kind := range slices.Repeat(c.kinds(), 2) {
		b := c.alloc(kind, size)
		address := must(b.Address(c.ctx))
		expect(address != 0, "%s memory has the address 0", kind)
		inner := must(c.view(b, 100, 1).Address(c.ctx))
		expect(inner == address+100, "a view at offset 100 of %#x has the address %#x", address, inner)
		for _, other := range seen {
			expect(max(address, other)-min(address, other) >= size, "buffers of %d bytes lie at %#x and %#x", size, address, other)
		}
		seen = append(seen, address)
	}
}

func tooLarge(c *check) {
	b, want := c.filled(core.DeviceMemory, 100)
	for _, kind := range []core.MemoryKind{core.DeviceMemory, core.MappedMemory} {
		// No machine has this much address space, so not even a sparse allocation succeeds.
		huge, err := c.dev.Alloc(c.ctx, 1<<48, core.AllocOptions{Kind: kind})
		if err == nil {
			keep(c, huge)
		}
		refused(err, core.ErrOutOfMemory, "allocating 256 TiB of "+string(kind)+" memory")
	}
	same(c.deviceRead(b), want, "an older buffer")
}

func misuse(c *check) {
	s := c.stream(c.dev)
	b, want := c.filled(core.DeviceMemory, 100)
	foreign := c.allocOn(c.peer, 100, core.AllocOptions{})
	for what, err := range map[string]error{
		"allocating 0 bytes":                errorOf(c.dev.Alloc(c.ctx, 0, core.AllocOptions{})),
		"a view past the end":               errorOf(b.View(90, 11)),
		"a view whose end overflows":        errorOf(b.View(2, math.MaxInt64)),
		"a write past the end":              b.Write(c.ctx, 99, []byte{1, 2}),
		"a read at a negative offset":       b.Read(c.ctx, -1, make([]byte, 1)),
		"a copy between unequal sizes":      s.Copy(c.ctx, b, c.alloc(core.DeviceMemory, 99)),
		"a copy between overlapping views":  s.Copy(c.ctx, c.view(b, 0, 50), c.view(b, 49, 50)),
		"a fill of another device's buffer": s.Fill(c.ctx, foreign, 1),
	} {
		refused(err, core.ErrInvalid, what)
	}
	closed := c.view(b, 0, 10)
	succeed(closed.Close())
	refused(s.Fill(c.ctx, closed, 1), core.ErrClosed, "a fill of a closed view")
	same(c.deviceRead(b), want, "the buffer afterwards")
}
