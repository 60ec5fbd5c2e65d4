package sdk

import "github.com/gpuhost/gpuhost/internal/ring"

// A driver may run one stream's work only after another's. So each stream tells
// its place among the device's submissions, and the host does not count the wait
// for earlier ones towards a deadline. Work that was handed over at the same time
// is ahead of neither, so two streams never excuse each other.

// beginWork notes what the driver already has, unless the next submission has begun.
func (w *worker) beginWork() {
	if w.dirty {
		return
	}
	w.behind = w.device.submissions.Load()
	if len(w.submissions) == 0 {
		w.timeline.Behind.Store(w.behind)
	}
}

// publishPlace follows a change of the oldest unfinished submission.
func (w *worker) publishPlace() {
	oldest := submission{behind: w.behind}
	if len(w.submissions) > 0 {
		oldest = w.submissions[0]
	}
	w.timeline.Behind.Store(oldest.behind)
	w.timeline.Place.Store(oldest.place)
}

// noteNoThread says that the stream waits for a thread, unless the driver has some of its work.
func (w *worker) noteNoThread() {
	if !w.dirty && len(w.submissions) == 0 {
		w.timeline.Behind.Store(ring.NoThread)
	}
}
