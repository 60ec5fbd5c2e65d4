package core

import (
	"context"
	"errors"
	"os"
	"sync"

	"github.com/tidwall/btree"

	"github.com/gpuhost/gpuhost/core/internal/hazard"
	"github.com/gpuhost/gpuhost/internal/ring"
	"github.com/gpuhost/gpuhost/internal/shm"
	"github.com/gpuhost/gpuhost/internal/spin"
)

// timeline is a rising count of commands that the host and any stream can wait
// for. A stream's is advanced by its plugin, and that of its joins by the host.
// A semaphore's is advanced by anyone, and only streams wait for it in this way.
type timeline struct {
	rt     *host
	stream *stream    // nil for joins and semaphores
	shares *Semaphore // whose page this is, or nil
	file   *os.File
	shared *ring.Timeline

	linking  sync.Mutex // held while links are made or destroyed
	unlinked bool       // no more links can be made; guarded by linking

	// Guarded by rt.mu.
	hazard.Progress
	enqueued     uint64
	watchedAfter uint64 // its plugin knew of watchers when it got the points after this one
	links        map[*device]*link
	sleepers     btree.Map[uint64, chan struct{}] // by the point that they wait for
}

func (t *timeline) init(rt *host, s *stream) {
	t.rt, t.stream, t.Owner, t.links = rt, s, t, map[*device]*link{}
}

func (t *timeline) open(rt *host, s *stream) (err error) {
	t.init(rt, s)
	if t.file, err = shm.New("gpuhost-timeline", ring.TimelineSize); err != nil {
		return err
	}
	if t.shared, err = ring.OpenTimeline(t.file, false); err != nil {
		return errors.Join(err, t.file.Close())
	}
	return nil
}

// release runs once all of the timeline's commands have stopped.
func (t *timeline) release() error {
	return errors.Join(t.closeLinks(), t.shared.Close(), t.file.Close())
}

func timelineOf(u hazard.Use) *timeline { return u.On.Owner.(*timeline) }

// confirmNeededLocked brings a command or a value that a stream needs up to date.
func confirmNeededLocked(u hazard.Use) {
	if t := timelineOf(u); t.shares != nil {
		t.shares.refreshLocked()
	} else {
		t.stream.confirmLocked(u.Point)
	}
}

// tailLocked stands for all that has been enqueued so far.
func (t *timeline) tailLocked() hazard.Use { return hazard.Use{On: &t.Progress, Point: t.enqueued} }

// wakeLocked wakes those that wait for a point up to this one, and no others.
func (t *timeline) wakeLocked(point uint64) {
	for first, ch, ok := t.sleepers.Min(); ok && first <= point; first, ch, ok = t.sleepers.Min() {
		close(ch)
		t.sleepers.Delete(first)
	}
}

// refreshLocked reads the timelines of some commands, and reports whether all of those have stopped.
func refreshLocked(uses ...hazard.Use) (stopped bool) {
	stopped = true
	for _, u := range uses {
		if !u.Stopped() && timelineOf(u).stream != nil {
			timelineOf(u).stream.refreshLocked()
		}
		stopped = stopped && u.Stopped()
	}
	return stopped
}

// alarmLocked returns a channel that is closed once a pending command is seen to have stopped.
func alarmLocked(u hazard.Use) <-chan struct{} {
	t := timelineOf(u)
	ch, ok := t.sleepers.Get(u.Point)
	if !ok {
		ch = make(chan struct{})
		t.sleepers.Set(u.Point, ch)
	}
	return ch
}

// sleepLocked waits on a channel, which costs no thread, until a command has stopped.
func sleepLocked(ctx context.Context, u hazard.Use) error {
	if u.Stopped() {
		return nil
	}
	t, alarm := timelineOf(u), alarmLocked(u)
	if t.stream != nil {
		t.stream.requestWakeLocked()
	}
	if u.Stopped() {
		return nil
	}
	return t.rt.mu.SleepLocked(ctx, alarm)
}

// sleepUntilStoppedLocked is for the background. It needs no context, as closing the runtime stops all work.
func sleepUntilStoppedLocked(uses []hazard.Use) {
	for _, u := range uses {
		_ = sleepLocked(context.Background(), u)
	}
}

// awaitLocked is sleepLocked for a caller, who first spins briefly. It fails only with ctx's error.
func awaitLocked(ctx context.Context, u hazard.Use) error {
	if stopped := refreshLocked(u); stopped {
		return nil
	}
	s := timelineOf(u).stream
	if s == nil {
		return sleepLocked(ctx, u)
	}
	spun := spinLocked(vigil{s, u})
	if !spun {
		if watched := s.rt.lookout.watchLocked(vigil{s, u}); watched {
			return s.rt.mu.SleepLocked(ctx, alarmLocked(u))
		}
	}
	return sleepLocked(ctx, u)
}

// spinLocked lets go of rt.mu and polls briefly. It reports false if there is no core for that.
func spinLocked(v vigil) bool {
	allowed := spin.Begin()
	if !allowed {
		spin.End()
		return false
	}
	s := v.stream
	s.spinners.Add(1)
	s.rt.mu.Unlock()
	spin.Poll(spin.Window, v.over)
	spin.End()
	s.spinners.Done()
	s.rt.mu.Lock()
	s.refreshLocked()
	return true
}

// awaitSuccessLocked is awaitLocked, and also returns the command's failure.
func awaitSuccessLocked(ctx context.Context, u hazard.Use) error {
	if err := awaitLocked(ctx, u); err != nil {
		return err
	}
	return u.Failure()
}
