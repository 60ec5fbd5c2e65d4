package backend

import "github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"

const (
	deviceLocal  = vk.MemoryPropertyDeviceLocalBit
	hostVisible  = vk.MemoryPropertyHostVisibleBit
	hostCoherent = vk.MemoryPropertyHostCoherentBit
	hostCached   = vk.MemoryPropertyHostCachedBit

	anyType = ^uint32(0)
)

// memoryUse says how to choose a memory type.
type memoryUse struct {
	name   string
	need   uint32
	prefer []uint32 // the most important first
	avoid  uint32   // breaks ties
}

var (
	// Device memory that the host can see is often a small window.
	deviceUse = memoryUse{name: "device-local", need: deviceLocal, avoid: hostVisible}
	// The processor reads uncached memory very slowly.
	mappedUse   = memoryUse{name: "host-visible", need: hostVisible, prefer: []uint32{hostCached, hostCoherent}, avoid: deviceLocal}
	coherentUse = memoryUse{name: "host-coherent", need: hostVisible | hostCoherent, prefer: []uint32{hostCached}, avoid: deviceLocal}
	// foreignUse is for an import whose maker names no type of this device.
	foreignUse = memoryUse{name: "plain", prefer: []uint32{deviceLocal}, avoid: hostVisible}
)

func (u memoryUse) score(flags uint32) int {
	score := 0
	for _, flag := range u.prefer {
		if flags&flag != 0 {
			score++
		}
		score *= 2
	}
	if flags&u.avoid == 0 {
		score++
	}
	return score
}

type memoryTable struct {
	vk.PhysicalDeviceMemoryProperties
}

func (t *memoryTable) flags(index uint32) uint32 { return t.MemoryTypes[index].PropertyFlags }

// usable reports whether a type exists, is among the allowed bits and needs no special feature.
func (t *memoryTable) usable(index, allowed uint32) bool {
	return index < t.MemoryTypeCount && allowed>>index&1 != 0 &&
		t.flags(index)&^(deviceLocal|hostVisible|hostCoherent|hostCached) == 0
}

// choose returns the best of the allowed types.
func (t *memoryTable) choose(use memoryUse, allowed uint32) (index uint32, ok bool) {
	best := -1
	for i := range t.MemoryTypeCount {
		if flags := t.flags(i); t.usable(i, allowed) && flags&use.need == use.need && use.score(flags) > best {
			index, best = i, use.score(flags)
		}
	}
	return index, best >= 0
}

func (t *memoryTable) heapSize(index uint32) uint64 {
	return t.MemoryHeaps[t.MemoryTypes[index].HeapIndex].Size
}

func (t *memoryTable) largestHeap() (size uint64) {
	for _, heap := range t.MemoryHeaps[:t.MemoryHeapCount] {
		size = max(size, heap.Size)
	}
	return size
}

// deviceHeap returns the heap of device memory. Every device has one.
func (t *memoryTable) deviceHeap() uint32 {
	index, _ := t.choose(deviceUse, anyType)
	return t.MemoryTypes[index].HeapIndex
}
