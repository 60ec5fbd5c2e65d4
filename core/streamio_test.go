package core_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

func random(size int) []byte {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(p)
	return p
}

func TestAStreamWritesAndReadsAnySize(t *testing.T) {
	w := newWorld(t, core.Options{})
	for _, id := range []string{"a", "p", "x"} {
		const beyondABacklog = 40 * mib
		d, most := w.device(id), beyondABacklog
		if id != "a" {
			most = testenv.ShortOr(9*mib, most)
		}
		s, x := w.stream(d), must(d.Alloc(w.ctx, int64(most), core.AllocOptions{}))(w)
		y := must(d.Alloc(w.ctx, int64(most), core.AllocOptions{}))(w)
		for _, size := range []int{1, 4096, mib / 4, mib/4 + 1, 2 * mib, 2*mib + 1, most - 3} {
			want, got := random(size), make([]byte, size)
			p := bytes.Clone(want)
			w.ok(s.Write(w.ctx, x, 3, p))
			clear(p)
			w.ok(s.Copy(w.ctx, w.view(y, 1, int64(size)), w.view(x, 3, int64(size))))
			w.ok(s.Read(w.ctx, y, 1, got))
			if !bytes.Equal(got, want) {
				t.Errorf("%d bytes came back wrong on %s", size, id)
			}
		}
	}
}

func TestAStreamRefusesABadTransferAndStaysUsable(t *testing.T) {
	w := newWorld(t, core.Options{})
	a, b := w.device("a"), w.device("b")
	s, ended, x, gone := w.stream(a), w.stream(a), w.filled(a, 8*mib, 1), w.filled(a, 8*mib, 1)
	w.ok(errors.Join(ended.Close(), gone.Close()))
	cancelled, cancel := context.WithCancel(w.ctx)
	cancel()
	for _, p := range [][]byte{make([]byte, 8), make([]byte, 8*mib)} {
		for _, call := range []func(core.Stream, context.Context, core.Buffer, int64, []byte) error{core.Stream.Write, core.Stream.Read} {
			w.is(call(s, w.ctx, nil, 0, p), core.ErrInvalid, "nil")
			w.is(call(s, w.ctx, x, -1, p), core.ErrInvalid)
			w.is(call(s, w.ctx, x, 8*mib-7, p), core.ErrInvalid)
			w.is(call(s, w.ctx, w.filled(b, 8*mib, 0), 0, p), core.ErrInvalid, "belongs to b:0")
			w.is(call(s, w.ctx, gone, 0, p), core.ErrClosed, "buffer")
			w.is(call(ended, w.ctx, x, 0, p), core.ErrClosed, "stream")
			w.is(call(s, cancelled, x, 0, p), context.Canceled)
		}
	}
	mapped := must(a.Alloc(w.ctx, 8, core.AllocOptions{Kind: core.HostMemory}))(w)
	w.ok(core.Map(w.ctx, mapped, core.Write, func(p []byte) error {
		w.is(s.Read(w.ctx, mapped, 0, p), core.ErrBusy)
		return nil
	}))
	h := must(mapped.Export(core.Read))(w)
	defer h.File.Close()
	w.is(s.Write(w.ctx, must(a.MapFile(w.ctx, h.File, 0, 8, core.Read))(w), 0, []byte{1}), core.ErrReadOnly)
	w.ok(s.Sync(w.ctx))
	w.holds(x, 1)
}

func TestAStreamsReadFailsAsItsStreamOrItsInputDoes(t *testing.T) {
	w := newWorld(t, core.Options{})
	a := w.device("a")
	failing, s, x, good := w.stream(a), w.stream(a), w.filled(a, 8*mib, 1), w.filled(a, 8, 2)
	p := make([]byte, 8*mib)
	w.ok(failing.Fill(w.ctx, w.view(x, 8*mib-1, 1), refuseValue))
	w.is(failing.Read(w.ctx, good, 0, p[:8]), core.ErrInvalid, "refuses this fill")
	w.is(s.Read(w.ctx, x, 8*mib-8, p[:8]), core.ErrTainted, "refuses this fill")
	w.is(s.Read(w.ctx, x, 0, p), core.ErrTainted, "refuses this fill")
	if bytes.Count(p, []byte{0}) != len(p) {
		t.Error("a read that failed has written to its destination")
	}
	w.ok(s.Write(w.ctx, x, 8*mib-1, []byte{1}))
	w.holds(x, 1)
}

