package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image/png"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is the example's parts in the test's process, for one device to filter on.
type rig struct {
	*filter
	t        *testing.T
	ctx      context.Context
	folders  []string
	renderer string
}

func buildRenderer(t *testing.T) string {
	if path, err := exec.LookPath(filepath.Join(os.Getenv("GPUHOST_TEST_BIN"), "renderer")); err == nil && filepath.IsAbs(path) {
		return path
	}
	standin.NeedVulkanHeaders(t)
	path := filepath.Join(t.TempDir(), "renderer")
	if output, err := exec.CommandContext(t.Context(), "cc", "-o", path, "renderer/main.c", "renderer/device.c", "renderer/scene.c", "-lvulkan").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return path
}

func newRig(t *testing.T, backend string) *rig {
	r := &rig{t: t, ctx: testenv.Context(t), renderer: buildRenderer(t)}
	for _, name := range []string{"vulkan", backend} {
		r.folders = append(r.folders, filepath.Dir(testenv.Build(t, testenv.Module+"/plugins/"+name+"/cmd/gpuhost-"+name)))
	}
	rt := testenv.Open(t, core.Options{PluginPath: r.folders})
	vulkan, dev := testenv.Device(t, rt, "vulkan"), testenv.Device(t, rt, backend)
	shared, err := newRing(r.ctx, rt, vulkan, dev, core.ImageShape{Format: core.RGBA8, Width: 150, Height: 70})
	if errors.Is(err, core.ErrUnsupported) && vulkan.Info().UUID != dev.Info().UUID {
		testenv.Skip(t, "lavapipe", "%v", err) // A GPU need not have images in host pages.
	}
	ok(t, err)
	r.filter, err = newFilter(r.ctx, dev, shared)
	ok(t, err)
	return r
}

func onEach(t *testing.T, test func(*testing.T, *rig), backends ...string) {
	for _, backend := range backends {
		t.Run(backend, func(t *testing.T) { test(t, newRig(t, backend)) })
	}
}

// start starts the renderer, under the validation layer where that is installed. finish wants it to end well and in silence.
func (r *rig) start(last uint32, direct bool) (cmd *exec.Cmd, finish func()) {
	var output bytes.Buffer
	cmd = exec.CommandContext(r.ctx, r.renderer)
	cmd.Stdout, cmd.Stderr = &output, &output
	if len(standin.VulkanManifests("explicit_layer.d/*khronos_validation*.json")) > 0 {
		cmd.Env = append(os.Environ(), "VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation")
	}
	ok(r.t, r.startRenderer(cmd, last, direct && r.canDraw()))
	r.t.Cleanup(func() { _ = cmd.Wait() }) // The context has ended it, unless it has been waited for.
	return cmd, func() {
		if err := cmd.Wait(); err != nil || strings.Contains(output.String(), "Validation") {
			r.t.Fatalf("the renderer: %v\n%s", err, &output)
		}
	}
}

func (r *rig) enqueueAll(first, last uint32) {
	for n := first; n <= last; n++ {
		ok(r.t, r.enqueue(r.ctx, n, ""))
	}
}

// stays waits for a semaphore to reach a value, and wants it to go no further. A slow machine can only hide a fault.
func (r *rig) stays(s *core.Semaphore, want uint64) {
	r.t.Helper()
	ok(r.t, s.Wait(r.ctx, want))
	time.Sleep(100 * time.Millisecond)
	if got, err := s.Value(); got != want || err != nil {
		r.t.Fatalf("%v is at %d with %v; want it held at %d", s, got, err, want)
	}
}

// program returns the whole example as a process of its own.
func (r *rig) program(args ...string) *exec.Cmd {
	args = append([]string{"-filter", r.stream.Device().ID(), "-renderer", r.renderer}, args...)
	cmd := exec.CommandContext(r.ctx, testenv.Build(r.t, testenv.Module+"/examples/frames"), args...)
	cmd.Dir, cmd.Env = r.t.TempDir(), append(os.Environ(), "GPUHOST_PLUGIN_PATH="+strings.Join(r.folders, ":"))
	return cmd
}

