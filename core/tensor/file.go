package tensor

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/gpuhost/gpuhost/internal/check"
)

// File is an open tensor file, or all the files of a model. It is safe for
// concurrent use.
type File struct {
	path     string
	folder   fs.FS // what the names of sources and side files are relative to
	sources  []*source
	entries  []*entry
	byName   map[string]*entry // also those that are left out
	metadata map[string]any
	side     []string
	warnings []string
	tuning   tuning
	closed   atomic.Bool

	firstRefusal error // of an array that is left out
	sideFailure  error // for SideFiles to return
	warningCount int   // with those past maxWarnings
	headerBytes  int64 // read so far, against maxHeaderSize
	sideBytes    int64 // likewise, against maxSideFiles
	dimensions   int   // likewise, against maxDimensions
	splitTensors int64 // in the parts of a split GGUF model so far
}

// OpenOptions configure [OpenWith].
type OpenOptions struct {
	// Variant chooses among a folder's versions of a model, as "fp16" does
	// model.fp16.safetensors. Empty means the plain one, or else the only one.
	Variant string
}

// Open reads the headers of a file, and tells its format from the bytes. For a
// model in several files, pass its folder, its index or any of its shards.
func Open(path string) (*File, error) { return OpenWith(path, OpenOptions{}) }

// OpenWith is Open with options.
func OpenWith(path string, opts OpenOptions) (*File, error) {
	f := newFile(path, nil)
	if err := f.readLocal(opts.Variant); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// OpenFS is OpenWith for a file at the top of folder, or with the name "." for the
// folder itself. Errors call it label.
//
// A file that is an [io.ReaderAt] is read from several goroutines. Any other is read
// as by [OpenReader], or if its format forbids that, copied to a temporary file with a
// warning; its size may be negative, for unknown. If listing a folder fails with
// [errors.ErrUnsupported], the usual names of a model's files are tried.
//
// Where a read is costly to begin, give such a file the method
// OpenRange(offset, size int64) io.ReadCloser too. Its tensors are then read in
// long ranges, several at a time.
func OpenFS(folder fs.FS, name, label string, opts OpenOptions) (*File, error) {
	switch {
	case folder == nil:
		return nil, check.Invalid("no folder")
	case name == "" || name == ".." || strings.Contains(name, "/"):
		return nil, check.Invalid("%s: %.200q is not a name at the top of a folder", label, name)
	case name == ".":
		name = ""
	}
	f := newFile(label, guessingFolder{folder, opts.Variant})
	if err := f.read(name, opts.Variant); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", label, err), f.Close())
	}
	return f, nil
}

// OpenReader reads the header of a safetensors or GGUF file, or of one NPY array in
// C order, from a pipe or the like. Errors call it label. The tensors can be loaded
// once, in the order of [File.Tensors], which reads r to its end. Only the load
// notices a file that is cut short, and [Value] may no longer reach an array.
func OpenReader(r io.Reader, label string) (*File, error) {
	if r == nil {
		return nil, check.Invalid("no reader")
	}
	f := newFile(label, nil)
	if err := f.readStream(r); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", label, err), f.Close())
	}
	return f, nil
}

func newFile(path string, folder fs.FS) *File {
	return &File{path: path, folder: folder, byName: map[string]*entry{}, metadata: map[string]any{}, tuning: defaultTuning}
}

// Tensors lists the tensors in the order of their data. [File.Warnings] names
// what is left out.
func (f *File) Tensors() []Info { return describe(f.entries) }

// Tensor describes one tensor by itself, so without a tie. For an array that is
// left out, the error says why.
func (f *File) Tensor(name string) (Info, error) {
	e, err := f.find(name)
	if err != nil {
		return Info{}, err
	}
	return e.clone(), nil
}

// Warnings returns what the user should be told, a sentence each: what was left
// out, and which of a folder's files were passed over.
func (f *File) Warnings() []string {
	warnings := slices.Clone(f.warnings)
	if more := f.warningCount - len(warnings); more > 0 {
		warnings = append(warnings, fmt.Sprintf("there are %d more warnings", more))
	}
	return warnings
}

// Close closes the file. Tensors that were loaded from it stay valid.
func (f *File) Close() error {
	if f.closed.Swap(true) {
		return nil
	}
	var errs []error
	for _, s := range f.sources {
		errs = append(errs, s.file.Close())
	}
	return errors.Join(errs...)
}

func (f *File) find(name string) (*entry, error) {
	e := f.byName[name]
	switch {
	case e == nil:
		return nil, check.Invalid("no tensor is named %.200q", name)
	case e.refusal != nil:
		return nil, about(name, e.refusal)
	}
	return e, nil
}

func (f *File) warn(format string, args ...any) {
	if f.warningCount++; f.warningCount <= maxWarnings {
		f.warnings = append(f.warnings, fmt.Sprintf(format, args...))
	}
}

// twiceError is the name of two tensors.
type twiceError string

func (name twiceError) Error() string {
	return fmt.Sprintf("two tensors are named %.200q", string(name))
}
func (twiceError) Is(target error) bool { return target == ErrFormat }

// add lists an entry, unless the index gives its name to another shard.
func (f *File) add(e *entry) error {
	if shard, listed := e.src.shardOf[e.Name]; listed && shard != e.src.name {
		return nil
	}
	e.Name = e.src.prefix + e.Name
	switch {
	case len(f.byName) == maxTensors:
		return errTooManyTensors
	case f.byName[e.Name] != nil:
		return twiceError(e.Name)
	}
	f.byName[e.Name] = e
	if e.refusal == nil {
		f.entries = append(f.entries, e)
		return nil
	}
	f.warn("%.200q is left out: %v", e.Name, e.refusal)
	if f.firstRefusal == nil {
		f.firstRefusal = about(e.Name, e.refusal)
	}
	return nil
}

// chargeHeader accounts for a header before it is read.
func (f *File) chargeHeader(size uint64) error {
	if size > uint64(maxHeaderSize-f.headerBytes) {
		return fmt.Errorf("a header of %d bytes: %w", size, errHeaderSize)
	}
	f.headerBytes += int64(size)
	return nil
}
