package sdk

import (
	"encoding/binary"
	"slices"

	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// resolver checks the host's commands and turns their ids into a device's objects.
type resolver struct {
	objects *table
	device  *device
	// These back the launches returned since the last recycle.
	args []driver.Arg
	data []byte
}

// span is a checked range of a memory.
type span struct {
	*memory
	offset, size int64
}

func (s span) driverRange() driver.Range {
	return driver.Range{Memory: s.impl, Offset: s.base + s.offset, Size: s.size}
}

func copyCommand(dst, src span) driver.Command {
	return driver.Command{Op: driver.OpCopy, Dst: dst.driverRange(), Src: src.driverRange()}
}

var errNotRegistered = check.Invalid("these host pages are not registered with the device")

func (r *resolver) span(w *wire.Range, access driver.Access) (span, error) {
	m, err := lookup[*memory](r.objects, w.Memory, r.device)
	if err != nil {
		return span{}, err
	}
	if m.readOnly && access&driver.Write != 0 {
		return span{}, check.Invalid("a write to read-only memory")
	}
	return span{m, w.Offset, w.Size}, check.Range(w.Offset, w.Size, m.size)
}

func (r *resolver) driverRange(w *wire.Range, access driver.Access) (driver.Range, error) {
	s, err := r.span(w, access)
	if err != nil {
		return driver.Range{}, err
	}
	if s.impl == nil {
		return driver.Range{}, errNotRegistered
	}
	return s.driverRange(), nil
}

func (r *resolver) copy(c *wire.Command) (dst, src span, err error) {
	if dst, err = r.span(&c.Dst, driver.Write); err != nil {
		return dst, src, err
	}
	if src, err = r.span(&c.Src, driver.Read); err != nil {
		return dst, src, err
	}
	return dst, src, check.Copy(dst.offset, dst.size, src.offset, src.size, dst.memory == src.memory)
}

func (r *resolver) launch(c *wire.Command) (driver.Launch, error) {
	k, err := lookup[*kernel](r.objects, c.Object, r.device)
	if err != nil {
		return driver.Launch{}, err
	}
	if k.signature.PerBlock || c.Grid.Blocks.X == 0 {
		return driver.Launch{}, check.Invalid("a launch needs blocks, and a kernel that was loaded for their shape")
	}
	if err := check.Launch(&c.Grid, c.Args, &k.signature, &r.device.caps); err != nil {
		return driver.Launch{}, err
	}
	if k.signature.HasImages {
		if err := r.checkImages(&k.signature, c.Args); err != nil {
			return driver.Launch{}, err
		}
	}
	args, data, err := r.arguments(c.Args, c.Data)
	return driver.Launch{Kernel: k.impl, Grid: c.Grid, Args: args, Data: data}, err
}

// arguments resolves the checked arguments of a launch or a call.
func (r *resolver) arguments(args []wire.Arg, bytes []byte) ([]driver.Arg, []byte, error) {
	firstArg, firstByte := len(r.args), len(r.data)
	r.data = append(r.data, bytes...)
	data := slices.Clip(r.data[firstByte:])
	var lastBytes []byte
	for i := range args {
		switch a := &args[i]; {
		case a.Type == driver.ArgImage:
			if err := r.addImage(a); err != nil {
				return nil, nil, err
			}
		case a.IsMemory():
			if err := r.addMemory(a, lastBytes); err != nil {
				return nil, nil, err
			}
		case a.Type == driver.ArgBytes:
			lastBytes = data[a.Range.Offset:][:a.Range.Size]
			r.args = append(r.args, driver.Arg{Type: a.Type, Range: driver.Range{Offset: a.Range.Offset, Size: a.Range.Size}})
		default:
			r.args = append(r.args, driver.Arg{Type: a.Type, Bits: a.Bits})
		}
	}
	return slices.Clip(r.args[firstArg:]), data, nil
}

// addMemory adds an argument that names memory. An address becomes the number
// that it is in this process, and a declaration of the access.
func (r *resolver) addMemory(a *wire.Arg, lastBytes []byte) error {
	s, err := r.span(&a.Range, a.Access)
	if err != nil {
		return err
	}
	if s.impl == nil {
		return errNotRegistered
	}
	arg := driver.Arg{Type: a.Type, Access: a.Access, Range: s.driverRange()}
	arg.Padded = a.Padded && check.RoundUp(s.offset+s.size, 4) <= s.memory.size
	switch address := s.address + uint64(s.offset); a.Type {
	case wire.ArgAddress:
		r.args = append(r.args, driver.Arg{Type: driver.ArgUint64, Bits: address})
		arg.Type = driver.ArgUnbound
	case wire.ArgAddressIn:
		binary.LittleEndian.PutUint64(lastBytes[a.Bits:], address)
		arg.Type = driver.ArgUnbound
	}
	r.args = append(r.args, arg)
	return nil
}

// recycle ends the life of the launches returned so far.
func (r *resolver) recycle() { r.args, r.data = r.args[:0], r.data[:0] }

// command resolves a copy, fill, launch or call that the driver can do by itself.
func (r *resolver) command(c *wire.Command) (out driver.Command, err error) {
	switch c.Op {
	case wire.OpCopy:
		dst, src, err := r.copy(c)
		if err != nil {
			return out, err
		}
		if dst.impl == nil || src.impl == nil {
			return out, errNotRegistered
		}
		return copyCommand(dst, src), nil
	case wire.OpCopyRegion:
		dst, src, err := r.region(c)
		if err != nil {
			return out, err
		}
		if dst.impl == nil || src.impl == nil {
			return out, errNotRegistered
		}
		return regionCommand(dst, src, c.Shape), nil
	case wire.OpFill:
		out.Op, out.Value = driver.OpFill, byte(c.Value)
		out.Dst, err = r.driverRange(&c.Dst, driver.Write)
	case wire.OpLaunch:
		out.Op = driver.OpLaunch
		out.Launch, err = r.launch(c)
	case wire.OpCall:
		out.Op, out.Call = driver.OpCall, &driver.Call{}
		err = r.call(c, out.Call)
	default:
		err = check.Invalid("op %d cannot be recorded", c.Op)
	}
	return out, err
}
