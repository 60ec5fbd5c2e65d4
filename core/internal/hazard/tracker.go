package hazard

import (
	"iter"
	"slices"

	"github.com/gpuhost/gpuhost/core/internal/extent"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// history is what is remembered of a run of bytes.
type history struct {
	// writer is the last write. If it failed, the bytes are tainted; nothing else records that.
	writer Use
	// uses keeps reads and writes until they stop, even once a later write has
	// waited for them, because that write may fail before its wait is over.
	uses Uses
	// layers are later writes than writer, of some rows only, with the latest last.
	layers []layer
}

type run = extent.Run[history]

func (h history) clone() history { return history{h.writer, h.uses.clone(), slices.Clone(h.layers)} }

func (h *history) equal(other *history) bool {
	return h.writer == other.writer && slices.Equal(h.uses.list, other.uses.list) && slices.Equal(h.layers, other.layers)
}

// prune forgets what can no longer matter, so that equal histories look equal.
func (h *history) prune() {
	h.uses.Prune()
	if h.writer.Succeeded() {
		h.writer = Use{}
		for len(h.layers) > 0 && h.layers[0].use.Succeeded() {
			h.layers = h.layers[1:]
		}
	}
}

// good reports whether the last write has succeeded, and has no layers over it.
func (h *history) good() bool { return h.writer.Succeeded() && len(h.layers) == 0 }

// Tracker remembers which commands read and write which bytes of an allocation.
// Bytes that it has no record of are good, and have nothing pending. A call costs
// in proportion to the different pending histories within its span.
type Tracker struct {
	runs      extent.Map[history]
	compactAt int
}

// Waits is the pending commands that an access must wait for.
type Waits struct {
	// Needs must succeed, as the access reads what they write.
	Needs Uses
	// Follows need only stop, as the access overwrites what they use.
	Follows Uses
}

// Empty reports whether there is nothing to wait for.
func (w *Waits) Empty() bool { return len(w.Needs.list)+len(w.Follows.list) == 0 }

// Hazards adds what an access by a timeline must wait for; self is nil for the
// host. If it would read tainted bytes, the error is that of the failed write.
func (t *Tracker) Hazards(s extent.Span, mode driver.Access, self *Progress, w *Waits) error {
	if r := t.runs.Exact(s); r != nil && len(r.Value.layers) == 0 {
		return r.Value.hazards(mode, self, w)
	}
	for r := range t.runs.Overlapping(s) {
		var err error
		if len(r.Value.layers) == 0 {
			err = r.Value.hazards(mode, self, w)
		} else {
			err = layeredHazards(r, new(extent.RowOf(s)), mode, self, w)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (h *history) hazards(mode driver.Access, self *Progress, w *Waits) error {
	if mode&driver.Read != 0 && h.writer.On != self && !h.writer.Succeeded() {
		if err := h.writer.Failure(); err != nil {
			return err
		}
		w.Needs.Add(h.writer)
	}
	if mode&driver.Write != 0 {
		w.Follows.addPending(h.uses.list, self)
	}
	return nil
}

// Record notes a command's access.
func (t *Tracker) Record(s extent.Span, mode driver.Access, u Use) {
	r := t.runs.Exact(s)
	switch {
	case mode&driver.Write != 0:
		if r == nil {
			r = t.merge(s)
		}
		r.Value.writer = u
		r.Value.layers = r.Value.layers[:0]
		r.Value.uses.Add(u)
		if len(r.Value.uses.list) > 1 {
			r.Value.uses.Prune() // The next write would look at them all again.
		}
	case r != nil:
		r.Value.uses.Add(u)
	default:
		t.recordRead(s, u)
	}
}

// Join has one command stand for all that other timelines than self were doing
// with some bytes. It must stop only after all of them have.
func (t *Tracker) Join(s extent.Span, self *Progress, join Use) {
	for r := range t.isolate(s) {
		var kept Uses
		if i := r.Value.uses.find(self); i >= 0 {
			kept.Add(r.Value.uses.list[i])
		}
		kept.Add(join)
		r.Value.uses = kept
	}
}

// isolate cuts the runs that reach out of a span, and then yields those within it.
func (t *Tracker) isolate(s extent.Span) iter.Seq[*run] {
	if t.runs.Len() >= t.compactAt {
		t.compact()
	}
	t.runs.Split(s.Lo, history.clone)
	t.runs.Split(s.Hi, history.clone)
	return t.runs.Overlapping(s)
}

// compact drops the runs that have nothing left to tell. It is due each time that their number has doubled.
func (t *Tracker) compact() {
	for r := range t.runs.Overlapping(extent.Everything) {
		r.Value.prune()
		if r.Value.good() && len(r.Value.uses.list) == 0 {
			t.runs.Delete(r)
		}
	}
	t.compactAt = 2*t.runs.Len() + 64
}

// merge returns one run for a span that is about to be overwritten.
func (t *Tracker) merge(s extent.Span) *run {
	merged := &run{Span: s}
	for r := range t.isolate(s) {
		merged.Value.uses.addPending(r.Value.uses.list, nil)
		t.runs.Delete(r)
	}
	t.runs.Put(merged)
	return merged
}

// recordRead also fills the gaps between runs, and joins neighbours that have come to be equal.
func (t *Tracker) recordRead(s extent.Span, u Use) {
	var last *run
	add := func(r *run) {
		r.Value.prune()
		r.Value.uses.Add(u)
		if last != nil && last.Value.equal(&r.Value) {
			t.runs.Delete(last)
			r.Lo = last.Lo
		}
		last, s.Lo = r, r.Hi
	}
	fillUpTo := func(hi int64) {
		if s.Lo < hi {
			gap := &run{Span: extent.Span{Lo: s.Lo, Hi: hi}}
			t.runs.Put(gap)
			add(gap)
		}
	}
	for r := range t.isolate(s) {
		fillUpTo(r.Lo)
		add(r)
	}
	fillUpTo(s.Hi)
}

// Forget declares the bytes good, whatever became or becomes of their last write. Their uses stay.
func (t *Tracker) Forget(s extent.Span) {
	for r := range t.runs.Overlapping(s) {
		if r.Value.good() {
			continue
		}
		if r.Lo < s.Lo || r.Hi > s.Hi { // The bytes beyond the span keep their writer.
			t.runs.Split(s.Lo, history.clone)
			t.runs.Split(s.Hi, history.clone)
			t.Forget(s)
			return
		}
		r.Value.writer, r.Value.layers = Use{}, nil
	}
}

// writers yields the last writes of a span that have not succeeded.
func (t *Tracker) writers(s extent.Span) iter.Seq[Use] {
	return func(yield func(Use) bool) {
		rows := extent.RowOf(s)
		for r := range t.runs.Overlapping(s) {
			for u := range writersOf(r, &rows, nil) {
				if !yield(u) {
					return
				}
			}
		}
	}
}

// Writers adds the pending writes of a span to a set.
func (t *Tracker) Writers(s extent.Span, to *Uses) {
	for u := range t.writers(s) {
		if !u.Stopped() {
			to.Add(u)
		}
	}
}

// SoleWriter returns the last pending write of a span, if one timeline has all
// of those and none of the bytes is tainted.
func (t *Tracker) SoleWriter(s extent.Span) (u Use, ok bool) {
	for w := range t.writers(s) {
		if w.Stopped() || (ok && w.On != u.On) {
			return Use{}, false
		}
		u, ok = Use{w.On, max(u.Point, w.Point)}, true
	}
	return u, ok
}

// Pending returns every command that has not stopped.
func (t *Tracker) Pending() []Use {
	var all Uses
	for r := range t.runs.Overlapping(extent.Everything) {
		all.addPending(r.Value.uses.list, nil)
	}
	return all.list
}

// quietRuns is how many runs Quiet looks at before it tries the end of its span.
const quietRuns = 16

// Quiet returns an offset in a span, at a multiple of align from its start, where
// size bytes have no pending use but by self. It adds what was in the way to busy.
func (t *Tracker) Quiet(within extent.Span, size, align int64, self *Progress, busy *Uses) (lo int64, ok bool) {
	after := func(end int64) int64 { return max(lo, (end+align-1)&^(align-1)) }
	lo, seen := within.Lo, 0
	for r := range t.runs.Overlapping(within) {
		if r.Lo >= lo+size {
			break
		}
		i := slices.IndexFunc(r.Value.uses.list, func(u Use) bool { return u.On != self && !u.Stopped() })
		if i >= 0 {
			busy.Add(r.Value.uses.list[i])
			lo = after(r.Hi)
			seen++
		}
		if seen == quietRuns {
			lo = after(t.runs.EndBefore(within.Hi))
			break
		}
	}
	return lo, lo+size <= within.Hi
}
