// Package extent holds plain data structures over ranges of bytes: a map from
// ranges to values, a set of ranges, and a free list. They take no lock and call
// nothing else of gpuhost. No operation's cost depends on the order of the calls.
package extent

import (
	"iter"
	"math"

	"github.com/tidwall/btree"
)

// Span is the offsets from Lo up to, but not including, Hi.
type Span struct{ Lo, Hi int64 }

// Everything holds every offset.
var Everything = Span{0, math.MaxInt64}

// Size returns how many offsets the span has.
func (s Span) Size() int64 { return s.Hi - s.Lo }

// Overlaps reports whether two spans have an offset in common.
func (s Span) Overlaps(t Span) bool { return s.Lo < t.Hi && t.Lo < s.Hi }

// Run is a span of a Map, and its value. Its Hi must not change while it is in the map.
type Run[V any] struct {
	Span
	Value V

	prev, next *Run[V]
}

// Map holds runs that do not overlap. The zero Map is empty.
type Map[V any] struct {
	byEnd btree.Map[int64, *Run[V]]
	last  *Run[V]
	// recent is what the tree last found. Calls tend to be about the same bytes, which then need no search.
	recent *Run[V]
}

// Len returns the number of runs.
func (m *Map[V]) Len() int { return m.byEnd.Len() }

// after returns the first run that ends after an offset, or nil.
func (m *Map[V]) after(at int64) *Run[V] {
	if r := m.recent; r != nil && r.Hi > at && (r.prev == nil || r.prev.Hi <= at) {
		return r
	}
	return m.search(at)
}

func (m *Map[V]) search(at int64) *Run[V] {
	if m.last == nil || m.last.Hi <= at {
		return nil
	}
	m.byEnd.Ascend(at+1, func(_ int64, r *Run[V]) bool {
		m.recent = r
		return false
	})
	return m.recent
}

// before returns the link to the run before r, which is nil for the end of the map.
func (m *Map[V]) before(r *Run[V]) **Run[V] {
	if r == nil {
		return &m.last
	}
	return &r.prev
}

// Put adds a run that overlaps no other.
func (m *Map[V]) Put(r *Run[V]) {
	r.next = m.after(r.Hi)
	link := m.before(r.next)
	r.prev, *link = *link, r
	if r.prev != nil {
		r.prev.next = r
	}
	m.byEnd.Set(r.Hi, r)
}

// Delete removes a run.
func (m *Map[V]) Delete(r *Run[V]) {
	*m.before(r.next) = r.prev
	if r.prev != nil {
		r.prev.next = r.next
	}
	m.recent = r.next
	m.byEnd.Delete(r.Hi)
}

// Exact returns the run of exactly that span, or nil.
func (m *Map[V]) Exact(s Span) *Run[V] {
	if r := m.after(s.Lo); r != nil && r.Span == s {
		return r
	}
	return nil
}

// Overlapping yields the runs that overlap a span, in order. Meanwhile the
// caller may delete the run that it was given, and change those before it.
func (m *Map[V]) Overlapping(s Span) iter.Seq[*Run[V]] {
	return func(yield func(*Run[V]) bool) {
		for r := m.after(s.Lo); r != nil && r.Lo < s.Hi && yield(r); {
			r = r.next
		}
	}
}

// EndBefore returns where the last run that starts before an offset ends, or 0.
func (m *Map[V]) EndBefore(at int64) int64 {
	r := m.after(at)
	if r == nil || r.Lo >= at {
		r = *m.before(r)
	}
	if r == nil {
		return 0
	}
	return r.Hi
}

// Split makes an offset a boundary between runs. If it cuts one, the first part gets a clone of the value.
func (m *Map[V]) Split(at int64, clone func(V) V) {
	if r := m.after(at); r != nil && r.Lo < at {
		first := &Run[V]{Span: Span{r.Lo, at}, Value: clone(r.Value)}
		r.Lo = at
		m.Put(first)
	}
}

// Set is a set of offsets, as runs that do not touch. The zero Set is empty.
type Set struct{ runs Map[struct{}] }

// Add adds the offsets of a span.
func (t *Set) Add(s Span) {
	for r := range t.runs.Overlapping(Span{s.Lo - 1, s.Hi + 1}) {
		s = Span{min(s.Lo, r.Lo), max(s.Hi, r.Hi)}
		t.runs.Delete(r)
	}
	t.runs.Put(&Run[struct{}]{Span: s})
}

// All yields the set's runs in order.
func (t *Set) All() iter.Seq[Span] {
	return func(yield func(Span) bool) {
		t.runs.Overlapping(Everything)(func(r *Run[struct{}]) bool { return yield(r.Span) })
	}
}

// Overlaps reports whether the set has an offset of a span.
func (t *Set) Overlaps(s Span) bool {
	r := t.runs.after(s.Lo)
	return r != nil && r.Lo < s.Hi
}

// Gaps returns the parts of a span that are not in the set.
func (t *Set) Gaps(s Span) (gaps []Span) {
	for r := range t.runs.Overlapping(s) {
		if s.Lo < r.Lo {
			gaps = append(gaps, Span{s.Lo, r.Lo})
		}
		s.Lo = r.Hi
	}
	if s.Lo < s.Hi {
		gaps = append(gaps, s)
	}
	return gaps
}
