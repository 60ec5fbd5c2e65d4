package integration

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/kernels"
	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// pattern is endless bytes in which no word repeats. Reads are whole words.
type pattern uint64

func (p pattern) ReadAt(b []byte, offset int64) (int, error) {
	for i := 0; i < len(b); i += 8 {
		binary.LittleEndian.PutUint64(b[i:], (uint64(p)<<40+uint64(offset)+uint64(i))*0x9E3779B97F4A7C15)
	}
	return len(b), nil
}

// bufferAt reads a buffer as a file.
type bufferAt struct {
	core.Buffer
	ctx context.Context
}

func (b bufferAt) ReadAt(p []byte, offset int64) (int, error) {
	return len(p), b.Read(b.ctx, offset, p)
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(src io.ReaderAt, size int64) (uint32, error) {
	hash := crc32.New(castagnoli)
	_, err := io.CopyBuffer(hash, io.NewSectionReader(src, 0, size), make([]byte, min(size, 16<<20)))
	return hash.Sum32(), err
}

// hoard is buffers whose checksums are known. One that two devices share is in it twice.
type hoard struct {
	buffers []core.Buffer
	sums    []uint32
}

const hoardBuffers = 32

// newHoard spreads a total over each device alone and over both together.
func newHoard(t *testing.T, total int64, a, b core.Device) *hoard {
	t.Helper()
	ctx, size := testenv.Context(t), total/hoardBuffers
	h := &hoard{sums: make([]uint32, hoardBuffers)}
	var aliases []core.Buffer
	const sharedEvery = 4
	for i := range hoardBuffers {
		if i%sharedEvery > 0 {
			h.buffers = append(h.buffers, must([]core.Device{a, b, a}[i%sharedEvery-1].Alloc(ctx, size, core.AllocOptions{})).in(t))
			continue
		}
		h.buffers = append(h.buffers, must(a.Alloc(ctx, size, core.AllocOptions{SharedWith: []core.Device{b}})).in(t))
		aliases = append(aliases, must(h.buffers[i].Share(ctx, b)).in(t))
	}
	check(t, h.each(func(i int, b core.Buffer) (err error) {
		h.sums[i], err = checksum(pattern(i), size)
		return errors.Join(err, b.WriteFrom(ctx, pattern(i)))
	}))
	for i, alias := range aliases {
		h.buffers, h.sums = append(h.buffers, alias), append(h.sums, h.sums[i*sharedEvery])
	}
	return h
}

func (h *hoard) each(do func(int, core.Buffer) error) error {
	var group errgroup.Group
	group.SetLimit(runtime.NumCPU())
	for i, b := range h.buffers {
		group.Go(func() error { return do(i, b) })
	}
	return group.Wait()
}

func (h *hoard) verify(ctx context.Context) error {
	return h.each(func(i int, b core.Buffer) error {
		sum, err := checksum(bufferAt{b, ctx}, b.Size())
		if err == nil && sum != h.sums[i] {
			err = fmt.Errorf("buffer %d on %s (%+v) has the checksum %08x, not %08x", i, b.Device().ID(), b.Info(), sum, h.sums[i])
		}
		return err
	})
}

// probe is an idle stream and a kernel that counts, both made before any fault.
type probe struct {
	rt      *core.Runtime
	dev     core.Device
	spare   bool
	stream  core.Stream
	kernel  *core.Kernel
	counter core.Buffer
	count   uint32
}

func newProbe(t *testing.T, rt *core.Runtime, dev core.Device, spare bool) *probe {
	t.Helper()
	ctx := testenv.Context(t)
	p := &probe{
		rt: rt, dev: dev, spare: spare, stream: must(dev.NewStream(ctx, core.StreamOptions{})).in(t),
		kernel: must(kernels.Load(ctx, dev, kernels.Affine)).in(t), counter: must(dev.Alloc(ctx, 4, core.AllocOptions{})).in(t),
	}
	p.runKernel(t)
	return p
}

func (p *probe) runKernel(t *testing.T) {
	t.Helper()
	ctx, one := testenv.Context(t), core.Uint32(1)
	check(t, p.stream.Launch(ctx, p.kernel, kernels.Over(1), core.InOut(p.counter), one, one, one))
	check(t, p.stream.Sync(ctx))
	p.count++
}

// recoverFrom causes a fault, and logs how long it takes from there until a kernel
// has run again. The fault is first reported by Watch, and later by the work that it fails.
func (p *probe) recoverFrom(t *testing.T, name string, fault func(pid int) (failed core.Stream)) {
	t.Helper()
	ctx, cancel := context.WithCancel(testenv.Context(t))
	defer cancel()
	backend := backendOf(p.dev)
	check(t, until(ctx, "the spare is warm", func() bool { return !p.spare || health(p.rt, backend).SparePID != 0 }))
	before, changes := health(p.rt, backend), p.rt.Watch(ctx)

	start := time.Now()
	failed := fault(before.PID)
	for s := range changes {
		if s.Backend == backend && s.State == core.StateRestarting {
			break
		}
	}
	reported := time.Now()
	p.runKernel(t)
	took := time.Since(start)
	if failed != nil {
		wantError(t, failed.Sync(ctx), core.ErrDeviceLost, "ILLEGAL_ADDRESS")
	}
	check(t, until(ctx, "the old process is reaped", func() bool { return health(p.rt, backend).LastReap > 0 }))
	after := health(p.rt, backend)
	t.Logf("%s of %s: reported after %s, and the next kernel finished after %s; LastReap %s, LastRecovery %s, %d addresses changed",
		name, backend, millis(reported.Sub(start)), millis(took), millis(after.LastReap), millis(after.LastRecovery), after.AddressChanges-before.AddressChanges)

	if after.Restarts != before.Restarts+1 || after.PID == before.PID || (p.spare && after.PID != before.SparePID) {
		t.Errorf("the status went from %+v to %+v", before, after)
	}
	wantContent(t, p.counter, binary.LittleEndian.AppendUint32(nil, p.count))
}

func millis(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }

// survival is a run of faults under a hoard.
type survival struct {
	rt      *core.Runtime
	ids     []string // the first is of CUDA
	spare   bool
	total   int64
	repeats int
	partner partner
}

func (v survival) run(t *testing.T) {
	ctx := testenv.Context(t)
	gpu, other := testenv.Device(t, v.rt, v.ids[0]), testenv.Device(t, v.rt, v.ids[1])
	wild, out := must(kernels.Load(ctx, gpu, kernels.Wild)).in(t), must(gpu.Alloc(ctx, 4, core.AllocOptions{})).in(t)
	probes := []*probe{newProbe(t, v.rt, gpu, v.spare), newProbe(t, v.rt, other, v.spare)}
	h := newHoard(t, v.total, gpu, other)

	repeat := func(p *probe, name string, fault func(int) core.Stream) {
		for range v.repeats {
			p.recoverFrom(t, name, fault)
		}
		start := time.Now()
		check(t, h.verify(ctx))
		t.Logf("all %d MiB have their checksums (checked in %s)", v.total>>20, millis(time.Since(start)))
	}
	repeat(probes[0], "illegal address", func(int) core.Stream {
		s := must(gpu.NewStream(ctx, core.StreamOptions{})).in(t)
		check(t, s.Launch(ctx, wild, kernels.Single(), core.Out(out), core.Uint64(kernels.BadAddress)))
		return s
	})
	wantError(t, out.Sync(ctx), core.ErrTainted)
	for _, p := range probes {
		repeat(p, "SIGKILL", func(pid int) core.Stream {
			signalChild(t, pid, syscall.SIGKILL)
			return nil
		})
	}
	for range v.repeats {
		t.Logf("a bare CUDA start in C, to its first finished kernel: %s", millis(v.partner.bareStart(t)))
		if strings.HasPrefix(v.ids[1], "vulkan") {
			t.Logf("a bare Vulkan start in C, to an open device: %s", millis(v.partner.time(t, "start", "vulkan")))
		}
		if v.partner.env == nil && !v.spare {
			t.Logf("the driver tells plain C of an illegal address after %s if it waits, and %s if it polls",
				millis(v.partner.bareReport(t, "sync")), millis(v.partner.bareReport(t, "query")))
		}
	}
}

func TestDataSurvivesFaultsOnTheStandIn(t *testing.T) {
	t.Parallel()
	withAndWithoutSpare(t, func(t *testing.T, spare bool) {
		env := standin.CUDA(t)
		plugins := map[string]core.Plugin{"cuda": built(t, "cuda", env...), "cpu": testenv.CPU(t)}
		rt := testenv.Open(t, core.Options{Plugins: withSpares(plugins, spare)})
		survival{rt: rt, ids: []string{"cuda", "cpu"}, spare: spare, total: 32 << 20, repeats: 2, partner: buildPartner(t, env)}.run(t)
	})
}

func TestGPUDataSurvivesFaults(t *testing.T) {
	withAndWithoutSpare(t, func(t *testing.T, spare bool) {
		rt := testenv.Open(t, core.Options{Plugins: withSpares(gpuPlugins(t), spare)})
		ids := nvidia(t, rt)
		t.Logf("on %+v", health(rt, "cuda").Devices[0])
		survival{rt: rt, ids: ids, spare: spare, total: 8 << 30, repeats: 3, partner: buildPartner(t, nil)}.run(t)
	})
}

// The chaos harness moves little at a time. This is staging with several lanes
// and many pieces, cut off at a different one each time.
func TestLargeWriteSurvivesAKill(t *testing.T) {
	t.Parallel()
	const size, piece = 24 << 20, 2 << 20
	ctx, rt := testenv.Context(t), testenv.Open(t, core.Options{})
	b := must(testenv.Device(t, rt, "cpu").Alloc(ctx, size, core.AllocOptions{})).in(t)
	for i, at := range []int64{0, 5 * piece, size - piece} {
		victim := must(child(health(rt, "cpu").PID)).in(t)
		check(t, b.WriteFrom(ctx, tripwire{pattern(i), at, func() { _ = victim.Kill() }})) // The second time it is gone.
		check(t, victim.Release())
		check(t, until(ctx, "the plugin is replaced", func() bool { return health(rt, "cpu").Restarts == i+1 }))
		want := make([]byte, size)
		must(pattern(i).ReadAt(want, 0)).in(t)
		wantContent(t, b, want)
	}
}

// tripwire calls a function whenever an offset is read.
type tripwire struct {
	io.ReaderAt
	at   int64
	trip func()
}

func (w tripwire) ReadAt(p []byte, offset int64) (int, error) {
	if offset <= w.at && w.at < offset+int64(len(p)) {
		w.trip()
	}
	return w.ReaderAt.ReadAt(p, offset)
}
