package core_test

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/gpuhost/gpuhost/internal/shm"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// lateQueue runs fills and copies on a goroutine, as a GPU would, and waits on
// semaphores there, knowing nothing of why one rose.
type lateQueue struct {
	steeredQueue
	recorded  []func()
	work      chan []func()
	completed atomic.Uint64
}

func newLateQueue(inner steeredQueue) *lateQueue {
	q := &lateQueue{steeredQueue: inner, work: make(chan []func(), driver.MaxSubmissions)}
	go func() {
		for batch := range q.work {
			for _, run := range batch {
				run()
			}
		}
	}()
	return q
}

func (q *lateQueue) later(run func()) error {
	q.recorded = append(q.recorded, run)
	return nil
}

func (q *lateQueue) Fill(dst driver.Range, value byte) error {
	return q.later(func() { _ = q.steeredQueue.Fill(dst, value) })
}

func (q *lateQueue) Copy(dst, src driver.Range) error {
	return q.later(func() { _ = q.steeredQueue.Copy(dst, src) })
}

func (q *lateQueue) Submit(point uint64) error {
	q.work <- append(q.recorded, func() { q.completed.Store(point) })
	q.recorded = nil
	return nil
}

func (q *lateQueue) Completed() (uint64, error) { return q.completed.Load(), nil }

func (q *lateQueue) Close() error {
	close(q.work)
	return q.steeredQueue.Close()
}

func (q *lateQueue) WaitSemaphore(s driver.Semaphore, value uint64) error {
	return q.later(func() {
		for shm.Uint64(s.(pageSemaphore), 0).Load() < value {
			time.Sleep(100 * time.Microsecond)
		}
	})
}

func (q *lateQueue) SignalSemaphore(s driver.Semaphore, value uint64) error {
	return q.later(func() { _ = s.Release(value) })
}

type pageSemaphore []byte

func (*steeredDevice) NewSemaphore() (*os.File, error) { return shm.New("semaphore", 8) }

func (d *steeredDevice) ImportSemaphore(f *os.File) (driver.Semaphore, error) {
	once := filepath.Join(string(d.backend.switches), "crash-one-timeline")
	if d.backend.on("crash-timelines") || os.Remove(once) == nil {
		panic("the driver crashes on this timeline")
	}
	page, err := shm.MapSealed(f, 8, false)
	return pageSemaphore(page), err
}

func (s pageSemaphore) Release(value uint64) error {
	word := shm.Uint64(s, 0)
	for now := word.Load(); now < value && !word.CompareAndSwap(now, value); {
		now = word.Load()
	}
	return nil
}

func (s pageSemaphore) Await(value uint64, limit time.Duration) (uint64, error) {
	word := shm.Uint64(s, 0)
	for start := time.Now(); word.Load() < value && time.Since(start) < limit; {
		time.Sleep(100 * time.Microsecond)
	}
	return word.Load(), nil
}

func (s pageSemaphore) Close() error { return shm.Unmap(s) }
