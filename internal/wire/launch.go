package wire

import (
	"fmt"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// The argument types that a backend never sees, as the SDK resolves them.
const (
	// ArgAddress is the address of its Range, as a parameter.
	ArgAddress driver.ArgType = 62 + iota
	// ArgAddressIn writes that address to offset Bits of the last bytes before it.
	ArgAddressIn
)

// Arg is an argument of a launch.
type Arg struct {
	Type   driver.ArgType
	Access driver.Access
	Padded bool
	Range  Range  // of memory, or of bytes within the command's Data
	Bits   uint64 // a scalar or a sampler
}

// IsMemory reports whether the argument has a Range of a memory object or an image.
func (a *Arg) IsMemory() bool {
	return a.Type <= driver.ArgUnbound || (a.Type >= driver.ArgBlocks && a.Type != driver.ArgSampler)
}

func knownType(t driver.ArgType) bool {
	return (t >= driver.ArgBuffer && t <= driver.ArgImage) || t == ArgAddress || t == ArgAddressIn
}

// paddedFlag is in an argument's first word.
const paddedFlag = 1 << 16

func (c *Command) putLaunch(b []byte) {
	g := &c.Grid
	le.PutUint64(b, uint64(c.Object))
	putWords(b[word:], pair(g.Blocks.X, g.Blocks.Y), pair(g.Blocks.Z, g.Threads.X), pair(g.Threads.Y, g.Threads.Z))
	le.PutUint64(b[4*word:], pair(g.SharedBytes, uint32(len(c.Data))))
	b = b[launchSize-word:]
	for i := range c.Args {
		a, to := &c.Args[i], (*[argSize]byte)(b[i*argSize:])
		first, rest := uint64(a.Type)|uint64(a.Access)<<8, Range{Memory: ID(a.Bits)}
		if a.IsMemory() || a.Type == driver.ArgBytes {
			first, rest = first|a.Bits<<32, a.Range
		}
		if a.Padded {
			first |= paddedFlag
		}
		le.PutUint64(to[:], first)
		putWords(to[word:], uint64(rest.Memory), uint64(rest.Offset), uint64(rest.Size))
	}
	if len(c.Data) > 0 {
		data := b[len(c.Args)*argSize:]
		clear(data[copy(data, c.Data):])
	}
}

func decodeDim(b []byte) driver.Dim {
	return driver.Dim{X: le.Uint32(b), Y: le.Uint32(b[4:]), Z: le.Uint32(b[8:])}
}

func (c *Command) decodeLaunch(b []byte, args int) error {
	c.Object = ID(le.Uint64(b))
	c.Grid = driver.Grid{Blocks: decodeDim(b[8:]), Threads: decodeDim(b[20:]), SharedBytes: le.Uint32(b[32:])}
	dataSize := int(le.Uint32(b[36:]))
	if OpLaunch.size(args, dataSize) != word+len(b) {
		return fmt.Errorf("malformed command: %d bytes of data in a launch of %d", dataSize, word+len(b))
	}
	b = b[launchSize-word:]
	if dataSize > 0 {
		c.Data = b[args*argSize:][:dataSize]
	}
	for i := range args {
		c.Args = append(c.Args, Arg{})
		if err := c.Args[i].decode(b[i*argSize:][:argSize], int64(dataSize)); err != nil {
			return fmt.Errorf("malformed command: %w", err)
		}
	}
	return nil
}

func (a *Arg) decode(b []byte, dataSize int64) error {
	first := le.Uint64(b)
	a.Type = driver.ArgType(first)
	switch {
	case !knownType(a.Type):
		return fmt.Errorf("argument type %d", a.Type)
	case a.IsMemory():
		a.Access, a.Padded, a.Range = driver.Access(first>>8), first&paddedFlag != 0, decodeRange(b[word:])
		if a.Access < driver.Read || a.Access > driver.ReadWrite {
			return fmt.Errorf("access %d", a.Access)
		}
		if a.Type == ArgAddressIn || a.Type == driver.ArgImage {
			a.Bits = first >> 32
		}
	case a.Type == driver.ArgBytes:
		a.Range = decodeRange(b[word:])
		if r := a.Range; r.Offset < 0 || r.Size <= 0 || r.Offset > dataSize || r.Size > dataSize-r.Offset {
			return fmt.Errorf("%d bytes at %d of data of %d", r.Size, r.Offset, dataSize)
		}
	case a.Type == driver.ArgBool:
		a.Bits = min(le.Uint64(b[word:]), 1)
	case a.Type != driver.ArgNone:
		unused := 64 - 8*a.Type.Size()
		a.Bits = le.Uint64(b[word:]) << unused >> unused
	}
	return nil
}
