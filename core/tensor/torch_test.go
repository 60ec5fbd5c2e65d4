package tensor

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// These functions give the pickle opcodes that push one value.

func pyInt(n int64) string {
	return string(binary.LittleEndian.AppendUint64([]byte("\x8a\x08"), uint64(n)))
}

func pyString(s string) string {
	return string(binary.LittleEndian.AppendUint32([]byte("X"), uint32(len(s)))) + s
}

func pyTuple(items ...string) string { return "(" + strings.Join(items, "") + "t" }
func pyList(items ...string) string  { return "](" + strings.Join(items, "") + "e" }

// pyDict takes a name and a value in turn.
func pyDict(items ...string) string {
	dict := pyCall("collections OrderedDict") + "("
	for item := range slices.Chunk(items, 2) {
		dict += pyString(item[0]) + item[1]
	}
	return dict + "u"
}

// pyGlobal takes a module and a name with a space between them.
func pyGlobal(name string) string { return "c" + strings.Replace(name, " ", "\n", 1) + "\n" }

func pyCall(name string, args ...string) string { return pyGlobal(name) + pyTuple(args...) + "R" }

func pyInts(numbers []int64) string {
	var items []string
	for _, n := range numbers {
		items = append(items, pyInt(n))
	}
	return pyTuple(items...)
}

// torchFile is a checkpoint with one storage.
type torchFile struct {
	class string
	data  []byte
}

var shorts = torchFile{"ShortStorage", count(12)}

func (f torchFile) elements() int64 { return int64(len(f.data)) / storageTypes[f.class].Size() }

func (f torchFile) storage() string {
	return pyTuple(pyString("storage"), pyGlobal("torch "+f.class), pyString("0"), pyString("cuda:3"), pyInt(f.elements())) + "Q"
}

func (f torchFile) view(start int64, shape, strides []int64, more ...string) string {
	args := []string{f.storage(), pyInt(start), pyInts(shape), pyInts(strides), "\x89", pyDict()}
	return pyCall("torch._utils _rebuild_tensor_v2", append(args, more...)...)
}

func (f torchFile) zipped(method uint16, root string, more ...member) []byte {
	return npz(append(more, member{"m/data.pkl", method, []byte("\x80\x02" + root + ".")}, member{"m/data/0", method, f.data})...)
}

func (f torchFile) legacy(root string) []byte {
	const magic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
	var file []byte
	for _, value := range []string{magic, pyInt(1001), pyDict(), root, pyList(pyString("0"))} {
		file = append(file, "\x80\x02"+value+"."...)
	}
	return append(binary.LittleEndian.AppendUint64(file, uint64(f.elements())), f.data...)
}

func checkpointOf(root string) []byte { return shorts.zipped(zip.Store, root) }

// torchPair holds the same bytes as pair.
func torchPair() string { return shorts.view(0, []int64{2}, []int64{1}) }

func goodCheckpoints() []sample {
	x, one := torchPair(), shorts.view(5, nil, nil)
	typed := pyCall("torch._utils _rebuild_tensor_v3", shorts.storage(), pyInt(1), pyInts(nil), pyInts(nil), "\x89", pyDict(), pyGlobal("torch uint32"))
	return []sample{
		{"torch", checkpointOf(x), pairSummary},
		{"torch deflated", shorts.zipped(zip.Deflate, x), pairSummary},
		{"torch legacy", shorts.legacy(x), pairSummary},
		{"torch big-endian", shorts.zipped(zip.Store, x, member{"m/byteorder", zip.Store, []byte("big")}), "arr_0 int16 [2] 01000302"},
		{"torch parameter", checkpointOf(pyCall("torch._utils _rebuild_parameter", x, "\x88", pyDict())), pairSummary},
		{"torch typed", checkpointOf(typed), "arr_0 uint32 [] 04050607"},
		{"torch transposed", checkpointOf(shorts.view(1, []int64{2, 2}, []int64{1, 2})), "arr_0 int16 [2 2] 0203060704050809"},
		{"torch nested", checkpointOf(pyDict("a", pyDict("b", pyList("N", pyTuple(one))), "c", "}K\x07"+x+"s")), "a.b.1.0 int16 [] 0a0b; c.7 int16 [2] 00010203"},
		{"torch cycle", checkpointOf("]q\x00(h\x00" + one + "e"), "1 int16 [] 0a0b"},
		{"torch python 2", shorts.legacy(pyCall("collections OrderedDict", pyList(pyList("U\x01w", one)))), "w int16 [] 0a0b"},
		{"torch empty", checkpointOf(pyDict()), ""},
	}
}

