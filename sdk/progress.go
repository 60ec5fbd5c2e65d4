package sdk

import (
	"slices"

	"github.com/gpuhost/gpuhost/internal/fdchan"
	"github.com/gpuhost/gpuhost/internal/ring"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// submission ends with a point. A command that needs several submissions
// leaves all but its last at the point before it.
type submission struct {
	ticket, point uint64
	behind, place uint64 // as on the timeline
}

func (w *worker) unsubmitted() bool { return w.dirty || w.point > w.submitted || w.backlog.len() > 0 }

// submit hands the driver all that has been read, and publishes what it can.
// There must be room for a submission.
func (w *worker) submit() {
	if w.flush(); !w.unsubmitted() {
		return
	}
	signals := w.signal != nil && w.point > w.submitted
	switch {
	case w.async != nil && (w.dirty || signals):
		w.submitToDriver(signals)
	case len(w.submissions) > 0:
		w.submissions[len(w.submissions)-1].point = w.point
	default:
		w.finished = w.point
	}
	w.dirty, w.submitted = false, w.point
	w.timeline.Submitted.Store(w.point)
	if !w.poll() && signals {
		w.timeline.Wake()
	}
}

func (w *worker) submitToDriver(signals bool) {
	if signals {
		if err := w.queue.(driver.SemaphoreQueue).SignalSemaphore(w.signal, w.point); err != nil {
			w.lose(err)
		}
		w.timeline.Submitted.Store(w.point) // A spinning consumer need not wait for the rest.
	}
	w.ticket++
	leading := w.follower != nil && w.ring.Has(ring.Watched)
	if leading {
		w.follower.Lead()
	}
	if err := w.async.Submit(w.ticket); err != nil {
		w.lose(err)
	}
	w.submissions = append(w.submissions, submission{w.ticket, w.point, w.behind, w.device.submissions.Add(1)})
	if len(w.submissions) == 1 {
		w.publishPlace()
	}
	if leading {
		w.leads.add(lead{ticket: w.ticket, after: w.submitted, point: w.point})
	}
}

func (w *worker) pending() bool { return len(w.submissions) > 0 || len(w.gates) > 0 }

// poll publishes what has succeeded, and reports whether that was anything.
func (w *worker) poll() bool {
	if len(w.submissions) > 0 {
		ticket, err := w.async.Completed()
		if err == nil && ticket > w.ticket {
			err = broken("Completed returned %d, but only %d was submitted", ticket, w.ticket)
		}
		if err != nil {
			w.lose(err)
		}
		n := 0
		for ; n < len(w.submissions) && w.submissions[n].ticket <= ticket; n++ {
			w.finished = w.submissions[n].point
		}
		if n > 0 {
			w.submissions = slices.Delete(w.submissions, 0, n)
			w.publishPlace()
		}
		w.leads.dropFinished(ticket)
	}
	point := min(w.finished, w.passGates(), w.ceiling)
	if point <= w.published {
		return false
	}
	w.collectStamps(point)
	w.finishRaises(point)
	w.published = point
	w.timeline.Completed.Store(point)
	if w.ring.Has(ring.Watched) {
		w.timeline.Wake()
	}
	if w.ring.TakeWake(point) {
		w.wakeHost()
	}
	return true
}

func (w *worker) wakeHost() {
	_ = w.channel.Send(fdchan.Message{Kind: fdchan.KindWake, Tag: w.id}) // If it fails, the host is gone.
}
