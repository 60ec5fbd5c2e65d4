package standin

import (
	"strings"
	"testing"
	"time"

	"github.com/ebitengine/purego"

	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// Controls steer a stand-in for CUDA or HIP that runs in the test's own process.
type Controls struct {
	// Fail is like the function [Fail], counted from now. An nth of 0 fails nothing.
	Fail func(call string, nth int, result int32)
	// Failed returns the call that has failed since Fail, or "".
	Failed func() string
	// Hold keeps every stream from starting a command while it is on.
	Hold func(on bool)
	// Skip moves the devices' clock ahead.
	Skip func(time.Duration)
	// Calls returns how often a function has been called.
	Calls func(call string) int
	// Open returns how many objects exist.
	Open func() int
}

// Attach sets an environment from [CUDA] or [HIP] for the test, and loads its
// driver library.
func Attach(t testing.TB, env []string) *Controls {
	t.Helper()
	testenv.Setenv(t, env)
	_, path, _ := strings.Cut(env[0], "=")
	library, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		t.Fatal(err)
	}
	c := &Controls{}
	for name, fn := range map[string]any{
		"fail": &c.Fail, "failed": &c.Failed, "hold": &c.Hold, "skip": &c.Skip, "calls": &c.Calls, "open": &c.Open,
	} {
		purego.RegisterLibFunc(fn, library, "standin_"+name)
	}
	return c
}
