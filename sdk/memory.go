package sdk

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/shm"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/internal/wire/pb"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// memory is size bytes at base within a driver.Memory, within pages, or both.
type memory struct {
	device     *device
	impl       driver.Memory // nil for pages that the driver does not know
	pages      []byte        // the SDK's own mapping, if it made one
	base, size int64
	readOnly   bool

	address uint64
	bytes   []byte              // the size bytes as this process reaches them, or nil
	cache   driver.CacheControl // nil if bytes needs none
	late    driver.LateFreer    // nil if a free is never put off
}

// adopt takes over impl and checks what it says of itself. After an error it is freed.
func (m *memory) adopt(impl driver.Memory) (driver.MemoryInfo, error) {
	m.impl = impl
	info := impl.Info()
	if m.device.caps.Addresses {
		m.address = info.Address + uint64(m.base)
	}
	if info.Bytes != nil {
		if int64(len(info.Bytes)) < m.base+m.size {
			return info, m.abandon(broken("MemoryInfo.Bytes has %d bytes, not %d", len(info.Bytes), m.base+m.size))
		}
		m.bytes = info.Bytes[m.base:][:m.size]
	}
	if info.NonCoherent {
		if m.cache, _ = impl.(driver.CacheControl); m.cache == nil {
			return info, m.abandon(broken("NonCoherent memory does not implement CacheControl"))
		}
	}
	if info.FreesLate {
		if m.late, _ = impl.(driver.LateFreer); m.late == nil {
			return info, m.abandon(broken("memory that FreesLate does not implement LateFreer"))
		}
	}
	return info, nil
}

func (m *memory) abandon(cause error) error { return errors.Join(cause, m.close()) }

func (m *memory) close() error {
	if m.impl != nil {
		if err := m.impl.Free(); err != nil {
			return err // The driver may still use the pages, so they stay mapped.
		}
	}
	if m.pages != nil {
		return shm.Unmap(m.pages)
	}
	return nil
}

func (m *memory) flush(offset, size int64) error {
	if m.cache == nil {
		return nil
	}
	return m.cache.Flush(m.base+offset, size)
}

func (m *memory) invalidate(offset, size int64) error {
	if m.cache == nil {
		return nil
	}
	return m.cache.Invalidate(m.base+offset, size)
}

func (s *service) addMemory(id uint64, m *memory) (*pb.MemoryReply, error) {
	reply := &pb.MemoryReply{Address: m.address, HostVisible: m.bytes != nil, NonCoherent: m.cache != nil, FreesLate: m.late != nil}
	return reply, s.objects.add(id, m.device, m)
}

func (s *service) allocRequest(d *device, req *pb.AllocRequest) (driver.AllocRequest, error) {
	r := driver.AllocRequest{
		Size: req.GetSize(), Kind: driver.MemoryKind(req.GetKind()),
		Coherent: req.GetCoherent(), Export: driver.HandleKind(req.GetExport()),
	}
	exports := d.caps.DeviceExports
	if r.Kind == driver.MappedMemory {
		exports = d.caps.MappedExports
	}
	switch {
	case r.Kind != driver.DeviceMemory && r.Kind != driver.MappedMemory:
		return r, check.Invalid("a device cannot allocate memory of kind %q", r.Kind)
	case check.Size(r.Size) != nil || r.Size%d.caps.Granularity != 0:
		return r, check.Invalid("size %d with a granularity of %d", r.Size, d.caps.Granularity)
	case r.Export != "" && !slices.Contains(exports, r.Export):
		return r, unsupported(fmt.Sprintf("exports of %s memory as %s", r.Kind, r.Export))
	case len(req.GetPeers()) > 0 && !d.caps.AdmitsPeers:
		return r, unsupported("AdmitsPeers")
	}
	for _, index := range req.GetPeers() {
		peer, ok := s.devices.Load(index)
		if !ok {
			return r, check.Invalid("device %d is not open", index)
		}
		r.Peers = append(r.Peers, peer.(*device).impl)
	}
	return r, nil
}

