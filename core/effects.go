package core

import (
	"github.com/gpuhost/gpuhost/core/internal/extent"
)

// effects sums up a sequence as one command: it writes all that any step
// writes, and reads only what no earlier step has overwritten.
type effects map[*attachment]*effect

// effect keeps regions whole for as long as no step reads what another may have written by rows.
type effect struct {
	reads, writes       extent.Set
	rowReads, rowWrites set[extent.Rows]
	hulls               extent.Set // of rowWrites
}

func (e effects) add(step []access) {
	for _, a := range step {
		if e[a.memory] == nil {
			e[a.memory] = &effect{rowReads: set[extent.Rows]{}, rowWrites: set[extent.Rows]{}}
		}
		if a.mode&Read != 0 {
			e[a.memory].read(a)
		}
	}
	for _, a := range step {
		switch sum := e[a.memory]; {
		case a.mode&Write == 0:
		case a.rows == nil:
			sum.writes.Add(a.Span)
		default:
			sum.rowWrites[*a.rows] = struct{}{}
			sum.hulls.Add(a.Span)
		}
	}
}

func (e *effect) read(a access) {
	rows := extent.RowOf(a.Span)
	if a.rows != nil {
		rows = *a.rows
	}
	if _, written := e.rowWrites[rows]; written {
		return
	}
	if e.hulls.Overlaps(a.Span) {
		e.spellOutWrites()
	}
	if a.rows != nil && !e.writes.Overlaps(a.Span) {
		e.rowReads[rows] = struct{}{}
		return
	}
	for _, gap := range e.writes.Gaps(a.Span) {
		for fresh := range rows.Within(gap) {
			e.reads.Add(fresh)
		}
	}
}

func (e *effect) spellOutWrites() {
	for rows := range e.rowWrites {
		for row := range rows.Within(extent.Everything) {
			e.writes.Add(row)
		}
	}
	e.rowWrites, e.hulls = set[extent.Rows]{}, extent.Set{}
}

func (e effects) list() (all []access) {
	for memory, sum := range e {
		add := func(spans *extent.Set, regions set[extent.Rows], mode Access) {
			for span := range spans.All() {
				all = append(all, access{memory: memory, Span: span, mode: mode})
			}
			for rows := range regions {
				all = append(all, access{memory: memory, Span: rows.Hull(), mode: mode, rows: &rows})
			}
		}
		add(&sum.reads, sum.rowReads, Read)
		add(&sum.writes, sum.rowWrites, Write)
	}
	return all
}
