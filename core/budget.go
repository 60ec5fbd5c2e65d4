package core

import (
	"sync/atomic"

	"github.com/gpuhost/gpuhost/internal/check"
)

// Budget is one ceiling on the memory of any allocations and pools, on any
// devices. An allocation is charged its size, rounded up to its owner's
// Granularity, and a pool its whole slabs. A charge ends when the memory is
// really released: after the last view, alias and use, and never if the driver refuses.
type Budget struct {
	limit int64
	used  atomic.Int64
}

// NewBudget returns a budget of limit bytes.
func NewBudget(limit int64) *Budget { return &Budget{limit: limit} }

// Limit returns the ceiling in bytes.
func (b *Budget) Limit() int64 { return b.limit }

// Used returns the bytes that are charged now.
func (b *Budget) Used() int64 { return b.used.Load() }

// Add charges n bytes that no allocation of this process carries, such as memory
// that it has taken over from another, even past the limit. A negative n ends such a charge.
func (b *Budget) Add(n int64) { b.used.Add(n) }

func (b *Budget) charge(n int64) error {
	for b != nil {
		used := b.used.Load()
		if used+n > b.limit {
			return check.Errorf(ErrOverBudget, "%d bytes are needed, and %d of the budget's %d are in use", n, used, b.limit)
		}
		if b.used.CompareAndSwap(used, used+n) {
			break
		}
	}
	return nil
}

func (b *Budget) refund(n int64) {
	if b != nil {
		b.used.Add(-n)
	}
}
