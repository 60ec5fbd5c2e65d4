package daemonwire

import (
	"encoding/json"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/core"
)

// The limits on what a message holds.
const (
	MaxMessage    = 128 << 20 // bytes of JSON, enough for the layout of any tensor file
	MaxSetName    = 255       // bytes
	MaxTensorName = 1024      // bytes
	MaxTensors    = 1 << 18
	MaxSetSize    = 1 << 40 // bytes, which bounds a set's descriptors
	MaxSideFiles  = 1024
	MaxSideSize   = 128 << 20 // bytes, all together
)

var errTooManyTensors = Errorf(ErrLimit, "a set has at most %d tensors", MaxTensors)

// CheckName accepts the name of a set: short, printable text.
func CheckName(name string) error { return checkName("set", name) }

func checkName(of, name string) error {
	if name == "" || len(name) > MaxSetName {
		return Errorf(core.ErrInvalid, "a %s's name has 1 to %d bytes, not %d", of, MaxSetName, len(name))
	}
	// Encoders of JSON turn broken text into RuneError, which would merge names.
	if strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) || r == utf8.RuneError }) {
		return Errorf(core.ErrInvalid, "the name %q is not printable UTF-8", name)
	}
	return nil
}

// CheckCount refuses a request with too many tensors before it is decoded, as a
// [Shape] takes far more memory than the "{}" that can stand for one.
func CheckCount(request []byte) error {
	var counted struct{ Tensors []struct{} }
	_ = json.Unmarshal(request, &counted) // Decode reports what is malformed.
	if len(counted.Tensors) > MaxTensors {
		return errTooManyTensors
	}
	return nil
}

// Measure checks the tensors of one set and returns their bytes, which tied
// tensors have only once.
func Measure(shapes []Shape) (size int64, err error) {
	if len(shapes) > MaxTensors {
		return 0, errTooManyTensors
	}
	for _, s := range shapes {
		if len(s.Name) > MaxTensorName {
			return 0, Errorf(ErrLimit, "the name of tensor %.40q has more than %d bytes", s.Name, MaxTensorName)
		}
		if !utf8.ValidString(s.Name) {
			return 0, Errorf(core.ErrInvalid, "the name of tensor %q is not UTF-8", s.Name)
		}
		if err := s.Info().Validate(); err != nil {
			return 0, err
		}
		if s.TiedTo == "" {
			size += s.Info().Size()
		}
		if size > MaxSetSize {
			return 0, Errorf(ErrLimit, "a set has at most %d bytes", MaxSetSize)
		}
	}
	return size, nil
}

// CheckSocket accepts a path that a Unix socket can have in the file system.
func CheckSocket(path string) error {
	const longest = len(unix.RawSockaddrUnix{}.Path) - 1
	switch {
	case path == "" || path[0] == '@' || path[0] == 0:
		return Errorf(core.ErrInvalid, "the socket %q is not a path; an abstract socket has no permissions", path)
	case len(path) > longest:
		return Errorf(core.ErrInvalid, "the socket's path has %d bytes, but the system allows %d", len(path), longest)
	}
	return nil
}