func (s *service) Alloc(_ context.Context, req *pb.AllocRequest) (*pb.MemoryReply, error) {
	d, err := s.device(req.GetDevice())
	if err != nil {
		return nil, err
	}
	r, err := s.allocRequest(d, req)
	if err != nil {
		return nil, err
	}
	m, err := d.alloc(r, req.GetZero())
	if err != nil {
		return nil, err
	}
	var handle *pb.Handle
	if r.Export != "" {
		if handle, err = s.export(m, r.Export, req.GetReplyFd()); err != nil {
			return nil, m.abandon(err)
		}
	}
	reply, err := s.addMemory(req.GetId(), m)
	reply.Handle = handle
	return reply, err
}

func (d *device) alloc(r driver.AllocRequest, zero bool) (*memory, error) {
	impl, err := d.impl.Alloc(r)
	if err != nil {
		return nil, err
	}
	m := &memory{device: d, size: r.Size}
	info, err := m.adopt(impl)
	switch {
	case err != nil:
		return nil, err
	case r.Kind == driver.MappedMemory && m.bytes == nil:
		err = broken("mapped memory has no MemoryInfo.Bytes")
	case r.Coherent && info.NonCoherent:
		err = broken("memory that was asked for as Coherent is NonCoherent")
	case zero && !info.Zeroed:
		err = d.zeroer.zero(driver.Range{Memory: impl, Size: r.Size})
	}
	if err != nil {
		return nil, m.abandon(err)
	}
	return m, nil
}

func (s *service) export(m *memory, kind driver.HandleKind, tag uint64) (*pb.Handle, error) {
	exporter, ok := m.impl.(driver.Exporter)
	if !ok {
		return nil, broken("the device claims exports but its memory does not implement Exporter")
	}
	h, err := exporter.Export()
	if err != nil {
		return nil, err
	}
	if h.DeviceUUID == (driver.UUID{}) {
		h.DeviceUUID = m.device.info.UUID
	}
	if err := check.Export(&h, kind, m.size); err != nil {
		_ = h.File.Close()
		return nil, broken("Export: %v", err)
	}
	return wire.HandleToPB(h), s.reply(tag, h.File)
}

func (s *service) Import(ctx context.Context, req *pb.ImportRequest) (*pb.MemoryReply, error) {
	d, f, err := s.deviceAndFile(ctx, req.GetDevice(), req.GetMemoryFd())
	if err != nil {
		return nil, err
	}
	defer f.Close()
	h := wire.HandleFromPB(req.GetHandle(), f)
	if err := check.Handle(&h); err != nil {
		return nil, err
	}
	m := &memory{device: d, size: h.Size, readOnly: req.GetReadOnly()}
	opts := driver.ImportOptions{ReadOnly: m.readOnly, Address: req.GetAddress(), Own: req.GetOwn()}
	if h.Kind == driver.HostPages {
		err = m.mapPages(h, opts, req.GetBounce())
	} else {
		err = m.importHandle(h, opts)
	}
	if err != nil {
		return nil, err
	}
	return s.addMemory(req.GetId(), m)
}

func (m *memory) importHandle(h driver.Handle, opts driver.ImportOptions) error {
	d := m.device
	if !slices.Contains(d.caps.Imports, h.Kind) {
		return unsupported(fmt.Sprintf("imports of %s", h.Kind))
	}
	if h.Kind == driver.OpaqueFD && h.DeviceUUID != d.info.UUID {
		return check.Invalid("the handle is of device %v, not %v", h.DeviceUUID, d.info.UUID)
	}
	impl, err := d.impl.(driver.Importer).Import(h, opts)
	if err == nil {
		_, err = m.adopt(impl)
	}
	return err
}

