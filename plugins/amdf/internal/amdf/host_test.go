package amdf

import (
	"bytes"
	"context"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/gpuhost/gpuhost/conformance"
	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
	"github.com/gpuhost/gpuhost/plugins/amdf/internal/libamdf"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func pluginOnStandIn(t *testing.T) (core.Plugin, *standin.AMDFControl) {
	env, control := standin.ControlledAMDF(t)
	return core.Plugin{Path: testenv.Build(t, "github.com/gpuhost/gpuhost/plugins/amdf/cmd/gpuhost-amdf"), Env: env}, control
}

func TestConformance(t *testing.T) {
	for index, name := range []string{"gpu", "npu"} {
		t.Run(name, func(t *testing.T) {
			plugin, _ := pluginOnStandIn(t)
			config := conformance.Config{Plugin: plugin, Name: "amdf", Device: index, Peer: testenv.CPU(t)}
			if name == "npu" { // The devices differ in their memory, and have the same queues.
				config.Match = testenv.ShortOr("^(device|fill|mapped|share|export|import|file|leaks|fault)/|^memory/[^l]", "")
			}
			conformance.Test(t, config)
		})
	}
}

// host is a runtime with the plugin on the stand-in.
type host struct {
	t        *testing.T
	ctx      context.Context
	rt       *core.Runtime
	control  *standin.AMDFControl
	gpu, npu core.Device
}

func openHost(t *testing.T) *host {
	plugin, control := pluginOnStandIn(t)
	h := &host{t: t, ctx: testenv.Context(t), control: control}
	h.rt = testenv.Open(t, core.Options{Plugins: map[string]core.Plugin{"amdf": plugin}})
	h.gpu = must(h.rt.Device(h.ctx, "amdf:0"))(t)
	h.npu = must(h.rt.Device(h.ctx, "amdf:1"))(t)
	return h
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (h *host) write(b core.Buffer, value byte) {
	h.t.Helper()
	check(h.t, b.Write(h.ctx, 0, bytes.Repeat([]byte{value}, int(b.Size()))))
}

func (h *host) holds(b core.Buffer, value byte) bool {
	h.t.Helper()
	p := make([]byte, b.Size())
	check(h.t, b.Read(h.ctx, 0, p))
	return bytes.Count(p, []byte{value}) == len(p)
}

func (h *host) want(b core.Buffer, value byte) {
	h.t.Helper()
	if !h.holds(b, value) {
		h.t.Fatalf("the buffer on %s is not all %#x", b.Device().ID(), value)
	}
}

func (h *host) await(condition func() bool) {
	h.t.Helper()
	for !condition() {
		check(h.t, h.ctx.Err())
		time.Sleep(time.Millisecond)
	}
}

func TestNPUAliasSharesLeasesAndOutlivesItsSource(t *testing.T) {
	for _, c := range []struct {
		route core.Route
		opts  core.AllocOptions
	}{
		{core.RouteDMABuf, core.AllocOptions{Kind: core.DeviceMemory}},
		{core.RouteDMABuf, core.AllocOptions{Kind: core.MappedMemory}},
		{core.RouteDMABuf, core.AllocOptions{Kind: core.MappedMemory, Coherent: true}},
		{core.RouteAdmitted, core.AllocOptions{Kind: core.DeviceMemory}},
		{core.RouteAdmitted, core.AllocOptions{Kind: core.MappedMemory}},
	} {
		t.Run(fmt.Sprintf("%s %s coherent=%v", c.route, c.opts.Kind, c.opts.Coherent), func(t *testing.T) {
			h := openHost(t)
			if c.route == core.RouteAdmitted {
				c.opts.SharedWith = []core.Device{h.npu}
			}
			source := must(h.gpu.Alloc(h.ctx, page, c.opts))(t)
			alias := must(source.Share(h.ctx, h.npu))(t)
			if got := alias.Info().Route; got != c.route {
				t.Errorf("the alias has route %s", got)
			}
			h.copyFromAlias(source, alias)

			check(t, h.rt.Close())
			if open, copied := h.control.Open.Load(), h.rt.Stats().CopiedBetweenDevices; open != 0 || copied != 0 {
				t.Errorf("%d objects stay open, and %d bytes were copied between devices", open, copied)
			}
		})
	}
}

func (h *host) copyFromAlias(source, alias core.Buffer) {
	t := h.t
	out := must(h.npu.Alloc(h.ctx, page, core.AllocOptions{}))(t)
	s := must(h.npu.NewStream(h.ctx, core.StreamOptions{}))(t)
	defer h.control.Hold.Store(0)
	for _, value := range []byte{0x11, 0x22} { // the second finds the first in the caches
		h.write(source, value)
		h.control.Hold.Store(1)
		check(t, s.Copy(h.ctx, out, alias))
		h.await(func() bool { return h.control.Held.Load() > 0 })
		wantError(t, source.TryWrite(h.ctx, 0, []byte{0}), core.ErrBusy)
		wantError(t, alias.TryWrite(h.ctx, 0, []byte{0}), core.ErrBusy)
		wantError(t, out.TryRead(h.ctx, 0, []byte{0}), core.ErrBusy)
		h.control.Hold.Store(0)
		h.want(out, value)
	}
	check(t, s.Fill(h.ctx, alias, 0x33))
	h.want(source, 0x33)

	check(t, source.Close())
	h.want(alias, 0x33)
	h.write(alias, 0x44)
	check(t, s.Copy(h.ctx, out, alias))
	h.want(out, 0x44)
}

func TestMissingCacheCallShowsInTheHost(t *testing.T) {
	for name, ignored := range map[string]uint64{"none": 0, "flush": libamdf.Flush, "invalidate": libamdf.Invalidate} {
		t.Run(name, func(t *testing.T) {
			h := openHost(t)
			source := must(h.gpu.Alloc(h.ctx, page, core.AllocOptions{}))(t)
			alias := must(source.Share(h.ctx, h.npu))(t)
			h.control.Ignored.Store(ignored)
			h.write(source, 1)
			out := must(h.npu.Alloc(h.ctx, page, core.AllocOptions{Kind: core.HostMemory}))(t)
			check(t, must(h.npu.NewStream(h.ctx, core.StreamOptions{}))(t).Copy(h.ctx, out, alias))
			if right := h.holds(out, 1); right != (ignored == 0) {
				t.Errorf("the bytes are right: %v", right)
			}
		})
	}
}

func TestOnlyTheNPUGetsItsMemoryBack(t *testing.T) {
	h := openHost(t)
	onGPU := must(h.gpu.Alloc(h.ctx, page, core.AllocOptions{}))(t)
	onNPU := must(h.npu.Alloc(h.ctx, page, core.AllocOptions{}))(t)
	if onGPU.Info().Recoverable || !onNPU.Info().Recoverable {
		t.Errorf("the GPU's buffer is %+v and the NPU's %+v", onGPU.Info(), onNPU.Info())
	}
	h.write(onNPU, 9)

	status := func() core.Status { return h.rt.Health()[0] }
	check(t, syscall.Kill(status().PID, syscall.SIGKILL))
	h.await(func() bool { return status().Restarts > 0 && status().State == core.StateReady })
	h.want(onNPU, 9)
	wantError(t, onGPU.Read(h.ctx, 0, []byte{0}), core.ErrMemoryLost)
}

func TestOtherABIIsAbsentInTheHost(t *testing.T) {
	plugin, control := pluginOnStandIn(t)
	control.ABI.Store(10)
	_, err := testenv.Open(t, core.Options{Plugins: map[string]core.Plugin{"amdf": plugin}}).Device(testenv.Context(t), "amdf")
	wantError(t, err, core.ErrAbsent, "ABI 10", "ABI 5")
}
