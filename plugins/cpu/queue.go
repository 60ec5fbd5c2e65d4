package cpu

import (
	"fmt"
	"runtime/debug"
	"sync/atomic"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

const (
	// byteGrain is the least that is worth another core's time in a copy or fill.
	byteGrain = 1 << 20
	// fillPattern is how much of a fill is copied at a time: it stays in the cache.
	fillPattern = 16 << 10
)

// queue finishes each command before it returns.
type queue struct {
	call call // reused by every launch
}

func (*queue) Blocks() bool { return true }

func (q *queue) Copy(dst, src driver.Range) error {
	to, from := bytesOf(dst), bytesOf(src)
	return overBytes(dst.Size, byteGrain, func(start, end int64) { copy(to[start:end], from[start:end]) })
}

func (q *queue) CopyRegion(dst, src driver.Range, shape *driver.CopyShape) error {
	to, from := bytesOf(dst), bytesOf(src)
	return overBytes(shape.Height*shape.Depth, max(byteGrain/shape.Width, 1), func(start, end int64) {
		for i := start; i < end; i++ {
			toRow, fromRow := shape.Row(i)
			copy(to[toRow:][:shape.Width], from[fromRow:])
		}
	})
}

func (q *queue) Fill(dst driver.Range, value byte) error {
	to := bytesOf(dst)
	return overBytes(dst.Size, byteGrain, func(start, end int64) { fill(to[start:end], value) })
}

func (q *queue) Launch(launches []driver.Launch) (int, error) {
	for i := range launches {
		l := &launches[i]
		q.call.prepare(l)
		size := l.Grid.Blocks
		if blocks := int64(size.X) * int64(size.Y) * int64(size.Z); blocks == 1 {
			q.call.runOnlyBlock()
		} else {
			onAllCores(blocks, 1, q.call.run)
		}
	}
	return len(launches), nil
}

func (q *queue) Close() error { return nil }

func fill(p []byte, value byte) {
	if value == 0 {
		clear(p)
		return
	}
	p[0] = value
	for done := 1; done < len(p); {
		done += copy(p[done:], p[:min(done, fillPattern)])
	}
}

// overBytes is onAllCores for work on memory, and reports a mapping that has lost its
// pages: the owner of a registered file can truncate it at any time.
func overBytes(n, grain int64, work func(start, end int64)) error {
	var faulted atomic.Bool
	onAllCores(n, grain, func(start, end int64) {
		defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
		defer func() {
			switch cause := recover().(type) {
			case nil:
			case interface{ Addr() uintptr }:
				faulted.Store(true)
			default:
				panic(cause)
			}
		}()
		work(start, end)
	})
	if faulted.Load() {
		return fmt.Errorf("%w: a copy or fill faulted; was a mapped file truncated, or is its disk full?", driver.ErrDeviceLost)
	}
	return nil
}
