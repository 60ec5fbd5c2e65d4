package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/tensor"
	"github.com/gpuhost/gpuhost/internal/daemonwire"
)

// importer turns the daemon's layout and descriptors into buffers.
type importer struct {
	rt     *core.Runtime
	dev    core.Device // nil until it is needed, unless the caller chose it
	access core.Access
}

// open fills set. After an error, closing the set releases what it has.
func (im *importer) open(ctx context.Context, set *Set, layout *daemonwire.Layout, files []*os.File) error {
	if layout == nil {
		return errNoSet
	}
	files, err := set.openSemaphores(ctx, im.rt, layout.Semaphores, files)
	if err == nil {
		files, err = set.side.open(layout.SideFiles, files)
	}
	if err != nil {
		return err
	}
	if len(layout.Allocations) != len(files) {
		return badReply("it describes no set that fits its %d descriptors", len(files))
	}
	set.Device, set.Metadata = layout.Device, layout.Metadata
	for i, a := range layout.Allocations {
		buffer, err := im.allocation(ctx, layout.Device, a.Handle(files[i]))
		if err != nil {
			return fmt.Errorf("open the memory that the daemon holds on %s: %w", layout.Device, err)
		}
		set.Allocations = append(set.Allocations, buffer)
	}
	for _, t := range layout.Tensors {
		opened, err := view(set.Allocations, t)
		if err != nil {
			return badReply("tensor %.200q: %w", t.Name, err)
		}
		set.Tensors = append(set.Tensors, opened)
	}
	return nil
}

func (im *importer) allocation(ctx context.Context, holder string, h core.Handle) (buffer core.Buffer, err error) {
	if im.dev == nil {
		if im.dev, err = findDevice(ctx, im.rt, holder, h); err != nil {
			return nil, err
		}
	}
	memory, err := im.dev.Import(ctx, h, im.access)
	if err != nil {
		return nil, err
	}
	defer memory.Close() // The buffer keeps the memory.
	return memory.Map(0, memory.Size(), im.access)
}

func view(allocations []core.Buffer, t daemonwire.Tensor) (opened tensor.Tensor, err error) {
	opened = tensor.Tensor{Info: t.Info(), Allocation: -1}
	if err := opened.Validate(); err != nil || opened.Size() == 0 {
		return opened, err
	}
	if t.Allocation < 0 || t.Allocation >= len(allocations) {
		return opened, fmt.Errorf("there is no allocation %d", t.Allocation)
	}
	opened.Allocation, opened.Offset = t.Allocation, t.Offset
	opened.Buffer, err = allocations[t.Allocation].View(t.Offset, opened.Size())
	return opened, err
}

// findDevice returns the caller's device for memory on the daemon's device
// holder. In a container the same GPU can have another index.
func findDevice(ctx context.Context, rt *core.Runtime, holder string, h core.Handle) (core.Device, error) {
	dev, err := rt.Device(ctx, holder)
	if h.DeviceUUID == (core.UUID{}) || (err == nil && dev.Info().UUID == h.DeviceUUID) {
		return dev, err
	}
	backend, _, _ := strings.Cut(holder, ":")
	for _, status := range rt.Health() {
		for i, info := range status.Devices {
			if status.Backend == backend && info.UUID == h.DeviceUUID {
				return rt.Device(ctx, fmt.Sprintf("%s:%d", backend, i))
			}
		}
	}
	if h.Kind == core.HostPages {
		return dev, err
	}
	return nil, errors.Join(daemonwire.Errorf(core.ErrNoRoute, "no %s device here has the UUID %v", backend, h.DeviceUUID), err)
}
