package sdk

import (
	"context"
	"errors"

	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/internal/wire/pb"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// This file serves the short form of loading: one kernel of some code, with no
// options. A host uses it for a device that is no ModuleLoader, and a host of the
// first release for every device.

type kernel struct {
	impl      driver.Kernel
	signature check.Kernel
	module    driver.Module // nil unless the kernel has one to itself
}

func (k *kernel) close() error {
	err := k.impl.Close()
	if k.module != nil {
		err = errors.Join(err, k.module.Close())
	}
	return err
}

func (s *service) addKernel(id uint64, d *device, k *kernel) (*pb.Signature, error) {
	k.signature = check.NewKernel(k.impl.Signature())
	return wire.SignatureToPB(k.signature.Signature), s.objects.add(id, d, k)
}

func (s *service) deviceAndCode(ctx context.Context, index uint32, tag uint64) (*device, []byte, error) {
	d, code, err := s.deviceAndBlob(ctx, index, tag)
	if err == nil && len(d.caps.KernelFormats) == 0 {
		err = unsupported("KernelFormats")
	}
	return d, code, err
}

func (s *service) Compile(ctx context.Context, req *pb.CompileRequest) (*pb.Empty, error) {
	d, code, err := s.deviceAndCode(ctx, req.GetDevice(), req.GetCodeFd())
	if err != nil {
		return nil, err
	}
	var image driver.Compiled
	if d.caps.Modules {
		image, err = d.impl.(driver.ModuleLoader).CompileModule(driver.ModuleSource{Code: code, Filename: req.GetFilename()})
	} else {
		image.Code, err = d.impl.(driver.KernelLoader).Compile(code, req.GetFilename())
	}
	if err != nil {
		return nil, err
	}
	return &pb.Empty{}, s.replyImage(req.GetReplyFd(), image.Code)
}

func (s *service) LoadKernel(ctx context.Context, req *pb.LoadKernelRequest) (*pb.Signature, error) {
	d, image, err := s.deviceAndCode(ctx, req.GetDevice(), req.GetImageFd())
	if err != nil {
		return nil, err
	}
	k, err := d.loadKernel(image, req.GetEntry())
	if err != nil {
		return nil, err
	}
	return s.addKernel(req.GetId(), d, k)
}

func (d *device) loadKernel(image []byte, entry string) (*kernel, error) {
	if !d.caps.Modules {
		impl, err := d.impl.(driver.KernelLoader).Load(image, entry)
		return &kernel{impl: impl}, err
	}
	m, err := d.impl.(driver.ModuleLoader).LoadModule(image)
	if err != nil {
		return nil, err
	}
	impl, err := m.Kernel(driver.KernelRequest{Entry: entry, Block: &driver.Block{}})
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return &kernel{impl: impl, module: m}, nil
}
