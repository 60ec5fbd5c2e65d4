package tensor

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

const (
	pairHeader  = "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }"
	pairSummary = "arr_0 int16 [2] 00010203"
)

type sample struct {
	name    string
	content []byte
	want    string // the summary, or a part of the error
}

func pair(header string) []byte { return rawNPY(1, header, count(4)) }

func oneTensor(entry string, size int) []byte { return safetensors(`{"x":`+entry+`}`, count(size)) }

func goodSamples() []sample {
	plain := pair(pairHeader)
	return []sample{
		{"no padding", plain, pairSummary},
		{"version 2", rawNPY(2, pairHeader+strings.Repeat(" ", 70000)+"\n", count(4)), pairSummary},
		{"version 3", rawNPY(3, pairHeader+"\n", count(4)), pairSummary},
		{"python 2", pair("{u'descr': u'<i2', u'fortran_order': False, u'shape': (2L,)}"), pairSummary},
		{"json", pair(`{"shape":[2],"fortran_order":false,"descr":"<i2"}`), pairSummary},
		{"loose", pair(" { 'descr' : 'h' ,\n'fortran_order':0,'shape':( 2 ) }\r\n\x00\x00"), pairSummary},
		{"named type", npy("int16", false, []int64{2}, count(4)), pairSummary},
		{"native order", npy("=i2", true, []int64{2}, count(4)), pairSummary},
		{"padded to a page", append(slices.Clone(plain), make([]byte, 4000)...), pairSummary},
		{"big-endian", npy(">i2", false, []int64{2}, count(4)), "arr_0 int16 [2] 01000302"},
		{"big-endian complex", npy(">c8", false, nil, count(8)), "arr_0 complex64 [] 0302010007060504"},
		{"long double", npy(">f16", false, nil, count(16)), "arr_0 float128 [] 0f0e0d0c0b0a09080706050403020100"},
		{"fortran", npy("|u1", true, []int64{2, 3}, count(6)), "arr_0 uint8 [2 3] 000204010305"},
		{"empty fortran", npy("<f4", true, []int64{3, 0, 2}, nil), "arr_0 float32 [3 0 2]"},
		{"ml_dtypes bfloat16", npy("<V2", false, []int64{1}, count(2)), "arr_0 bfloat16 [1] 0001"},
		{"ml_dtypes e5m2", npy("<f1", false, []int64{1}, count(1)), "arr_0 float8_e5m2 [1] 00"},
		{"two arrays", slices.Concat(plain, npy("?", false, nil, []byte{1})), pairSummary + "; arr_1 bool [] 01"},
		{"npz", npz(
			member{"a/b.npy", zip.Deflate, npy(">u2", true, []int64{2, 2}, count(8))}, member{"dir/", zip.Store, nil},
			member{"notes.txt", zip.Store, []byte("hi")}, member{"__MACOSX/._c.npy", zip.Store, count(9)}, member{"c", zip.Store, plain},
		), "a/b uint16 [2 2] 0100050403020706; c int16 [2] 00010203"},
		{"empty npz", npz(), ""},
		{"safetensors", safetensors(`{"e":{"dtype":"F32","shape":[0,4],"data_offsets":[1,1]},"__metadata__":null,
			"b":{"dtype":"BF16","shape":[],"data_offsets":[3,5],"extra":1},
			"\u00e9":{"data_offsets":[0,2],"shape":[2],"dtype":"F8_E4M3"}}`+"\x00", count(5)),
			"é float8_e4m3fn [2] 0001; e float32 [0 4]; b bfloat16 [] 0304"},
		{"fp4", oneTensor(`{"dtype":"F4","shape":[2,4],"data_offsets":[0,4]}`, 4), "x float4_e2m1fn_x2 [2 2] 00010203"},
		{"fp6 beside another", oneTensor(`{"dtype":"F6_E2M3","shape":[4],"data_offsets":[0,3]},"y":{"dtype":"U8","shape":[],"data_offsets":[3,4]}`, 4), "y uint8 [] 03"},
		{"length like a brace", safetensors(fmt.Sprintf("%-123s", `{}`), nil), ""},
		{"length like gzip", safetensors(" {}"+strings.Repeat(" ", 0x8b1f-3), nil), ""},
	}
}

