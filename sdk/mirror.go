package sdk

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuhost/gpuhost/internal/fdchan"
	"github.com/gpuhost/gpuhost/internal/ring"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// mirrorInterval bounds each wait of a mirror, and so how long its close takes.
const mirrorInterval = 25 * time.Millisecond

// mirror keeps a shared semaphore's page and its driver's timeline equal, so that each
// holder may use whichever it can reach. No call waits for both, so each has a thread.
type mirror struct {
	*sharedSemaphore
	device  *device
	reader  driver.SemaphoreReader
	channel *fdchan.Conn
	closing atomic.Bool
	threads sync.WaitGroup
}

func startMirror(d *device, s *sharedSemaphore, channel *fdchan.Conn) (*mirror, error) {
	if !d.caps.ReadsSemaphores {
		return nil, unsupported("ReadsSemaphores")
	}
	reader, ok := s.native.(driver.SemaphoreReader)
	if !ok {
		return nil, broken("the device claims ReadsSemaphores but its semaphore is no SemaphoreReader")
	}
	m := &mirror{sharedSemaphore: s, device: d, reader: reader, channel: channel}
	if _, err := m.equalize(); err != nil {
		return nil, err
	}
	m.threads.Go(func() { m.run(m.followPage) })
	m.threads.Go(func() { m.run(m.followDriver) })
	return m, nil
}

func (m *mirror) run(follow func() error) {
	takeThread()
	err := m.device.bind()
	if err == nil {
		err = follow()
	}
	switch {
	case errors.Is(err, driver.ErrDeviceLost):
		_ = m.channel.Send(fdchan.Message{Kind: fdchan.KindFatal, Text: err.Error()}) // If it fails, the host is gone.
	case err != nil:
		m.page.FailOnce("the driver's timeline cannot be used: " + err.Error())
	}
}

// followPage goes on after a failure, as a signal that was under way can lower the released timeline.
func (m *mirror) followPage() (err error) {
	for closing := false; err == nil && !closing; {
		m.page.Sleep(mirrorInterval, func() bool {
			closing = m.closing.Load()
			_, err = m.equalize()
			return err != nil || closing
		})
	}
	return err
}

func (m *mirror) followDriver() error {
	for !m.closing.Load() && !m.page.Failed() {
		counter, err := m.equalize()
		if err == nil && counter < ring.Released {
			_, err = m.reader.Await(counter+1, mirrorInterval)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// equalize raises whichever is behind, and returns what the driver's timeline held before.
func (m *mirror) equalize() (uint64, error) {
	value := min(m.page.Completed.Load(), ring.Released)
	if m.page.Failed() {
		value = ring.Released
	}
	counter, err := m.reader.Await(0, 0)
	switch {
	case err != nil:
	case counter < value:
		err = m.native.Release(value)
	case counter >= ring.Released:
		m.page.FailOnce("the driver's timeline has jumped to its end: a program gave up, or lost its device")
	default:
		m.page.CopyFromDriver(counter)
	}
	return counter, err
}

// close leaves the driver's timeline with the page's last state.
func (m *mirror) close() error {
	m.closing.Store(true)
	m.page.Wake()
	m.threads.Wait()
	return m.sharedSemaphore.close()
}
