package check

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

const (
	// MaxName limits the name of a file, an entry point or a global.
	MaxName = 4096
	// maxConstants keeps a request for a kernel within wire.MaxMessage.
	maxConstants = 16384
)

// macroName allows the parameters of a macro that is like a function.
var macroName = regexp.MustCompile(`^[A-Za-z_]\w*(\([\w, .]*\))?$`)

// Name checks the name of an entry point or a global.
func Name(name, of string) error {
	if name == "" || len(name) > MaxName || !utf8.ValidString(name) || strings.ContainsRune(name, 0) {
		return Invalid("%.80q is no name for %s", name, of)
	}
	return nil
}

// Source checks a source whose folders are absolute.
func Source(s *driver.ModuleSource) error {
	if len(s.Code) == 0 || len(s.Code) > wire.MaxBlob {
		return Invalid("the code has %d bytes; it needs 1 to %d", len(s.Code), wire.MaxBlob)
	}
	for name, value := range s.Defines {
		if !macroName.MatchString(name) {
			return Invalid("%.80q is no name for a macro", name)
		}
		if strings.ContainsAny(value, "\x00\r\n") {
			return Invalid("the value of the macro %s has a line break or a NUL", name)
		}
	}
	for name := range s.Headers {
		if !fs.ValidPath(name) || name == "." || strings.ContainsRune(name, 0) {
			return Invalid(`the header %.80q needs a relative path with no "." or ".." in it`, name)
		}
	}
	for _, option := range s.Options {
		if option == "" || strings.ContainsRune(option, 0) {
			return Invalid("the option %.80q is empty or has a NUL", option)
		}
	}
	for _, entry := range s.Entries {
		if err := Name(entry, "an entry point"); err != nil {
			return err
		}
	}
	folders := s.Include
	if s.Dir != "" {
		folders = append(slices.Clip(folders), s.Dir)
	}
	for _, folder := range folders {
		info, err := os.Stat(folder)
		if err != nil {
			return Invalid("a folder for includes: %v", err)
		}
		if !info.IsDir() || !filepath.IsAbs(folder) {
			return Invalid("%s is named for includes, but is no folder", folder)
		}
	}
	return nil
}

// KernelRequest checks a request against a device, and gives it the form that a
// backend receives. The constants are copied.
func KernelRequest(r *driver.KernelRequest, caps *driver.Capabilities) error {
	if err := Name(r.Entry, "an entry point"); err != nil {
		return err
	}
	hasCluster := r.Cluster != driver.Dim{}
	switch {
	case !caps.Modules && (len(r.Constants) > 0 || r.SubgroupSize != 0):
		return fmt.Errorf("%w: the device or its plugin takes no constants or subgroup size", driver.ErrUnsupported)
	case r.Cooperative && !caps.Cooperative:
		return fmt.Errorf("%w: the device has no cooperative launches", driver.ErrUnsupported)
	case hasCluster && !caps.Clusters:
		return fmt.Errorf("%w: the device has no clusters", driver.ErrUnsupported)
	case hasCluster && r.Cluster.X == 0:
		return Invalid("the cluster %v has no blocks", r.Cluster)
	case r.Block != nil && r.Block.Threads != driver.Dim{} && r.Block.Threads.X == 0:
		return errNoThreads
	case len(r.Constants) > maxConstants:
		return Invalid("%d constants are above the limit of %d", len(r.Constants), maxConstants)
	}
	if hasCluster {
		r.Cluster = withDefaults(r.Cluster)
	}
	if r.Block != nil {
		*r.Block = Block(r.Block.Threads, r.Block.SharedBytes)
	}
	constants := make(map[uint32]any, len(r.Constants))
	for id, value := range r.Constants {
		switch v := reflect.ValueOf(value); {
		case v.Kind() == reflect.Bool:
			constants[id] = v.Bool()
		case v.CanInt():
			constants[id] = v.Int()
		case v.CanUint():
			constants[id] = v.Uint()
		case v.CanFloat():
			constants[id] = v.Float()
		default:
			return Invalid("constant %d is of type %T; it must be a bool, an integer or a float", id, value)
		}
	}
	r.Constants = constants
	return nil
}

// Block returns the one form of all the ways to write a block's shape.
func Block(threads driver.Dim, sharedBytes uint32) driver.Block {
	if threads != (driver.Dim{}) {
		threads = withDefaults(threads)
	}
	return driver.Block{Threads: threads, SharedBytes: sharedBytes}
}
