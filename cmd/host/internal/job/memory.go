package job

import (
	"context"
	"errors"
	"slices"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/tensor"
)

// memory is a buffer of the job as its devices see it. Where they can share, that
// is one allocation. Otherwise each has its own, which is updated before a read.
type memory struct {
	info   tensor.Info
	source *tensor.File // or nil, for zeros

	users   []core.Device
	buffers map[core.Device]core.Buffer

	noRoute   error                // why the users cannot share, or nil
	stale     map[core.Device]bool // the users whose own bytes are out of date
	copied    int64
	repitched int64 // to and from padded images
}

func (r *runner) allocate(ctx context.Context) error {
	for _, s := range r.job.steps {
		for _, a := range s.args {
			if m := r.memories[a.buffer]; m != nil && m.info.Size() > 0 && !slices.Contains(m.users, r.devices[s.role]) {
				m.users = append(m.users, r.devices[s.role])
			}
		}
	}
	for _, b := range r.job.buffers {
		m := r.memories[b]
		if m.info.Size() == 0 {
			continue
		}
		if len(m.users) == 0 {
			m.users = []core.Device{r.devices[r.job.roles[0]]}
		}
		m.buffers, m.stale = map[core.Device]core.Buffer{}, map[core.Device]bool{}
		r.closers = append(r.closers, m)
		if err := m.allocate(ctx); err != nil {
			return b.wrap(err)
		}
	}
	return nil
}

func (m *memory) allocate(ctx context.Context) error {
	first, others := m.users[0], m.users[1:]
	shared, err := first.Alloc(ctx, m.info.Size(), core.AllocOptions{SharedWith: others})
	if errors.Is(err, core.ErrNoRoute) {
		m.noRoute = err
		return m.obtain(m.users, func(dev core.Device) (core.Buffer, error) {
			return dev.Alloc(ctx, m.info.Size(), core.AllocOptions{})
		})
	}
	if err != nil {
		return err
	}
	m.buffers[first] = shared
	return m.obtain(others, func(dev core.Device) (core.Buffer, error) { return shared.Share(ctx, dev) })
}

func (m *memory) obtain(devices []core.Device, get func(core.Device) (core.Buffer, error)) error {
	for _, dev := range devices {
		buf, err := get(dev)
		if err != nil {
			return err
		}
		m.buffers[dev] = buf
	}
	return nil
}

// current returns a buffer with the latest bytes, or nil if there are no bytes.
func (m *memory) current() core.Buffer {
	for _, dev := range m.users {
		if !m.stale[dev] {
			return m.buffers[dev]
		}
	}
	return nil
}

// refresh brings the latest bytes to a stream's device.
func (m *memory) refresh(ctx context.Context, stream core.Stream) error {
	dev := stream.Device()
	if !m.stale[dev] {
		return nil
	}
	if err := stream.Copy(ctx, m.buffers[dev], m.current()); err != nil {
		return err
	}
	m.stale[dev] = false
	m.copied += m.info.Size()
	return nil
}

// written notes that a device has changed the bytes.
func (m *memory) written(by core.Device) {
	for _, dev := range m.users {
		m.stale[dev] = m.noRoute != nil && dev != by
	}
}

// Close gives all the buffers up.
func (m *memory) Close() error {
	var errs []error
	for _, buf := range m.buffers {
		errs = append(errs, buf.Close())
	}
	return errors.Join(errs...)
}
