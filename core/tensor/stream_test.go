package tensor

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"testing/iotest"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// served is a folder as a web server has it: with no listing, and with files that
// come only in order, of a size that it may keep to itself. A nil file fails.
type served struct {
	files    files
	hideSize bool
	absent   error
}

type servedFile struct {
	io.Reader
	fs.FileInfo
	size int64
}

func (f servedFile) Stat() (fs.FileInfo, error) { return f, nil }
func (f servedFile) Size() int64                { return f.size }
func (servedFile) Close() error                 { return nil }

func (served) ReadDir(string) ([]fs.DirEntry, error) { return nil, errors.ErrUnsupported }

func (s served) Open(name string) (fs.File, error) {
	content, found := s.files[name]
	if found && content == nil {
		return nil, io.ErrClosedPipe
	}
	if !found {
		return nil, s.absent
	}
	info, err := fstest.MapFS{name: {}}.Stat(name)
	file := servedFile{iotest.HalfReader(bytes.NewReader(content)), info, int64(len(content))}
	if s.hideSize {
		file.size = -1
	}
	return file, err
}

func loadStream(t *testing.T, dev core.Device, content []byte) (*Set, error) {
	f, err := OpenReader(iotest.HalfReader(bytes.NewReader(content)), "pipe")
	if err != nil {
		return nil, err
	}
	defer f.Close()
	f.tuning.chunk = 200 << 10
	set, err := f.Load(testenv.Context(t), dev, LoadOptions{})
	if err == nil {
		t.Cleanup(func() { must(t, set.Close()) })
	}
	return set, err
}

func TestEveryFileLoadsFromAFolderThatGivesItInOrder(t *testing.T) {
	dev := cpuDevice(t)
	for _, s := range slices.Concat(goodSamples(), goodGGUF(), goodCheckpoints()) {
		t.Run(s.name, func(t *testing.T) {
			f, err := OpenFS(served{files{"file": s.content}, false, fs.ErrNotExist}, "file", "label", OpenOptions{})
			must(t, err)
			defer f.Close()
			wantSummary(t, load(t, f, dev, LoadOptions{}), s.want)

			// What a pipe refuses is what the folder had to copy, and says so.
			copied := strings.Contains(strings.Join(f.Warnings(), ""), "temporary file")
			if set, err := loadStream(t, dev, s.content); err == nil {
				wantSummary(t, set, s.want)
			} else if wantError(t, err, ErrFormat, "cannot be read in order"); !copied {
				t.Errorf("a pipe gives %v, and the folder the warnings %q", err, f.Warnings())
			}
		})
	}
}

func TestAStreamAcceptsNoBadFile(t *testing.T) {
	dev := cpuDevice(t)
	for _, s := range slices.Concat(badSamples(), badGGUF(), badCheckpoints()) {
		if _, err := loadStream(t, dev, s.content); !errors.Is(err, ErrFormat) {
			t.Errorf("%s: got the error %v", s.name, err)
		}
	}
}

// largeFiles are longer than a stream's window, so their ends cannot be seen when they are opened.
func largeFiles() map[string][]byte {
	const n = 3*streamWindow + 2
	header := fmt.Sprintf(`{"a":{"dtype":"U8","shape":[3],"data_offsets":[0,3]},"b":{"dtype":"U8","shape":[%d],"data_offsets":[%d,%d]}}`, n, n, 2*n)
	return map[string][]byte{
		"safetensors": safetensors(header, count(2*n)),
		"npy":         npy(">i2", false, []int64{n}, count(2*n)),
		"gguf": ggufFile{
			items:   []ggufItem{{"long", strings.Repeat("x", n)}, {"words", slices.Repeat([]string{"word"}, n/8)}},
			tensors: []ggufTensor{ggufPair("a"), {name: "b", code: 25, shape: []int64{n + 14}, data: count(2 * (n + 14))}},
		}.bytes(),
	}
}

func TestALargeStreamLoadsWholeOrFails(t *testing.T) {
	dev := cpuDevice(t)
	for format, content := range largeFiles() {
		t.Run(format, func(t *testing.T) {
			set, err := loadStream(t, dev, content)
			must(t, err)
			if summary(t, set) != summary(t, load(t, openBytes(t, content), dev, LoadOptions{})) {
				t.Error("the stream gives other tensors than the file")
			}
			for _, length := range []int{20, streamWindow, len(content) / 2, len(content) - 1} {
				_, err := loadStream(t, dev, content[:length])
				wantError(t, err, ErrFormat, "truncated")
			}
		})
	}
}

