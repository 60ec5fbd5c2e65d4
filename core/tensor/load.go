package tensor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/check"
)

// LoadOptions configure [File.Load]. The zero value copies every tensor into
// the device's memory.
type LoadOptions struct {
	// Names selects tensors, each once. Nil means all that [File.Tensors] lists.
	Names []string
	// Alloc applies to the memory that tensors are copied into. Its SharedWith
	// holds for zero-copy tensors too.
	Alloc core.AllocOptions
	// ZeroCopy says whether the device uses the file's own pages.
	ZeroCopy ZeroCopy
	// Progress is told how many of the bytes to be copied have been read. Calls
	// come one at a time, from any goroutine, and should be quick.
	Progress func(done, total int64)
}

// ZeroCopy says whether a device uses a file's own pages in place of a copy.
// That needs a driver that can, and data that is uncompressed, little-endian, in
// C order and aligned for its type and for the device. The file must then not
// be truncated while the tensors are open.
type ZeroCopy uint8

// The zero-copy modes.
const (
	// ZeroCopyOff copies every tensor.
	ZeroCopyOff ZeroCopy = iota
	// ZeroCopyPrefer maps the tensors that allow it, read-only, and copies the rest.
	ZeroCopyPrefer
	// ZeroCopyRequire maps every tensor read-only, or fails with [core.ErrNoRoute].
	ZeroCopyRequire
	// ZeroCopyWritable is ZeroCopyRequire, but what is written to the buffers
	// changes the file. Zip archives, which have checksums, are refused.
	ZeroCopyWritable
)

// tuning holds the sizes at which the loader changes its method.
type tuning struct {
	allocation int64 // the most that is packed into one allocation
	whole      int64 // the largest tensor that is converted in one piece
	chunk      int64 // the pieces of a larger one; a multiple of every element size
	run        int64 // the fewest elements to read at once from a strided array
	stretch    int64 // the longest range of a file on a server
}

var defaultTuning = tuning{allocation: 1 << 30, whole: 1 << 20, chunk: 8 << 20, run: 512, stretch: 128 << 20}

// Load puts tensors on a device. After an error, nothing stays allocated.
func (f *File) Load(ctx context.Context, dev core.Device, opts LoadOptions) (*Set, error) {
	switch {
	case dev == nil:
		return nil, check.Invalid("no device")
	case opts.ZeroCopy > ZeroCopyWritable:
		return nil, check.Invalid("unknown zero-copy mode %d", opts.ZeroCopy)
	}
	entries, err := f.choose(opts.Names)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.path, err)
	}
	set := newSet(describe(entries))
	l := &loader{dev: dev, opts: opts, tuning: f.tuning, sources: f.sources, entries: entries, set: set}
	if err := l.load(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", f.path, err), set.Close())
	}
	return set, nil
}

// LoadInto is Load into tensors that exist: each tensor of the set gets the data
// of the file's tensor of the same name, type and shape. If the set lists its
// Allocations, neighbours are sent together, which zeroes the padding between
// them. Tensors may share a place only if the file ties them. progress may be
// nil. After an error, some bytes may have been written.
func (f *File) LoadInto(ctx context.Context, set *Set, progress func(done, total int64)) error {
	if set == nil {
		return check.Invalid("no set")
	}
	l := &loader{opts: LoadOptions{Progress: progress}, tuning: f.tuning, sources: f.sources, set: set}
	var groups []group
	var err error
	if l.entries, err = f.match(set.Tensors); err == nil {
		tied := func(i, j int) bool { return l.entries[i].original() == l.entries[j].original() }
		if groups, err = set.groups(tied); err == nil {
			for i := range set.Tensors {
				set.Tensors[i].Route = ""
			}
			err = l.stageAll(ctx, groups)
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", f.path, err)
	}
	return nil
}

func (f *File) match(tensors []Tensor) ([]*entry, error) {
	names := make([]string, len(tensors))
	for i, t := range tensors {
		names[i] = t.Name
	}
	entries, err := f.choose(names)
	for i, e := range entries {
		if t := tensors[i]; e.DType != t.DType || !slices.Equal(e.Shape, t.Shape) {
			return nil, about(t.Name, check.Invalid("it is %s %v in the file and %s %v in the set", e.DType, e.Shape, t.DType, t.Shape))
		}
	}
	return entries, err
}

func (f *File) choose(names []string) ([]*entry, error) {
	if f.closed.Load() {
		return nil, fmt.Errorf("the file is %w", core.ErrClosed)
	}
	if names == nil {
		return f.entries, nil
	}
	entries := make([]*entry, len(names))
	seen := make(map[string]bool, len(names))
	for i, name := range names {
		var err error
		if entries[i], err = f.find(name); err != nil {
			return nil, err
		}
		if seen[name] {
			return nil, check.Invalid("the tensor %.200q is asked for twice", name)
		}
		seen[name] = true
	}
	return entries, nil
}

// loader is one call of Load or LoadInto. entries[i] is the source of set.Tensors[i].
type loader struct {
	dev     core.Device
	opts    LoadOptions
	tuning  tuning
	sources []*source
	entries []*entry
	set     *Set

	streaming *source         // the last stream that was read
	fetchers  *errgroup.Group // send the ranges of files on a server

	progress    sync.Mutex
	done, total int64
}

func (l *loader) load(ctx context.Context) error {
	if l.opts.ZeroCopy != ZeroCopyOff {
		if err := l.mapAll(ctx); err != nil {
			return err
		}
	}
	groups, err := l.set.pack(ctx, l.dev, l.opts.Alloc, l.tuning.allocation)
	if err != nil {
		return err
	}
	if err := l.set.tie(); err != nil {
		return err
	}
	return l.stageAll(ctx, groups)
}

func (l *loader) stageAll(ctx context.Context, groups []group) error {
	for i, t := range l.set.Tensors {
		if t.Buffer != nil && t.Route == "" {
			l.set.Tensors[i].Route = core.RouteStaged
		}
	}
	for _, g := range groups {
		for _, s := range g.slots {
			l.total += s.size
		}
	}
	return l.withFetchers(ctx, func(ctx context.Context) error {
		for _, g := range groups {
			if err := l.stageAny(ctx, g); err != nil {
				return err
			}
		}
		return l.finishStreams(l.sources...)
	})
}

// advance reports progress. A part may be read twice, hence the cap.
func (l *loader) advance(n int64) {
	if l.opts.Progress == nil {
		return
	}
	l.progress.Lock()
	defer l.progress.Unlock()
	l.done = min(l.done+n, l.total)
	l.opts.Progress(l.done, l.total)
}