// checkPictures holds the filtered picture against the frame beside it.
func checkPictures(t *testing.T, folder, number string) {
	channel := func(name string) func(x, y, c int) int {
		data, err := os.ReadFile(filepath.Join(folder, name+"-"+number+".png"))
		ok(t, err)
		picture, err := png.Decode(bytes.NewReader(data))
		ok(t, err)
		return func(x, y, c int) int {
			r, g, b, _ := picture.At(min(x, 59), min(y, 39)).RGBA()
			return int([]uint32{r, g, b}[c] >> 8)
		}
	}
	frame, edges, lit := channel("frame"), channel("edges"), 0
	for i := range 60 * 40 * 3 {
		x, y, c := i/3%60, i/3/60, i%3
		dx, dy := frame(x+1, y, c)-frame(x, y, c), frame(x, y+1, c)-frame(x, y, c)
		want := min(frame(x, y, c)/4+4*(max(dx, -dx)+max(dy, -dy)), 255)
		if edges(x, y, c) != want {
			t.Fatalf("channel %d of the pixel %d,%d is %d, not %d", c, x, y, edges(x, y, c), want)
		}
		lit += want / 255
	}
	if lit < 50 {
		t.Errorf("only %d values are on an edge, so no triangle was drawn", lit)
	}
}

func TestManyFramesPassWhole(t *testing.T) {
	frames := testenv.ShortOr(1000, 10_000)
	onEach(t, func(t *testing.T, r *rig) {
		cmd := r.program("-n", fmt.Sprint(frames), "-size", "60x40", "-save", fmt.Sprint(frames/2))
		output, err := cmd.CombinedOutput()
		t.Logf("%s", output)
		if err != nil || !strings.Contains(string(output), fmt.Sprintf("OK: %d frames", frames)) || !strings.Contains(string(output), " 0 bytes were copied") {
			t.Fatal("the program did not end well: ", err)
		}
		checkPictures(t, filepath.Join(cmd.Dir, "out"), fmt.Sprintf("%05d", frames))
	}, "cpu", "cuda")
}

func TestTheFilterForCUDAOnTheStandIn(t *testing.T) {
	testenv.Setenv(t, standin.CUDA(t))
	cmd := newRig(t, "cuda").program("-n", "20", "-size", "60x40", "-save", "20")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	checkPictures(t, filepath.Join(cmd.Dir, "out"), "00020")
}

func TestAWithheldSignalHoldsTheOtherSideBack(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		_, finish := r.start(5, true)
		r.stays(r.ready, 3) // No image has been given back.
		r.enqueueAll(1, 300)
		finish()
		r.stays(r.free, 5)
		_, finish = r.start(300, false) // It carries on, and copies its frames as it must on some drivers.
		ok(t, r.verify(r.ctx, 300))
		finish()
	}, "cpu", "vulkan", "cuda")
}

func TestAFrameThatWasNotWaitedForIsFound(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		_, finish := r.start(3, true)
		finish()
		ok(t, r.ready.Wait(r.ctx, 3))
		ok(t, r.ready.Signal(4))
		r.enqueueAll(1, 4)
		if err := r.verify(r.ctx, 4); err == nil || !strings.Contains(err.Error(), "frame 4 is torn or stale") {
			t.Errorf("got %v", err)
		}
	}, "cpu", "vulkan", "cuda")
}

func TestTheRenderersDeathEndsTheFiltersWait(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		cmd, _ := r.start(100, true)
		ok(t, r.ready.Wait(r.ctx, 3))
		ok(t, r.stream.WaitSemaphore(r.ctx, r.ready, 4))
		ok(t, cmd.Process.Kill())
		if err := r.stream.Sync(r.ctx); !errors.Is(err, core.ErrSemaphoreFailed) || !strings.Contains(err.Error(), "has ended") {
			t.Errorf("got %v", err)
		}
	}, "cpu", "cuda")
}

func TestTheFiltersDeathEndsTheRenderersWait(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		cmd := r.program("-n", "1000000000", "-size", "60x40", "-save", "10")
		stderr, err := cmd.StderrPipe() // The renderer inherits it.
		ok(t, err)
		ok(t, cmd.Start())
		defer context.AfterFunc(r.ctx, func() { _ = stderr.Close() })()
		for r.ctx.Err() == nil {
			if _, err := os.Stat(filepath.Join(cmd.Dir, "out", "edges-00020.png")); err == nil {
				break
			}
			time.Sleep(time.Millisecond)
		}
		ok(t, cmd.Process.Kill())
		said, err := io.ReadAll(stderr)
		_ = cmd.Wait() // It was killed.
		if err != nil || !strings.Contains(string(said), "renderer: waiting to draw frame") {
			t.Errorf("got %v after %q", err, said)
		}
	}, "cpu", "cuda")
}
