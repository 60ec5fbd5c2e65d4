package oplib

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/ebitengine/purego"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// library is a loaded file. None is ever unloaded, as the threads and exit
// handlers of runtimes such as OpenMP's and CUDA's would outlive their code.
type library struct {
	file    os.FileInfo
	refusal error // why it cannot be used, or nil

	backends             []string
	create, run, destroy uintptr
}

var (
	loadedMu sync.Mutex
	loaded   []*library
	// loadsOf counts the files that have been loaded from each path.
	loadsOf = map[string]int{}
)

// load returns the library that is at a path now.
func load(path string) (*library, error) {
	info, err := inspect(path)
	if err != nil {
		return nil, fmt.Errorf("%w: %s: %w", driver.ErrInvalid, path, err)
	}
	loadedMu.Lock()
	defer loadedMu.Unlock()
	for _, l := range loaded {
		if !os.SameFile(l.file, info) {
			continue
		}
		if !l.file.ModTime().Equal(info.ModTime()) {
			return nil, fmt.Errorf("%w: %s was overwritten while it was loaded, so the backend must start again; "+
				"to avoid that, remove the old file first", driver.ErrDeviceLost, path)
		}
		return l, l.refusal
	}

	runtime.LockOSThread() // dlerror is state of the thread.
	defer runtime.UnlockOSThread()
	// Given a path that it knows, dlopen returns the old library. So a rebuilt one is spelled anew.
	folder, name := filepath.Split(path)
	handle, err := purego.Dlopen(folder+strings.Repeat("/", loadsOf[path])+name, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, fmt.Errorf("%w: %s does not load: %w", driver.ErrInvalid, path, err)
	}
	l := &library{file: info}
	l.refusal = l.bind(path, handle)
	loaded = append(loaded, l)
	loadsOf[path]++
	return l, l.refusal
}

func (l *library) bind(path string, handle uintptr) error {
	address, err := purego.Dlsym(handle, "gpuhost_library")
	if err != nil {
		return fmt.Errorf("%w: %s has no symbol gpuhost_library; a library of operations includes %s and uses GPUHOST_OPERATION_LIBRARY once",
			driver.ErrInvalid, path, headerName)
	}
	info := at[cLibraryInfo](address)
	if info.version != headerVersion {
		return fmt.Errorf("%w: %s was built with version %d of %s, and this backend has version %d",
			driver.ErrUnsupported, path, info.version, headerName, headerVersion)
	}
	l.backends = strings.Fields(stringAt(info.backends))

	var missing []string
	for symbol, function := range map[string]*uintptr{"gpuhost_create": &l.create, "gpuhost_run": &l.run, "gpuhost_destroy": &l.destroy} {
		if *function, err = purego.Dlsym(handle, symbol); err != nil {
			missing = append(missing, symbol)
		}
	}
	if len(missing) > 0 {
		slices.Sort(missing)
		return fmt.Errorf("%w: %s has no symbol %s; define it with the very types that %s declares",
			driver.ErrInvalid, path, strings.Join(missing, " or "), headerName)
	}
	return nil
}

func inspect(path string) (os.FileInfo, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err) // The caller names the path.
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	_, err = ParseObject(file, info.Size())
	return info, err
}

var machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

// ParseObject checks that some bytes are a whole shared object for this machine.
// dlopen does not: it crashes on a file that is cut short.
func ParseObject(r io.ReaderAt, size int64) (*elf.File, error) {
	file, err := elf.NewFile(r)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the code is not a whole shared object: %w", err)
	case file.Machine != machines[runtime.GOARCH]:
		return nil, fmt.Errorf("the code is for %v, and this machine is %v", file.Machine, machines[runtime.GOARCH])
	case file.Type != elf.ET_DYN:
		return nil, fmt.Errorf("the code is %v and not a shared object; link it with -shared", file.Type)
	}
	for _, segment := range file.Progs {
		if segment.Off > uint64(size) || segment.Filesz > uint64(size)-segment.Off {
			return nil, errors.New("the code is not a whole shared object: a segment lies past its end")
		}
	}
	return file, nil
}
