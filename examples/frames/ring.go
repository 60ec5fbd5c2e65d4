package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/gpuhost/gpuhost/core"
)

// ring is all that the renderer and the filter share. Frame n, from 1, lies in images[n%3].
type ring struct {
	vulkan      core.Device
	images      [3]core.Image
	ready, free *core.Semaphore // the frames that are drawn, and those that are filtered
}

// newRing has the renderer's device lay the images out, in memory that the filter's can reach.
func newRing(ctx context.Context, rt *core.Runtime, vulkan, filter core.Device, shape core.ImageShape) (r *ring, err error) {
	r = &ring{vulkan: vulkan}
	var placement core.AllocOptions
	if filter != vulkan {
		placement.SharedWith = []core.Device{filter}
	}
	for i := range r.images {
		if r.images[i], err = vulkan.NewImage(ctx, shape, placement); err != nil {
			return nil, err
		}
	}
	if r.ready, err = rt.NewSemaphore(ctx, core.SemaphoreOptions{Name: "ready", Device: vulkan}); err != nil {
		return nil, err
	}
	// The renderer is up to three frames ahead, so it loses nothing by waiting on the page.
	if r.free, err = rt.NewSemaphore(ctx, core.SemaphoreOptions{Name: "free"}); err != nil {
		return nil, err
	}
	return r, r.free.Signal(0) // From now on the renderer notices this program's death.
}

// canDraw reports whether the driver takes the images as attachments.
func (r *ring) canDraw() bool {
	const colourAttachment = 0x10 // of VkImageUsageFlags
	return r.images[0].Layout().VulkanUsage&colourAttachment != 0
}

// startRenderer starts a program that draws up to the last frame. It inherits the descriptors, and its arguments say the rest.
func (r *ring) startRenderer(cmd *exec.Cmd, last uint32, direct bool) error {
	ready, err := r.ready.Export()
	if err != nil {
		return err
	}
	defer ready.Close()
	free, err := r.free.Export()
	if err != nil {
		return err
	}
	defer free.Close()
	cmd.ExtraFiles = []*os.File{ready.Page, free.Page}
	var h core.Handle // The three differ only in their files.
	for _, img := range r.images {
		if h, err = img.Export(core.ReadWrite); err != nil {
			return err
		}
		defer h.File.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, h.File)
	}
	cmd.ExtraFiles = append(cmd.ExtraFiles, ready.Timeline)
	uuid, bit := r.vulkan.Info().UUID, map[bool]int{true: 1}
	for name, value := range map[string]any{
		"last": last, "device": fmt.Sprintf("%x", uuid[:]), "timeline": bit[ready.Timeline != nil], "direct": bit[direct],
		"kind": h.Kind, "allocation": h.AllocationSize, "offset": h.Offset, "memory-type": h.MemoryType, "dedicated": bit[h.Dedicated],
		"format": h.Image.VulkanFormat, "usage": h.Image.VulkanUsage, "width": h.Image.Width, "height": h.Image.Height, "pitch": h.Image.Pitch,
	} {
		cmd.Args = append(cmd.Args, fmt.Sprint(name, "=", value))
	}
	err = cmd.Start()
	if errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("%w; make examples builds it where Vulkan's headers are installed", err)
	}
	return err
}
