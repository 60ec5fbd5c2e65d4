package sdk

import (
	"context"
	"errors"
	"fmt"

	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/shm"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/internal/wire/pb"
	"github.com/gpuhost/gpuhost/sdk/driver"
	"github.com/gpuhost/gpuhost/sdk/internal/imagecache"
)

type module struct {
	device *device
	impl   driver.Module
}

func (m *module) close() error { return m.impl.Close() }

func (s *service) loaderAndBlob(ctx context.Context, index uint32, tag uint64) (*device, driver.ModuleLoader, []byte, error) {
	d, blob, err := s.deviceAndCode(ctx, index, tag)
	if err != nil {
		return nil, nil, nil, err
	}
	if !d.caps.Modules {
		return nil, nil, nil, unsupported("Modules")
	}
	return d, d.impl.(driver.ModuleLoader), blob, nil
}

func (s *service) CompileModule(ctx context.Context, req *pb.CompileModuleRequest) (*pb.CompileModuleReply, error) {
	_, loader, encoded, err := s.loaderAndBlob(ctx, req.GetDevice(), req.GetSourceFd())
	if err != nil {
		return nil, err
	}
	src, err := wire.DecodeSource(encoded)
	if err != nil {
		return nil, check.Invalid("the source: %v", err)
	}
	if err := check.Source(&src); err != nil {
		return nil, err
	}
	var image driver.Compiled
	reply := &pb.CompileModuleReply{}
	if folder := string(req.GetCache()); folder != "" {
		image.Code, reply.Cached, err = imagecache.Compile(folder, loader, src, logger)
	} else {
		image, err = loader.CompileModule(src)
	}
	if err != nil {
		return nil, err
	}
	return reply, s.replyImage(req.GetReplyFd(), image.Code)
}

func (s *service) replyImage(tag uint64, image []byte) error {
	if len(image) > wire.MaxBlob {
		return fmt.Errorf("%w: its image has %d bytes; the limit is %d", driver.ErrCompile, len(image), wire.MaxBlob)
	}
	return s.replyBlob(tag, image)
}

func (s *service) replyBlob(tag uint64, data []byte) error {
	f, err := shm.NewBlob("gpuhost-blob", data)
	if err != nil {
		return err
	}
	return s.reply(tag, f)
}

func (s *service) LoadModule(ctx context.Context, req *pb.OpenRequest) (*pb.Empty, error) {
	d, loader, image, err := s.loaderAndBlob(ctx, req.GetDevice(), req.GetObjectFd())
	if err != nil {
		return nil, err
	}
	impl, err := loader.LoadModule(image)
	if err != nil {
		return nil, err
	}
	if d.caps.Globals && !is[driver.Globals](impl) {
		return nil, errors.Join(broken("the device claims Globals but its module does not implement Globals"), impl.Close())
	}
	return &pb.Empty{}, s.objects.add(req.GetId(), d, &module{d, impl})
}

// module returns an open module, with its device bound to the calling thread.
func (s *service) module(id uint64) (*module, error) {
	m, err := lookup[*module](&s.objects, wire.ID(id), nil)
	if err != nil {
		return nil, err
	}
	return m, m.device.bind()
}

func (s *service) ModuleKernel(_ context.Context, req *pb.ModuleKernelRequest) (*pb.Signature, error) {
	m, err := s.module(req.GetModule())
	if err != nil {
		return nil, err
	}
	r := wire.KernelRequestFromPB(req)
	if err := check.KernelRequest(&r, &m.device.caps); err != nil {
		return nil, err
	}
	impl, err := m.impl.Kernel(r)
	if err != nil {
		return nil, err
	}
	return s.addKernel(req.GetId(), m.device, &kernel{impl: impl})
}

func (s *service) globals(req *pb.GlobalRequest) (driver.Globals, error) {
	m, err := s.module(req.GetModule())
	if err != nil {
		return nil, err
	}
	if !m.device.caps.Globals {
		return nil, unsupported("Globals")
	}
	return m.impl.(driver.Globals), check.Name(req.GetName(), "a global")
}

func (s *service) GetGlobal(_ context.Context, req *pb.GlobalRequest) (*pb.Empty, error) {
	globals, err := s.globals(req)
	if err != nil {
		return nil, err
	}
	value, err := globals.Global(req.GetName())
	if err != nil {
		return nil, err
	}
	if len(value) > wire.MaxBlob {
		return nil, check.Invalid("it has %d bytes; the limit is %d", len(value), wire.MaxBlob)
	}
	return &pb.Empty{}, s.replyBlob(req.GetValueFd(), value)
}

func (s *service) SetGlobal(ctx context.Context, req *pb.GlobalRequest) (*pb.Empty, error) {
	f, err := s.files.Take(ctx, req.GetValueFd())
	if err != nil {
		return nil, err
	}
	defer f.Close()
	value, err := shm.ReadBlob(f)
	if err != nil {
		return nil, err
	}
	globals, err := s.globals(req)
	if err != nil {
		return nil, err
	}
	return &pb.Empty{}, globals.SetGlobal(req.GetName(), value)
}
