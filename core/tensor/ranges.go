package tensor

import (
	"cmp"
	"context"
	"io"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/gpuhost/gpuhost/core"
)

// A read of a file on a server is costly to begin. So such a file is read in a
// few long ranges side by side, each from its start to its end.

const (
	// rangesAtOnce does not follow the cores, as a distant server's reader mostly waits.
	rangesAtOnce = 12
	// leastShare is worth a request of its own.
	leastShare = 2 << 20
	// maxSkip is the most bytes between two tensors that are fetched to keep a range going.
	maxSkip = 64 << 10
	// rangeStep is the most whole pieces that WriteFrom reads in order, on one goroutine.
	rangeStep = 6 << 20
)

// rangeOpener is a file on a server. See [OpenFS].
type rangeOpener interface {
	OpenRange(offset, size int64) io.ReadCloser
}

// inRanges reports whether the entry's bytes are taken as they come from a range of its file.
func (e *entry) inRanges() bool {
	_, ok := e.src.file.(rangeOpener)
	return ok && e.sliceable() && !e.bigEndian
}

// stretch is a part of a run. Unless src is nil, one range of that file has all of its data.
type stretch struct {
	from, to   int64 // in the run
	src        *source
	start, end int64 // in src
}

// stretches cuts a run up, with no gaps and at most limit bytes of data in each part.
func (l *loader) stretches(run []slot, limit int64) []stretch {
	var all []stretch
	for _, s := range run {
		e := l.entries[s.index]
		var src *source
		if e.inRanges() {
			src = e.src
		}
		for done := int64(0); done < s.size; {
			at, start := s.offset-run[0].offset+done, e.offset+done
			if len(all) == 0 || !all[len(all)-1].goesOn(at, src, start, limit) {
				next := stretch{from: at, src: src, start: start}
				if len(all) > 0 {
					all[len(all)-1].to = at
				}
				all = append(all, next)
			}
			last := &all[len(all)-1]
			n := min(s.size-done, last.from+limit-at)
			last.to, last.end, done = at+n, start+n, done+n
		}
	}
	return all
}

func (s *stretch) goesOn(at int64, src *source, start, limit int64) bool {
	return at < s.from+limit && src == s.src && (src == nil || s.end <= start && start <= s.end+maxSkip)
}

func (l *loader) wantsRanges(run []slot) bool {
	return slices.ContainsFunc(run, func(s slot) bool { return l.entries[s.index].inRanges() })
}

// startRanges has the loader's fetchers send a run to its allocation.
func (l *loader) startRanges(ctx context.Context, allocation core.Buffer, run []slot) {
	last := run[len(run)-1]
	share := (last.offset+last.size-run[0].offset)/rangesAtOnce + 1
	for _, s := range l.stretches(run, min(max(share, leastShare), l.tuning.stretch)) {
		l.fetchers.Go(func() error { return l.sendStretch(ctx, allocation, run, s) })
	}
}

// withFetchers runs stage, and then waits for the ranges that it has started.
func (l *loader) withFetchers(ctx context.Context, stage func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l.fetchers, ctx = errgroup.WithContext(ctx)
	l.fetchers.SetLimit(rangesAtOnce)
	err := stage(ctx)
	if err != nil && ctx.Err() == nil {
		cancel()
		_ = l.fetchers.Wait() // They have failed only because of err.
		return err
	}
	return cmp.Or(l.fetchers.Wait(), err)
}

func (l *loader) sendStretch(ctx context.Context, allocation core.Buffer, run []slot, s stretch) error {
	reader := packedReader{loader: l, run: run}
	if s.src != nil {
		body := s.src.file.(rangeOpener).OpenRange(s.start, s.end-s.start)
		defer body.Close()
		through := *s.src
		through.file = &openRange{readerAtCloser: s.src.file, body: body, position: s.start}
		reader.through = &through
	}
	for at := s.from; at < s.to; at += rangeStep {
		part := io.NewSectionReader(reader, at, min(rangeStep, s.to-at))
		if err := writeAt(ctx, allocation, run[0].offset+at, part.Size(), part); err != nil {
			return err
		}
	}
	return nil
}

// openRange reads from a range's body, and from the file itself what the body has passed.
type openRange struct {
	readerAtCloser

	mu       sync.Mutex // guards the rest
	body     io.Reader
	position int64
}

func (r *openRange) ReadAt(p []byte, offset int64) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if offset < r.position {
		return r.readerAtCloser.ReadAt(p, offset)
	}
	if offset > r.position {
		skipped, err := io.CopyN(io.Discard, r.body, offset-r.position)
		if r.position += skipped; err != nil {
			return 0, err
		}
	}
	n, err := io.ReadFull(r.body, p)
	r.position += int64(n)
	return n, err
}