func badCheckpoints() []sample {
	x, legacy := torchPair(), shorts.legacy(torchPair())
	model := pyGlobal("torch.nn Linear") + ")\x81" + pyDict("weight", x) + "b"
	replaced := func(file []byte, old, new string) []byte { return bytes.ReplaceAll(file, []byte(old), []byte(new)) }
	return []sample{
		{"torch whole model", checkpointOf(model), "whole pickled torch.nn.Linear, which only its own code can rebuild: if it is a model, save it with"},
		{"torch only a model", checkpointOf(pyDict("model", model, "epoch", "K\x01")), "model.state_dict()"},
		{"torch no tensor", checkpointOf(pyDict("epoch", "K\x01")), `no tensor in it, only "epoch"`},
		{"plain pickle", []byte("\x80\x04" + pyDict() + "."), "plain Python pickle"},
		{"torch no storage", replaced(checkpointOf(x), "m/data/0", "m/data/1"), `storage "0" is not in the file`},
		{"torch past storage", checkpointOf(shorts.view(1, []int64{2, 3}, []int64{3, 1})), "reaches past the 12 bytes"},
		{"torch stride overflow", checkpointOf(shorts.view(0, []int64{257}, []int64{1 << 56})), "reaches past"},
		{"torch negative stride", checkpointOf(shorts.view(1, []int64{2}, []int64{-1})), "lacks its storage, offset, shape or strides"},
		{"torch rank", checkpointOf(shorts.view(0, make([]int64, 65), make([]int64, 65))), "limit of 64"},
		{"torch expansion", checkpointOf(shorts.view(0, []int64{1 << 40}, []int64{0})), "limit of 1 GiB and 16 times"},
		{"torch nesting", checkpointOf(x + strings.Repeat("\x85", 65)), "limit of 64 levels"},
		{"torch name twice", checkpointOf(pyDict("a.b", x, "a", pyDict("b", x))), `two tensors are named "a.b"`},
		{"torch name", checkpointOf(pyDict("\xff", x)), "not UTF-8"},
		{"torch damaged pickle", replaced(checkpointOf(pyDict("weight", x)), "weight", "height"), "checksum"},
		{"torch cut pickle", legacy[:100], "its pickle ends early"},
		{"torch cut storage", legacy[:len(legacy)-1], `the storage "0" needs 20 bytes and has 19`},
		{"torch version", replaced(legacy, pyInt(1001), pyInt(1002)), "other than 1001"},
		{"torch storage count", replaced(legacy, "."+pyInt(6)[2:], "."+pyInt(5)[2:]), "has 5 elements, and its pickle says 6"},
	}
}

func TestAnyViewGivesItsElements(t *testing.T) {
	ctx, dev, dir := testenv.Context(t), cpuDevice(t), t.TempDir()
	rapid.Check(t, func(r *rapid.T) {
		class := rapid.SampledFrom(slices.Sorted(maps.Keys(storageTypes))).Draw(r, "class")
		shape := rapid.SliceOfN(rapid.Int64Range(0, 7), 0, 4).Draw(r, "shape")
		strides := rapid.SliceOfN(rapid.OneOf(rapid.Int64Range(0, 8), rapid.Int64Range(0, 3000)), len(shape), len(shape)).Draw(r, "strides")
		start, elem := rapid.Int64Range(0, 9).Draw(r, "start"), storageTypes[class].Size()
		last := start
		for d, n := range shape {
			last += max(n-1, 0) * strides[d]
		}
		file := torchFile{class, count(int((last + 1) * elem))}
		var want []byte
		for i := range product(shape) {
			at := start
			for d, n := range slices.Backward(shape) {
				at, i = at+i%n*strides[d], i/n
			}
			want = append(want, file.data[at*elem:][:elem]...)
		}

		format := rapid.IntRange(0, 2).Draw(r, "format")
		write := func(start int64) string {
			root := file.view(start, shape, strides)
			if format == 2 {
				return writeFile(r, dir, "file", file.legacy(root))
			}
			return writeFile(r, dir, "file", file.zipped([]uint16{zip.Store, zip.Deflate}[format], root))
		}
		if len(want) > 0 {
			if _, err := Open(write(start + 1)); err == nil || !strings.Contains(err.Error(), "reaches past") {
				r.Fatalf("a view that ends one element past its storage gave %v", err)
			}
		}
		f, err := Open(write(start))
		must(r, err)
		defer f.Close()
		f.tuning = drawTuning(r)
		set, err := f.Load(ctx, dev, LoadOptions{ZeroCopy: ZeroCopy(rapid.IntRange(0, 1).Draw(r, "zero-copy"))})
		must(r, err)
		defer set.Close()
		if got := contents(t, set.Tensors[0]); !bytes.Equal(got, want) {
			r.Fatalf("got\n%x, want\n%x", got, want)
		}
	})
}