func (m *memory) mapPages(h driver.Handle, opts driver.ImportOptions, bounce bool) (err error) {
	align := shm.PageSize
	if !bounce {
		if m.device.caps.HostAlignment == 0 {
			return unsupported("HostAlignment, so it cannot use host pages")
		}
		align = max(align, m.device.caps.HostAlignment)
	}
	m.base = h.Offset % shm.PageSize
	start, length := h.Offset-m.base, check.RoundUp(m.base+h.Size, align)
	if start+length > check.RoundUp(h.AllocationSize, shm.PageSize) {
		return fmt.Errorf("%w: the device takes host pages in multiples of %d bytes, which would reach past the end of the file",
			driver.ErrUnsupported, align)
	}
	if opts.Address != 0 {
		opts.Address -= uint64(m.base)
	}
	m.pages, err = shm.Map(h.File, start, length, shm.MapOptions{ReadOnly: opts.ReadOnly, Alignment: align, Address: opts.Address})
	if err != nil {
		return err
	}
	m.bytes = m.pages[m.base:][:m.size]
	if bounce {
		return nil
	}
	impl, err := m.device.impl.(driver.Registrar).Register(m.pages, opts)
	if err != nil {
		return m.abandon(err)
	}
	_, err = m.adopt(impl)
	return err
}

func (s *service) Admit(_ context.Context, req *pb.AdmitRequest) (*pb.MemoryReply, error) {
	d, err := s.device(req.GetDevice())
	if err != nil {
		return nil, err
	}
	source, err := lookup[*memory](&s.objects, wire.ID(req.GetMemory()), nil)
	if err != nil {
		return nil, err
	}
	if !d.caps.AdmitsPeers || source.pages != nil {
		return nil, unsupported("AdmitsPeers for this memory")
	}
	impl, err := d.impl.(driver.Admitter).Admit(source.impl)
	if err != nil {
		return nil, err
	}
	m := &memory{device: d, size: source.size, readOnly: source.readOnly}
	if _, err := m.adopt(impl); err != nil {
		return nil, err
	}
	return s.addMemory(req.GetId(), m)
}

func (s *service) StartFree(_ context.Context, req *pb.DestroyRequest) (*pb.StartFreeReply, error) {
	m, err := lookup[*memory](&s.objects, wire.ID(req.GetId()), nil)
	if err != nil {
		return nil, err
	}
	if err := m.device.bind(); err != nil {
		return nil, err
	}
	return &pb.StartFreeReply{PutOff: m.late != nil && m.late.StartFree()}, nil
}

// withRange runs fn on the memory of a checked range.
func (s *service) withRange(r *pb.Range, fn func(m *memory, offset, size int64) error) error {
	m, err := lookup[*memory](&s.objects, wire.ID(r.GetMemory()), nil)
	if err != nil {
		return err
	}
	if err := errors.Join(check.Range(r.GetOffset(), r.GetSize(), m.size), m.device.bind()); err != nil {
		return err
	}
	return fn(m, r.GetOffset(), r.GetSize())
}

func (s *service) Flush(_ context.Context, r *pb.Range) (*pb.Empty, error) {
	return &pb.Empty{}, s.withRange(r, (*memory).flush)
}

func (s *service) Invalidate(_ context.Context, r *pb.Range) (*pb.Empty, error) {
	return &pb.Empty{}, s.withRange(r, (*memory).invalidate)
}

func (s *service) LoadWord(_ context.Context, r *pb.Range) (*pb.Number, error) {
	reply := &pb.Number{}
	return reply, s.withRange(r, func(m *memory, offset, size int64) error {
		if m.bytes == nil || m.cache != nil || size != 4 || (m.base+offset)%4 != 0 {
			return check.Invalid("only an aligned word of coherent host-visible memory can be loaded")
		}
		return shm.Guard(m.bytes, func() error {
			reply.Value = uint64(shm.Uint32(m.bytes, offset).Load())
			return nil
		})
	})
}
