package extent

import (
	"iter"
	"math"
)

// Rows is Depth slices, each of Height spans of Width offsets, from Lo on. They
// lie in rising order and do not overlap.
type Rows struct {
	Lo                   int64
	Width, Height, Depth int64
	Pitch, SlicePitch    int64
}

// RowOf returns a span as one row.
func RowOf(s Span) Rows { return Rows{s.Lo, s.Size(), 1, 1, s.Size(), s.Size()} }

// Hull returns the span from the start of the first row to the end of the last.
func (r *Rows) Hull() Span {
	return Span{r.Lo, r.Lo + (r.Depth-1)*r.SlicePitch + (r.Height-1)*r.Pitch + r.Width}
}

// Size returns how many offsets the rows have.
func (r *Rows) Size() int64 { return r.Width * r.Height * r.Depth }

// Solid reports whether the rows fill their hull.
func (r *Rows) Solid() bool { return r.Hull().Size() == r.Size() }

// From returns the first row that ends after an offset, less what is before that.
// After the last row it returns an empty span at the highest offset.
func (r *Rows) From(at int64) Span {
	if at >= r.Hull().Hi {
		return Span{math.MaxInt64, math.MaxInt64}
	}
	at = max(at, r.Lo)
	slice := at - (at-r.Lo)%r.SlicePitch
	y := min((at-slice)/r.Pitch, r.Height-1)
	lo := slice + y*r.Pitch
	switch {
	case at < lo+r.Width:
	case y+1 < r.Height:
		lo += r.Pitch
	default:
		lo = slice + r.SlicePitch
	}
	return Span{max(lo, at), lo + r.Width}
}

// Within yields the parts of the rows that lie in a span.
func (r *Rows) Within(s Span) iter.Seq[Span] {
	return func(yield func(Span) bool) {
		for row := r.From(s.Lo); row.Lo < s.Hi && yield(Span{row.Lo, min(row.Hi, s.Hi)}); {
			row = r.From(row.Hi)
		}
	}
}
