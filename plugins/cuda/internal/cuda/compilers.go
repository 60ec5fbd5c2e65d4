package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/gpuhost/gpuhost/sdk/cudalike"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

const compilerVariable = "GPUHOST_NVRTC_LIBRARY"

// compilerSet is the NVRTCs that suit a driver. Each is large, so they are
// loaded only until one also suits the card.
type compilerSet struct {
	driver version

	mu         sync.Mutex // guards the rest
	candidates []string   // not tried yet
	loaded     []*compiler
	absent     error    // why the first candidate that failed did not load
	refused    []string // why those that did load are of no use
}

func newCompilerSet(driverVersion version) *compilerSet {
	if name := os.Getenv(compilerVariable); name != "" {
		return &compilerSet{driver: driverVersion, candidates: []string{name}}
	}
	return &compilerSet{driver: driverVersion, candidates: compilerCandidates()}
}

// compilerCandidates lists the loader's own search first.
func compilerCandidates() []string {
	names := []string{"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"}
	candidates := slices.Clone(names)
	for _, folder := range libraryFolders() {
		for _, name := range names {
			candidates = append(candidates, filepath.Join(folder, name))
		}
	}
	return candidates
}

// loadNextLocked loads one more compiler that suits the driver, and reports whether there was one.
func (s *compilerSet) loadNextLocked() bool {
	for len(s.candidates) > 0 {
		name := s.candidates[0]
		s.candidates = s.candidates[1:]
		library, err := cudalike.Load("", name)
		if err != nil {
			// A library that is there but does not load has the more useful message.
			if s.absent == nil || !strings.Contains(err.Error(), name+": cannot open") {
				s.absent = err
			}
			continue
		}
		c, err := newCompiler(library)
		switch {
		case err != nil:
			s.refused = append(s.refused, err.Error())
		case c.version.major() > s.driver.major():
			s.refused = append(s.refused, fmt.Sprintf("%v is too new for a driver of CUDA %v", c, s.driver))
		default:
			s.loaded = append(s.loaded, c)
			return true
		}
	}
	return false
}

// noneLocked says why there is no compiler. It leaves out the class of a failed
// load, which would call the whole backend absent.
func (s *compilerSet) noneLocked(reasons []string) error {
	reasons = slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.refused, reasons))))
	if len(reasons) == 0 {
		return errors.New(s.absent.Error())
	}
	return errors.New(strings.Join(reasons, "; "))
}

// findAny returns an error unless some compiler suits the driver.
func (s *compilerSet) findAny() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := len(s.loaded) > 0 || s.loadNextLocked()
	if !found {
		return s.noneLocked(nil)
	}
	return nil
}

// choice is a compiler and the architecture that it is to compile for.
type choice struct {
	compiler     *compiler
	architecture string
}

// choose returns the first compiler that knows the card, or else the first whose PTX serves it.
func (s *compilerSet) choose(target cudalike.Target) (choice, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var viaPTX choice
	var reasons []string
	for i := 0; i < len(s.loaded) || s.loadNextLocked(); i++ {
		architecture, err := s.loaded[i].architecture(int32(target.Major*10+target.Minor), s.driver)
		switch {
		case err != nil:
			reasons = append(reasons, err.Error())
		case strings.HasPrefix(architecture, "sm_"):
			return choice{s.loaded[i], architecture}, nil
		default:
			viaPTX = cmp.Or(viaPTX, choice{s.loaded[i], architecture})
		}
	}
	if viaPTX.compiler == nil {
		return choice{}, s.noneLocked(reasons)
	}
	return viaPTX, nil
}

func (s *compilerSet) describe(target cudalike.Target) string {
	c, err := s.choose(target)
	if err != nil {
		return "no NVRTC"
	}
	return fmt.Sprintf("%v for %s with %q", c.compiler, c.architecture, c.compiler.toolkit().folders)
}

func (s *compilerSet) compile(src driver.ModuleSource, target cudalike.Target) (driver.Compiled, map[string]string, error) {
	if isBinary(src.Code) || isPTX(src.Code) {
		if src.NeedsCompiler() {
			return driver.Compiled{}, nil, fmt.Errorf("%w: the code is compiled already, so it takes no defines, headers, include folders or options", driver.ErrInvalid)
		}
		return driver.Compiled{Code: src.Code}, nil, nil
	}
	c, err := s.choose(target)
	if err != nil {
		return driver.Compiled{}, nil, fmt.Errorf("%w: the code is neither PTX nor a cubin, and CUDA C needs an NVRTC that suits the driver and the card: "+
			"install the CUDA toolkit, or name libnvrtc in %s (%w)", driver.ErrUnsupported, compilerVariable, err)
	}
	return c.compiler.compile(src, c.architecture)
}
