package tensor

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// distant is a folder of one file, which counts the ranges that are opened in it.
type distant struct {
	content               []byte
	opened, closed, bytes atomic.Int64
}

func (d *distant) Open(name string) (fs.File, error) {
	file, err := fstest.MapFS{"file": {Data: d.content}}.Open(name)
	if err != nil || name != "file" {
		return file, err
	}
	return distantFile{file, bytes.NewReader(d.content), d}, nil
}

type distantFile struct {
	fs.File
	io.ReaderAt
	folder *distant
}

func (f distantFile) OpenRange(offset, size int64) io.ReadCloser {
	f.folder.opened.Add(1)
	f.folder.bytes.Add(size)
	return distantRange{bytes.NewReader(f.folder.content[offset : offset+size]), f.folder}
}

type distantRange struct {
	io.Reader
	folder *distant
}

func (r distantRange) Close() error {
	r.folder.closed.Add(1)
	return nil
}

func TestNeighboursOnAServerShareRanges(t *testing.T) {
	const arrays, size = 300, 100_001
	folder, want := new(distant), make([]byte, arrays*size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	for i := range arrays {
		folder.content = append(folder.content, npy("|u1", false, []int64{size}, want[i*size:][:size])...)
	}
	f, err := OpenFS(folder, "file", "label", OpenOptions{})
	must(t, err)
	defer f.Close()
	load := func(step int) {
		var names []string
		for i := 0; i < arrays; i += step {
			names = append(names, fmt.Sprint("arr_", i))
		}
		folder.opened.Store(0)
		folder.closed.Store(0)
		folder.bytes.Store(0)
		set, err := f.Load(testenv.Context(t), cpuDevice(t), LoadOptions{Names: names})
		must(t, err)
		defer set.Close()
		for i, x := range set.Tensors {
			if !bytes.Equal(contents(t, x), want[i*step*size:][:size]) {
				t.Fatalf("%s has wrong bytes", x.Name)
			}
		}
		if opened, closed := folder.opened.Load(), folder.closed.Load(); opened != closed {
			t.Errorf("%d ranges were opened and %d closed", opened, closed)
		}
	}
	if load(1); folder.opened.Load() != rangesAtOnce {
		t.Errorf("all arrays took %d ranges, want %d", folder.opened.Load(), rangesAtOnce)
	}
	if load(2); folder.bytes.Load() != arrays/2*size {
		t.Errorf("every other array took %d bytes, want %d", folder.bytes.Load(), arrays/2*size)
	}
}

// WriteFrom reads a part again after a crash.
func TestAnOpenRangeServesReadsInAnyOrder(t *testing.T) {
	content := []byte("0123456789")
	file, err := (&distant{content: content}).Open("file")
	must(t, err)
	r := &openRange{readerAtCloser: file.(readerAtCloser), body: bytes.NewReader(content[1:]), position: 1}
	for _, offset := range []int64{1, 5, 5, 0, 7} {
		p := make([]byte, 2)
		if n, err := r.ReadAt(p, offset); n != 2 || err != nil || !bytes.Equal(p, content[offset:][:2]) {
			t.Errorf("at %d: %q, %d, %v", offset, p, n, err)
		}
	}
}

// orderly is a source of zeros that notes a read which does not follow the last, or overlaps it in time.
type orderly struct {
	next     atomic.Int64
	disorder atomic.Bool
}

func (o *orderly) ReadAt(p []byte, offset int64) (int, error) {
	if offset != o.next.Load() {
		o.disorder.Store(true)
	}
	if offset == 0 {
		time.Sleep(100 * time.Millisecond) // A second goroutine would overtake this one.
	}
	clear(p)
	o.next.Store(offset + int64(len(p)))
	return len(p), nil
}

// A read that overtakes another makes a range skip bytes, which are then fetched again.
func TestAStepOfARangeIsReadInOrder(t *testing.T) {
	ctx, dev := testenv.Context(t), cpuDevice(t)
	for _, kind := range []core.MemoryKind{core.DeviceMemory, core.MappedMemory} {
		b, err := dev.Alloc(ctx, rangeStep, core.AllocOptions{Kind: kind})
		must(t, err)
		var source orderly
		must(t, errors.Join(b.WriteFrom(ctx, &source), b.Close()))
		if source.disorder.Load() {
			t.Errorf("WriteFrom does not read %d bytes for %v in order", rangeStep, kind)
		}
	}
}