func badSamples() []sample {
	plain := pair(pairHeader)
	replaced := func(old, new string) []byte { return pair(strings.Replace(pairHeader, old, new, 1)) }
	stored := npz(member{"x.npy", zip.Store, plain})
	directory := bytes.Index(stored, []byte("PK\x01\x02"))
	patched := func(file []byte, at int, with ...byte) []byte {
		file = slices.Clone(file)
		copy(file[at:], with)
		return file
	}
	two := npz(member{"x.npy", zip.Store, plain}, member{"y.npy", zip.Store, plain})
	return []sample{
		{"empty", nil, "is empty"},
		{"lfs", []byte("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"), "Git LFS pointer"},
		{"web page", []byte("\n<!DOCTYPE html><html>"), "web page"},
		{"text", []byte("1,2,3\n4,5,6\n"), "not an NPY, NPZ, safetensors, GGUF or PyTorch file"},
		{"fenced json", []byte("```json\n{}\n```"), "not an NPY, NPZ, safetensors, GGUF or PyTorch file"},
		{"objects", replaced("<i2", "|O"), "Python objects"},
		{"bytes", replaced("<i2", "|S2"), "strings"},
		{"unicode", replaced("<i2", "<U1"), "strings"},
		{"dates", replaced("<i2", "<M8[ns]"), "dates"},
		{"void", replaced("<i2", "|V2"), "raw bytes"},
		{"C long", replaced("<i2", "l"), "not a known numeric type"},
		{"structured", replaced("'<i2'", "[('a', '<i2')]"), "structured"},
		{"missing key", replaced("'fortran_order': False,", ""), `lacks the key "fortran_order"`},
		{"key twice", replaced("}", "'shape': (1,)}"), "twice"},
		{"negative", replaced("2,", "-2,"), "negative"},
		{"overflow", replaced("2,", "4294967296, 4294967296"), "overflows"},
		{"huge dimension", replaced("2,", "99999999999999999999,"), "overflows"},
		{"rank", replaced("2,", strings.Repeat("1,", 65)), "limit of 64"},
		{"version 4", patched(plain, 6, 4), "version 4.0"},
		{"npy header size", []byte("\x93NUMPY\x02\x00\xff\xff\xff\xff"), "limit of 1 MiB"},
		{"cut header", plain[:20], "truncated"},
		{"cut data", plain[:len(plain)-1], "truncated: int16 [2] needs 4 bytes and has 3"},
		{"cut second array", slices.Concat(plain, plain[:4]), `"arr_1": the file is truncated`},
		{"junk after", slices.Concat(plain, []byte("junk")), "4 trailing bytes"},
		{"cut npz", stored[:len(stored)-10], "truncated"},
		{"cut member", npz(member{"x.npy", zip.Deflate, plain[:len(plain)-1]}), `"x.npy": the file is truncated`},
		{"same member twice", npz(member{"x.npy", zip.Store, plain}, member{"x", zip.Store, plain}), `two tensors are named "x"`},
		{"overlapping members", patched(two, bytes.LastIndex(two, []byte("PK\x01\x02"))+42, 0), "overlaps"},
		{"bzip2", patched(stored, directory+10, 12), "method 12"},
		{"encrypted", patched(stored, directory+8, 1), "encrypted"},
		{"impossible size", patched(stored, directory+27, 0x7f), "cannot hold"},
		{"pytorch", npz(member{"model/data.pkl", zip.Store, count(9)}), "pickle cannot be read"},
		{"other zip", npz(member{"a.txt", zip.Store, count(9)}), "no NPY array"},
		{"header size", append(binary.LittleEndian.AppendUint64(nil, 1<<63), "{}"...), "limit of 100 MB"},
		{"cut json", oneTensor(`{}`, 0)[:12], "truncated"},
		{"bad json", safetensors(`{"x" 1}`, nil), "malformed"},
		{"text after json", safetensors(`{}{}`, nil), "text follows"},
		{"not utf-8", safetensors("{\"\xff\":{}}", nil), "not UTF-8"},
		{"no shape", oneTensor(`{"dtype":"U8","data_offsets":[0,1]}`, 1), "needs a dtype, a shape"},
		{"fraction", oneTensor(`{"dtype":"U8","shape":[1.5],"data_offsets":[0,1]}`, 1), "whole numbers"},
		{"null offset", oneTensor(`{"dtype":"U8","shape":[1],"data_offsets":[null,1]}`, 1), "whole numbers"},
		{"unknown dtype", oneTensor(`{"dtype":"Q4","shape":[],"data_offsets":[0,1]}`, 1), `unknown dtype "Q4"`},
		{"four bits", oneTensor(`{"dtype":"F4","shape":[2,1],"data_offsets":[0,1]}`, 1), "not whole bytes"},
		{"json rank", oneTensor(`{"dtype":"U8","shape":[1`+strings.Repeat(",1", 64)+`],"data_offsets":[0,1]}`, 1), "limit of 64"},
		{"past the end", oneTensor(`{"dtype":"U8","shape":[4],"data_offsets":[0,4]}`, 3), "out of range, or the file is truncated"},
		{"backwards", oneTensor(`{"dtype":"U8","shape":[4],"data_offsets":[4,0]}`, 4), "out of range"},
		{"wrong span", oneTensor(`{"dtype":"F32","shape":[2],"data_offsets":[0,4]}`, 4), "size of 8 bytes, but its data offsets span 4"},
		{"unclaimed data", oneTensor(`{"dtype":"U8","shape":[2],"data_offsets":[0,2]}`, 4), "2 trailing bytes"},
		{"overlap", oneTensor(`{"dtype":"U8","shape":[3],"data_offsets":[0,3]},"y":{"dtype":"U8","shape":[2],"data_offsets":[2,4]}`, 4), `"x" and "y" overlap`},
		{"same name twice", oneTensor(`{"dtype":"U8","shape":[],"data_offsets":[0,1]},"x":{"dtype":"U8","shape":[],"data_offsets":[1,2]}`, 2), `two tensors are named "x"`},
		{"other json", []byte(`{"model_type": "llama"}`), `no "weight_map"`},
		{"shard outside", []byte(`{"weight_map": {"x": "../x.safetensors"}}`), "outside the index's folder"},
		{"index as its own shard", []byte(`{"weight_map": {"x": "file"}}`), "not a safetensors, GGUF or PyTorch file"},
	}
}

