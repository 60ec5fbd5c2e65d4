package daemonwire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/gpuhost/gpuhost/core"
)

// A frame is the length of its JSON, as a little-endian uint32, and then that.
const headerSize = 4

// Encode returns a message's frame.
func Encode(message any) ([]byte, error) {
	frame := bytes.NewBuffer(make([]byte, headerSize))
	encoder := json.NewEncoder(frame)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(message); err != nil {
		return nil, err
	}
	return withLength(frame.Bytes())
}

// WithGeneration returns a copy of a layout's frame that has [Reply.Generation]
// too. Encoding a large layout again would take far longer.
func WithGeneration(frame []byte, generation int64) ([]byte, error) {
	start := fmt.Appendf(make([]byte, headerSize), `{"generation":%d,`, generation)
	return withLength(append(start, frame[headerSize+len("{"):]...))
}

// withLength fills in a frame's header.
func withLength(frame []byte) ([]byte, error) {
	size := len(frame) - headerSize
	if size > MaxMessage {
		return nil, tooLong(int64(size))
	}
	binary.LittleEndian.PutUint32(frame, uint32(size))
	return frame, nil
}

// IsFrame says whether data is JSON of the length that its header claims.
func IsFrame(data []byte) bool {
	return len(data) > headerSize && int(binary.LittleEndian.Uint32(data)) == len(data)-headerSize && json.Valid(data[headerSize:])
}

// ReadFrame returns the next frame's JSON, or io.EOF before its first byte.
// It holds only as much memory as has arrived, whatever length is claimed.
func ReadFrame(r io.Reader) ([]byte, error) {
	var size uint32
	if err := binary.Read(r, binary.LittleEndian, &size); err != nil {
		return nil, err
	}
	if size > MaxMessage {
		return nil, tooLong(int64(size))
	}
	body, err := io.ReadAll(io.LimitReader(r, int64(size)))
	if err == nil && len(body) < int(size) {
		err = fmt.Errorf("%w after %d of a message's %d bytes", io.ErrUnexpectedEOF, len(body), size)
	}
	return body, err
}

// Decode fills a message from a frame's JSON. Unknown fields are ignored.
func Decode(body []byte, message any) error {
	if !utf8.Valid(body) {
		return Errorf(core.ErrInvalid, "the message is not UTF-8")
	}
	if err := json.Unmarshal(body, message); err != nil {
		return Errorf(core.ErrInvalid, "malformed message: %w", err)
	}
	return checkEscapes(body)
}

// checkEscapes refuses half of a surrogate pair in well-formed JSON. Package
// json reads each as U+FFFD, which would change a name in silence.
func checkEscapes(rest []byte) error {
	for {
		i := bytes.IndexByte(rest, '\\')
		if i < 0 {
			return nil
		}
		rest = rest[i:]
		unit := escapedUnit(rest)
		switch {
		case !utf16.IsSurrogate(unit):
			rest = rest[2:]
		case utf16.DecodeRune(unit, escapedUnit(rest[6:])) != utf8.RuneError:
			rest = rest[12:]
		default:
			return Errorf(core.ErrInvalid, "the message is not UTF-8: %s is half of a surrogate pair", rest[:6])
		}
	}
}

// escapedUnit returns the value of the \uXXXX with which well-formed JSON goes on, or 0.
func escapedUnit(rest []byte) rune {
	if !bytes.HasPrefix(rest, []byte(`\u`)) {
		return 0
	}
	unit, _ := strconv.ParseUint(string(rest[2:6]), 16, 16)
	return rune(unit)
}

func tooLong(size int64) error {
	return Errorf(ErrLimit, "a message has at most %d bytes, not %d", MaxMessage, size)
}
