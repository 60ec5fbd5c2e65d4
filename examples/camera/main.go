// Command camera streams numbered frames from a Vulkan kernel to another program,
// through a ring of three in a running daemon. No frame is copied and no message is sent:
// the set's semaphore "ready" counts the frames that are written, and "free" those that are read.
//
//	go run ./examples/camera
//
// clients/python/frames_check.py is a PyTorch worker for it. The plugins must be in
// $GPUHOST_PLUGIN_PATH or $PATH.
package main

import (
	"context"
	_ "embed"
	"flag"
	"fmt"
	"log"
	"time"

	client "github.com/gpuhost/gpuhost/clients/go"
	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/tensor"
)

const (
	ringLength = 3
	threads    = 256
)

//go:embed kernels/frame.spv
var spirv []byte

var (
	socket   = flag.String("socket", "", "the daemon's socket")
	device   = flag.String("device", "vulkan:0", "the vulkan device that draws")
	memory   = flag.String("memory", "vulkan:0", "the daemon's device that holds the frames")
	frames   = flag.Uint64("frames", 1000, "how many frames to draw")
	width    = flag.Int64("width", 3840, "of a frame")
	height   = flag.Int64("height", 2160, "of a frame")
	patience = flag.Duration("patience", time.Minute, "how long the reader may keep a frame")
)

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// run leaves all that it opens to the runtime's Close.
func run(ctx context.Context) error {
	rt, err := core.Open(ctx, core.Options{})
	if err != nil {
		return err
	}
	defer rt.Close()
	dev, err := rt.Device(ctx, *device)
	if err != nil {
		return err
	}

	var infos []tensor.Info
	for i := range ringLength {
		infos = append(infos, tensor.Info{Name: fmt.Sprint(i), DType: tensor.Int32, Shape: []int64{*height, *width}})
	}
	opts := client.CreateOptions{Device: *memory, Semaphores: []string{"ready", "free"}}
	camera, err := client.Client{Socket: *socket}.Create(ctx, rt, "camera", infos, opts)
	if err != nil {
		return err
	}
	defer camera.Close()
	ready, free := camera.Semaphores["ready"], camera.Semaphores["free"]
	if err := ready.Signal(0); err != nil { // From here on the reader learns of this program's death.
		return err
	}
	if err := camera.Commit(ctx); err != nil {
		return err
	}
	if err := draw(ctx, dev, camera.Tensors, ready, free); err != nil {
		_ = ready.Fail(err) // It may have failed already.
		return err
	}
	fmt.Printf("%d frames of %d×%d from %s were read\n", *frames, *width, *height, dev.Info().Name)
	return nil
}

// draw enqueues every frame, and then waits until the last has been read.
func draw(ctx context.Context, dev core.Device, slots []tensor.Tensor, ready, free *core.Semaphore) (err error) {
	var ring [ringLength]core.Buffer
	for i, slot := range slots {
		if ring[i], err = slot.Buffer.Share(ctx, dev); err != nil {
			return err
		}
	}
	kernel, err := dev.LoadKernel(ctx, core.KernelSource{Entry: "main", Code: spirv})
	if err != nil {
		return err
	}
	s, err := dev.NewStream(ctx, core.StreamOptions{Name: "camera", Deadline: *patience})
	if err != nil {
		return err
	}
	pixels := uint32(*width * *height)
	grid := core.Grid{Blocks: core.Dim{X: (pixels + threads - 1) / threads}, Threads: core.Dim{X: threads}}
	for n := uint64(1); n <= *frames; n++ {
		if err := s.WaitSemaphore(ctx, free, max(n, ringLength)-ringLength); err != nil {
			return err
		}
		if err := s.Launch(ctx, kernel, grid, core.Out(ring[n%ringLength]), core.Uint32(uint32(n)), core.Uint32(pixels)); err != nil {
			return err
		}
		if err := s.SignalSemaphore(ctx, ready, n); err != nil {
			return err
		}
	}
	if err := s.WaitSemaphore(ctx, free, *frames); err != nil {
		return err
	}
	return s.Sync(ctx)
}
