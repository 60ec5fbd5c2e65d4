package main

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// Conformance checks the bytes of such a copy.
func TestTheLogTellsOnceOfRegionsThatGoRowByRow(t *testing.T) {
	const refusedPitch = 2<<20 + 1
	var log bytes.Buffer
	rt := testenv.Open(t, core.Options{
		Plugins: map[string]core.Plugin{"hip": config(t, standin.HIP(t, "7.1")).Plugin},
		Logger:  hclog.New(&hclog.LoggerOptions{Level: hclog.Warn, Output: &log}),
	})
	ctx, dev := testenv.Context(t), testenv.Device(t, rt, "hip:0")
	b, allocErr := dev.Alloc(ctx, 2*refusedPitch, core.AllocOptions{})
	s, streamErr := dev.NewStream(ctx, core.StreamOptions{})
	if err := errors.Join(allocErr, streamErr); err != nil {
		t.Fatal(err)
	}
	copyAt := func(pitch int64) error {
		return s.CopyRegion(ctx, core.Region{Buffer: b, Offset: 64, Pitch: pitch}, core.Region{Buffer: b}, core.Extent{Width: 8, Height: 2})
	}
	if err := errors.Join(copyAt(256), copyAt(refusedPitch), copyAt(refusedPitch), s.Sync(ctx), rt.Close()); err != nil {
		t.Fatal(err)
	}
	if text := log.String(); strings.Count(text, "row by row") != 1 || !strings.Contains(text, "DstPitch:2097153") || !strings.Contains(text, "hipMemcpy2DAsync") {
		t.Errorf("the log should name the first refused pitch and call, once:\n%s", text)
	}
}
