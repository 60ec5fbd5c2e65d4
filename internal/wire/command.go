package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// Op is a command's code in the ring.
type Op uint16

// The commands. Each takes the stream's next point, except OpMark and OpSignal.
const (
	OpCopy       Op = iota + 1 // Dst, Src
	OpFill                     // Dst, Value
	OpLaunch                   // Object (a kernel), Grid, Args, Data
	OpReplay                   // Object (a sequence)
	OpStamp                    // note the time in slot Value
	OpWait                     // until point Value of timeline Object completes; fail if it fails
	OpFollow                   // as OpWait, but a failure only ends the wait
	OpMark                     // submit, so that the current point completes on its own
	OpSignal                   // from now on, signal semaphore Object with every submitted point
	OpCall                     // as OpLaunch, of an operation and with a Grid of zeros
	OpCopyRegion               // Dst, Src, Shape
	OpRaise                    // raise shared semaphore Object to Value once the commands so far have succeeded
)

func (op Op) hasArgs() bool { return op == OpLaunch || op == OpCall }

// TakesPoint reports whether the command advances the stream's timeline.
func (op Op) TakesPoint() bool { return op != OpMark && op != OpSignal }

// Range is some bytes of a memory object.
type Range struct {
	Memory       ID
	Offset, Size int64
}

// Command is a decoded command. Op says which fields count.
type Command struct {
	Op        Op
	Object    ID
	Semaphore ID // OpWait and OpFollow: the producer's, if the device may wait on it
	Value     uint64
	Dst, Src  Range
	Shape     *driver.CopyShape
	Grid      driver.Grid
	Args      []Arg
	Data      []byte // holds the arguments that are bytes
}

// A command is little-endian 64-bit words. The first holds the op (16 bits),
// the count of arguments (16) and the command's size in bytes (32).
const (
	word       = 8
	argSize    = 4 * word
	launchSize = 6 * word

	// WaitSize is the size of a wait, and of every other command with no ranges.
	WaitSize = 4 * word
	// MaxCommand is the size of the largest command.
	MaxCommand = launchSize + driver.MaxArgs*argSize + driver.MaxArgBytes
)

// size returns the encoded size of a command, or 0 for an unknown op.
func (op Op) size(args, data int) int {
	switch op {
	case OpCopy:
		return 7 * word
	case OpCopyRegion:
		return 7*word + shapeSize
	case OpFill:
		return 5 * word
	case OpLaunch, OpCall:
		return launchSize + args*argSize + (data+word-1)&^(word-1)
	case OpReplay, OpStamp, OpWait, OpFollow, OpMark, OpSignal, OpRaise:
		return WaitSize
	}
	return 0
}

var le = binary.LittleEndian

func pair(lo, hi uint32) uint64 { return uint64(lo) | uint64(hi)<<32 }

func putWords(b []byte, x, y, z uint64) {
	_ = b[3*word-1]
	le.PutUint64(b, x)
	le.PutUint64(b[word:], y)
	le.PutUint64(b[2*word:], z)
}

func (r *Range) put(b []byte) { putWords(b, uint64(r.Memory), uint64(r.Offset), uint64(r.Size)) }

// Append appends the command's encoding to b.
func (c *Command) Append(b []byte) []byte {
	start, size := len(b), c.Op.size(len(c.Args), len(c.Data))
	b = slices.Grow(b, size)[:start+size]
	le.PutUint64(b[start:], uint64(c.Op)|uint64(len(c.Args))<<16|uint64(size)<<32)
	switch body := b[start+word:]; c.Op {
	case OpCopy:
		c.Dst.put(body)
		c.Src.put(body[3*word:])
	case OpCopyRegion:
		c.Dst.put(body)
		c.Src.put(body[3*word:])
		putShape(body[6*word:], c.Shape)
	case OpFill:
		c.Dst.put(body)
		le.PutUint64(body[3*word:], c.Value)
	case OpLaunch, OpCall:
		c.putLaunch(body)
	default:
		putWords(body, uint64(c.Object), c.Value, uint64(c.Semaphore))
	}
	return b
}

// ErrShort means that the bytes end inside a command.
var ErrShort = errors.New("incomplete command")

func decodeRange(b []byte) Range {
	return Range{ID(le.Uint64(b)), int64(le.Uint64(b[word:])), int64(le.Uint64(b[2*word:]))}
}

// Decode reads the first command of b, which may be any bytes, and returns the
// rest. It reuses c.Args, and c.Data is a part of b. It checks the form;
// ids and ranges are the caller's to check.
func (c *Command) Decode(b []byte) (rest []byte, err error) {
	if len(b) < word {
		return nil, ErrShort
	}
	op, args, size := Op(le.Uint16(b)), int(le.Uint16(b[2:])), int(le.Uint32(b[4:]))
	data := 0 // The body tells how much of this is padding.
	if op.hasArgs() {
		data = size - op.size(args, 0)
	}
	if size == 0 || size != op.size(args, data) || data < 0 || data > driver.MaxArgBytes ||
		args > driver.MaxArgs || (args > 0 && !op.hasArgs()) {
		return nil, fmt.Errorf("malformed command: op %d with %d arguments in %d bytes", op, args, size)
	}
	if len(b) < size {
		return nil, ErrShort
	}
	body := b[word:size]
	*c = Command{Op: op, Args: c.Args[:0]}
	switch op {
	case OpCopy:
		c.Dst, c.Src = decodeRange(body), decodeRange(body[3*word:])
	case OpCopyRegion:
		c.Dst, c.Src, c.Shape = decodeRange(body), decodeRange(body[3*word:]), decodeShape(body[6*word:])
	case OpFill:
		c.Dst, c.Value = decodeRange(body), le.Uint64(body[3*word:])
	case OpLaunch, OpCall:
		err = c.decodeLaunch(body, args)
	default:
		c.Object, c.Value, c.Semaphore = ID(le.Uint64(body)), le.Uint64(body[word:]), ID(le.Uint64(body[2*word:]))
	}
	return b[size:], err
}
