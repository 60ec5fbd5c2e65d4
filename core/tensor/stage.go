package tensor

import (
	"context"
	"io"
	"sort"

	"golang.org/x/sync/errgroup"

	"github.com/gpuhost/gpuhost/core"
)

// maxWorkers bounds the conversions that run at once, and so their memory.
const maxWorkers = 4

// stage fills a group. Most tensors go through core's parallel pipeline,
// in runs as long as possible. A large one that is compressed or not in C
// order cannot be read piece by piece like that, and is sent on its own.
func (l *loader) stage(ctx context.Context, g group) error {
	var run, large []slot
	for _, s := range g.slots {
		if e := l.entries[s.index]; e.sliceable() || e.fitsIn(l.tuning.whole) {
			run = append(run, s)
			continue
		}
		if err := l.sendRun(ctx, g.buffer, run); err != nil {
			return err
		}
		run, large = nil, append(large, s)
	}
	if err := l.sendRun(ctx, g.buffer, run); err != nil {
		return err
	}
	if err := l.sendLarge(ctx, large); err != nil {
		return err
	}
	return l.verifyStored(ctx, g.slots)
}

func (l *loader) sendRun(ctx context.Context, allocation core.Buffer, run []slot) error {
	if len(run) == 0 {
		return nil
	}
	if l.wantsRanges(run) {
		l.startRanges(ctx, allocation, run)
		return nil
	}
	first, last := run[0], run[len(run)-1]
	return writeAt(ctx, allocation, first.offset, last.offset+last.size-first.offset, packedReader{loader: l, run: run})
}

func writeAt(ctx context.Context, dst core.Buffer, offset, size int64, src io.ReaderAt) error {
	view, err := dst.View(offset, size)
	if err != nil {
		return err
	}
	defer view.Close()
	return view.WriteFrom(ctx, src)
}

// packedReader reads a run of tensors as they are to lie on the device, with
// zeros between them. Plain data goes from the file straight into p.
type packedReader struct {
	loader  *loader
	run     []slot
	through *source // takes the place of the tensors' own, unless it is nil
}

func (r packedReader) ReadAt(p []byte, offset int64) (int, error) {
	at := r.run[0].offset + offset
	next := sort.Search(len(r.run), func(i int) bool { return r.run[i].offset+r.run[i].size > at })
	rest, data := p, int64(0)
	for _, s := range r.run[next:] {
		gap := min(max(s.offset-at, 0), int64(len(rest)))
		clear(rest[:gap])
		if rest, at = rest[gap:], at+gap; len(rest) == 0 {
			break
		}
		n := min(s.offset+s.size-at, int64(len(rest)))
		e := r.loader.entries[s.index]
		if r.through != nil {
			redirected := *e
			redirected.src, e = r.through, &redirected
		}
		if err := readPart(e, rest[:n], at-s.offset); err != nil {
			return len(p) - len(rest), about(e.Name, err)
		}
		rest, at, data = rest[n:], at+n, data+n
	}
	r.loader.advance(data)
	if len(rest) > 0 {
		return len(p) - len(rest), io.EOF
	}
	return len(p), nil
}

func readPart(e *entry, p []byte, offset int64) error {
	if e.sliceable() {
		return e.readSlice(p, offset)
	}
	whole, err := e.readWhole()
	if err == nil {
		copy(p, whole[offset:])
	}
	return err
}

// sendLarge sends compressed tensors side by side, then those that are strided,
// each of which keeps all workers busy.
func (l *loader) sendLarge(ctx context.Context, slots []slot) error {
	err := l.inParallel(ctx, slots, func(e *entry) bool { return e.strides == nil }, l.sendDeflated)
	if err != nil {
		return err
	}
	for _, s := range slots {
		if e := l.entries[s.index]; e.strides != nil {
			if err := l.sendStrided(ctx, e, l.set.Tensors[s.index].Buffer); err != nil {
				return about(e.Name, err)
			}
		}
	}
	return nil
}

func (l *loader) sendDeflated(ctx context.Context, e *entry, dst core.Buffer) error {
	return l.eachChunk(ctx, e, func(p []byte, offset int64) error {
		e.toLittleEndian(p)
		defer l.advance(int64(len(p)))
		return dst.Write(ctx, offset, p)
	})
}

// verifyStored checks the checksums of uncompressed NPZ members, which were read out of order.
func (l *loader) verifyStored(ctx context.Context, slots []slot) error {
	stored := func(e *entry) bool { return e.verify }
	return l.inParallel(ctx, slots, stored, func(ctx context.Context, e *entry, _ core.Buffer) error {
		return l.eachChunk(ctx, e, func([]byte, int64) error { return nil })
	})
}

// eachChunk reads a tensor's span in its member from start to end.
func (l *loader) eachChunk(ctx context.Context, e *entry, use func(p []byte, offset int64) error) error {
	span := e.span()
	chunk := make([]byte, min(span, l.tuning.chunk))
	return e.readMember(func(r io.Reader) error {
		for offset := int64(0); offset < span; offset += int64(len(chunk)) {
			if err := ctx.Err(); err != nil {
				return err
			}
			p := chunk[:min(int64(len(chunk)), span-offset)]
			if _, err := io.ReadFull(r, p); err != nil {
				return err
			}
			if err := use(p, offset); err != nil {
				return err
			}
		}
		return nil
	})
}

// inParallel calls work for each tensor of slots that is wanted.
func (l *loader) inParallel(ctx context.Context, slots []slot, wanted func(*entry) bool, work func(context.Context, *entry, core.Buffer) error) error {
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(maxWorkers)
	for _, s := range slots {
		if e := l.entries[s.index]; wanted(e) {
			workers.Go(func() error {
				if err := work(ctx, e, l.set.Tensors[s.index].Buffer); err != nil {
					return about(e.Name, err)
				}
				return nil
			})
		}
	}
	return workers.Wait()
}
