package backend

import (
	"bytes"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/gpuhost/gpuhost/internal/testing/kernels"
	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// needTools is the name in GPUHOST_REQUIRE for lavapipe, the headers, the validation layer and glslang.
const needTools = "vulkan-tools"

func TestMain(m *testing.M) { testenv.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, err, class error, words string) {
	t.Helper()
	if !errors.Is(err, class) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %q with %q", err, class, words)
	}
}

var hasLayer = sync.OnceValue(func() bool { return len(standin.VulkanManifests("explicit_layer.d/*khronos_validation*.json")) > 0 })

// installed is the environment for the machine's first device, under the validation layer if there is one.
func installed(testing.TB) []string {
	if hasLayer() {
		return []string{validateVariable + "=1"}
	}
	return nil
}

func runIn(t testing.TB, dir, program string, args ...string) {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

// standIn returns the environment that selects the stand-in driver, under the validation layer.
func standIn(t testing.TB) []string {
	if !hasLayer() {
		testenv.Skip(t, needTools, "only the validation layer checks what the stand-in driver is given")
	}
	return append(installed(t), standin.Vulkan(t)...)
}

// likeDriver is standIn for one of Mesa's drivers: "radv" or "anv".
func likeDriver(t testing.TB, name string) []string {
	return append(standIn(t), "STANDIN_DRIVER="+name)
}

var drivers = []struct {
	name string
	env  func(testing.TB) []string
}{{"installed", installed}, {"stand-in", standIn}}

// rig is an open device in this process. What it makes is closed when the test ends.
type rig struct {
	*device
	t     testing.TB
	caps  driver.Capabilities
	point uint64
}

func onEachDriver(t *testing.T, test func(*testing.T, *rig)) {
	for _, d := range drivers {
		t.Run(d.name, func(t *testing.T) { test(t, newRig(t, d.env(t))) })
	}
}

func newBackend(t testing.TB, env []string) *Backend {
	testenv.Setenv(t, env)
	return New(hclog.NewNullLogger())
}

// openRig leaves it to the caller to close the device and the backend.
func openRig(t testing.TB, env []string) (*rig, *Backend) {
	b := newBackend(t, env)
	_, err := b.Devices()
	if errors.Is(err, driver.ErrAbsent) {
		ok(t, b.Close())
		testenv.Skip(t, "vulkan", "%v", err)
	}
	ok(t, err)
	d := must(b.Open(0))
	return &rig{device: d.(*device), t: t, caps: d.Capabilities()}, b
}

func newRig(t testing.TB, env []string) *rig {
	r, b := openRig(t, env)
	r.later(b.Close)
	r.later(r.Close)
	return r
}

func (r *rig) later(release func() error) {
	r.t.Cleanup(func() {
		if err := release(); err != nil {
			r.t.Error(err)
		}
	})
}

// alloc returns size bytes of a new allocation.
func (r *rig) alloc(size int64, req driver.AllocRequest) driver.Range {
	req.Size = int64(roundUp(uint64(size), uint64(r.caps.Granularity)))
	m := must(r.Alloc(req))
	r.later(m.Free)
	return driver.Range{Memory: m, Size: size}
}

func (r *rig) visible(size int64) (driver.Range, []byte) {
	x := r.alloc(size, driver.AllocRequest{Kind: driver.MappedMemory, Coherent: true, Export: driver.OpaqueFD})
	view := x.Memory.Info().Bytes[:size]
	clear(view)
	return x, view
}

func (r *rig) export(x driver.Range) driver.Handle {
	h := must(x.Memory.(driver.Exporter).Export())
	r.later(h.File.Close)
	return h
}

func (r *rig) queue() *queue {
	q := must(r.NewQueue())
	r.later(q.Close)
	return q.(*queue)
}

func (r *rig) load(image []byte) driver.Kernel {
	return must(r.kernel(image, driver.KernelRequest{Entry: "main"}))
}

func (r *rig) kernel(image []byte, req driver.KernelRequest) (driver.Kernel, error) {
	m, err := r.LoadModule(image)
	if err != nil {
		return nil, err
	}
	r.later(m.Close)
	k, err := m.Kernel(req)
	if err == nil {
		r.later(k.Close)
	}
	return k, err
}

// affine returns a launch that sets each word w of x to a*w + b.
func (r *rig) affine(x driver.Range) func(a, b uint64) []driver.Launch {
	src, _ := kernels.InFormat(driver.FormatSPIRV, kernels.Affine)
	k := r.load(src.Code)
	return func(a, b uint64) []driver.Launch {
		return []driver.Launch{{Kernel: k, Grid: blocks(x.Size/4/kernels.Threads + 1), Args: []driver.Arg{
			{Type: driver.ArgBuffer, Access: driver.ReadWrite, Range: x},
			{Type: driver.ArgUint32, Bits: a}, {Type: driver.ArgUint32, Bits: b}, {Type: driver.ArgUint32, Bits: uint64(x.Size / 4)},
		}}}
	}
}

func blocks(n int64) driver.Grid { return driver.Grid{Blocks: driver.Dim{X: uint32(n), Y: 1, Z: 1}} }

func (r *rig) submit(q *queue) uint64 {
	r.point++
	ok(r.t, q.Submit(r.point))
	return r.point
}

// await returns the error that ended the wait.
func (r *rig) await(q *queue, point uint64) error {
	for ctx := testenv.Context(r.t); ctx.Err() == nil; runtime.Gosched() {
		if done, err := q.Completed(); err != nil || done >= point {
			return err
		}
	}
	return fmt.Errorf("point %d never completed", point)
}

func (r *rig) finish(q *queue) { ok(r.t, r.await(q, r.submit(q))) }

func (r *rig) expectAll(got []byte, unit ...byte) {
	r.t.Helper()
	if !bytes.Equal(got, bytes.Repeat(unit, len(got)/len(unit))) {
		r.t.Errorf("got % x ..., want % x throughout", got[:min(len(got), 16)], unit)
	}
}

func part(x driver.Range, offset, size int64) driver.Range {
	return driver.Range{Memory: x.Memory, Offset: x.Offset + offset, Size: size}
}
