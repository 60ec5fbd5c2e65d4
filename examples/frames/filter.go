package main

import (
	"context"
	"embed"
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gpuhost/gpuhost/core"
)

//go:embed kernels
var kernels embed.FS

var kernelFiles = map[string]string{"cpu": "edges.c", "cuda": "edges.cu", "hip": "edges.cu", "vulkan": "edges.spv"}

// filter finds the edges of a ring's frames, and checks the number in every pixel.
type filter struct {
	*ring
	stream core.Stream
	kernel *core.Kernel
	frames [3]core.Image // the ring's images, as the filter's device has them
	result core.Image
	tally  core.Buffer
}

func loadKernel(ctx context.Context, dev core.Device) (*core.Kernel, error) {
	backend, _, _ := strings.Cut(dev.ID(), ":")
	code, err := kernels.ReadFile("kernels/" + kernelFiles[backend])
	if err != nil {
		return nil, fmt.Errorf("there is no filter for %s", dev.ID())
	}
	return dev.LoadKernel(ctx, core.KernelSource{Entry: "edges", Code: code, Filename: kernelFiles[backend]})
}

func newFilter(ctx context.Context, dev core.Device, r *ring) (f *filter, err error) {
	f = &filter{ring: r}
	layout := r.images[0].Layout()
	// asImage takes over a buffer, or the error in making it.
	asImage := func(b core.Buffer, err error) (core.Image, error) {
		if err != nil {
			return nil, err
		}
		defer b.Close()
		return b.AsImage(ctx, layout)
	}
	for i, img := range r.images {
		if f.frames[i], err = asImage(img.Share(ctx, dev)); err != nil {
			return nil, err
		}
	}
	if f.result, err = asImage(dev.Alloc(ctx, layout.Size, core.AllocOptions{})); err != nil {
		return nil, err
	}
	if f.tally, err = dev.Alloc(ctx, 16, core.AllocOptions{}); err != nil {
		return nil, err
	}
	if f.kernel, err = loadKernel(ctx, dev); err != nil {
		return nil, err
	}
	f.stream, err = dev.NewStream(ctx, core.StreamOptions{Name: "filter", Deadline: time.Minute})
	return f, err
}

// enqueue filters frame n once it is drawn, and then gives its image back. It waits only to save both pictures in a folder.
func (f *filter) enqueue(ctx context.Context, n uint32, folder string) error {
	if err := f.stream.WaitSemaphore(ctx, f.ready, uint64(n)); err != nil {
		return err
	}
	frame, l := f.frames[n%3], f.result.Layout()
	err := f.stream.Launch(ctx, f.kernel, core.Grid{Blocks: core.Dim{X: l.Height}, Threads: core.Dim{X: 128}},
		core.In(frame), core.Out(f.result), core.InOut(f.tally), core.Uint32(l.Width), core.Uint32(l.Height), core.Uint32(uint32(l.Pitch)), core.Uint32(n))
	if err != nil {
		return err
	}
	if folder != "" {
		for name, img := range map[string]core.Image{"frame": frame, "edges": f.result} {
			if err := f.save(ctx, img, filepath.Join(folder, fmt.Sprintf("%s-%05d.png", name, n))); err != nil {
				return err
			}
		}
	}
	return f.stream.SignalSemaphore(ctx, f.free, uint64(n))
}

func (f *filter) save(ctx context.Context, img core.Image, path string) error {
	l := img.Layout()
	picture := &image.NRGBA{Pix: make([]byte, l.Size), Stride: int(l.Pitch), Rect: image.Rect(0, 0, int(l.Width), int(l.Height))}
	if err := f.stream.Read(ctx, img, 0, picture.Pix); err != nil {
		return err
	}
	for alpha := 3; alpha < len(picture.Pix); alpha += 4 {
		picture.Pix[alpha] = 255 // It held the frame's number.
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(png.Encode(file, picture), file.Close())
}

// verify waits for the filter, which must have seen each frame up to the last, whole and in order.
func (f *filter) verify(ctx context.Context, last uint32) error {
	var tally [16]byte
	if err := f.stream.Read(ctx, f.tally, 0, tally[:]); err != nil {
		return err
	}
	word, width := func(i int) uint32 { return binary.LittleEndian.Uint32(tally[4*i:]) }, f.result.Layout().Width
	switch {
	case word(1) != 0:
		return fmt.Errorf("frame %d is torn or stale: the alpha of its pixel %d,%d is %d", word(1), word(2)%width, word(2)/width, word(3))
	case word(0) != last:
		return fmt.Errorf("frame %d is lost", word(0)+1)
	}
	return nil
}
