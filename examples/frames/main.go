// Command frames filters what another program renders. That one, in renderer/, is
// plain Vulkan in C. It draws numbered frames into a ring of three shared images,
// and two semaphores pass those back and forth: no message is sent for a frame.
//
//	frames                               on CUDA, or else on the processor
//	frames -n 10000 -size 3840x2160 -save 0
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/gpuhost/gpuhost/core"
)

var (
	count    = flag.Uint("n", 300, "how many frames to draw")
	size     = flag.String("size", "640x360", "the `WIDTHxHEIGHT` of a frame")
	save     = flag.Uint("save", 100, "write every `N`th frame as PNGs, before and after; 0 writes none")
	out      = flag.String("out", "out", "the `FOLDER` for those")
	vulkanID = flag.String("vulkan", "vulkan", "render on the device `ID`")
	filterID = flag.String("filter", "", "filter on the device `ID`; the default is cuda, or else cpu")
	renderer = flag.String("renderer", "", "the renderer's `PATH`; the default is beside this program")
)

func main() {
	flag.Parse()
	shape := core.ImageShape{Format: core.RGBA8}
	if _, err := fmt.Sscanf(*size, "%dx%d", &shape.Width, &shape.Height); err != nil || flag.NArg() > 0 || *count >= math.MaxUint32 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(context.Background(), shape, uint32(*count)); err != nil {
		fmt.Fprintln(os.Stderr, "frames:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, shape core.ImageShape, last uint32) (err error) {
	rt, err := core.Open(ctx, core.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }() // That closes all that was made in it.
	f, err := open(ctx, rt, shape)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, cmp.Or(*renderer, filepath.Join(filepath.Dir(self), "renderer")))
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := f.startRenderer(cmd, last, f.canDraw()); err != nil {
		return err
	}
	ended := make(chan error)
	go func() {
		err := cmd.Wait()
		if err != nil { // The semaphore notices a death by itself, but only once the renderer has opened it.
			err = fmt.Errorf("the renderer: %w", err)
			_ = f.ready.Fail(err)
		}
		ended <- err
	}()

	start := time.Now()
	if err := filterAll(ctx, f, last); err != nil {
		return errors.Join(err, f.free.Fail(err), <-ended)
	}
	stats := rt.Stats()
	fmt.Printf("OK: %d frames, none torn, lost or stale, in %v. The device did %d of the waits, and %d bytes were copied between devices.\n",
		last, time.Since(start).Round(time.Millisecond), stats.DeviceWaits, stats.CopiedBetweenDevices)
	return <-ended
}

func open(ctx context.Context, rt *core.Runtime, shape core.ImageShape) (*filter, error) {
	vulkan, err := rt.Device(ctx, *vulkanID)
	if err != nil {
		return nil, err
	}
	dev, err := rt.Device(ctx, cmp.Or(*filterID, "cuda"))
	if *filterID == "" && errors.Is(err, core.ErrAbsent) {
		dev, err = rt.Device(ctx, "cpu")
	}
	if err != nil {
		return nil, err
	}
	r, err := newRing(ctx, rt, vulkan, dev, shape)
	if err != nil {
		return nil, err
	}
	f, err := newFilter(ctx, dev, r)
	if err != nil {
		return nil, err
	}
	way := "draws into the shared images"
	if !r.canDraw() {
		way = "draws to no linear image, so the renderer copies each frame into a shared one"
	}
	fmt.Printf("%s %s, at a pitch of %d. %s reaches those by the route %q.\n",
		vulkan.Info().Name, way, f.result.Layout().Pitch, dev.ID(), f.frames[0].Info().Route)
	return f, nil
}

func filterAll(ctx context.Context, f *filter, last uint32) error {
	for n := uint32(1); n <= last; n++ {
		folder := ""
		if *save > 0 && uint(n)%*save == 0 {
			folder = *out
			if err := os.MkdirAll(folder, 0o755); err != nil {
				return err
			}
		}
		if err := f.enqueue(ctx, n, folder); err != nil {
			return fmt.Errorf("filtering: %w", err)
		}
	}
	return f.verify(ctx, last)
}
