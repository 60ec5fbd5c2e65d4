package tensor

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// drawArray returns an NPY array of any layout, and the bytes that it must load as.
func drawArray(t *rapid.T) (file, want []byte) {
	code := rapid.SampledFrom(slices.Sorted(maps.Keys(npyDTypes))).Draw(t, "code")
	order := rapid.SampledFrom([]string{"<", ">"}).Draw(t, "order")
	fortran := rapid.Bool().Draw(t, "fortran")
	shape := rapid.OneOf(
		rapid.SliceOfN(rapid.Int64Range(0, 5), 0, 5),
		rapid.SliceOfN(rapid.Int64Range(2, 6), 3, 4),
		rapid.SliceOfN(rapid.Int64Range(20, 40), 2, 2),
	).Draw(t, "shape")
	elem, n := npyDTypes[code].Size(), product(shape)
	want = make([]byte, n*elem)
	_, _ = rand.NewChaCha8([32]byte{rapid.Byte().Draw(t, "seed")}).Read(want)

	stored := make([]byte, len(want))
	for i := range n {
		at := i
		if fortran {
			at = 0
			for d, rest := len(shape)-1, i; d >= 0; d-- {
				at, rest = at*shape[d]+rest%shape[d], rest/shape[d]
			}
		}
		copy(stored[at*elem:], want[i*elem:][:elem])
	}
	if order == ">" {
		if code[0] == 'c' {
			elem /= 2
		}
		for word := range slices.Chunk(stored, int(elem)) {
			slices.Reverse(word)
		}
	}
	return npy(order+code, fortran, shape, stored), want
}

// drawTuning sends small arrays down the paths that are meant for huge ones.
func drawTuning(r *rapid.T) tuning {
	return tuning{
		allocation: rapid.SampledFrom([]int64{1, 2048, 1 << 30}).Draw(r, "allocation"),
		whole:      rapid.SampledFrom([]int64{0, 200, 1 << 20}).Draw(r, "whole"),
		chunk:      32 * rapid.Int64Range(8, 64).Draw(r, "chunk"),
		run:        rapid.Int64Range(1, 8).Draw(r, "run"),
		stretch:    rapid.SampledFrom([]int64{7, 300, 32 << 20}).Draw(r, "stretch"),
	}
}

func TestAnyLayoutLoadsLittleEndianInCOrder(t *testing.T) {
	ctx, dev, dir := testenv.Context(t), cpuDevice(t), t.TempDir()
	rapid.Check(t, func(r *rapid.T) {
		var content []byte
		var members []member
		var want [][]byte
		for i := range rapid.IntRange(1, 4).Draw(r, "arrays") {
			file, data := drawArray(r)
			method := rapid.SampledFrom([]uint16{zip.Store, zip.Deflate}).Draw(r, "method")
			content, members, want = append(content, file...), append(members, member{fmt.Sprint(i, ".npy"), method, file}), append(want, data)
		}
		if rapid.Bool().Draw(r, "npz") {
			content = npz(members...)
		}
		open := func() (*File, error) { return Open(writeFile(r, dir, "file", content)) }
		if rapid.Bool().Draw(r, "on a server") {
			open = func() (*File, error) { return OpenFS(&distant{content: content}, "file", "label", OpenOptions{}) }
		}
		f, err := open()
		must(r, err)
		defer f.Close()
		f.tuning = drawTuning(r)
		var done, total int64
		set, err := f.Load(ctx, dev, LoadOptions{Progress: func(d, n int64) { done, total = d, n }})
		must(r, err)
		defer set.Close()
		for i, x := range set.Tensors {
			if got := contents(t, x); !bytes.Equal(got, want[i]) || x.Offset%packAlignment != 0 {
				r.Fatalf("tensor %d at offset %d is\n%x, want\n%x", i, x.Offset, got, want[i])
			}
		}
		if size := int64(len(slices.Concat(want...))); len(set.Tensors) != len(want) || done != size || total != size {
			r.Fatalf("%d tensors, and progress ended at %d of %d bytes; want %d and %d", len(set.Tensors), done, total, len(want), size)
		}
	})
}

