package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/tensor"
	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/daemonwire"
	"github.com/gpuhost/gpuhost/internal/ring"
	"github.com/gpuhost/gpuhost/internal/shm"
)

// set is a draft or a published set. All that an attach sends is prepared once,
// so that it needs no plugin.
type set struct {
	record
	leases int // guarded by the store

	reply []byte // the layout's frame
	// A descriptor for each of the record's Kinds, for writers and for readers.
	writable, readOnly []*os.File
	// The page of each semaphore. Readers signal too, so all may write to them.
	semaphores []*os.File
	// What a keeper holds beside the memory, or nil.
	recordFile, layoutFile *os.File

	// A set that this daemon allocated has buffers, which carry its charge. One
	// that it inherited is only descriptors, and was charged to budget by hand.
	memory *tensor.Set
	side   core.Buffer // the side files, or nil if they have no bytes
	budget *core.Budget
}

// device opens a device, or the default one, and says how to allocate on it.
func (s *Server) device(ctx context.Context, id string) (core.Device, core.AllocOptions, error) {
	// Each domain is a process, and how many of those run is not for a client to say.
	if asked := domainOf(id); asked != "" && asked != domainOf(s.cfg.Device) {
		return nil, core.AllocOptions{}, daemonwire.Errorf(core.ErrInvalid, "the daemon has no domain %.80q; only its own --device can name one", asked)
	}
	dev, err := s.rt.Device(ctx, cmp.Or(id, s.cfg.Device))
	if err != nil {
		return nil, core.AllocOptions{}, err
	}
	kinds := dev.Capabilities().DeviceExports
	if len(kinds) == 0 {
		return nil, core.AllocOptions{}, daemonwire.Errorf(core.ErrUnsupported, "%s cannot export its memory to another process", dev.ID())
	}
	return dev, core.AllocOptions{Kind: core.DeviceMemory, Export: kinds[0], Budget: s.budget}, nil
}

func domainOf(id string) string {
	_, domain, _ := strings.Cut(id, "@")
	return domain
}

// allocate gives a draft its memory. After an error, free releases what it has.
func (s *Server) allocate(ctx context.Context, draft *set, req daemonwire.Request) (err error) {
	if draft.Bytes, err = daemonwire.Measure(req.Tensors); err != nil {
		return err
	}
	sideSize, err := daemonwire.MeasureSideFiles(req.SideFiles)
	if err != nil {
		return err
	}
	if err := daemonwire.CheckSemaphores(req.Semaphores); err != nil {
		return err
	}
	dev, opts, err := s.device(ctx, req.Device)
	if err != nil {
		return err
	}
	if err := s.couldFit(dev, draft.Bytes); err != nil {
		return err
	}
	infos := make([]tensor.Info, len(req.Tensors))
	for i, shape := range req.Tensors {
		infos[i] = shape.Info()
	}
	if draft.memory, err = tensor.Alloc(ctx, dev, infos, opts); err != nil {
		return err
	}
	draft.Device, _, _ = strings.Cut(dev.ID(), "@") // The daemon's domains mean nothing in a client's runtime.
	draft.Tensors, draft.Allocations = len(infos), len(draft.memory.Allocations)
	if sideSize > 0 {
		if draft.side, err = s.allocateSide(ctx, sideSize); err != nil {
			return fmt.Errorf("allocate %d bytes for the side files: %w", sideSize, err)
		}
	}
	for _, name := range req.Semaphores {
		page, err := ring.NewSemaphoreFile()
		if err != nil {
			return fmt.Errorf("make the semaphore %q: %w", name, err)
		}
		draft.semaphores = append(draft.semaphores, page)
	}
	draft.Semaphores = len(draft.semaphores)
	return draft.describe(req)
}

// allocateSide returns host memory, which a client can read without a driver.
func (s *Server) allocateSide(ctx context.Context, size int64) (core.Buffer, error) {
	host, opts, err := s.device(ctx, "cpu")
	if err != nil {
		return nil, err
	}
	return host.Alloc(ctx, size, opts)
}

