package conformance_test

import (
	"os"
	"sync/atomic"
	"time"

	"github.com/gpuhost/gpuhost/internal/shm"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// toySemaphore is a counter in a memfd. It stays mapped, as a queue may still poll it.
type toySemaphore struct{ value *atomic.Uint64 }

func (toyDevice) NewSemaphore() (*os.File, error) { return shm.New("toy-semaphore", shm.PageSize) }

func (toyDevice) ImportSemaphore(f *os.File) (driver.Semaphore, error) {
	page, err := shm.Map(f, 0, shm.PageSize, shm.MapOptions{})
	if err != nil {
		return nil, err
	}
	return toySemaphore{shm.Uint64(page, 0)}, nil
}

func (s toySemaphore) Release(value uint64) error {
	for now := s.value.Load(); now < value && !s.value.CompareAndSwap(now, value); {
		now = s.value.Load()
	}
	return nil
}

func (s toySemaphore) Await(value uint64, limit time.Duration) (uint64, error) {
	for start := time.Now(); s.value.Load() < value && time.Since(start) < limit; {
		time.Sleep(100 * time.Microsecond)
	}
	return s.value.Load(), nil
}

func (toySemaphore) Close() error { return nil }

func (q *asyncQueue) WaitSemaphore(s driver.Semaphore, value uint64) error {
	q.start(func() {
		for s.(toySemaphore).value.Load() < value && !q.is(skipsSemaphoreWait) {
			time.Sleep(100 * time.Microsecond)
		}
	})
	return nil
}

func (q *asyncQueue) SignalSemaphore(s driver.Semaphore, value uint64) error {
	q.start(func() { _ = s.Release(value) })
	return nil
}
