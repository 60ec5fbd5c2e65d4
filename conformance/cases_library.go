package conformance

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/sdk/oplib"
)

// guessSource is a library that enqueues nothing, and so suits any backend.
// A call fails unless its value is the plan's attribute.
const guessSource = `#include <stdlib.h>
#include "gpuhost_operation.h"

GPUHOST_OPERATION_LIBRARY("cpu cuda hip vulkan " BACKEND);

int gpuhost_create(gpuhost_plan *plan) {
    const char *secret = gpuhost_attribute_value(plan, "secret");
    if (!secret) return gpuhost_fail(plan->error, GPUHOST_INVALID, "there is no secret");
    gpuhost_add_buffer(plan, "cells", GPUHOST_READ_WRITE, 64, 4);
    gpuhost_add_value(plan, "guess", sizeof(int32_t));
    plan->workspace = 512;
    plan->state = (void *)(intptr_t)atoi(secret);
    return GPUHOST_OK;
}

static int located(const gpuhost_arg *a, uint64_t size) { return (a->pointer || a->buffer) && a->size >= size; }

int gpuhost_run(void *state, const gpuhost_call *call) {
    if (call->arg_count != 2 || !located(&call->args[0], 64) || !located(&call->workspace, 512))
        return gpuhost_fail(call->error, GPUHOST_FAILED, "the buffer or the workspace did not arrive");
    int32_t guess = *(const int32_t *)call->args[1].pointer;
    return guess == (intptr_t)state ? GPUHOST_OK : gpuhost_fail(call->error, GPUHOST_INVALID, "%d is a wrong guess", guess);
}

void gpuhost_destroy(void *state) {}
`

func (c *check) guessLibrary() string {
	cc, err := exec.LookPath("cc")
	if err != nil {
		skipf("needs a C compiler to build one: %v", err)
	}
	dir := c.tempDir()
	succeed(os.WriteFile(filepath.Join(dir, "gpuhost_operation.h"), []byte(oplib.Header), 0o600))
	path := filepath.Join(dir, "libguess.so")
	build := exec.CommandContext(c.ctx, cc, "-shared", "-fPIC", "-I"+dir, `-DBACKEND="`+c.suite.cfg.Name+`"`, "-o", path, "-x", "c", "-")
	build.Stdin = strings.NewReader(guessSource)
	log, err := build.CombinedOutput()
	expect(err == nil, "building a library: %v\n%s", err, log)
	succeed(os.Chmod(path, 0o500)) // whatever the umask
	return path
}

func operationLibrary(c *check) {
	need(c.caps.OperationLibraries, "OperationLibraries")
	src := core.OperationSource{Library: c.guessLibrary(), Name: "guess"}
	refusedNaming(errorOf(c.dev.NewOperation(c.ctx, src)), core.ErrInvalid, "a plan that the library refuses", "there is no secret")
	src.Attributes = map[string]string{"secret": "42", "colour": "red"}
	refusedNaming(errorOf(c.dev.NewOperation(c.ctx, src)), core.ErrInvalid, "an attribute that the library does not read", "colour")
	delete(src.Attributes, "colour")
	guess := keep(c, must(c.dev.NewOperation(c.ctx, src)))

	s, cells := c.newStream(c.dev), c.alloc(core.DeviceMemory, 64)
	refusedNaming(s.Call(c.ctx, guess, core.InOut(c.view(cells, 0, 32)), core.Int32(42)), core.ErrInvalid, "a buffer that is too small", "cells")
	succeed(s.Call(c.ctx, guess, core.InOut(cells), core.Int32(42)))
	succeed(s.Sync(c.ctx))

	succeed(s.Call(c.ctx, guess, core.InOut(cells), core.Int32(7)))
	refusedNaming(s.Sync(c.ctx), core.ErrInvalid, "a call that the library fails", "7 is a wrong guess")
	refused(cells.Sync(c.ctx), core.ErrTainted, "a read of what that call was to write")
}
