package hazard

import (
	"cmp"
	"iter"
	"slices"

	"github.com/gpuhost/gpuhost/core/internal/extent"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// A run for each row would make a copy of a region cost as much as a copy for each
// row. So such a command counts as a use of its whole hull, which only orders, and
// its write is a layer over the writer of that, which keeps needs and taint exact.

// layer is a write of some rows, which may reach beyond its run.
type layer struct {
	rows extent.Rows
	use  Use
}

func (l *layer) misses(s extent.Span) bool { return l.rows.From(s.Lo).Lo >= s.Hi }

// maxSettled is how many layers a run gathers over tainted bytes before it is cut along their rows.
const maxSettled = 8

// RowHazards is Hazards for an access to some rows.
func (t *Tracker) RowHazards(rows *extent.Rows, mode driver.Access, self *Progress, w *Waits) error {
	for r := range t.runs.Overlapping(rows.Hull()) {
		if err := layeredHazards(r, rows, mode, self, w); err != nil {
			return err
		}
	}
	return nil
}

func layeredHazards(r *run, rows *extent.Rows, mode driver.Access, self *Progress, w *Waits) error {
	if mode&driver.Read != 0 {
		for u := range writersOf(r, rows, self) {
			if err := u.Failure(); err != nil {
				return err
			}
			w.Needs.Add(u)
		}
	}
	if mode&driver.Write != 0 {
		w.Follows.addPending(r.Value.uses.list, self)
	}
	return nil
}

// writersOf yields the last writes of some rows within a run, but for those that have
// succeeded and those of self. A timeline's latest stands for its earlier ones, as it fails if they do.
func writersOf(r *run, rows *extent.Rows, self *Progress) iter.Seq[Use] {
	return func(yield func(Use) bool) {
		layers, found := r.Value.layers, make([]Use, 0, 4)
		for i := len(layers) - 1; i >= -1; i-- {
			l := layer{extent.RowOf(r.Span), r.Value.writer}
			if i >= 0 {
				l = layers[i]
			}
			standsFor := func(u Use) bool { return u.On == l.use.On && u.Point >= l.use.Point }
			if l.use.On == self || l.use.Succeeded() || slices.ContainsFunc(found, standsFor) || !shows(r.Span, rows, &l.rows, layers[i+1:]) {
				continue
			}
			if !yield(l.use) {
				return
			}
			found = append(found, l.use)
		}
	}
}

// shows reports whether a span has a byte that is both wanted and written, and under none of some layers.
func shows(s extent.Span, wanted, written *extent.Rows, above []layer) bool {
	at := firstInBoth(s, wanted, written)
	if at >= s.Hi || slices.ContainsFunc(above, func(l layer) bool { return l.rows == *wanted }) {
		return false
	}
	// In this order, one pass crosses all the layers that lie side by side.
	byStart := func(a, b layer) int { return cmp.Compare(a.rows.Lo, b.rows.Lo) }
	if !slices.IsSortedFunc(above, byStart) {
		above = slices.SortedFunc(slices.Values(above), byStart)
	}
	for at < s.Hi {
		next := at
		for i := range above {
			if row := above[i].rows.From(next); row.Lo == next {
				next = row.Hi
			}
		}
		if next == at {
			return true
		}
		at = firstInBoth(extent.Span{Lo: next, Hi: s.Hi}, wanted, written)
	}
	return false
}

// firstInBoth returns the first offset of a span that is in two sets of rows, or one beyond the span.
func firstInBoth(s extent.Span, a, b *extent.Rows) int64 {
	for s.Lo < s.Hi {
		next := b.From(a.From(s.Lo).Lo).Lo
		if next == s.Lo {
			break
		}
		s.Lo = next
	}
	return s.Lo
}

// RecordRows is Record for an access to some rows.
func (t *Tracker) RecordRows(rows *extent.Rows, mode driver.Access, u Use) {
	hull := rows.Hull()
	t.Record(hull, driver.Read, u)
	for _, beside := range [...]int64{hull.Lo - 1, hull.Hi} { // What was cut off there got a copy of every layer.
		for r := range t.runs.Overlapping(extent.Span{Lo: beside, Hi: beside + 1}) {
			r.Value.layers = append([]layer(nil), slices.DeleteFunc(r.Value.layers, func(l layer) bool { return l.misses(r.Span) })...)
		}
	}
	if mode&driver.Write == 0 {
		return
	}
	for r := range t.runs.Overlapping(hull) {
		h := &r.Value
		h.prune()
		if len(h.layers) >= maxSettled && h.layers[0].use.Stopped() && h.writer.Stopped() {
			t.cutAlongLowest(r)
		}
	}
	for r := range t.runs.Overlapping(hull) {
		h := &r.Value
		h.layers = slices.DeleteFunc(h.layers, func(l layer) bool { return l.rows == *rows || l.misses(r.Span) })
		if rows.From(r.Lo).Lo < r.Hi {
			h.layers = append(h.layers, layer{*rows, u})
		}
	}
}

// cutAlongLowest makes the rows of a run's lowest layer runs of their own. r stays the last part.
func (t *Tracker) cutAlongLowest(r *run) {
	lowest := r.Value.layers[0]
	r.Value.layers = r.Value.layers[1:]
	for row := range lowest.rows.Within(r.Span) {
		t.runs.Split(row.Lo, history.clone)
		t.runs.Split(row.Hi, history.clone)
		t.runs.Exact(row).Value.writer = lowest.use
	}
}
