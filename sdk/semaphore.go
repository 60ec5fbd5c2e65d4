package sdk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/ring"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/internal/wire/pb"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// sharedSemaphore is a counter that other programs share.
type sharedSemaphore struct {
	page   *ring.Semaphore
	native driver.Semaphore // the driver's timeline, or nil
}

func (s *sharedSemaphore) close() error {
	if s.native == nil {
		return s.page.Close()
	}
	return errors.Join(s.native.Close(), s.page.Close())
}

func (s *service) OpenSemaphore(ctx context.Context, req *pb.SemaphoreRequest) (*pb.Empty, error) {
	var timeline *os.File
	var timelineErr error
	if req.GetTimelineFd() != 0 {
		if timeline, timelineErr = s.files.Take(ctx, req.GetTimelineFd()); timelineErr == nil {
			defer timeline.Close()
		}
	}
	d, page, err := s.deviceAndFile(ctx, req.GetDevice(), req.GetPageFd())
	if err != nil {
		return nil, err
	}
	defer page.Close()
	if timelineErr != nil {
		return nil, timelineErr
	}
	shared, err := d.openSemaphore(page, timeline)
	if err != nil {
		return nil, err
	}
	if !req.GetMirror() {
		return &pb.Empty{}, s.objects.add(req.GetId(), d, &watch{Timeline: shared.page.Timeline, shared: shared})
	}
	m, err := startMirror(d, shared, s.channel)
	if err != nil {
		return nil, errors.Join(err, shared.close())
	}
	return &pb.Empty{}, s.objects.add(req.GetId(), d, m)
}

func (d *device) openSemaphore(page, timeline *os.File) (_ *sharedSemaphore, err error) {
	if timeline != nil && !d.caps.ImportsSemaphores {
		return nil, unsupported("ImportsSemaphores")
	}
	s := &sharedSemaphore{}
	if s.page, err = ring.OpenSemaphore(page); err != nil {
		return nil, err
	}
	if timeline == nil {
		return s, nil
	}
	if s.native, err = d.impl.(driver.SemaphoreImporter).ImportSemaphore(timeline); err != nil {
		return nil, errors.Join(err, s.page.Close())
	}
	return s, nil
}

// promisePatience is how long a stream that has failed still waits for a promised signal.
const promisePatience = 250 * time.Millisecond

// passShared looks after a wait for a shared semaphore that is with the device, and reports
// whether it is over. The page is not believed that the device is free: only the device is.
// To free it early is to free every waiter, so that fails the semaphore.
func (w *worker) passShared(g *gate, stopped, ok bool) (over bool) {
	switch {
	case ok && w.finished >= g.point:
		return true
	case stopped && !ok:
	case !w.ring.Has(ring.Abort) && g.point <= w.ceiling:
		return false
	case w.finished >= g.point:
		w.failFrom(g.point)
		return true
	case g.vainSince.IsZero():
		g.vainSince = time.Now()
		return false
	case time.Since(g.vainSince) < promisePatience:
		return false
	}
	final := g.value
	if !ok {
		g.producer.shared.page.FailOnce(fmt.Sprintf("a stream gave up waiting on the device for %d, which was promised", g.value))
		final = ring.Released
		w.failFrom(g.point)
	}
	if err := g.semaphore.Release(final); err != nil {
		w.lose(err)
	}
	return true
}

// raise is a signal of a shared semaphore whose point has not succeeded yet. If the
// stream fails first, the host fails the semaphore, as it knows the cause.
type raise struct {
	*sharedSemaphore
	point, value uint64
	onDevice     bool
}

// beginRaise has the page raised once the commands so far have succeeded. The device
// raises the driver's timeline itself if it can, which spares the other side the wait for that.
func (w *worker) beginRaise(c *wire.Command) error {
	target, err := lookup[*watch](w.objects, c.Object, w.device)
	if err != nil {
		return err
	}
	if target.shared == nil {
		return check.Invalid("%#x is no shared semaphore", c.Object)
	}
	r := raise{sharedSemaphore: target.shared, point: w.point + 1, value: c.Value}
	if r.native != nil && !r.page.Failed() && r.value > r.page.Completed.Load() {
		if earlier := w.firstRaise(r.sharedSemaphore); earlier != nil {
			r.onDevice = earlier.onDevice
		} else {
			r.onDevice = r.page.Withhold(r.value)
		}
	}
	w.raises = append(w.raises, r)
	if r.onDevice {
		w.signalOnDevice(r)
	}
	w.point++
	w.submit()
	return nil
}

func (w *worker) firstRaise(of *sharedSemaphore) *raise {
	if i := slices.IndexFunc(w.raises, func(r raise) bool { return r.sharedSemaphore == of }); i >= 0 {
		return &w.raises[i]
	}
	return nil
}

// signalOnDevice submits the commands so far with a raise's signal. A submission
// has at most one signal, so the stream's own goes with those before and after.
func (w *worker) signalOnDevice(r raise) {
	if w.signal != nil {
		w.submit()
		w.awaitRoom()
	}
	if err := w.queue.(driver.SemaphoreQueue).SignalSemaphore(r.native, r.value); err != nil {
		w.lose(err)
	}
	r.page.Promise(r.value)
	w.dirty = true
	w.submit()
	if w.signal != nil {
		w.awaitRoom()
	}
}

// awaitRoom waits until there can be another submission.
func (w *worker) awaitRoom() {
	room := func() bool { return len(w.submissions) < driver.MaxSubmissions }
	for !room() {
		w.await(func() bool { return w.poll() || room() }, forever)
	}
}

// finishRaises raises the pages up to a point that has succeeded.
func (w *worker) finishRaises(point uint64) {
	for len(w.raises) > 0 && w.raises[0].point <= point {
		r := w.raises[0]
		w.raises = w.raises[1:]
		if next := w.firstRaise(r.sharedSemaphore); next != nil && r.onDevice {
			r.page.WithholdNext(next.value)
		}
		// Whoever sees the value must find the work before it confirmed, even if this process dies next.
		w.timeline.Completed.Store(r.point - 1)
		r.page.Raise(r.value)
	}
}
