package backend

import (
	"encoding/binary"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/kernels"
	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// pair is the vulkan and hip plugins on stand-ins that play one GPU: the PCI
// addresses are equal and the UUIDs are not.
type pair struct {
	t           *testing.T
	rt          *core.Runtime
	vulkan, hip core.Device
}

func openPair(t *testing.T, hipVersion string) *pair {
	plugins := map[string]core.Plugin{}
	for name, env := range map[string][]string{"vulkan": standIn(t), "hip": standin.HIP(t, hipVersion)} {
		plugins[name] = core.Plugin{Path: testenv.Build(t, fmt.Sprintf("%s/plugins/%s/cmd/gpuhost-%[2]s", testenv.Module, name)), Env: env}
	}
	rt := testenv.Open(t, core.Options{Plugins: plugins})
	p := &pair{t, rt, testenv.Device(t, rt, "vulkan:0"), testenv.Device(t, rt, "hip:0")}
	if a, b := p.vulkan.Info(), p.hip.Info(); a.UUID == b.UUID || a.PCI != b.PCI {
		t.Fatalf("the stand-ins must agree in their PCI address alone: %+v and %+v", a, b)
	}
	return p
}

// affine has a kernel on x's device set each word w to a*w + b.
func (p *pair) affine(x core.Buffer, a, b uint32) {
	ctx, n := testenv.Context(p.t), x.Size()/4
	k, s := must(kernels.Load(ctx, x.Device(), kernels.Affine)), must(x.Device().NewStream(ctx, core.StreamOptions{}))
	ok(p.t, s.Launch(ctx, k, kernels.Over(int(n)), core.InOut(x), core.Uint32(a), core.Uint32(b), core.Uint32(uint32(n))))
}

func (p *pair) expect(x core.Buffer, want []uint32) {
	p.t.Helper()
	got := make([]byte, x.Size())
	ok(p.t, x.Read(testenv.Context(p.t), 0, got))
	if !slices.Equal(got, must(binary.Append(nil, binary.LittleEndian, want))) {
		p.t.Fatalf("%s reads % x ... % x, want %#x ... %#x", x.Device().ID(), got[:4], got[len(got)-4:], want[0], want[len(want)-1])
	}
}

// crash kills a plugin and waits for its successor.
func (p *pair) crash(backend string) {
	status := func() core.Status {
		all := p.rt.Health()
		return all[slices.IndexFunc(all, func(s core.Status) bool { return s.Backend == backend })]
	}
	ok(p.t, syscall.Kill(status().PID, syscall.SIGKILL))
	for ctx := testenv.Context(p.t); status().Restarts == 0 || status().State != core.StateReady; time.Sleep(time.Millisecond) {
		ok(p.t, ctx.Err())
	}
}

// takeTurns has both devices work on one allocation, the second on its latter half only.
func (p *pair) takeTurns(source core.Buffer, other core.Device) {
	t, words := p.t, int(source.Size()/4)
	alias := must(must(source.View(source.Size()/2, source.Size()/2)).Share(testenv.Context(t), other))
	if a, b := source.Info(), alias.Info(); a.Kind != core.DeviceMemory || (a.Route != core.RouteDMABuf && b.Route != core.RouteDMABuf) {
		t.Fatalf("the buffers are %+v and %+v, want device memory that is shared over dma-buf", a, b)
	}
	p.affine(source, 0, 5)
	p.affine(alias, 3, 1)
	p.affine(source, 2, 0)
	want := slices.Concat(slices.Repeat([]uint32{10}, words/2), slices.Repeat([]uint32{32}, words/2))
	p.expect(source, want)
	p.expect(alias, want[words/2:])
	for _, backend := range []string{"hip", "vulkan"} {
		p.crash(backend)
		p.expect(source, want)
		p.expect(alias, want[words/2:])
	}
	if n := p.rt.Stats().CopiedBetweenDevices; n != 0 {
		t.Errorf("%d bytes were copied between devices", n)
	}
}

const pairSize = 64 << 10

func TestHIPImportsADMABufOfVulkan(t *testing.T) {
	for _, version := range []string{"5.2", "6.3", "7.1"} {
		t.Run(version, func(t *testing.T) {
			p := openPair(t, version)
			p.takeTurns(must(p.vulkan.Alloc(testenv.Context(t), pairSize, core.AllocOptions{SharedWith: []core.Device{p.hip}})), p.hip)
		})
	}
}

func TestVulkanImportsADMABufOfHIP(t *testing.T) {
	p := openPair(t, "6.3")
	p.takeTurns(must(p.hip.Alloc(testenv.Context(t), pairSize, core.AllocOptions{})), p.vulkan)
}

func TestAnotherHIPDeviceIsNotPaired(t *testing.T) {
	p, ctx := openPair(t, "6.3"), testenv.Context(t)
	other := testenv.Device(t, p.rt, "hip:1")
	_, err := must(p.vulkan.Alloc(ctx, pairSize, core.AllocOptions{Export: core.DMABuf})).Share(ctx, other)
	refused(t, err, core.ErrNoRoute, "but hip:1 has")
	_, err = must(other.Alloc(ctx, pairSize, core.AllocOptions{})).Share(ctx, p.vulkan)
	refused(t, err, core.ErrNoRoute, "but vulkan:0 has")
}
