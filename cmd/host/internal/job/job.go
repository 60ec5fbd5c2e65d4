// Package job reads and runs job files: YAML that names devices, buffers,
// kernels, steps and outputs. docs/jobs.md describes the format.
package job

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/tensor"
)

const (
	// formatVersion is the latest version of the format.
	formatVersion = 1
	maxFileSize   = 1 << 20
)

// Job is a job file whose keys, values and references have been checked.
type Job struct {
	path    string
	roles   []*role
	buffers []*buffer
	steps   []*step // each once, in the file's order
	program []item
	outputs []output
}

// role is a job's name for a device.
type role struct {
	place
	name       string
	candidates []string
}

// buffer comes from a file, is like another, or is described by info.
type buffer struct {
	place
	info         tensor.Info
	file, tensor string
	like         *buffer
}

type kernel struct {
	place
	name  string
	files map[string][]kernelFile // by backend
}

// kernelFile is a kernel for one backend.
type kernelFile struct {
	place
	path string
	// bare says that the job gives only the file's name.
	bare  bool
	entry string // or empty for the default
	// library says that the file has an operation, which sha256 may pin.
	library bool
	sha256  string
	// source has the compiler's settings, and no code yet.
	source  core.ModuleSource
	options core.KernelOptions
}

// item is a step, or else a repeat.
type item struct {
	step   *step
	repeat *repeat
}

type repeat struct {
	place
	rounds int64
	body   []item
}

type operation uint8

const (
	opLaunch operation = iota
	opCopy             // the arguments are the source and the destination
	opFill             // the argument is the destination
	opCall
)

type step struct {
	place
	role   *role
	op     operation
	args   []argument
	kernel *kernel
	grid   core.Grid
	value  byte
	call   *call
}

// indirect reports whether a launch reads its grid from a buffer.
func (s *step) indirect() bool { return len(s.args) > 0 && s.args[len(s.args)-1].form == asBlocks }

// idle reports whether a step is a launch of no blocks.
func (s *step) idle() bool { return s.op == opLaunch && s.grid.Blocks.X == 0 && !s.indirect() }

// argument is a buffer or a global with its access, or else a value.
type argument struct {
	buffer *buffer
	global *global
	access core.Access
	scalar core.Arg // also bytes, none or a sampler

	form         form
	set, binding uint32 // for asBinding
	at           int    // for asMember

	format  core.ImageFormat // empty unless the buffer is an image
	sampler core.Sampler
}

// form says how a launch is given a buffer.
type form uint8

const (
	asParameter form = iota
	asBinding
	asAddress
	asMember // an address inside bytes
	asBlocks
)

// global is a variable of a kernel's module.
type global struct {
	place
	kernel *kernel
	name   string
}

type output struct {
	place
	buffer       *buffer
	file, tensor string
}

// place is where something is in a job file.
type place struct {
	line int
	key  string // as in "steps[1].grid"
}

func (p place) errorf(format string, args ...any) error {
	if p.key == "" {
		return fmt.Errorf("line %d: %w", p.line, fmt.Errorf(format, args...))
	}
	return fmt.Errorf("line %d: %s: %w", p.line, p.key, fmt.Errorf(format, args...))
}

func (p place) wrap(err error) error {
	if err == nil {
		return nil
	}
	return p.errorf("%w", err)
}

// Read reads a job file. It opens none of the files that the job names.
func Read(path string) (*Job, error) {
	text, err := readLimited(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	j, err := parse(text, path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return j, nil
}

// SetDevice replaces the devices that the job lists under a name.
func (j *Job) SetDevice(name, id string) error {
	names := make([]string, len(j.roles))
	for i, r := range j.roles {
		names[i] = r.name
	}
	i := slices.Index(names, name)
	if i < 0 {
		return fmt.Errorf("%s has no device %q; it has %s", j.path, name, oneOf(names))
	}
	j.roles[i].candidates = []string{id}
	return nil
}

// resolve takes a path as relative to the job file. It does not clean the
// result, which would be wrong for ".." after a symbolic link.
func (j *Job) resolve(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	dir, _ := filepath.Split(j.path)
	return dir + path
}

// absolute does not clean the path either. It leaves it relative if the working directory is gone.
func absolute(path string) string {
	dir, err := os.Getwd()
	if err != nil || filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

func readLimited(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, limit+1))
	if int64(len(text)) > limit {
		return nil, fmt.Errorf("%s is too large: the limit is %d MiB", path, limit>>20)
	}
	return text, err
}

// oneOf lists names for an error, without flooding it.
func oneOf(names []string) string {
	const most = 12
	switch {
	case len(names) == 0:
		return "none"
	case len(names) > most:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