func TestNoPartOfAFilePassesForTheWhole(t *testing.T) {
	dir, root := t.TempDir(), pyDict("a", torchPair(), "b", shorts.view(5, nil, nil))
	for _, content := range [][]byte{checkpointOf(root), shorts.legacy(root), ggufOf(ggufPair("a"), ggufPair("b"))} {
		path := writeFile(t, dir, "file", content)
		for n := range slices.Backward(content) {
			must(t, os.Truncate(path, int64(n)))
			_, err := Open(path)
			wantError(t, err, ErrFormat, "")
		}
	}
}

func TestCodeInAPickleIsLeftOut(t *testing.T) {
	marker := filepath.Join(t.TempDir(), "marker")
	f := openBytes(t, checkpointOf(pyDict(
		"call", pyCall("os mkdir", pyString(marker)), "epoch", "K\x03", "w", torchPair(),
		"conjugate", shorts.view(0, nil, nil, pyDict("conj", "\x88")), "storage", shorts.storage(),
	)))
	wantSummary(t, load(t, f, cpuDevice(t), LoadOptions{}), "w int16 [2] 00010203")
	wantWarnings(t, f, `"call" is left out: it is a pickled os.mkdir`, "conjugated", "a storage with no shape", `not tensors are left out: "epoch"`)
	_, err := f.Tensor("call")
	wantError(t, err, ErrFormat, "os.mkdir")
	_, err = os.Stat(marker)
	wantError(t, err, os.ErrNotExist, "")
}

func TestTiedTensorsLoadAsOneCopy(t *testing.T) {
	ctx, dev := testenv.Context(t), cpuDevice(t)
	f := openBytes(t, checkpointOf(pyDict("embed", torchPair(), "part", shorts.view(0, nil, nil), "head", torchPair(), "again", torchPair())))
	wantTie(t, f, "head", "embed")
	wantTie(t, f, "part", "")

	set := load(t, f, dev, LoadOptions{})
	must(t, set.Tensors[0].Buffer.Write(ctx, 0, []byte{0xff}))
	wantSummary(t, set, "embed int16 [2] ff010203; part int16 [] 0001; head int16 [2] ff010203; again int16 [2] ff010203")

	some := load(t, f, dev, LoadOptions{Names: []string{"again", "head"}})
	if size := some.Allocations[0].Size(); size != 4 || some.Tensors[1].TiedTo != "again" {
		t.Errorf("without their original, %d bytes hold %+v", size, some.Tensors)
	}

	empty, err := Alloc(ctx, dev, f.Tensors(), core.AllocOptions{})
	must(t, err)
	defer empty.Close()
	must(t, f.LoadInto(ctx, empty, nil))
	wantSummary(t, empty, "embed int16 [2] 00010203; part int16 [] 0001; head int16 [2] 00010203; again int16 [2] 00010203")
}

// Each of these files is tiny beside what it asks for.
func TestCheckpointsAreLimited(t *testing.T) {
	testenv.Long(t)
	doubled := func(value string, times int) string {
		return value + "q\x00" + strings.Repeat("0(h\x00h\x00lq\x00", times)
	}
	longKey := "}" + pyString(strings.Repeat("k", 60_000)) + doubled(torchPair(), 12) + "s"
	for text, root := range map[string]string{
		"more values than the limit of 2097152": doubled("N", 60),
		"more tensors than the limit of 262144": doubled(pyGlobal("a b")+")R", 19),
		"limit of 100 MB of headers":            longKey,
	} {
		_, err := Open(writeFile(t, t.TempDir(), "file", checkpointOf(root)))
		wantError(t, err, ErrFormat, text)
	}
}

func TestWarningsAreLimited(t *testing.T) {
	f := openBytes(t, checkpointOf(pyList(append(slices.Repeat([]string{pyCall("a b")}, 100), torchPair())...)))
	if got := f.Warnings(); len(got) != maxWarnings+1 || got[maxWarnings] != fmt.Sprintf("there are %d more warnings", 100-maxWarnings) {
		t.Errorf("got %q", got)
	}
}

// FuzzCheckpoint changes only the pickle, where FuzzOpen would break the archive's checksum.
func FuzzCheckpoint(f *testing.F) {
	for _, s := range slices.Concat(goodCheckpoints(), badCheckpoints()) {
		if _, rest, found := bytes.Cut(s.content, []byte("m/data.pkl\x80\x02")); found {
			root, _, _ := bytes.Cut(rest, []byte(".PK"))
			f.Add(string(root))
		}
	}
	check := openChecker(f)
	f.Fuzz(func(t *testing.T, root string) { check(t, checkpointOf(root)) })
}
