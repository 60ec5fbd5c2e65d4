package core

import (
	"context"
	"errors"
	"os"

	"github.com/gpuhost/gpuhost/core/internal/conn"
	"github.com/gpuhost/gpuhost/core/internal/supervise"
	"github.com/gpuhost/gpuhost/internal/ring"
	"github.com/gpuhost/gpuhost/internal/wire"
)

// link lets the streams of one device wait for a timeline, which owns the link.
type link struct {
	watch     *object // the timeline, on the consumer's device
	semaphore *object // likewise its stream's semaphore, or nil
	native    bool    // the semaphore is in use
}

// streamSemaphore is what a stream raises to each point that it submits.
type streamSemaphore struct {
	file   *os.File           // guarded by the stream's linking
	object *object            // on the stream's own device
	in     *supervise.Process // the process that has been told to signal
	after  uint64             // it signals the points after this one
}

// needLinkLocked sees to it that the stream can wait for a timeline.
func (s *stream) needLinkLocked(ctx context.Context, producer *timeline) error {
	if l := producer.links[s.dev]; l != nil && l.usableLocked(producer.stream) {
		return nil
	}
	return retry(s.rt.mu.OutsideLocked(func() error {
		return s.rt.mu.Run(ctx, func() error { return producer.link(s.dev) })
	}))
}

func (l *link) usableLocked(producer *stream) bool {
	if !l.native {
		return l.watch.LiveLocked()
	}
	return l.watch.LiveLocked() && l.semaphore.LiveLocked() && (producer.semaphore.object.LiveLocked() || !producer.object.LiveLocked())
}

// startSignallingLocked has the stream's process signal later points, if it does not yet.
func (s *stream) startSignallingLocked() {
	g := &s.semaphore
	if g.in == s.object.ProcessLocked() || !s.object.LiveLocked() {
		return
	}
	if found := s.findRoomLocked(0); found {
		s.emitLocked(&wire.Command{Op: wire.OpSignal, Object: g.object.ID})
		g.in, g.after = s.object.ProcessLocked(), s.enqueued
	}
}

// willSignalLocked reports whether the stream's semaphore will reach a point.
func (s *stream) willSignalLocked(point uint64) bool {
	return s.semaphore.in == s.object.ProcessLocked() && point > s.semaphore.after
}

// openFile makes an internal object of a descriptor, or revives the one given.
func (d *device) openFile(o *object, f *os.File, open func(*conn.Process, conn.Ref, *os.File) error) (*object, error) {
	if o != nil {
		return o, o.Ensure()
	}
	o = &object{}
	o.Internal = true
	o.Create = func(p *supervise.Process, _ uint64) (uint64, error) { return 0, open(p.Process, o.Ref, f) }
	if err := o.Open(&d.object); err != nil {
		return nil, err
	}
	return o, nil
}

// link makes or revives the link to a consumer's device.
func (t *timeline) link(consumer *device) (err error) {
	t.linking.Lock()
	defer t.linking.Unlock()
	if t.unlinked {
		return nil // Its work has stopped, so the next attempt will not wait for it.
	}
	var l link
	t.rt.mu.Do(func() {
		if old := t.links[consumer]; old != nil {
			l = *old
		}
	})
	trySemaphore := t.stream != nil && (l.watch == nil || l.native)
	var sibling wire.ID
	if t.stream != nil && t.stream.dev == consumer {
		sibling = t.stream.object.ID
	}
	watch := func(p *conn.Process, at conn.Ref, f *os.File) error { return p.WatchTimeline(at, f, sibling) }
	if t.shares != nil {
		watch = t.shares.openFor(consumer)
	}
	if l.watch, err = consumer.openFile(l.watch, t.file, watch); err != nil {
		return err
	}
	if trySemaphore {
		t.stream.shareSemaphore(&l, consumer)
	}
	t.rt.mu.Lock()
	defer t.rt.mu.Unlock()
	if len(t.links) == 0 {
		t.watchedAfter = t.enqueued
	}
	t.links[consumer] = &l
	if t.stream != nil {
		t.stream.ring.Set(ring.Watched)
	}
	return nil
}

// semaphoreMaker returns the device that can make a semaphore for two plugins'
// views of one GPU, or nil.
func semaphoreMaker(a, b *device) *device {
	if a.backend == b.backend || !a.caps.ImportsSemaphores || !b.caps.ImportsSemaphores || a.info.UUID != b.info.UUID || (a.info.UUID == UUID{}) {
		return nil
	}
	for _, d := range []*device{a, b} {
		if d.caps.MakesSemaphores {
			return d
		}
	}
	return nil
}

// shareSemaphore makes a link native, if the two devices can share a semaphore.
func (s *stream) shareSemaphore(l *link, consumer *device) {
	maker, g := semaphoreMaker(s.dev, consumer), &s.semaphore
	if maker == nil {
		return
	}
	var err error
	if g.file == nil {
		err = maker.object.With(func(p *supervise.Process) (err error) {
			g.file, err = p.NewSemaphore(maker.object.Device)
			return err
		})
	}
	if err == nil {
		var own *object
		own, err = s.dev.openFile(g.object, g.file, (*conn.Process).ImportSemaphore)
		s.rt.mu.Do(func() { g.object = own })
	}
	if err == nil {
		l.semaphore, err = consumer.openFile(l.semaphore, g.file, (*conn.Process).ImportSemaphore)
	}
	l.native = err == nil
	if err != nil {
		s.dev.backend.Logger.Warn("waits will be relayed, as no semaphore can be shared", "with", consumer.id, "error", err)
	}
}

// closeLinks destroys each link behind the last wait that names it, and a stream's semaphore.
func (t *timeline) closeLinks() error {
	t.linking.Lock()
	defer t.linking.Unlock()
	t.unlinked = true
	t.rt.mu.Do(func() {
		for _, l := range t.links {
			t.rt.releaseAfterLocked(l.watch.uses.All(), func() error { return errors.Join(destroy(l.watch), destroy(l.semaphore)) })
		}
		clear(t.links)
	})
	if t.stream == nil {
		return nil
	}
	return errors.Join(destroy(t.stream.semaphore.object), closeFile(t.stream.semaphore.file))
}

// destroy takes an object that may be nil.
func destroy(o *object) error {
	if o == nil {
		return nil
	}
	return o.Destroy()
}

// closeFile takes a file that may be nil.
func closeFile(f *os.File) error {
	if f == nil {
		return nil
	}
	return f.Close()
}
