package tensor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/check"
)

// sendStrided reorders a large array tile by tile. A tile is long both along the
// axes that are contiguous in the file, and along the last, which are on the
// device, so each byte moves once and in runs of a useful length.
func (l *loader) sendStrided(ctx context.Context, e *entry, dst core.Buffer) error {
	if e.deflated {
		inflated, err := l.inflate(ctx, e)
		if err != nil {
			return err
		}
		defer inflated.src.file.Close()
		e = inflated
	}
	workers, tileCtx := errgroup.WithContext(ctx)
	workers.SetLimit(maxWorkers)
	for t := range tiles(e.Shape, tileExtent(e.Shape, e.strides, l.tuning.chunk/e.DType.Size(), l.tuning.run)) {
		if tileCtx.Err() != nil {
			break
		}
		workers.Go(func() error { return l.sendTile(tileCtx, e, dst, t) })
	}
	if err := workers.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// inflate unpacks a member into a nameless temporary file, for random access.
func (l *loader) inflate(ctx context.Context, e *entry) (*entry, error) {
	temp, err := os.CreateTemp("", "gpuhost-*")
	if err != nil {
		return nil, fmt.Errorf("a compressed array that is not in C order needs a temporary file in TMPDIR: %w", err)
	}
	if err = os.Remove(temp.Name()); err == nil {
		err = l.eachChunk(ctx, e, func(p []byte, _ int64) error {
			_, err := temp.Write(p)
			return err
		})
	}
	if err != nil {
		return nil, errors.Join(err, temp.Close())
	}
	return e.inflatedTo(temp), nil
}

func (l *loader) sendTile(ctx context.Context, e *entry, dst core.Buffer, t tile) error {
	elem := e.DType.Size()
	size := product(t.extent) * elem
	ordered := make([]byte, size)
	if err := e.readBox(ordered, t.origin, t.extent); err != nil {
		return err
	}
	for start, n := range t.runs() {
		if err := dst.Write(ctx, start*elem, ordered[:n*elem]); err != nil {
			return err
		}
		ordered = ordered[n*elem:]
	}
	l.advance(size)
	return nil
}

// tile is a box within an array of the dimensions dims.
type tile struct{ dims, origin, extent []int64 }

// tileExtent grows a box to run elements along the axes with the smallest
// strides, then along the last up to limit.
func tileExtent(dims, strides []int64, limit, run int64) []int64 {
	extent := slices.Repeat([]int64{1}, len(dims))
	var byStride []int
	for d, stride := range strides {
		if stride > 0 {
			byStride = append(byStride, d)
		}
	}
	slices.SortStableFunc(byStride, func(a, b int) int { return cmp.Compare(strides[a], strides[b]) })
	for _, d := range byStride {
		if extent[d] = min(dims[d], check.RoundUp(run, product(extent))/product(extent)); extent[d] < dims[d] {
			break
		}
	}
	for d := range slices.Backward(dims) {
		others := product(extent) / extent[d]
		if extent[d] = min(dims[d], max(extent[d], limit/others)); extent[d] < dims[d] {
			break
		}
	}
	return extent
}

// tiles covers an array with boxes of at most extent.
func tiles(dims, extent []int64) iter.Seq[tile] {
	return func(yield func(tile) bool) {
		for origin := range lattice(dims, extent) {
			t := tile{dims, slices.Clone(origin), make([]int64, len(dims))}
			for d := range dims {
				t.extent[d] = min(extent[d], dims[d]-origin[d])
			}
			if !yield(t) {
				return
			}
		}
	}
}

// runs gives the start and length, in elements, of each contiguous part of the
// tile in a C-order array.
func (t tile) runs() iter.Seq2[int64, int64] {
	inner := len(t.dims) - 1
	for inner > 0 && t.extent[inner] == t.dims[inner] {
		inner--
	}
	step := slices.Concat(slices.Repeat([]int64{1}, inner), t.extent[inner:])
	length := product(step)
	return func(yield func(int64, int64) bool) {
		for at := range lattice(t.extent, step) {
			var start int64
			for d, n := range t.dims {
				start = start*n + t.origin[d] + at[d]
			}
			if !yield(start, length) {
				return
			}
		}
	}
}

// lattice gives each point below limit whose coordinates are multiples of step,
// in C order. It reuses the slice.
func lattice(limit, step []int64) iter.Seq[[]int64] {
	return func(yield func([]int64) bool) {
		point := make([]int64, len(limit))
		for yield(point) {
			d := len(point) - 1
			for ; d >= 0; d-- {
				if point[d] += step[d]; point[d] < limit[d] {
					break
				}
				point[d] = 0
			}
			if d < 0 {
				return
			}
		}
	}
}

func product(dims []int64) int64 {
	n := int64(1)
	for _, d := range dims {
		n *= d
	}
	return n
}
