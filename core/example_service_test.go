package core_test

import (
	"context"
	"fmt"
	"log"

	"golang.org/x/sync/errgroup"

	"github.com/gpuhost/gpuhost/core"
)

const shout = `#include <gpuhost.h>
void shout(const gpuhost_block *b, char *x) { x[b->index.x] += 'A' - 'a'; }`

// handle serves one request. Any number of goroutines can call it at once.
func handle(ctx context.Context, dev core.Device, kernel *core.Kernel, request, reply []byte) error {
	retrier := core.Retrier{Device: dev}
	defer retrier.Close()
	return retrier.Do(ctx, func(s core.Stream, _ bool) error {
		x, err := dev.Pool().Alloc(ctx, s, int64(len(request)))
		if err != nil {
			return err
		}
		defer x.Close()
		if err := s.Write(ctx, x, 0, request); err != nil {
			return err
		}
		grid := core.Grid{Blocks: core.Dim{X: uint32(len(request))}, Threads: core.Dim{X: 1}}
		if err := s.Launch(ctx, kernel, grid, core.InOut(x)); err != nil {
			return err
		}
		return s.Read(ctx, x, 0, reply) // the only wait
	})
}

// Serve requests from many goroutines, each on a stream of its own.
func Example_service() {
	ctx := context.Background()
	rt, err := core.Open(ctx, core.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer rt.Close()
	dev, err := rt.Device(ctx, "cpu")
	if err != nil {
		log.Panic(err)
	}
	kernel, err := dev.LoadKernel(ctx, core.KernelSource{Entry: "shout", Code: []byte(shout)})
	if err != nil {
		log.Panic(err)
	}

	requests := []string{"one", "two", "three"}
	replies := make([][]byte, len(requests))
	var workers errgroup.Group
	for i, request := range requests {
		replies[i] = make([]byte, len(request))
		workers.Go(func() error { return handle(ctx, dev, kernel, []byte(request), replies[i]) })
	}
	err = workers.Wait()
	fmt.Printf("%s %v\n", replies, err)
	// Output: [ONE TWO THREE] <nil>
}