func TestFilesAsPeopleHaveThem(t *testing.T) {
	dev := cpuDevice(t)
	for _, s := range slices.Concat(goodSamples(), goodGGUF(), goodCheckpoints()) {
		t.Run(s.name, func(t *testing.T) {
			f := openBytes(t, s.content)
			wantSummary(t, load(t, f, dev, LoadOptions{}), s.want)
			wantSummary(t, load(t, f, dev, LoadOptions{ZeroCopy: ZeroCopyPrefer}), s.want)
		})
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	dir := t.TempDir()
	for _, s := range slices.Concat(badSamples(), badGGUF(), badCheckpoints()) {
		t.Run(s.name, func(t *testing.T) {
			_, err := Open(writeFile(t, dir, "file", s.content))
			wantError(t, err, ErrFormat, s.want)
		})
	}
}

func TestTheNameChoosesTheErrorForABrokenFile(t *testing.T) {
	_, err := Open(writeFile(t, t.TempDir(), "x.safetensors", safetensors("null", nil)))
	wantError(t, err, ErrFormat, "header is not a JSON object")
}

func TestOpenDoesNotWaitOnAPipe(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	must(t, syscall.Mkfifo(path, 0o600))
	_, err := Open(path)
	wantError(t, err, ErrFormat, "not a regular file")
}

func TestHeadersMayHave100MB(t *testing.T) {
	testenv.Long(t)
	// The header is padded with zeros, so the file is sparse.
	withHeader := func(size int64) string {
		content := oneTensor(`{"dtype":"U8","shape":[],"data_offsets":[0,1]}`, 0)
		binary.LittleEndian.PutUint64(content, uint64(size))
		path := writeFile(t, t.TempDir(), "file", content)
		must(t, os.Truncate(path, 8+size+1))
		return path
	}
	wantSummary(t, load(t, open(t, withHeader(100_000_000)), cpuDevice(t), LoadOptions{}), "x uint8 [] 00")
	_, err := Open(withHeader(100_000_001))
	wantError(t, err, ErrFormat, "limit of 100 MB")
}

func TestAnArrayThatNoDeviceHoldsBlocksOnlyItself(t *testing.T) {
	dev := cpuDevice(t)
	f := openBytes(t, npz(member{"labels.npy", zip.Store, npy("<U1", false, []int64{1}, count(4))}, member{"w.npy", zip.Store, pair(pairHeader)}))
	wantSummary(t, load(t, f, dev, LoadOptions{}), "w int16 [2] 00010203")
	wantWarnings(t, f, `"labels" is left out: dtype "<U1" holds strings`)
	_, err := f.Load(t.Context(), dev, LoadOptions{Names: []string{"w", "labels"}})
	wantError(t, err, ErrFormat, "holds strings")
}

func TestTensorCountIsLimited(t *testing.T) {
	testenv.Long(t)
	var index bytes.Buffer
	index.WriteString(`{"weight_map":{"":"a"`)
	for i := range maxTensors {
		fmt.Fprintf(&index, `,"%x":"a"`, i)
	}
	_, err := Open(writeFile(t, t.TempDir(), "index", append(index.Bytes(), "}}"...)))
	wantError(t, err, ErrFormat, "limit of 262144")

	full := newFile("", nil)
	full.dimensions = maxDimensions
	for i := range maxTensors {
		full.byName[fmt.Sprint(i)] = nil
	}
	wantError(t, full.add(&entry{src: &source{}}), ErrFormat, "limit of 262144")
	_, err = full.newEntry(Info{DType: Bool, Shape: []int64{1}}, nil)
	wantError(t, err, ErrFormat, "limit of 2097152")
}

func TestShards(t *testing.T) {
	dir, dev := t.TempDir(), cpuDevice(t)
	index := func(weights string) string {
		return writeFile(t, dir, "model.safetensors.index.json", []byte(utf8BOM+`{"metadata":{"total_size":3},"weight_map":{`+weights+`}}`))
	}
	writeFile(t, dir, "1.safetensors", alignedSafetensors(`{"__metadata__":{"format":"pt","step":7},
		"b":{"dtype":"U8","shape":[2],"data_offsets":[0,2]},"unlisted":{"dtype":"U8","shape":[],"data_offsets":[2,3]}}`, count(3)))
	// As in a download cache, the shard is a link to a file elsewhere.
	blob := writeFile(t, t.TempDir(), "blob", alignedSafetensors(`{"a":{"dtype":"I8","shape":[],"data_offsets":[0,1]}}`, []byte{9}))
	must(t, os.Symlink(blob, filepath.Join(dir, "2.safetensors")))

	for _, path := range []string{index(`"a":"2.safetensors","b":"1.safetensors"`), dir} {
		f := open(t, path)
		for _, mode := range []ZeroCopy{ZeroCopyOff, ZeroCopyRequire} {
			wantSummary(t, load(t, f, dev, LoadOptions{ZeroCopy: mode}), "b uint8 [2] 0001; unlisted uint8 [] 02; a int8 [] 09")
		}
		if want := map[string]string{"format": "pt", "step": "7"}; !maps.Equal(f.Metadata(), want) {
			t.Errorf("the metadata is %v, want %v", f.Metadata(), want)
		}
	}

	_, err := Open(index(`"a":"1.safetensors"`))
	wantError(t, err, ErrFormat, `"a" in the shard "1.safetensors", which lacks it`)
	_, err = Open(index(`"a":"3.safetensors"`))
	wantError(t, err, fs.ErrNotExist, `shard "3.safetensors"`)
	writeFile(t, dir, "3.safetensors", []byte("version https://git-lfs.github.com/spec/v1\n"))
	_, err = Open(dir)
	wantError(t, err, ErrFormat, `shard "3.safetensors": it is a Git LFS pointer`)
}
