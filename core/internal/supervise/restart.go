package supervise

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpuhost/gpuhost/core/internal/conn"
	"github.com/gpuhost/gpuhost/core/internal/sched"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

const (
	// stableAfter is the age at which a process is no part of a crash loop.
	stableAfter = 10 * time.Second
	// retryAfter is how long an absent or failed backend fails calls at once.
	retryAfter = 10 * time.Second
	// restoreParallel is how many objects are restored at a time.
	restoreParallel = 4
	// maxPoisoned is how many processes may die of objects while they count as one restart.
	maxPoisoned = 16
)

// prepared is a process, and the addresses of the objects that it has been given.
type prepared struct {
	*Process
	addresses map[*Object]uint64
}

// supervise keeps a process running until the backend idles, fails or closes.
func (b *Backend) supervise() {
	ctx, cancel := context.WithCancel(b.mu.Context)
	defer cancel()
	p, err := b.bringUp()
	if err == nil && b.Spare {
		b.mu.Do(func() { b.mu.GoLocked(func() { b.keepSpare(ctx) }) })
	}
	for crashes := 0; err == nil; {
		b.install(p)
		if retired := b.monitor(p.Process); retired {
			return
		}
		p, err = b.replace(p.Process, &crashes)
	}
	short := errors.Is(err, wire.ErrOutOfFDs) && shortOfFDs()
	b.giveUp(err)
	if short {
		cancel() // The next supervisor keeps a spare of its own.
		b.startOnceFDsAreFree(err)
	}
}

// launch starts a process and checks that it has the devices that are open.
func (b *Backend) launch() (*Process, error) {
	started, err := conn.Start(b.mu.Context, b.Spec)
	if err != nil {
		return nil, blameFDs(err)
	}
	p := &Process{Process: started, born: time.Now()}
	infos, err := p.Devices()
	if err == nil {
		b.mu.Do(func() { err = b.adoptDevicesLocked(infos) })
	}
	if err != nil {
		return nil, b.discard(p, err)
	}
	return p, nil
}

func (b *Backend) adoptDevicesLocked(infos []driver.DeviceInfo) error {
	for index, uuid := range b.opened {
		if index >= len(infos) || infos[index].UUID != uuid {
			return fmt.Errorf("%s (%v) is no longer in its place in the driver's list", b.DeviceID(index), uuid)
		}
	}
	b.status.Devices = infos
	return nil
}

// discard ends a process that is not to be used, and returns the best account of why.
func (b *Backend) discard(p *Process, err error) error {
	died := p.Cause() != nil
	p.Fail(err)
	b.dispose(p)
	if died {
		return p.Explain()
	}
	return err
}

// dispose releases a failed process, in the background if it will not die.
func (b *Backend) dispose(p *Process) {
	if reaped := p.awaitReap(); reaped {
		p.Close()
		return
	}
	b.Logger.Error("the plugin is stuck in the kernel", "pid", p.PID)
	go p.Close()
}

// restore gives a process the backend's devices, memory, modules, kernels and
// sequences. An object that is refused now, or is a suspect, is tried again, and reports why, at its next use.
func (b *Backend) restore(p *Process) prepared {
	var objects []*Object
	b.mu.Do(func() { objects = slices.Collect(maps.Keys(b.eager)) })
	result := prepared{p, map[*Object]uint64{}}
	var group errgroup.Group
	group.SetLimit(restoreParallel)
	for _, o := range objects {
		group.Go(func() error {
			address, err := o.createIn(p)
			if err == nil {
				b.mu.Do(func() { result.addresses[o] = address })
			}
			return err
		})
	}
	if err := group.Wait(); err != nil && p.Cause() == nil && !errors.Is(err, sched.ErrClosed) {
		b.Logger.Warn("not everything was restored", "error", err)
	}
	return result
}

// bringUp prepares the spare, or else a new process. If that dies of an object, the next one does without it.
func (b *Backend) bringUp() (result prepared, err error) {
	for range maxPoisoned {
		p := b.takeSpare()
		if p == nil {
			if p, err = b.launch(); err != nil {
				return prepared{}, err
			}
		}
		result = b.restore(p)
		cause := p.Cause()
		if cause == nil {
			return result, nil
		}
		err = b.discard(p, cause)
		if !b.diedOfObject(p) {
			break
		}
		b.Logger.Warn("a process failed while it was given an object", "cause", err.Error())
	}
	return prepared{}, err
}

func (b *Backend) diedOfObject(p *Process) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return p.accuses && !b.mu.ClosedLocked()
}

func (b *Backend) install(p prepared) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for o, address := range p.addresses {
		o.adoptLocked(p.Process, address)
	}
	if b.faulted {
		b.faulted = false
		b.status.Restarts++
		b.status.LastRecovery = time.Since(b.faultAt)
	}
	b.ready, b.lastUse = p.Process, time.Now()
	b.status.State, b.status.Reason, b.status.PID = Ready, "", p.PID
	for o := range b.eager {
		o.bringBackLocked()
	}
	b.announceLocked()
}

