package core_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/gpuhost/gpuhost/core"
)

func TestARegionIsStagedInPiecesBetweenDevicesThatShareNothing(t *testing.T) {
	const size, mib = 11 << 20, 1 << 20
	w := newWorld(t, core.Options{})
	x, y := w.device("x"), w.device("y")
	s, src, data := w.stream(x), w.filled(x, size, 0), make([]byte, size)
	must(rand.NewChaCha8([32]byte{}).Read(data))(w)
	w.ok(src.Write(w.ctx, 0, data))
	for _, e := range []core.Extent{
		{Width: 5*mib + 1, Height: 2, Depth: 1}, {Width: mib + 1, Height: 5, Depth: 2}, {Width: 300_001, Height: 3, Depth: 11},
	} {
		to := core.Region{Buffer: w.filled(y, size, 9), Offset: 3, Pitch: e.Width + 5, SlicePitch: e.Height*(e.Width+5) + 1}
		from, before := core.Region{Buffer: src, Offset: 1, Pitch: e.Width + 2}, w.rt.Stats().Staged
		w.ok(s.CopyRegion(w.ctx, to, from, e))
		got, want := make([]byte, size), bytes.Repeat([]byte{9}, size)
		for i := range e.Height * e.Depth {
			copy(want[3+i/e.Height*to.SlicePitch+i%e.Height*to.Pitch:][:e.Width], data[1+i*from.Pitch:])
		}
		w.ok(to.Buffer.Read(w.ctx, 0, got))
		if staged := w.rt.Stats().Staged - before; !bytes.Equal(got, want) || staged != e.Width*e.Height*e.Depth {
			t.Errorf("%+v: the bytes are right: %v; %d count as staged", e, bytes.Equal(got, want), staged)
		}
	}
}

func TestASequenceReadsAndWritesOnlyTheRowsOfItsRegions(t *testing.T) {
	w := newWorld(t, core.Options{})
	d, size := w.device("a"), core.Extent{Width: 4, Height: 10}
	b, src, result := w.filled(d, 100, 1), w.filled(d, 100, 2), w.filled(d, 100, 3)
	columns := func(b core.Buffer, from int64) core.Region { return core.Region{Buffer: b, Offset: from, Pitch: 10} }
	failing := w.stream(d)
	w.ok(failing.Fill(w.ctx, b, refuseValue))
	w.is(failing.Sync(w.ctx), core.ErrInvalid)

	s, mend := w.stream(d), core.CopyRegionStep(columns(b, 0), columns(src, 0), size)
	replay := func(steps ...core.Step) error { return s.Replay(w.ctx, must(d.NewSequence(w.ctx, steps...))(w)) }
	w.is(replay(mend, core.CopyRegionStep(columns(result, 0), columns(b, 1), size)), core.ErrTainted)
	w.is(replay(mend, core.CopyStep(result, b)), core.ErrTainted)
	w.ok(replay(mend, core.CopyRegionStep(columns(result, 0), columns(b, 0), size), core.CopyStep(w.view(result, 94, 2), w.view(b, 51, 2))))
	w.holds(w.view(result, 90, 6), 2)
	w.holds(w.view(b, 50, 4), 2)
	w.is(w.read(w.view(b, 54, 1)), core.ErrTainted)
}

// BenchmarkCopyRegion copies a 1080p frame of 8-bit pixels on cpu as one command, and as one for each row.
func BenchmarkCopyRegion(b *testing.B) {
	const width, height, pitch = 1920, 1080, 2048
	w := newWorld(b, core.Options{})
	d := w.device("cpu")
	s, dst, src := w.stream(d), w.filled(d, pitch*height, 0), w.filled(d, width*height, 1)
	for _, rows := range []int64{height, 1} {
		b.Run(fmt.Sprint(height/rows, " commands"), func(b *testing.B) {
			for b.Loop() {
				for y := int64(0); y < height; y += rows {
					to, from := core.Region{Buffer: dst, Offset: y * pitch, Pitch: pitch}, core.Region{Buffer: src, Offset: y * width}
					w.ok(s.CopyRegion(w.ctx, to, from, core.Extent{Width: width, Height: rows}))
				}
				w.ok(s.Sync(w.ctx))
			}
		})
	}
}

// BenchmarkCopyColumns copies a frame on cpu column by column, so that each copy interleaves with all the others.
func BenchmarkCopyColumns(b *testing.B) {
	const height = 1080
	for _, width := range []int64{400, 4000} {
		b.Run(fmt.Sprint(width), func(b *testing.B) {
			w := newWorld(b, core.Options{})
			d := w.device("cpu")
			s, dst, src := w.stream(d), w.filled(d, width*height, 0), w.filled(d, width*height, 1)
			for b.Loop() {
				for x := range width {
					to, from := core.Region{Buffer: dst, Offset: x, Pitch: width}, core.Region{Buffer: src, Offset: x * height}
					w.ok(s.CopyRegion(w.ctx, to, from, core.Extent{Width: 1, Height: height}))
				}
				w.ok(s.Sync(w.ctx))
			}
		})
	}
}
