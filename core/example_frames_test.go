package core_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/gpuhost/gpuhost/core"
)

// Cut the middle out of three rows of four bytes.
func ExampleRegion() {
	ctx := context.Background()
	rt := get(core.Open(ctx, core.Options{}))
	defer rt.Close()
	dev := get(rt.Device(ctx, "cpu"))
	stream := get(dev.NewStream(ctx, core.StreamOptions{}))
	table, middle := get(dev.Alloc(ctx, 12, core.AllocOptions{})), get(dev.Alloc(ctx, 6, core.AllocOptions{}))
	check(stream.Write(ctx, table, 0, []byte(".ab."+".cd."+".ef.")))

	from := core.Region{Buffer: table, Offset: 1, Pitch: 4}
	check(stream.CopyRegion(ctx, core.Region{Buffer: middle}, from, core.Extent{Width: 2, Height: 3}))

	got := make([]byte, 6)
	check(stream.Read(ctx, middle, 0, got))
	fmt.Println(string(got))
	// Output: abcdef
}

// Paste a sprite into an image, whose rows are as far apart as its device likes.
func ExampleImage() {
	ctx := context.Background()
	rt := get(core.Open(ctx, core.Options{}))
	defer rt.Close()
	dev := get(rt.Device(ctx, "cpu"))
	stream := get(dev.NewStream(ctx, core.StreamOptions{}))
	img := get(dev.NewImage(ctx, core.ImageShape{Format: core.R8, Width: 4, Height: 3}, core.AllocOptions{}))
	sprite := get(dev.Alloc(ctx, 4, core.AllocOptions{}))
	check(stream.Write(ctx, sprite, 0, []byte{1, 2, 3, 4}))

	check(stream.CopyRegion(ctx, img.Region(2, 1), core.Region{Buffer: sprite}, core.Extent{Width: 2, Height: 2}))

	layout := img.Layout()
	row := make([]byte, layout.Width)
	for y := range int64(layout.Height) {
		check(img.Read(ctx, y*layout.Pitch, row))
		fmt.Printf("%d\n", row)
	}
	// Output:
	// [0 0 0 0]
	// [0 0 1 2]
	// [0 0 3 4]
}

// A stream and another program take turns on one counter. A second runtime plays that program.
func ExampleSemaphore() {
	ctx := context.Background()
	rt := get(core.Open(ctx, core.Options{}))
	defer rt.Close()
	dev := get(rt.Device(ctx, "cpu"))
	stream := get(dev.NewStream(ctx, core.StreamOptions{}))
	frame := get(dev.Alloc(ctx, 4, core.AllocOptions{}))
	ours := get(rt.NewSemaphore(ctx, core.SemaphoreOptions{Name: "turn"}))

	check(stream.WaitSemaphore(ctx, ours, 1))
	check(stream.Fill(ctx, frame, 7))
	check(stream.SignalSemaphore(ctx, ours, 2))

	handle := get(ours.Export())
	defer handle.Close()
	other := get(core.Open(ctx, core.Options{}))
	defer other.Close()
	theirs := get(other.ImportSemaphore(ctx, handle, core.SemaphoreOptions{}))
	fmt.Println(get(theirs.Value()))
	check(theirs.Signal(1))
	check(theirs.Wait(ctx, 2))
	fmt.Println(get(theirs.Value()))

	// A failure ends every holder's wait for a value that will not come.
	check(ours.Fail(errors.New("no more frames")))
	fmt.Println(errors.Is(theirs.Wait(ctx, 3), core.ErrSemaphoreFailed))
	// Output:
	// 0
	// 2
	// true
}