// couldFit refuses a hopeless set before it takes memory from those that would fit.
func (s *Server) couldFit(dev core.Device, size int64) error {
	if limit := s.budget.Limit(); size > limit {
		return daemonwire.Errorf(core.ErrOverBudget, "the set has %d bytes, and the whole budget is %d", size, limit)
	}
	if total := dev.Info().TotalMemory; total > 0 && size > total {
		return daemonwire.Errorf(core.ErrOutOfMemory, "the set has %d bytes, and all of %s has %d", size, dev.ID(), total)
	}
	return nil
}

// describe exports the allocations and encodes the layout.
func (s *set) describe(req daemonwire.Request) (err error) {
	layout := daemonwire.Layout{
		Name: s.Name, Device: s.Device, Metadata: req.Metadata, SideFiles: req.SideFiles, Semaphores: req.Semaphores,
		Allocations: make([]daemonwire.Allocation, len(s.memory.Allocations)),
		Tensors:     make([]daemonwire.Tensor, len(s.memory.Tensors)),
	}
	for i, buffer := range s.memory.Allocations {
		if layout.Allocations[i], err = s.export(buffer); err != nil {
			return err
		}
	}
	if s.side != nil {
		if _, err := s.export(s.side); err != nil {
			return err
		}
	}
	for i, t := range s.memory.Tensors {
		layout.Tensors[i] = daemonwire.TensorOf(t)
	}
	s.reply, err = daemonwire.Encode(daemonwire.Reply{Set: &layout})
	return err
}

// export adds a buffer's two descriptors to the set's.
func (s *set) export(buffer core.Buffer) (daemonwire.Allocation, error) {
	h, err := buffer.Export(core.ReadWrite)
	if err != nil {
		return daemonwire.Allocation{}, err
	}
	s.writable, s.Kinds = append(s.writable, h.File), append(s.Kinds, h.Kind)
	s.Charge += chargeOf(buffer, h)
	return daemonwire.AllocationOf(h), s.addReaders(h.File, h.Kind)
}

// chargeOf is what core has charged the budget for a whole allocation.
func chargeOf(buffer core.Buffer, h core.Handle) int64 {
	if h.Kind == core.HostPages {
		return h.AllocationSize
	}
	return check.RoundUp(h.Size, buffer.Device().Capabilities().Granularity)
}

// chargeTo charges a set that this daemon did not allocate, until it is freed.
func (s *set) chargeTo(budget *core.Budget) {
	s.budget = budget
	budget.Add(s.Charge)
}

func (s *set) addReaders(writable *os.File, kind core.HandleKind) error {
	readOnly, err := forReaders(writable, kind)
	if err != nil {
		return fmt.Errorf("make a descriptor for readers: %w", err)
	}
	s.readOnly = append(s.readOnly, readOnly)
	return nil
}

// forReaders returns the weakest descriptor that the kind allows. A driver's
// own descriptors have no read-only form.
func forReaders(writable *os.File, kind core.HandleKind) (*os.File, error) {
	if kind != core.HostPages {
		return shm.Dup(writable)
	}
	// A memfd's mode would let any holder open it again for writing.
	if err := writable.Chmod(0o444); err != nil {
		return nil, err
	}
	return shm.ReopenReadOnly(writable)
}

// files returns the descriptors that an attach asks for.
func (s *set) files(req daemonwire.Request) []*os.File {
	files := s.readOnly
	if req.Writable {
		files = s.writable
	}
	if !req.WantSideFiles {
		files = files[:s.Allocations]
	}
	if req.WantSemaphores {
		files = slices.Concat(files, s.semaphores)
	}
	return files
}

func (s *set) free() error {
	err := errors.Join(daemonwire.CloseFiles(s.writable), daemonwire.CloseFiles(s.readOnly), daemonwire.CloseFiles(s.semaphores))
	for _, f := range []*os.File{s.recordFile, s.layoutFile} {
		if f != nil {
			err = errors.Join(err, f.Close())
		}
	}
	if s.budget != nil {
		s.budget.Add(-s.Charge)
	}
	if s.memory != nil {
		err = errors.Join(err, s.memory.Close())
	}
	if s.side != nil {
		err = errors.Join(err, s.side.Close())
	}
	return err
}
