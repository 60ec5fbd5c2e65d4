package check

import (
	"cmp"
	"fmt"

	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// Launch checks a launch against its kernel and device, and fills in the
// defaults of its grid. It allocates only for an error.
func Launch(grid *driver.Grid, args []wire.Arg, k *Kernel, caps *driver.Capabilities) error {
	if err := checkGrid(grid, &k.Signature, caps); err != nil || k.plainlyFits(args, caps) {
		return err
	}
	packed, err := k.checkPacked(args)
	if err := cmp.Or(checkArgs(args, &k.Signature, caps), err); err != nil || !k.Known {
		return err
	}
	return k.match(args, packed)
}

func misaligned(a *wire.Arg, caps *driver.Capabilities) bool {
	return a.Range.Offset&(caps.BindAlignment-1) != 0
}

func oversized(a *wire.Arg, caps *driver.Capabilities) bool {
	return caps.MaxBindSize > 0 && a.Range.Size > caps.MaxBindSize
}

// ArgError is an error of one argument. A caller that has reordered the
// arguments sets Index to the place that its own caller knows.
type ArgError struct {
	Index int
	class error
	text  string
}

func (e *ArgError) Error() string { return fmt.Sprintf("%v: argument %d %s", e.class, e.Index, e.text) }
func (e *ArgError) Unwrap() error { return e.class }

func badArg(index int, format string, args ...any) error {
	return &ArgError{index, driver.ErrInvalid, fmt.Sprintf(format, args...)}
}

// offered reports whether a device takes a type of argument.
func offered(t driver.ArgType, caps *driver.Capabilities) bool {
	switch t {
	case driver.ArgBlocks:
		return caps.IndirectBlocks
	case driver.ArgImage, driver.ArgSampler:
		return caps.Images
	case wire.ArgAddress, wire.ArgAddressIn:
		return caps.AllArguments && caps.Addresses
	default:
		return t <= driver.ArgFloat64 || caps.AllArguments
	}
}

// checkArgs holds the arguments against the device and one another.
func checkArgs(args []wire.Arg, sig *driver.Signature, caps *driver.Capabilities) error {
	count, lastBytes, hasBlocks := len(args), int64(0), false
	for i := range args {
		a := &args[i]
		if !offered(a.Type, caps) {
			return &ArgError{i, driver.ErrUnsupported, fmt.Sprintf("is %s, which the device or its plugin does not take", argName(a))}
		}
		switch a.Type {
		case driver.ArgBuffer:
			if misaligned(a, caps) {
				return badArg(i, "starts at byte %d of its memory, but the device needs a multiple of %d", a.Range.Offset, caps.BindAlignment)
			}
			if oversized(a, caps) {
				return badArg(i, "has %d bytes, but the device binds at most %d", a.Range.Size, caps.MaxBindSize)
			}
		case driver.ArgImage, driver.ArgSampler:
			if a.Bits > uint64(driver.FilterLinear|driver.EdgeZero) {
				return badArg(i, "has the sampler %d, which is not one edge with or without FilterLinear", a.Bits)
			}
			if !sig.Known {
				return badArg(i, "is %s, but the kernel's code does not describe its parameters", argName(a))
			}
		case driver.ArgBytes:
			if !sig.Known {
				return badArg(i, "is bytes, whose size cannot be checked, as the kernel's code does not describe its parameters")
			}
			lastBytes = a.Range.Size
		case wire.ArgAddressIn:
			if lastBytes == 0 {
				return badArg(i, "is an address inside bytes, but no bytes come before it")
			}
			if int64(a.Bits)+8 > lastBytes {
				return badArg(i, "is an address of 8 bytes at offset %d, but the bytes before it are %d", a.Bits, lastBytes)
			}
		case wire.ArgAddress:
			count++ // The backend gets a number and a declaration.
		case driver.ArgBlocks:
			if hasBlocks {
				return badArg(i, "is a second source of the grid's blocks")
			}
			if a.Range.Size < 12 || a.Range.Offset%4 != 0 {
				return badArg(i, "has %d bytes at byte %d of its memory, but a grid's blocks are 12 bytes at a multiple of 4", a.Range.Size, a.Range.Offset)
			}
			hasBlocks = true
		}
	}
	if count > driver.MaxArgs {
		return Invalid("the arguments count as %d, with two for each address that is a parameter; the limit is %d", count, driver.MaxArgs)
	}
	return nil
}

func withDefaults(d driver.Dim) driver.Dim { return driver.Dim{X: d.X, Y: max(d.Y, 1), Z: max(d.Z, 1)} }

func exceeds(d, limit driver.Dim) bool {
	return (limit.X > 0 && d.X > limit.X) || (limit.Y > 0 && d.Y > limit.Y) || (limit.Z > 0 && d.Z > limit.Z)
}

// holdsMore reports whether the product of the dimensions is above a limit.
func holdsMore(d driver.Dim, limit uint32) bool {
	plane := uint64(d.X) * uint64(d.Y)
	return plane > uint64(limit) || plane*uint64(d.Z) > uint64(limit)
}

func divides(part, whole driver.Dim) bool {
	return whole.X%max(part.X, 1) == 0 && whole.Y%max(part.Y, 1) == 0 && whole.Z%max(part.Z, 1) == 0
}

var errNoThreads = Invalid("the grid has no threads in a block")

func checkGrid(g *driver.Grid, sig *driver.Signature, caps *driver.Capabilities) error {
	if g.Threads == (driver.Dim{}) {
		g.Threads = sig.Threads
	}
	g.Blocks, g.Threads = withDefaults(g.Blocks), withDefaults(g.Threads)
	t := g.Threads
	switch {
	case t.X == 0:
		return errNoThreads
	case sig.Threads.X != 0 && t != withDefaults(sig.Threads):
		return Invalid("the block has %v threads, but the kernel fixes them at %v", t, sig.Threads)
	case exceeds(g.Blocks, caps.MaxBlocks):
		return Invalid("the grid has %v blocks, but the device allows %v", g.Blocks, caps.MaxBlocks)
	case exceeds(t, caps.MaxThreads):
		return Invalid("the block has %v threads, but the device allows %v", t, caps.MaxThreads)
	case sig.MaxThreads > 0 && holdsMore(t, sig.MaxThreads):
		return Invalid("the block has %v threads, but the kernel allows %d in all", t, sig.MaxThreads)
	case g.SharedBytes > sig.MaxSharedBytes:
		return Invalid("%d bytes of dynamic shared memory are asked for, but the kernel allows %d", g.SharedBytes, sig.MaxSharedBytes)
	case sig.MaxResidentBlocks > 0 && holdsMore(g.Blocks, sig.MaxResidentBlocks):
		return Invalid("the cooperative grid has %v blocks, but the device holds only %d such blocks at once", g.Blocks, sig.MaxResidentBlocks)
	case sig.Cluster != (driver.Dim{}) && !divides(sig.Cluster, g.Blocks):
		return Invalid("the grid has %v blocks, which is no whole number of clusters of %v", g.Blocks, sig.Cluster)
	}
	return nil
}