// monitor returns when the process has failed, or true after ending an idle one.
func (b *Backend) monitor(p *Process) (retired bool) {
	interval := b.FreezeTimeout / 4
	if b.IdleExit > 0 {
		interval = min(interval, max(b.IdleExit/4, time.Millisecond))
	}
	tick := time.NewTicker(interval)
	defer tick.Stop()
	for !retired {
		select {
		case <-p.Failed():
			return false
		case <-tick.C:
		}
		b.mu.Do(func() { retired = b.tickLocked(p) })
	}
	if err := b.stop(p); err != nil {
		b.Logger.Error("ending an idle plugin", "error", err)
	}
	b.dispose(p)
	b.mu.Do(func() {
		b.status.State, b.status.PID = Idle, 0
		b.announceLocked()
	})
	return true
}

// tickLocked withdraws the process if nothing has been open for IdleExit. It
// always refreshes, so that a plugin that withholds its wake messages only slows its waiters.
func (b *Backend) tickLocked(p *Process) (retired bool) {
	busy := b.client.RefreshLocked()
	b.NoticeFailureLocked()
	if b.ready != p || b.IdleExit == 0 || time.Since(b.lastUse) < b.IdleExit {
		return false
	}
	b.client.TrimLocked(b.users)
	if b.users > 0 || busy {
		return false
	}
	b.ready = nil
	return true
}

// replace returns a dead process's successor, which need not wait for the
// reaping: the old work stays pending until then, so whatever conflicts with it
// waits as it would have anyway.
func (b *Backend) replace(old *Process, crashes *int) (prepared, error) {
	b.mu.Do(func() {
		b.NoticeFailureLocked()
		b.client.RefreshLocked()
		if old.excused || time.Since(old.born) > stableAfter {
			*crashes = 0
		}
		faultAt := b.faultAt
		b.mu.GoLocked(func() { b.bury(old, faultAt) })
	})
	return b.restart(old, crashes)
}

// bury fails a process's work once it is gone.
func (b *Backend) bury(old *Process, faultAt time.Time) {
	defer b.dispose(old)
	cause := old.awaitCause()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.client.OrphanLocked(old, cause)
	if b.mu.ClosedLocked() {
		return
	}
	b.Logger.Warn("the plugin has been ended", "cause", old.Explain().Error())
	if b.faultAt.Equal(faultAt) {
		b.status.LastReap = time.Since(faultAt)
		if b.status.State == Restarting {
			b.status.Reason = old.Explain().Error()
		}
		b.announceLocked()
	}
}

// restart tries new processes, with backoff, until the limit on crashes in a row.
func (b *Backend) restart(old *Process, crashes *int) (p prepared, err error) {
	for *crashes < b.MaxRestarts {
		if goOn := b.pause(b.mu.Context, backoff(*crashes)); !goOn {
			return p, sched.ErrRuntimeClosed
		}
		*crashes++
		if p, err = b.bringUp(); err == nil {
			return p, nil
		}
	}
	switch {
	case err == nil:
		old.awaitReap()
		err = old.Explain()
	case errors.Is(err, wire.ErrOutOfFDs):
		return p, fmt.Errorf("no process could take over: %w", err)
	}
	return p, fmt.Errorf("it failed again after each of %d restarts; the last time, %s", *crashes, Reason(err))
}

// backoff is nothing at first, and then doubles from 10 ms to about a second.
func backoff(failures int) time.Duration {
	if failures == 0 {
		return 0
	}
	return 10 * time.Millisecond << min(failures-1, 7)
}

// pause sleeps, and reports whether there is still a reason to start a process.
func (b *Backend) pause(ctx context.Context, d time.Duration) (goOn bool) {
	timer, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	<-timer.Done()
	b.mu.Do(func() { goOn = !b.mu.ClosedLocked() && ctx.Err() == nil })
	return goOn
}

// Reason is an error's text without the class that a State already tells.
func Reason(err error) string {
	text := strings.TrimPrefix(err.Error(), ErrFailed.Error()+": ")
	return strings.TrimPrefix(text, driver.ErrAbsent.Error()+": ")
}

func (b *Backend) giveUp(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.mu.ClosedLocked() {
		b.status.State, b.status.Reason = Idle, ""
		return
	}
	b.status.State, b.status.Reason = Failed, Reason(err)
	b.err, b.retryAt = fmt.Errorf("%w: %s: %w", ErrFailed, b.Name, err), time.Now().Add(retryAfter)
	switch {
	case errors.Is(err, driver.ErrAbsent):
		b.status.State, b.err = Absent, fmt.Errorf("%s: %w", b.Name, err)
	case errors.Is(err, wire.ErrOutOfFDs):
		b.retryAt = time.Time{} // Closing something mends this at once.
	}
	b.announceLocked()
}
