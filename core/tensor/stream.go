package tensor

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/gpuhost/gpuhost/internal/check"
)

const (
	// streamWindow is how much of a stream can be read again. It is more than readerFrom reads ahead.
	streamWindow = 128 << 10
	// unknownSize is the size of a stream whose end has not been seen. Anything fits in it.
	unknownSize = 1 << 62
)

var errStreamPassed = check.Invalid("a stream can be read only once, and in the order of its data")

// unorderedError says why a file cannot be read in order.
type unorderedError string

func (why unorderedError) Error() string {
	return string(why) + ", so it cannot be read in order: save it and name the file"
}
func (unorderedError) Is(target error) bool { return target == ErrFormat }

// stream reads at rising offsets from something that cannot seek.
type stream struct {
	io.Closer

	mu       sync.Mutex
	in       *bufio.Reader
	position int64 // of the first byte that in still has
	dataEnd  int64 // where only padding may follow, or 0 if anything may
	finished bool
}

// streamSource takes r over. A negative size is unknown.
func streamSource(r io.ReadCloser, name string, size int64) (*source, error) {
	s := &stream{Closer: r, in: bufio.NewReaderSize(r, streamWindow)}
	if size < 0 {
		switch head, err := s.in.Peek(streamWindow); {
		case err == nil:
			size = unknownSize
		case errors.Is(err, io.EOF):
			size = int64(len(head))
		default:
			return nil, errors.Join(err, r.Close())
		}
	}
	return &source{file: s, stream: s, name: name, size: size}, nil
}

// ReadAt leaves a small read in the window, since the parsers go back over those.
func (s *stream) ReadAt(p []byte, offset int64) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if offset < s.position {
		return 0, errStreamPassed
	}
	if offset-s.position > streamWindow-int64(len(p)) {
		if err := s.skipLocked(offset); err != nil {
			return 0, err
		}
	}
	if len(p) <= streamWindow {
		ahead := int(offset - s.position)
		window, err := s.in.Peek(ahead + len(p))
		return copy(p, window[min(ahead, len(window)):]), err
	}
	n, err := io.ReadFull(s.in, p)
	s.position += int64(n)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = io.EOF
	}
	return n, err
}

func (s *stream) skipLocked(offset int64) error {
	n, err := s.in.Discard(int(offset - s.position))
	s.position += int64(n)
	return err
}

// finish reads to the end, and makes the check that checkPadding put off.
func (s *stream) finish() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.finished {
		return nil
	}
	s.finished = true
	if s.dataEnd == 0 {
		n, err := io.Copy(io.Discard, s.in)
		s.position += n
		return err
	}
	if err := s.skipLocked(s.dataEnd); err != nil {
		return truncatedIfEOF(err)
	}
	rest, err := io.ReadAll(io.LimitReader(s.in, maxPadding+1))
	s.position += int64(len(rest))
	switch {
	case err != nil:
		return err
	case bytes.HasPrefix(rest, []byte(npyMagic)):
		return errSeveralArrays
	case !isPadding(rest):
		return malformed("the trailing bytes at offset %d belong to no tensor", s.dataEnd)
	}
	return nil
}

// settleSize finds the size of a stream by reading it into memory.
func (s *source) settleSize(limit int64) error {
	if s.size != unknownSize {
		return nil
	}
	content, err := io.ReadAll(io.LimitReader(s.stream.in, limit+1))
	if int64(len(content)) > limit {
		return malformed("it is over the limit of %d bytes", limit)
	}
	s.file, s.stream, s.size = inMemory{bytes.NewReader(content)}, nil, int64(len(content))
	return err
}

// spool replaces a stream that is still at its start with a nameless temporary file.
func (s *source) spool() error {
	temp, err := os.CreateTemp("", "gpuhost-*")
	if err != nil {
		return fmt.Errorf("it cannot be read in order, and so needs a temporary file in TMPDIR: %w", err)
	}
	if err = os.Remove(temp.Name()); err == nil {
		s.size, err = io.Copy(temp, s.stream.in)
	}
	err = errors.Join(err, s.file.Close())
	s.file, s.stream = temp, nil
	return err
}
