package hazard

import (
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

// writersOf yields the last writes of some rows within a run, but for those that
// have succeeded and those of self.
func writersOf(r *run, rows *extent.Rows, self *Progress) iter.Seq[Use] {
	return func(yield func(Use) bool) {
		l, above := layer{extent.RowOf(r.Span), r.Value.writer}, r.Value.layers
		for {
			if l.use.On != self && !l.use.Succeeded() && shows(r.Span, rows, &l.rows, above) && !yield(l.use) {
				return
			}
			if len(above) == 0 {
				return
			}
			l, above = above[0], above[1:]
		}
	}
}

// shows reports whether a span has a byte that is both wanted and written, and under none of some layers.
func shows(s extent.Span, wanted, written *extent.Rows, above []layer) bool {
	if slices.ContainsFunc(above, func(l layer) bool { return l.rows == *wanted }) {
		return false
	}
	for at := s.Lo; at < s.Hi; {
		next := written.From(wanted.From(at).Lo).Lo
		for i := range above {
			if row := above[i].rows.From(next); row.Lo == next {
				next = row.Hi
			}
		}
		if next == at {
			return true
		}
		at = next
	}
	return false
}

// RecordRows is Record for an access to some rows.
func (t *Tracker) RecordRows(rows *extent.Rows, mode driver.Access, u Use) {
	hull := rows.Hull()
	t.Record(hull, driver.Read, u)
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
		h.layers = slices.DeleteFunc(h.layers, func(l layer) bool { return l.rows == *rows || l.rows.From(r.Lo).Lo >= r.Hi })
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