func TestACancelledReadLeavesItsDestinationAndOtherTransfersAlone(t *testing.T) {
	w := newWorld(t, core.Options{})
	a := w.device("a")
	s, other, x, y := w.stream(a), w.stream(a), w.filled(a, 4096, 1), w.filled(a, 4096, 0)
	p := make([]byte, 4096)
	w.ok(s.Fill(w.ctx, x, holdValue))
	w.blocked(func(ctx context.Context) error { return x.Read(ctx, 0, p) })
	w.blocked(func(ctx context.Context) error { return s.Read(ctx, x, 0, p) })
	w.ok(s.Close())
	// If this took the abandoned copies' pinned bytes, they would overwrite it.
	w.ok(other.Fill(w.ctx, x, 3))
	w.ok(other.Write(w.ctx, y, 0, bytes.Repeat([]byte{2}, 4096)))
	w.set("open")
	w.holds(y, 2)
	if bytes.Count(p, []byte{0}) != len(p) {
		t.Error("a cancelled read has written to its destination")
	}
}

func TestACrashTaintsAStreamsWriteButNeverABuffers(t *testing.T) {
	w := newWorld(t, core.Options{})
	a := w.device("a")
	s, idle, x, y := w.stream(a), w.stream(a), w.filled(a, 8, 1), w.filled(a, 8, 1)
	w.ok(idle.Read(w.ctx, y, 0, make([]byte, 8)))
	w.signal("a", syscall.SIGSTOP)
	w.ok(s.Write(w.ctx, x, 0, make([]byte, 8)))
	var calls sync.WaitGroup
	var wrote, read error
	calls.Go(func() { read = w.read(x) })
	calls.Go(func() { wrote = y.Write(w.ctx, 0, bytes.Repeat([]byte{2}, 8)) })
	w.blocked(s.Sync)
	w.kill("a")
	calls.Wait()
	w.ok(wrote)
	w.is(read, core.ErrTainted)
	w.holds(y, 2)
	w.ok(idle.Write(w.ctx, x, 0, bytes.Repeat([]byte{3}, 8))) // Its pinned memory comes back too.
	w.holds(x, 3)
}

func TestABlockingReadWaitsForItsWriterAndNoLaterWork(t *testing.T) {
	w := newWorld(t, core.Options{})
	a, b := w.device("a"), w.device("b")
	s, x, y := w.stream(a), w.filled(a, 8, 0), w.filled(a, 8, 0)
	stuck := w.stream(b)
	w.ok(stuck.Fill(w.ctx, w.filled(b, 8, 0), holdValue))
	w.ok(s.Wait(w.ctx, must(stuck.Record(w.ctx))(w)))
	w.ok(s.Fill(w.ctx, x, 1))
	w.ok(s.Fill(w.ctx, y, refuseValue))
	var reader sync.WaitGroup
	defer reader.Wait()
	got := make([]byte, 8)
	reader.Go(func() {
		if err := x.Read(w.ctx, 0, got); err != nil || got[0] != 1 {
			t.Errorf("read %v, with %v", got, err)
		}
	})
	w.blocked(s.Sync)
	w.set("open")
	w.is(w.read(y), core.ErrTainted)
}

func (w *world) mappings(name string) int {
	return strings.Count(string(must(os.ReadFile("/proc/self/maps"))(w)), name)
}

func TestABlockingReadJoinsItsWritersStreamUnlessThatHasAnEvent(t *testing.T) {
	for _, recorded := range []bool{false, true} {
		w := newWorld(t, core.Options{})
		a := w.device("a")
		s, x := w.stream(a), must(a.Alloc(w.ctx, 8, core.AllocOptions{}))(w)
		w.ok(s.Fill(w.ctx, x, holdValue))
		if recorded {
			must(s.Record(w.ctx))(w)
		}
		streams, chunks := w.mappings("gpuhost-ring"), w.pinnedChunks()
		var reader sync.WaitGroup
		reader.Go(func() { w.holds(x, holdValue) })
		if !recorded {
			w.eventually("the read's pinned memory", func() bool { return w.pinnedChunks() > chunks })
		}
		w.blocked(s.Sync)
		w.set("open")
		reader.Wait()
		if staged := w.mappings("gpuhost-ring") > streams; staged != recorded {
			t.Errorf("with an event: %v; on a staging stream: %v", recorded, staged)
		}
	}
}

// pinnedChunks counts the host's mappings of memory. The tests that use it have none but the arena's.
func (w *world) pinnedChunks() int { return w.mappings("gpuhost-memory") }

