package core

import (
	"cmp"
	"math"

	"github.com/x448/float16"

	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// Arg is one argument of a launch.
type Arg struct {
	buffer  *buffer
	data    *byte          // the first of Bytes
	bits    uint64         // a scalar, the length of Bytes, the offset of At, or a binding's set and number
	typ     driver.ArgType // 0 if the argument has a flaw
	access  Access
	named   bool // it names its binding
	flaw    flaw
	sampler Sampler
}

func bufferArg(typ driver.ArgType, b Buffer, access Access) Arg {
	if b == nil {
		return Arg{flaw: nilBuffer}
	}
	return Arg{typ: typ, buffer: b.buffer(), access: access}
}

// flaw is a mistake in making an argument, which the launch reports.
type flaw uint8

const (
	zeroArg flaw = iota
	nilBuffer
	unboundScalar
	misplacedBinding
	misplacedAt
	badOffset
	badAccess
	float16Overflow
	bfloat16Overflow
)

var flawTexts = [...]string{
	zeroArg:          "it is the zero Arg",
	nilBuffer:        "the buffer is nil",
	unboundScalar:    "only In, Out and InOut can be made Unbound",
	misplacedBinding: "only In, Out, InOut and None can name a Binding",
	misplacedAt:      "only AddressOf can be put At an offset",
	badOffset:        "the offset of At is negative, or beyond the most bytes that a launch can have",
	badAccess:        "the access of AddressOf must be Read, Write or ReadWrite",
	float16Overflow:  "the value does not fit a float16, whose largest is 65504",
	bfloat16Overflow: "the value does not fit a bfloat16",
}

// In passes a buffer that the kernel only reads.
func In(b Buffer) Arg { return bufferArg(driver.ArgBuffer, b, Read) }

// Out passes a buffer that the kernel overwrites wholly, without reading it first.
func Out(b Buffer) Arg { return bufferArg(driver.ArgBuffer, b, Write) }

// InOut passes a buffer that the kernel reads and writes, or writes in part.
func InOut(b Buffer) Arg { return bufferArg(driver.ArgBuffer, b, ReadWrite) }

// Unbound turns a buffer argument into a declaration: the kernel reaches the
// buffer by its address, so the launch is ordered by it but no parameter is filled.
func (a Arg) Unbound() Arg {
	if a.typ != driver.ArgBuffer && a.typ != driver.ArgUnbound {
		return Arg{flaw: cmp.Or(a.flaw, unboundScalar)}
	}
	a.typ, a.bits, a.named = driver.ArgUnbound, 0, false
	return a
}

// None passes a null pointer, or leaves a shader's binding without a buffer.
func None() Arg { return Arg{typ: driver.ArgNone} }

func (a *Arg) isBinding() bool {
	return a.typ == driver.ArgBuffer || a.typ == driver.ArgNone || a.typ == driver.ArgSampler
}

// Binding names the descriptor set and binding that a buffer, a sampler or [None] is for.
// Those that name none fill the other bindings in order. If the shader lacks the
// binding, the buffer is only declared. Kernels that have no bindings ignore the numbers.
func (a Arg) Binding(set, binding uint32) Arg {
	if !a.isBinding() {
		return Arg{flaw: cmp.Or(a.flaw, misplacedBinding)}
	}
	a.bits, a.named = uint64(set)<<32|uint64(binding), true
	return a
}

// AddressOf passes a buffer's device address, and declares what the kernel does
// with the buffer. The plugin looks the address up when the command runs, so
// unlike a number from [Buffer.Address] it stays right after a restart.
func AddressOf(b Buffer, access Access) Arg {
	if access < Read || access > ReadWrite {
		return Arg{flaw: badAccess}
	}
	return bufferArg(wire.ArgAddress, b, access)
}

// At makes an [AddressOf] a member of a struct. It then fills no parameter, but
// the 8 bytes at an offset of the last [Bytes] argument before it.
func (a Arg) At(offset int) Arg {
	switch {
	case a.typ != wire.ArgAddress:
		return Arg{flaw: cmp.Or(a.flaw, misplacedAt)}
	case offset < 0 || offset > driver.MaxArgBytes:
		return Arg{flaw: badOffset}
	}
	a.typ, a.bits = wire.ArgAddressIn, uint64(offset)
	return a
}

// BlocksFrom has the device read the grid's blocks from a buffer's first three
// uint32 when the launch runs; Grid.Blocks is left out. It fills no parameter,
// and needs Capabilities.IndirectBlocks. Nothing checks the three numbers
// against the device's limits.
func BlocksFrom(b Buffer) Arg { return bufferArg(driver.ArgBlocks, b, Read) }

// Bool passes a scalar.
func Bool(v bool) Arg {
	if v {
		return Arg{typ: driver.ArgBool, bits: 1}
	}
	return Arg{typ: driver.ArgBool}
}

// Int8 passes a scalar.
func Int8(v int8) Arg { return Arg{typ: driver.ArgInt8, bits: uint64(uint8(v))} }

// Uint8 passes a scalar.
func Uint8(v uint8) Arg { return Arg{typ: driver.ArgUint8, bits: uint64(v)} }

// Int16 passes a scalar.
func Int16(v int16) Arg { return Arg{typ: driver.ArgInt16, bits: uint64(uint16(v))} }

// Uint16 passes a scalar.
func Uint16(v uint16) Arg { return Arg{typ: driver.ArgUint16, bits: uint64(v)} }

// Int32 passes a scalar.
func Int32(v int32) Arg { return Arg{typ: driver.ArgInt32, bits: uint64(uint32(v))} }

// Uint32 passes a scalar.
func Uint32(v uint32) Arg { return Arg{typ: driver.ArgUint32, bits: uint64(v)} }

// Int64 passes a scalar.
func Int64(v int64) Arg { return Arg{typ: driver.ArgInt64, bits: uint64(v)} }

// Uint64 passes a scalar, or an address from [Buffer.Address].
func Uint64(v uint64) Arg { return Arg{typ: driver.ArgUint64, bits: v} }

// Float16 passes the nearest half-precision number. The launch is refused if a
// finite value is too large for one.
func Float16(v float32) Arg {
	half := float16.Fromfloat32(v)
	if half.IsInf(0) && !math.IsInf(float64(v), 0) {
		return Arg{flaw: float16Overflow}
	}
	return Arg{typ: driver.ArgFloat16, bits: uint64(half.Bits())}
}

// BFloat16 passes the nearest bfloat16, which is the upper half of a float32.
// The launch is refused if a finite value is too large for one.
func BFloat16(v float32) Arg {
	bits := math.Float32bits(v)
	if math.IsNaN(float64(v)) {
		bits |= 1 << 22 // Its upper half alone could be an infinity.
	} else {
		bits += 0x7fff + bits>>16&1 // A tie goes to the even number.
	}
	if math.IsInf(float64(math.Float32frombits(bits&^0xffff)), 0) && !math.IsInf(float64(v), 0) {
		return Arg{flaw: bfloat16Overflow}
	}
	return Arg{typ: driver.ArgBFloat16, bits: uint64(bits >> 16)}
}

// Float32 passes a scalar.
func Float32(v float32) Arg { return Arg{typ: driver.ArgFloat32, bits: uint64(math.Float32bits(v))} }

// Float64 passes a scalar.
func Float64(v float64) Arg { return Arg{typ: driver.ArgFloat64, bits: math.Float64bits(v)} }
