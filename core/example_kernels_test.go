package core_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/sdk/oplib"
)

// Compile once, with a macro and a header, take two kernels, and set a variable that they read.
func ExampleModule() {
	const source = `#include <gpuhost.h>
#include "element.h"
element bias;
void start(const gpuhost_block *b, element *y) { y[b->index.x] = b->index.x + bias; }
void scale(const gpuhost_block *b, element *y) { y[b->index.x] *= FACTOR; }`

	ctx := context.Background()
	rt := get(core.Open(ctx, core.Options{}))
	defer rt.Close()
	dev := get(rt.Device(ctx, "cpu"))
	stream := get(dev.NewStream(ctx, core.StreamOptions{}))

	module := get(dev.LoadModule(ctx, core.ModuleSource{
		Code:    []byte(source),
		Defines: map[string]string{"FACTOR": "3"},
		Headers: map[string][]byte{"element.h": []byte("typedef unsigned char element;")},
	}))
	defer module.Close()
	check(module.SetGlobal(ctx, "bias", []byte{10}))

	y := get(dev.Alloc(ctx, 4, core.AllocOptions{}))
	grid := core.Grid{Blocks: core.Dim{X: 4}, Threads: core.Dim{X: 1}}
	check(stream.Launch(ctx, get(module.Kernel(ctx, "start", core.KernelOptions{})), grid, core.Out(y)))
	check(stream.Launch(ctx, get(module.Kernel(ctx, "scale", core.KernelOptions{})), grid, core.InOut(y)))

	got := make([]byte, 4)
	check(y.Read(ctx, 0, got))
	fmt.Printf("%d\n", got)
	// Output: [30 33 36 39]
}

// Pass a struct by value that points to a buffer, a null pointer and a small scalar.
func ExampleAddressOf() {
	const source = `#include <gpuhost.h>
typedef struct { uint8_t *y; uint64_t step; } ramp;
void draw(const gpuhost_block *b, ramp r, const uint8_t *mask, uint8_t first) {
    if (!mask || mask[b->index.x]) r.y[b->index.x] = first + r.step * b->index.x;
}`

	ctx := context.Background()
	rt := get(core.Open(ctx, core.Options{}))
	defer rt.Close()
	dev := get(rt.Device(ctx, "cpu"))
	stream := get(dev.NewStream(ctx, core.StreamOptions{}))
	kernel := get(dev.LoadKernel(ctx, core.KernelSource{Entry: "draw", Code: []byte(source)}))
	y := get(dev.Alloc(ctx, 4, core.AllocOptions{}))

	ramp := get(binary.Append(nil, binary.NativeEndian, struct{ Y, Step uint64 }{Step: 5}))
	check(stream.Launch(ctx, kernel, core.Grid{Blocks: core.Dim{X: 4}, Threads: core.Dim{X: 1}},
		core.Bytes(ramp), core.AddressOf(y, core.ReadWrite).At(0), core.None(), core.Uint8(1)))

	got := make([]byte, 4)
	check(y.Read(ctx, 0, got))
	fmt.Printf("%d\n", got)
	// Output: [1 6 11 16]
}

// Build a library with an operation of your own, plan it and call it.
// "gpuhost new --library" writes a fuller one, and package ops has those that are built in.
func ExampleOperation() {
	const source = `
GPUHOST_OPERATION_LIBRARY("cpu");

int gpuhost_create(gpuhost_plan *plan) {
    gpuhost_add_buffer(plan, "x", GPUHOST_READ_WRITE, 1, 1);
    return GPUHOST_OK;
}

int gpuhost_run(void *state, const gpuhost_call *call) {
    uint8_t *x = call->args[0].pointer;
    for (uint64_t i = 1; i < call->args[0].size; i++) x[i] += x[i - 1];
    return GPUHOST_OK;
}

void gpuhost_destroy(void *state) {}`

	dir := get(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	library := filepath.Join(dir, "libsums.so")
	cc := exec.Command("cc", "-shared", "-fPIC", "-o", library, "-x", "c", "-")
	cc.Stdin, cc.Stderr = strings.NewReader(oplib.Header+source), os.Stderr
	check(cc.Run())
	check(os.Chmod(library, 0o700)) // One that others can write to is refused.

	ctx := context.Background()
	rt := get(core.Open(ctx, core.Options{}))
	defer rt.Close()
	dev := get(rt.Device(ctx, "cpu"))
	stream := get(dev.NewStream(ctx, core.StreamOptions{}))
	sums := get(dev.NewOperation(ctx, core.OperationSource{Name: "sums", Library: library}))
	defer sums.Close()

	x, values := get(dev.Alloc(ctx, 4, core.AllocOptions{})), []byte{1, 2, 3, 4}
	check(stream.Write(ctx, x, 0, values))
	check(stream.Call(ctx, sums, core.InOut(x)))
	check(stream.Read(ctx, x, 0, values))
	fmt.Printf("%d\n", values)
	// Output: [1 3 6 10]
}
