package core_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/gpuhost/gpuhost/core"
)

// increment crashes its plugin when it is told to.
const increment = `#include <gpuhost.h>
void increment(const gpuhost_block *b, const uint8_t *x, uint8_t *y, _Bool crash) {
    if (crash) __builtin_trap();
    y[b->index.x] = x[b->index.x] + 1;
}`

// A request is an upload, a launch and a download on one stream, of which only the last waits.
func ExampleStream_request() {
	ctx := context.Background()
	rt := get(core.Open(ctx, core.Options{}))
	defer rt.Close()
	dev := get(rt.Device(ctx, "cpu"))
	stream := get(dev.NewStream(ctx, core.StreamOptions{}))
	kernel := get(dev.LoadKernel(ctx, core.KernelSource{Entry: "increment", Code: []byte(increment)}))
	grid := core.Grid{Blocks: core.Dim{X: 3}, Threads: core.Dim{X: 1}}
	x, y := get(dev.Alloc(ctx, 3, core.AllocOptions{})), get(dev.Alloc(ctx, 3, core.AllocOptions{}))

	reply := make([]byte, 3)
	for _, request := range []string{"abc", "HAL"} {
		check(stream.Write(ctx, x, 0, []byte(request)))
		check(stream.Launch(ctx, kernel, grid, core.In(x), core.Out(y), core.Bool(false)))
		check(stream.Read(ctx, y, 0, reply))
		fmt.Println(string(reply))
	}
	// Output:
	// bcd
	// IBM
}

// The first attempt crashes the plugin. The input and the kernel are still there for the second.
func ExampleRetrier() {
	ctx := context.Background()
	rt := get(core.Open(ctx, core.Options{}))
	defer rt.Close()
	dev := get(rt.Device(ctx, "cpu"))
	kernel := get(dev.LoadKernel(ctx, core.KernelSource{Entry: "increment", Code: []byte(increment)}))
	grid := core.Grid{Blocks: core.Dim{X: 3}, Threads: core.Dim{X: 1}}
	x, y := get(dev.Alloc(ctx, 3, core.AllocOptions{})), get(dev.Alloc(ctx, 3, core.AllocOptions{}))
	check(x.Write(ctx, 0, []byte("abc")))

	retrier := core.Retrier{Device: dev}
	defer retrier.Close()
	reply := make([]byte, 3)
	check(retrier.Do(ctx, func(s core.Stream, again bool) error {
		fmt.Println("again:", again)
		if err := s.Launch(ctx, kernel, grid, core.In(x), core.Out(y), core.Bool(!again)); err != nil {
			return err
		}
		return s.Read(ctx, y, 0, reply)
	}))
	fmt.Println(string(reply))
	// Output:
	// again: false
	// again: true
	// bcd
}

// Each domain is a process of its own, so one tenant's crash leaves the other running.
func ExampleRuntime_Device_domains() {
	ctx := context.Background()
	rt := get(core.Open(ctx, core.Options{}))
	defer rt.Close()
	run := func(dev core.Device, crash bool) error {
		stream := get(dev.NewStream(ctx, core.StreamOptions{}))
		kernel := get(dev.LoadKernel(ctx, core.KernelSource{Entry: "increment", Code: []byte(increment)}))
		x, y := get(dev.Alloc(ctx, 1, core.AllocOptions{})), get(dev.Alloc(ctx, 1, core.AllocOptions{}))
		grid := core.Grid{Blocks: core.Dim{X: 1}, Threads: core.Dim{X: 1}}
		check(stream.Launch(ctx, kernel, grid, core.In(x), core.Out(y), core.Bool(crash)))
		return stream.Sync(ctx)
	}

	careless, careful := get(rt.Device(ctx, "cpu@careless")), get(rt.Device(ctx, "cpu@careful"))
	fmt.Println(careless.ID(), "lost:", errors.Is(run(careless, true), core.ErrDeviceLost))
	check(run(careful, false))
	fmt.Println(careful.ID(), "restarts:", careful.Status().Restarts)
	// Output:
	// cpu:0@careless lost: true
	// cpu:0@careful restarts: 0
}