// Core chooses the pieces, and they may cut through elements and padding.
func TestPackedReaderServesAnyRange(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(r *rapid.T) {
		var content, packed []byte
		var g group
		for i := range 3 {
			file, data := drawArray(r)
			if content = append(content, file...); len(data) > 0 {
				offset := check.RoundUp(g.size, packAlignment)
				packed = append(append(packed, make([]byte, offset-g.size)...), data...)
				g.add(i, offset, int64(len(data)))
			}
		}
		if len(packed) == 0 {
			r.Skip("only empty arrays")
		}
		f, err := Open(writeFile(r, dir, "file", content))
		must(r, err)
		defer f.Close()
		start := rapid.IntRange(0, len(packed)-1).Draw(r, "start")
		p := bytes.Repeat([]byte{0xee}, rapid.IntRange(1, len(packed)-start).Draw(r, "length"))
		n, err := packedReader{loader: &loader{entries: f.entries}, run: g.slots}.ReadAt(p, int64(start))
		if want := packed[start:][:len(p)]; n != len(p) || err != nil || !bytes.Equal(p, want) {
			r.Fatalf("read %d bytes, %v:\n%x, want\n%x", n, err, p, want)
		}
	})
}

// Time stays linear only while both sides of a tile move in long runs.
func TestTilesHaveLongRunsForAnyShape(t *testing.T) {
	const limit, run = 1 << 21, 512
	for _, dims := range [][]int64{{1 << 16, 1 << 16}, {3, 1 << 32}, {1 << 32, 3}, {513, 4099, 513}, slices.Repeat([]int64{2}, 34)} {
		extent := tileExtent(dims, fortranStrides(dims), limit, run)
		if product(extent) > limit {
			t.Errorf("%v: the tile %v is too large", dims, extent)
		}
		onDevice := tile{dims, make([]int64, len(dims)), extent}
		inFile := tile{slices.Clone(dims), onDevice.origin, slices.Clone(extent)}
		slices.Reverse(inFile.dims)
		slices.Reverse(inFile.extent)
		for _, side := range []tile{onDevice, inFile} {
			for _, n := range side.runs() {
				if n < run {
					t.Fatalf("%v: the tile %v has runs of %d", dims, extent, n)
				}
			}
		}
	}
}

// FuzzOpen covers every parser, as the bytes choose the format.
func FuzzOpen(f *testing.F) {
	for _, s := range slices.Concat(goodSamples(), badSamples(), goodGGUF(), badGGUF(), goodCheckpoints(), badCheckpoints()) {
		f.Add(s.content)
	}
	f.Fuzz(openChecker(f))
}

// openChecker checks that a file is either refused as bad, or gives all that it lists.
func openChecker(f *testing.F) func(*testing.T, []byte) {
	// Rewriting a file on disk would cost far more than parsing it.
	fd, err := unix.MemfdCreate("fuzz", unix.MFD_CLOEXEC)
	must(f, err)
	f.Cleanup(func() { must(f, unix.Close(fd)) })
	return func(t *testing.T, content []byte) {
		file, err := Open(writeFile(t, "/proc/self/fd", fmt.Sprint(fd), content))
		if err != nil {
			if !errors.Is(err, ErrFormat) && !errors.As(err, new(*os.PathError)) {
				t.Fatalf("unsorted error: %v", err)
			}
			return
		}
		defer file.Close()
		must(t, errors.Join(validateAll(file.Tensors()), validateTies(file.Tensors())))
		for key := range file.metadata {
			_, err := Value[any](file, key)
			must(t, err)
		}
		for _, e := range file.entries {
			if !e.fitsIn(defaultTuning.whole) {
				continue // a view may be far larger than its file
			}
			if _, err := e.readWhole(); err != nil && (!e.deflated || !errors.Is(err, ErrFormat)) {
				t.Fatalf("%v was listed but cannot be read: %v", e.Info, err)
			}
		}
	}
}

func FuzzNPYHeader(f *testing.F) {
	f.Add(pairHeader)
	f.Add(`{"shape":[2L,3],"fortran_order":true,u'descr':"f"}`)
	f.Fuzz(func(t *testing.T, text string) {
		h, err := parseNPYHeader(text)
		if err != nil {
			return
		}
		shape := bytes.ReplaceAll(fmt.Append(nil, h.shape), []byte(" "), []byte(","))
		again, err := parseNPYHeader(fmt.Sprintf("{'descr':'','fortran_order':%t,'shape':%s}", h.fortran, shape))
		if err != nil || again.fortran != h.fortran || !slices.Equal(again.shape, h.shape) || len(h.shape) > maxRank {
			t.Fatalf("%+v became %+v, %v", h, again, err)
		}
	})
}
