package integration

import (
	"errors"
	"fmt"
	"time"

	"github.com/gpuhost/gpuhost/core"
)

// signal is a value that a stream was told to raise its lane's semaphore to.
type signal struct {
	semaphore *core.Semaphore
	value     uint64
	after     *fate // the work before it, which has succeeded if the value is reached
	own       *fate // the signal itself, which has failed if the value is not
}

// signalAfter puts a signal behind the lane's work, with an event of its own.
func (a *actor) signalAfter(l *lane) {
	if l.last == nil || l.last.event == nil {
		return
	}
	if l.semaphore == nil {
		sem, err := a.rt.NewSemaphore(a.hasty(), core.SemaphoreOptions{Device: l.Device})
		if !a.ok(err, "NewSemaphore on "+l.ID()) {
			return
		}
		l.semaphore = sem
	}
	own := &fate{name: fmt.Sprintf("signal %d on %v", a.serial.Add(1), l.stream), began: time.Now(), needs: []*write{{l.last, true}}}
	s := &signal{semaphore: l.semaphore, value: uint64(a.serial.Add(1)), after: l.last, own: own}
	err := l.stream.SignalSemaphore(a.hasty(), s.semaphore, s.value)
	a.note("%s: to %d: %v", own.name, s.value, err)
	if !a.ok(err, own.name) {
		return
	}
	own.backends = []string{l.backend}
	own.event, own.err = l.stream.Record(a.ctx)
	l.last, l.lastSignal = own, s
	a.newestSignal.Store(s)
}

func (b *burst) waitForSignal() {
	s := b.newestSignal.Load()
	if s == nil {
		return
	}
	err := b.lane.stream.WaitSemaphore(b.hasty(), s.semaphore, s.value)
	b.note("%s: wait for %s: %v", b.fate.name, s.own.name, err)
	if errors.Is(err, core.ErrClosed) || !b.ok(err, "WaitSemaphore for "+s.own.name) { // Its lane may have retired.
		return
	}
	b.accepted([]*write{{s.after, true}, {s.own, false}})
	b.lane.waited = true
	b.counts.semaphoreWaits.Add(1)
}

// closeSemaphore holds a retired lane's semaphore against the outcome of its work.
func (a *actor) closeSemaphore(l *lane) {
	if s := l.lastSignal; s != nil {
		switch err := s.semaphore.Wait(a.ctx, s.value); {
		case err == nil && a.resolve(a.ctx, s.after):
			a.failf("%s was given, though the work before it failed: %v", s.own.name, s.after.err)
		case err != nil && !a.resolve(a.ctx, s.own):
			a.failf("%s succeeded, but its semaphore says: %v", s.own.name, err)
		case err != nil && !errors.Is(err, core.ErrSemaphoreFailed):
			a.failf("%s failed, and its semaphore did not: %v", s.own.name, err)
		}
	}
	if l.semaphore != nil {
		a.closed(l.semaphore.Close())
	}
	l.semaphore, l.lastSignal, l.waited = nil, nil, false
}
