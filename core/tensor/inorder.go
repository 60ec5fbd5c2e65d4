package tensor

import (
	"context"
	"fmt"
	"slices"
)

// stageAny fills a group, of which some tensors may come from streams.
func (l *loader) stageAny(ctx context.Context, g group) error {
	streamOf := func(s slot) *stream { return l.entries[s.index].src.stream }
	for rest := g.slots; len(rest) > 0; {
		from := streamOf(rest[0])
		n := slices.IndexFunc(rest, func(s slot) bool { return streamOf(s) != from })
		if n < 0 {
			n = len(rest)
		}
		stage := l.stage
		if from != nil {
			stage = l.stageInOrder
		}
		if err := stage(ctx, group{buffer: g.buffer, slots: rest[:n]}); err != nil {
			return err
		}
		rest = rest[n:]
	}
	return nil
}

// stageInOrder sends neighbours from one stream. They pass through a chunk of
// ordinary memory, since WriteFrom reads in any order and may read a part twice.
func (l *loader) stageInOrder(ctx context.Context, g group) error {
	first, last := g.slots[0], g.slots[len(g.slots)-1]
	src := l.entries[first.index].src
	if l.streaming != nil && l.streaming != src {
		if err := l.finishStreams(l.streaming); err != nil {
			return err
		}
	}
	l.streaming = src
	size := last.offset + last.size - first.offset
	chunk := make([]byte, min(size, l.tuning.chunk))
	for offset := int64(0); offset < size; offset += int64(len(chunk)) {
		p := chunk[:min(int64(len(chunk)), size-offset)]
		if _, err := (packedReader{loader: l, run: g.slots}).ReadAt(p, offset); err != nil {
			return err
		}
		if err := g.buffer.Write(ctx, first.offset+offset, p); err != nil {
			return err
		}
	}
	return nil
}

// finishStreams reads to their ends those of the sources that are streams.
func (l *loader) finishStreams(sources ...*source) error {
	for _, src := range sources {
		if src.stream == nil {
			continue
		}
		switch err := src.stream.finish(); {
		case err != nil && len(l.sources) > 1:
			return fmt.Errorf("shard %.200q: %w", src.name, err)
		case err != nil:
			return err
		}
	}
	return nil
}