func TestWhatFollowsAStreamsLastTensorIsChecked(t *testing.T) {
	dev, large := cpuDevice(t), largeFiles()
	_, err := loadStream(t, dev, append(large["safetensors"], "more"...))
	wantError(t, err, ErrFormat, "belong to no tensor")
	_, err = loadStream(t, dev, append(large["npy"], pair(pairHeader)...))
	wantError(t, err, ErrFormat, "more follows its first array")
	_, err = loadStream(t, dev, append(large["npy"], make([]byte, 4000)...))
	must(t, err)
}

func TestAStreamIsReadOnce(t *testing.T) {
	dev := cpuDevice(t)
	f, err := OpenReader(bytes.NewReader(largeFiles()["npy"]), "pipe")
	must(t, err)
	defer f.Close()
	load(t, f, dev, LoadOptions{})
	_, err = f.Load(t.Context(), dev, LoadOptions{})
	wantError(t, err, core.ErrInvalid, "only once")
}

func TestAFolderWithNoListingIsGuessed(t *testing.T) {
	dev := cpuDevice(t)
	const first, second = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
	long := bytes.Repeat([]byte(" "), 2*streamWindow)
	sharded := files{first: weights(1, "a"), second: weights(2, "b"), "model.safetensors.index.json": append(weightMap(first, second), long...), "tokenizer.json": long}
	pipeline := files{pipelineIndex: []byte(`{"unet":["diffusers","UNet"]}`), "unet/config.json": {}, "unet/diffusion_pytorch_model.fp16.safetensors": weights(3, "w")}
	for _, c := range []struct {
		files                     files
		name, variant, want, side string
	}{
		{sharded, ".", "", "a uint8 [] 01; b uint8 [] 02", "tokenizer.json"},
		{sharded, second, "", "a uint8 [] 01; b uint8 [] 02", "tokenizer.json"},
		{pipeline, ".", "fp16", "unet.w uint8 [] 03", "model_index.json unet/config.json"},
	} {
		for _, folder := range []served{{c.files, false, fs.ErrNotExist}, {c.files, true, fs.ErrPermission}} {
			f, err := OpenFS(folder, c.name, "label", OpenOptions{Variant: c.variant})
			must(t, err)
			side, err := f.SideFiles()
			must(t, err)
			if got := strings.Join(slices.Sorted(maps.Keys(side)), " "); got != c.side {
				t.Errorf("the side files are %q, want %q", got, c.side)
			}
			for name, content := range side {
				if !bytes.Equal(content, c.files[name]) {
					t.Errorf("%s has other bytes", name)
				}
			}
			wantSummary(t, load(t, f, dev, LoadOptions{}), c.want)
			wantWarnings(t, f)
			must(t, f.Close())
		}
	}
}

func TestASideFileIsNotLostToAFailure(t *testing.T) {
	const name = "model.safetensors"
	f, err := OpenFS(served{files{name: weights(1, "a"), "config.json": nil}, false, fs.ErrNotExist}, name, "label", OpenOptions{})
	must(t, err)
	defer f.Close()
	_, err = f.SideFiles()
	wantError(t, err, io.ErrClosedPipe, "look for side files")

	// A folder that fails for every name it lacks can still give its tensors.
	f, err = OpenFS(served{files{name: weights(1, "a")}, false, io.ErrClosedPipe}, name, "label", OpenOptions{})
	must(t, err)
	defer f.Close()
	_, err = f.SideFiles()
	must(t, err)
	wantWarnings(t, f, "side files are left out")
}

func TestOpenFSRefusesWrongArguments(t *testing.T) {
	for _, name := range []string{"", "..", "a/b"} {
		_, err := OpenFS(fstest.MapFS{}, name, "label", OpenOptions{})
		wantError(t, err, core.ErrInvalid, "not a name")
	}
	_, err := OpenFS(fstest.MapFS{}, "a", "label", OpenOptions{})
	wantError(t, err, fs.ErrNotExist, "label: ")
	_, err = OpenFS(nil, "a", "label", OpenOptions{})
	wantError(t, err, core.ErrInvalid, "no folder")
	_, err = OpenReader(nil, "label")
	wantError(t, err, core.ErrInvalid, "no reader")
}
