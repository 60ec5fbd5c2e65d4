package hazard

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuhost/gpuhost/core/internal/extent"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// drawRows also returns the offsets of the rows, worked out one by one.
func drawRows(t *rapid.T) (r extent.Rows, offsets []int64) {
	draw := func(lo, hi int64) int64 { return rapid.Int64Range(lo, hi).Draw(t, "size") }
	r = extent.Rows{Lo: draw(0, 9), Width: draw(1, 3), Height: draw(1, 3), Depth: draw(1, 2)}
	r.Pitch = r.Width + draw(0, 3)
	r.SlicePitch = (r.Height-1)*r.Pitch + r.Width + draw(0, 4)
	for i := range r.Size() {
		offsets = append(offsets, r.Lo+i/(r.Width*r.Height)*r.SlicePitch+i/r.Width%r.Height*r.Pitch+i%r.Width)
	}
	return r, offsets
}

// A failure prints its seed, which -rapid.seed takes.
func TestRowsKeepTheWriterOfEveryByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var tracker Tracker
		var writer [size]Use
		var uses [size][]Use
		streams, enqueued := []*Progress{{}, {}, {}}, map[*Progress]uint64{}
		access := func(t *rapid.T) {
			rows, offsets := drawRows(t)
			mode, self := drawMode(t), rapid.SampledFrom(streams).Draw(t, "stream")
			var w Waits
			var err error
			if rows.Solid() {
				err = tracker.Hazards(rows.Hull(), mode, self, &w)
			} else {
				err = tracker.RowHazards(&rows, mode, self, &w)
			}
			var want Uses
			tainted := false
			for _, i := range offsets {
				if u := writer[i]; mode&driver.Read != 0 && u.On != self && !u.Succeeded() {
					tainted = tainted || u.Stopped()
					want.Add(u)
				}
			}
			if tainted != (err != nil) || (!tainted && fmt.Sprint(points(&want)) != fmt.Sprint(points(&w.Needs))) {
				t.Fatalf("%+v needs %v with %v; want %v, and tainted is %v", rows, points(&w.Needs), err, points(&want), tainted)
			}
			if tainted {
				return
			}
			enqueued[self]++
			u := Use{self, enqueued[self]}
			for _, i := range offsets {
				overtaken := func(u Use) bool { return u.On != self && !u.Stopped() && points(&w.Follows)[u.On] < u.Point }
				if uses[i] = append(uses[i], u); mode&driver.Write == 0 {
					continue
				}
				if writer[i] = u; slices.ContainsFunc(uses[i], overtaken) {
					t.Fatalf("a write of %+v overtakes a use of byte %d", rows, i)
				}
			}
			if rows.Solid() {
				tracker.Record(rows.Hull(), mode, u)
			} else {
				tracker.RecordRows(&rows, mode, u)
			}
		}
		pick := func(t *rapid.T) int { return rapid.IntRange(0, len(streams)-1).Draw(t, "stream") }
		t.Repeat(map[string]func(*rapid.T){
			"access": access,
			"many accesses": func(t *rapid.T) {
				for range maxSettled {
					access(t)
				}
			},
			"complete": func(t *rapid.T) {
				s := streams[pick(t)]
				s.Done = rapid.Uint64Range(s.Done, enqueued[s]).Draw(t, "done")
			},
			"fail": func(t *rapid.T) {
				i := pick(t)
				streams[i].Err, streams[i] = errors.New("failed"), &Progress{}
			},
			"forget": func(t *rapid.T) {
				s := drawSpan(t)
				tracker.Forget(s)
				clear(writer[s.Lo:s.Hi])
			},
			"compact": func(*rapid.T) { tracker.compact() },
			"": func(t *rapid.T) {
				for i, u := range writer {
					got, pending := tracker.SoleWriter(extent.Span{Lo: int64(i), Hi: int64(i) + 1})
					if pending == u.Stopped() || (pending && got != u) {
						t.Fatalf("the writer of byte %d is %v, not %v", i, got, u)
					}
				}
			},
		})
	})
}

func TestARegionTakesOneRunAndFewLayers(t *testing.T) {
	var tracker Tracker
	stream, failed := &Progress{}, &Progress{Err: errors.New("failed")}
	frame := extent.Rows{Width: 7680, Height: 1080, Depth: 1, Pitch: 8192, SlicePitch: 8192 * 1080}
	for i := range uint64(1000) {
		tracker.RecordRows(&frame, driver.Write, Use{stream, i + 1})
	}
	if r := tracker.runs.Exact(frame.Hull()); tracker.runs.Len() != 1 || len(r.Value.layers) != 1 {
		t.Errorf("there are %d runs, and %+v", tracker.runs.Len(), r)
	}

	// Nothing can be forgotten over tainted bytes, so there the layers become runs.
	tracker.Record(extent.Span{Hi: 4000}, driver.Write, Use{failed, 1})
	stream.Done = 2000
	for i := range int64(500) {
		tracker.RecordRows(&extent.Rows{Lo: i, Width: 1, Height: 4, Depth: 1, Pitch: 1000, SlicePitch: 4000}, driver.Write, Use{stream, 1001})
	}
	for r := range tracker.runs.Overlapping(extent.Everything) {
		if len(r.Value.layers) > maxSettled {
			t.Fatalf("%v has %d layers", r.Span, len(r.Value.layers))
		}
	}
}

func TestPendingColumnsKeepFewLayersAndOneWriter(t *testing.T) {
	const columns, height = 300, 50
	var tracker Tracker
	p := &Progress{}
	for i := range int64(columns) {
		rows := extent.Rows{Lo: i, Width: 1, Height: height, Depth: 1, Pitch: columns, SlicePitch: columns * height}
		tracker.RecordRows(&rows, driver.Write, Use{On: p, Point: uint64(i + 1)})
	}
	layers, all := 0, extent.RowOf(extent.Span{Hi: columns * height})
	for r := range tracker.runs.Overlapping(extent.Everything) {
		layers += len(r.Value.layers)
		if writers := slices.Collect(writersOf(r, &all, nil)); len(writers) != 1 {
			t.Fatalf("a read of %v looks at %d writes of one stream", r.Span, len(writers))
		}
	}
	if layers > 3*columns {
		t.Errorf("%d columns are kept as %d layers", columns, layers)
	}
}

// Every read by the host asks for them.
func TestFindingWritersAllocatesNothing(t *testing.T) {
	var tracker Tracker
	var writers Uses
	span := extent.Span{Hi: 64}
	tracker.Record(span, driver.Write, Use{On: &Progress{}, Point: 1})
	allocations := testing.AllocsPerRun(10, func() {
		tracker.Writers(span, &writers)
		tracker.SoleWriter(span)
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}
