package sdk

import (
	"context"
	"errors"
	"math"
	"runtime"

	"github.com/gpuhost/gpuhost/internal/fdchan"
	"github.com/gpuhost/gpuhost/internal/ring"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/internal/wire/pb"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

func (s *service) OpenStream(ctx context.Context, req *pb.StreamRequest) (*pb.Empty, error) {
	timelineFile, timelineErr := s.files.Take(ctx, req.GetTimelineFd())
	if timelineErr == nil {
		defer timelineFile.Close()
	}
	d, ringFile, err := s.deviceAndFile(ctx, req.GetDevice(), req.GetRingFd())
	if err != nil {
		return nil, err
	}
	defer ringFile.Close()
	if timelineErr != nil {
		return nil, timelineErr
	}

	point := req.GetPoint()
	w := &worker{
		resolver: resolver{objects: &s.objects, device: d},
		id:       req.GetId(), channel: s.channel,
		point: point, submitted: point, finished: point, published: point, ceiling: math.MaxUint64,
		closed: make(chan error),
	}
	if w.ring, err = ring.NewReader(ringFile); err != nil {
		return nil, err
	}
	if w.timeline, err = ring.OpenTimeline(timelineFile, false); err != nil {
		return nil, errors.Join(err, w.ring.Close())
	}
	opened := make(chan error)
	go s.runStream(w, req.GetDoorbellFd() != 0, opened)
	if err := <-opened; err != nil {
		return nil, errors.Join(err, w.ring.Close(), w.timeline.Close())
	}
	terms := ring.Terms{Follows: w.follower != nil}
	if w.seat.dispatcher != nil {
		terms.HasBell, terms.Bell = true, w.seat.bell
		doorbell := fdchan.Message{Kind: fdchan.KindFile, Tag: req.GetDoorbellFd(), File: w.seat.dispatcher.file}
		if err := s.channel.Send(doorbell); err != nil {
			return nil, errors.Join(err, w.close())
		}
	}
	w.ring.SetTerms(terms)
	return &pb.Empty{}, s.objects.add(req.GetId(), d, w)
}

// runStream makes a worker's queue. If that roams and the host can ring a doorbell,
// it parks the worker. Otherwise this thread is the stream's for life.
func (s *service) runStream(w *worker, hostRings bool, opened chan<- error) {
	takeThread()
	q, err := w.device.newQueue()
	if err != nil {
		opened <- err
		return
	}
	w.setQueue(q)
	if roaming, ok := q.(driver.RoamingQueue); ok && hostRings {
		d, err := s.dispatcher()
		if err != nil {
			opened <- errors.Join(err, q.Close())
			return
		}
		if d.admit(w, w.async == nil || roaming.Blocks()) {
			runtime.UnlockOSThread()
			opened <- nil
			return
		}
	}
	opened <- nil
	w.runAlone(forever, func() bool { return false })
}

// dispatcher returns the plugin's dispatcher, which starts with the first stream that needs it.
func (s *service) dispatcher() (d *dispatcher, err error) {
	s.dispatchMu.Lock()
	defer s.dispatchMu.Unlock()
	if s.dispatch == nil {
		s.dispatch, err = newDispatcher()
	}
	return s.dispatch, err
}

// watch is the timeline of a stream that this plugin's streams may wait for.
type watch struct {
	*ring.Timeline
	stream wire.ID          // that stream, if it is in this plugin
	shared *sharedSemaphore // set if the timeline is no stream's, but the page of this
}

func (w *watch) close() error {
	if w.shared != nil {
		return w.shared.close()
	}
	return w.Close()
}

func (s *service) WatchTimeline(ctx context.Context, req *pb.OpenRequest) (*pb.Empty, error) {
	d, f, err := s.deviceAndFile(ctx, req.GetDevice(), req.GetObjectFd())
	if err != nil {
		return nil, err
	}
	defer f.Close()
	t, err := ring.OpenTimeline(f, true)
	if err != nil {
		return nil, err
	}
	return &pb.Empty{}, s.objects.add(req.GetId(), d, &watch{Timeline: t, stream: wire.ID(req.GetStream())})
}

type semaphore struct{ impl driver.Semaphore }

func (s *semaphore) close() error { return s.impl.Close() }

func (s *service) NewSemaphore(_ context.Context, req *pb.OpenRequest) (*pb.Empty, error) {
	d, err := s.device(req.GetDevice())
	if err != nil {
		return nil, err
	}
	if !d.caps.MakesSemaphores {
		return nil, unsupported("MakesSemaphores")
	}
	f, err := d.impl.(driver.SemaphoreMaker).NewSemaphore()
	if err != nil {
		return nil, err
	}
	return &pb.Empty{}, s.reply(req.GetObjectFd(), f)
}

func (s *service) ImportSemaphore(ctx context.Context, req *pb.OpenRequest) (*pb.Empty, error) {
	d, f, err := s.deviceAndFile(ctx, req.GetDevice(), req.GetObjectFd())
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if !d.caps.ImportsSemaphores {
		return nil, unsupported("ImportsSemaphores")
	}
	impl, err := d.impl.(driver.SemaphoreImporter).ImportSemaphore(f)
	if err != nil {
		return nil, err
	}
	return &pb.Empty{}, s.objects.add(req.GetId(), d, &semaphore{impl})
}
