package backend

import (
	"testing"

	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
)

func TestMemoryTypes(t *testing.T) {
	const special = 0x40
	var table memoryTable
	for i, flags := range []uint32{
		0, deviceLocal | hostVisible | hostCoherent, deviceLocal | special, deviceLocal,
		hostVisible | hostCoherent, hostVisible | hostCached, hostVisible | hostCoherent | hostCached,
	} {
		table.MemoryTypes[i].PropertyFlags = flags
		table.MemoryTypeCount++
	}
	for _, c := range []struct {
		use     memoryUse
		allowed uint32
		want    int
	}{
		{deviceUse, anyType, 3}, {deviceUse, 0b111, 1}, {deviceUse, 0b101, -1},
		{mappedUse, anyType, 6}, {mappedUse, 0b111111, 5}, {mappedUse, 0b11111, 4},
		{coherentUse, anyType, 6}, {coherentUse, 0b111111, 4}, {coherentUse, 0b100000, -1},
		{foreignUse, anyType, 3}, {foreignUse, 0b10001, 0},
	} {
		index, found := table.choose(c.use, c.allowed)
		if found != (c.want >= 0) || found && int(index) != c.want {
			t.Errorf("%s among %#b: got %d, %v; want %d", c.use.name, c.allowed, index, found, c.want)
		}
	}
}

func TestFamilies(t *testing.T) {
	const (
		transfer = vk.QueueTransferBit | vk.QueueSparseBindingBit
		compute  = transfer | vk.QueueComputeBit
		graphics = compute | vk.QueueGraphicsBit
		video    = transfer | 0x20
	)
	for _, c := range []struct {
		flags             []uint32
		compute, transfer int
	}{
		{[]uint32{graphics}, 0, -1},
		{[]uint32{graphics, video, transfer, compute}, 3, 2},
		{[]uint32{graphics, compute, video}, 1, -1},
		{[]uint32{transfer}, -1, 0},
	} {
		var all []vk.QueueFamilyProperties
		for _, flags := range c.flags {
			all = append(all, vk.QueueFamilyProperties{QueueFlags: flags})
		}
		if x, y := computeFamily(all), transferFamily(all); x != c.compute || y != c.transfer {
			t.Errorf("%#x: got families %d and %d, want %d and %d", c.flags, x, y, c.compute, c.transfer)
		}
	}
}

func TestOnlyNeededBarriers(t *testing.T) {
	own, other, secret := &memory{origin: exported}, &memory{origin: exported}, &memory{}
	foreign, pages, morePages := &memory{origin: imported}, &memory{origin: registered}, &memory{origin: registered}
	read := func(m *memory, start uint64) span { return span{memory: m, start: start, end: start + 8, write: false} }
	write := func(m *memory, start uint64) span { return span{memory: m, start: start, end: start + 8, write: true} }
	for name, c := range map[string]struct {
		first, second span
		want          bool
	}{
		"read after write":      {write(own, 0), read(own, 7), true},
		"write after read":      {read(own, 7), write(own, 0), true},
		"write after write":     {write(own, 0), write(own, 0), true},
		"two reads":             {read(own, 0), read(own, 0), false},
		"neighbours":            {write(own, 0), write(own, 8), false},
		"two allocations":       {write(own, 0), write(other, 0), false},
		"an import of our own":  {write(own, 0), read(foreign, 64), true},
		"an import and private": {write(secret, 0), read(foreign, 0), false},
		"two registrations":     {write(pages, 0), read(morePages, 64), true},
		"pages and our own":     {write(pages, 0), read(own, 0), false},
	} {
		var h hazards
		if h.next([]span{c.first}, false) || h.next([]span{c.second}, false) != c.want {
			t.Errorf("%s: want a barrier: %v", name, c.want)
		}
	}
	var h hazards
	for i, c := range []struct{ alone, want bool }{{false, false}, {true, true}, {false, true}, {false, false}} {
		if got := h.next(nil, c.alone); got != c.want {
			t.Errorf("step %d round a lone one: barrier %v, want %v", i, got, c.want)
		}
	}
}

func TestClock(t *testing.T) {
	for _, c := range []struct {
		bits     uint32
		period   float64
		from, to uint64
		want     int64
	}{
		{64, 1, 1<<61 + 1, 1<<61 + 4, 3},
		{64, 1, 100, 40, -60},
		{36, 52.5, 1<<36 - 1, 3, 210},
	} {
		clock := clock{bits: c.bits, period: c.period}
		start := clock.nanoseconds(c.from)
		if got := clock.nanoseconds(c.to) - start; got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