func TestAHeldStreamsWritesBlockAndHoldUpNoOtherStream(t *testing.T) {
	w := newWorld(t, core.Options{})
	a := w.device("a")
	s, other, x, y := w.stream(a), w.stream(a), w.filled(a, mib, 0), w.filled(a, 16*mib, 0)
	before := w.pinnedChunks()
	w.ok(s.Fill(w.ctx, x, holdValue))
	var written atomic.Int32
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := range byte(100) {
			if err := s.Write(w.ctx, x, 0, bytes.Repeat([]byte{i + 1}, mib)); err != nil {
				t.Error(err)
			}
			written.Add(1)
		}
	})
	w.eventually("a backlog", func() bool { return written.Load() >= 32 })
	w.blocked(s.Sync)
	if n, chunks := written.Load(), w.pinnedChunks()-before; n != 32 || chunks > 9 {
		t.Errorf("the held stream took %d MiB, in %d chunks", n, chunks)
	}
	w.ok(other.Write(w.ctx, y, 0, bytes.Repeat([]byte{7}, 16*mib)))
	w.holds(y, 7)
	w.set("open")
	writer.Wait()
	w.holds(x, 100)
	w.eventually("the memory going back", func() bool { return w.pinnedChunks() == 1 })
}

func TestASmallTransferPassesALargeOneThatHasEverySeat(t *testing.T) {
	w := newWorld(t, core.Options{})
	a := w.device("a")
	large, small := must(a.Alloc(w.ctx, 1024*mib, core.AllocOptions{}))(w), w.filled(a, 4096, 0)
	var pieces atomic.Int32
	ctx, stop := context.WithCancel(w.ctx)
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stop()
	writer.Go(func() {
		err := large.WriteFrom(ctx, readerAt(func([]byte) error {
			pieces.Add(1)
			time.Sleep(100 * time.Millisecond)
			return nil
		}))
		if !errors.Is(err, context.Canceled) {
			t.Errorf("the large transfer ended first, with %v", err)
		}
	})
	w.eventually("the large transfer", func() bool { return pieces.Load() > 0 })
	w.ok(small.WriteFrom(w.ctx, bytes.NewReader(bytes.Repeat([]byte{1}, 4096))))
	w.holds(small, 1)
}

func TestManyGoroutinesMakeRequestsOnSharedAndOwnStreams(t *testing.T) {
	w := newWorld(t, core.Options{})
	a := w.device("a")
	shared := w.stream(a)
	var all sync.WaitGroup
	for i := range 30 {
		size := 1 + 1000*i
		s, x, y := shared, w.filled(a, int64(size), 0), w.filled(a, int64(size), 0)
		write := func(p []byte) error { return s.Write(w.ctx, x, 0, p) }
		read := func(p []byte) error { return s.Read(w.ctx, y, 0, p) }
		if i%2 == 0 {
			s = w.stream(a)
		}
		if i%3 == 0 {
			write = func(p []byte) error { return x.Write(w.ctx, 0, p) }
			read = func(p []byte) error { return y.Read(w.ctx, 0, p) }
		}
		all.Go(func() {
			got := make([]byte, size)
			for round := range 50 {
				want := bytes.Repeat([]byte{byte(i + 31*round)}, size)
				err := errors.Join(write(want), s.Copy(w.ctx, y, x), read(got))
				if err != nil || !bytes.Equal(got, want) {
					t.Errorf("request %d of goroutine %d came back wrong, or with %v", round, i, err)
					return
				}
			}
		})
	}
	all.Wait()
}

func TestASmallWriteDoesNotAllocate(t *testing.T) {
	w := newWorld(t, core.Options{})
	a := w.device("a")
	s, x, p := w.stream(a), w.filled(a, 64, 0), make([]byte, 64)
	if n := testing.AllocsPerRun(1000, func() { _ = s.Write(w.ctx, x, 0, p) }); n > 0 {
		t.Errorf("it allocates %v times", n)
	}
	w.ok(s.Sync(w.ctx))
}

func BenchmarkRequest(b *testing.B) {
	for _, blocking := range []bool{false, true} {
		b.Run(fmt.Sprint("blocking=", blocking), func(b *testing.B) { benchmarkRequest(b, blocking) })
	}
}

func benchmarkRequest(b *testing.B, blocking bool) {
	ctx, d := b.Context(), testenv.Device(b, testenv.Open(b, core.Options{}), "cpu")
	s, streamErr := d.NewStream(ctx, core.StreamOptions{})
	x, xErr := d.Alloc(ctx, 4096, core.AllocOptions{})
	y, yErr := d.Alloc(ctx, 4096, core.AllocOptions{})
	err, p := errors.Join(streamErr, xErr, yErr), make([]byte, 4096)
	b.ReportAllocs()
	for err == nil && b.Loop() {
		if blocking {
			err = errors.Join(x.Write(ctx, 0, p), s.Copy(ctx, y, x), y.Read(ctx, 0, p))
		} else {
			err = errors.Join(s.Write(ctx, x, 0, p), s.Copy(ctx, y, x), s.Read(ctx, y, 0, p))
		}
	}
	if err != nil {
		b.Fatal(err)
	}
}
