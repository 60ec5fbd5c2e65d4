package conn

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/internal/wire/pb"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// Memory is what a plugin says of memory that it has allocated or opened.
type Memory struct {
	Address                             uint64
	HostVisible, NonCoherent, FreesLate bool
}

func memoryOf(reply *pb.MemoryReply, err error) (Memory, error) {
	return Memory{reply.GetAddress(), reply.GetHostVisible(), reply.GetNonCoherent(), reply.GetFreesLate()}, err
}

// AllocRequest is driver.AllocRequest, with the peers by their indices.
type AllocRequest struct {
	Size           int64
	Kind           driver.MemoryKind
	Coherent, Zero bool
	Export         driver.HandleKind
	Peers          []uint32
}

// Alloc allocates memory. If it is for export, the caller gets its handle's file.
func (p *Process) Alloc(at Ref, r AllocRequest) (m Memory, h driver.Handle, err error) {
	m, err = memoryOf(ask(p, func(c *call) (*pb.MemoryReply, error) {
		req := &pb.AllocRequest{
			Id: uint64(at.ID), Device: at.Device, Size: r.Size, Kind: string(r.Kind),
			Coherent: r.Coherent, Zero: r.Zero, Export: string(r.Export), Peers: r.Peers,
		}
		if r.Export == "" {
			return c.Alloc(c, req)
		}
		req.ReplyFd = c.expect()
		reply, err := c.Alloc(c, req)
		if err != nil {
			return nil, err
		}
		f, err := c.take(req.GetReplyFd())
		if err != nil {
			return nil, cmp.Or(errorOf(c.Destroy(c, &pb.DestroyRequest{Id: req.GetId()})), err)
		}
		h = wire.HandleFromPB(reply.GetHandle(), f)
		if err := check.Export(&h, r.Export, r.Size); err != nil {
			return nil, errors.Join(c.reject(fmt.Errorf("the memory that it exported: %w", err)), f.Close())
		}
		return reply, nil
	}))
	return m, h, err
}

// Import opens a handle. With staged, host pages are mapped but not shown to the driver.
func (p *Process) Import(at Ref, h driver.Handle, opts driver.ImportOptions, staged bool) (Memory, error) {
	return memoryOf(askWithFile(p, h.File, func(c *call, tag uint64) (*pb.MemoryReply, error) {
		return c.Import(c, &pb.ImportRequest{
			Id: uint64(at.ID), Device: at.Device, MemoryFd: tag, Handle: wire.HandleToPB(h),
			ReadOnly: opts.ReadOnly, Address: opts.Address, Own: opts.Own, Bounce: staged,
		})
	}))
}

// Admit opens memory that another device of this process allocated.
func (p *Process) Admit(at Ref, memory wire.ID) (Memory, error) {
	return memoryOf(ask(p, func(c *call) (*pb.MemoryReply, error) {
		return c.Admit(c, &pb.AdmitRequest{Id: uint64(at.ID), Device: at.Device, Memory: uint64(memory)})
	}))
}

// StartFree begins the release of memory that frees late, and reports whether
// the plugin has put it off. Destroy must follow.
func (p *Process) StartFree(id wire.ID) (bool, error) {
	reply, err := ask(p, func(c *call) (*pb.StartFreeReply, error) { return c.StartFree(c, &pb.DestroyRequest{Id: uint64(id)}) })
	return reply.GetPutOff(), err
}

func rangeToPB(r wire.Range) *pb.Range {
	return &pb.Range{Memory: uint64(r.Memory), Offset: r.Offset, Size: r.Size}
}

// Flush makes the processor's writes visible to the device.
func (p *Process) Flush(r wire.Range) error {
	return p.call(func(c *call) error { return errorOf(c.Flush(c, rangeToPB(r))) })
}

// Invalidate makes the device's writes visible to the processor.
func (p *Process) Invalidate(r wire.Range) error {
	return p.call(func(c *call) error { return errorOf(c.Invalidate(c, rangeToPB(r))) })
}

// LoadWord reads 4 bytes atomically.
func (p *Process) LoadWord(r wire.Range) (uint32, error) {
	reply, err := ask(p, func(c *call) (*pb.Number, error) { return c.LoadWord(c, rangeToPB(r)) })
	return uint32(reply.GetValue()), err
}
