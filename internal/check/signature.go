package check

import (
	"fmt"
	"iter"
	"slices"

	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// Kernel is a signature, prepared so that a launch is checked with few instructions.
type Kernel struct {
	driver.Signature
	// lists are the parameters that are filled in order: all of them, or the buffers and the scalars.
	lists [2][]param
	// scalars is the types of argument that fill the second list.
	scalars typeSet
	// HasImages says that a parameter is an image.
	HasImages bool
}

type param struct {
	driver.Param
	takes typeSet
}

// typeSet has a bit for each type of argument.
type typeSet uint64

func (s typeSet) has(t driver.ArgType) bool { return s>>(t%64)&1 != 0 }

const (
	// declarations fill no parameter.
	declarations typeSet = 1<<driver.ArgUnbound | 1<<driver.ArgBlocks | 1<<wire.ArgAddressIn
	bindingTypes typeSet = 1<<driver.ArgBuffer | 1<<driver.ArgNone | 1<<driver.ArgImage | 1<<driver.ArgSampler
)

// NewKernel prepares a signature.
func NewKernel(sig driver.Signature) Kernel {
	k := Kernel{Signature: sig}
	if sig.Separate {
		k.scalars = ^(bindingTypes | declarations)
	}
	for _, p := range sig.Params {
		list, takes := 0, typeSet(0)
		if sig.Separate && !IsBinding(&p) {
			list = 1
		}
		k.HasImages = k.HasImages || TakesImage(&p)
		for t := range driver.ArgType(len(argTypes)) {
			if fits(t, p) {
				takes |= 1 << t
			}
		}
		k.lists[list] = append(k.lists[list], param{p, takes})
	}
	return k
}

// Bindings yields the index of each argument that fills a binding of a Separate signature, and that parameter.
func (k *Kernel) Bindings(args []wire.Arg) iter.Seq2[int, *driver.Param] {
	return func(yield func(int, *driver.Param) bool) {
		for i, left := 0, k.lists[0]; i < len(args) && len(left) > 0; i++ {
			if !bindingTypes.has(args[i].Type) {
				continue
			}
			if !yield(i, &left[0].Param) {
				return
			}
			left = left[1:]
		}
	}
}

// plainlyFits reports whether the arguments are buffers and scalars of 32 or 64 bits
// that need no closer look. It calls nothing, so that its loop stays in registers.
func (k *Kernel) plainlyFits(args []wire.Arg, caps *driver.Capabilities) bool {
	first, second := k.lists[0], k.lists[1]
	for i := range args {
		a := &args[i]
		var p *param
		switch isScalar := k.scalars.has(a.Type); {
		case isScalar && len(second) > 0:
			p, second = &second[0], second[1:]
		case !isScalar && len(first) > 0:
			p, first = &first[0], first[1:]
		default:
			return false
		}
		if a.Type > driver.ArgFloat64 || !p.takes.has(a.Type) || p.Access&^a.Access != 0 ||
			a.Type == driver.ArgBuffer && (misaligned(a, caps) || oversized(a, caps)) {
			return false
		}
	}
	return len(first)+len(second) == 0
}

// match holds arguments against the parameters. With packed, the scalars are not looked at.
func (k *Kernel) match(args []wire.Arg, packed bool) error {
	var given [2]int
	var misfit error
	for i := range args {
		a := &args[i]
		list := k.scalars >> (a.Type % 64) & 1
		if declarations.has(a.Type) || packed && list == 1 {
			continue
		}
		if n := given[list]; n < len(k.lists[list]) && misfit == nil {
			misfit = k.lists[list][n].judge(i, a)
		}
		given[list]++
	}
	switch {
	case given[0] != len(k.lists[0]) && !k.Separate:
		return Invalid("the kernel takes %d arguments, but %d were given", len(k.lists[0]), given[0])
	case given[0] != len(k.lists[0]):
		return Invalid("the kernel takes %d buffers, but %d were given", len(k.lists[0]), given[0])
	case given[1] != len(k.lists[1]) && !packed:
		return Invalid("the kernel takes %d scalars, but %d were given", len(k.lists[1]), given[1])
	}
	return misfit
}

func (p *param) judge(i int, a *wire.Arg) error {
	switch {
	case !p.takes.has(a.Type), a.Type == driver.ArgBytes && a.Range.Size != int64(p.Size):
		return badArg(i, "is %s, but the kernel takes %s", argName(a), paramName(&p.Param))
	case p.Access&^a.Access != 0 && a.Type != driver.ArgNone:
		return badArg(i, "is declared as %s, but the kernel's is %s", accessNames[a.Access], accessNames[p.Access])
	}
	return nil
}

// checkPacked reports whether one argument of bytes stands for all scalars, and checks its size.
func (k *Kernel) checkPacked(args []wire.Arg) (packed bool, err error) {
	isScalar := func(a wire.Arg) bool { return k.scalars.has(a.Type) }
	i := slices.IndexFunc(args, isScalar)
	if k.MaxPackedBytes == 0 || i < 0 || args[i].Type != driver.ArgBytes || slices.ContainsFunc(args[i+1:], isScalar) {
		return false, nil
	}
	switch size := args[i].Range.Size; {
	case size < int64(k.PackedBytes):
		err = badArg(i, "has %d bytes, but the kernel's scalars take %d", size, k.PackedBytes)
	case size > int64(k.MaxPackedBytes):
		err = badArg(i, "has %d bytes, but the kernel's scalars take %d, and the device at most %d", size, k.PackedBytes, k.MaxPackedBytes)
	}
	return true, err
}

// The kinds of parameter that each type of argument fits, as a set of bits.
const (
	anyKind   = 1 << driver.ParamAny
	bindings  = anyKind | 1<<driver.ParamBuffer | 1<<driver.ParamPointer
	integers  = anyKind | 1<<driver.ParamInteger | 1<<driver.ParamPointer
	floats    = anyKind | 1<<driver.ParamFloat
	brainBits = anyKind | 1<<driver.ParamBFloat | 1<<driver.ParamInteger // Many compilers have no such type.
)

var argTypes = [64]struct {
	name  string
	kinds uint16
}{
	driver.ArgBuffer:   {"a buffer", bindings},
	driver.ArgNone:     {"none", bindings},
	driver.ArgBool:     {"a bool", integers},
	driver.ArgInt8:     {"an int8", integers},
	driver.ArgUint8:    {"a uint8", integers},
	driver.ArgInt16:    {"an int16", integers},
	driver.ArgUint16:   {"a uint16", integers},
	driver.ArgInt32:    {"an int32", integers},
	driver.ArgUint32:   {"a uint32", integers},
	driver.ArgInt64:    {"an int64", integers},
	driver.ArgUint64:   {"a uint64", integers},
	driver.ArgFloat16:  {"a float16", floats},
	driver.ArgBFloat16: {"a bfloat16", brainBits},
	driver.ArgFloat32:  {"a float32", floats},
	driver.ArgFloat64:  {"a float64", floats},
	driver.ArgBytes:    {"bytes", anyKind},
	driver.ArgBlocks:   {"a source of the grid's blocks", 0},
	driver.ArgImage:    {"an image", 1<<driver.ParamStorageImage | 1<<driver.ParamSampledImage},
	driver.ArgSampler:  {"a sampler", 1 << driver.ParamSampler},
	wire.ArgAddress:    {"a buffer's address", integers},
	wire.ArgAddressIn:  {"a buffer's address inside bytes", 0},
}

// fits leaves the size of bytes to be checked.
func fits(t driver.ArgType, p driver.Param) bool {
	switch {
	case argTypes[t].kinds&(1<<p.Kind) == 0:
		return false
	case t == driver.ArgBytes:
		return true
	case t == driver.ArgBool && p.Kind == driver.ParamInteger && p.Size == 4:
		return true // That is how a shader stores a bool.
	}
	return t.Size() == p.Size
}

var accessNames = [...]string{"a scalar", driver.Read: "in", driver.Write: "out", driver.ReadWrite: "in and out"}

func argName(a *wire.Arg) string {
	if a.Type == driver.ArgBytes {
		return fmt.Sprintf("%d bytes", a.Range.Size)
	}
	return argTypes[a.Type].name
}

func paramName(p *driver.Param) string {
	switch p.Kind {
	case driver.ParamBuffer, driver.ParamPointer:
		return "a buffer"
	case driver.ParamInteger:
		return fmt.Sprintf("an integer of %d bytes", p.Size)
	case driver.ParamFloat:
		return fmt.Sprintf("a float of %d bytes", p.Size)
	case driver.ParamBFloat:
		return "a bfloat16"
	case driver.ParamStorageImage, driver.ParamSampledImage:
		return "an image"
	case driver.ParamSampler:
		return "a sampler"
	default:
		return fmt.Sprintf("%d bytes", p.Size)
	}
}
