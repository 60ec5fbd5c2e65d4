package backend

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/conformance"
	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// These tests are on the stand-in as it plays Mesa's drivers.

func builtPlugin(t *testing.T, env []string) core.Plugin {
	return core.Plugin{Path: testenv.Build(t, testenv.Module+"/plugins/vulkan/cmd/gpuhost-vulkan"), Env: env}
}

func openRuntime(t *testing.T, env []string) (*core.Runtime, core.Device) {
	rt := testenv.Open(t, core.Options{Plugins: map[string]core.Plugin{"vulkan": builtPlugin(t, env)}})
	return rt, testenv.Device(t, rt, "vulkan")
}

func TestFallbacksAreWhatTheDriverLacks(t *testing.T) {
	for name, want := range map[string]string{"nvidia": "", "radv": "host pages", "anv": "read-only host pages"} {
		t.Run(name, func(t *testing.T) {
			caps, lost := newRig(t, likeDriver(t, name)).caps, ""
			for _, f := range caps.Fallbacks {
				lost += f.Lost
			}
			if lost != want || (caps.HostAlignment == 0) != (name == "radv") || (caps.MaxAllocation > 0) != (name == "radv") {
				t.Errorf("the capabilities are %+v", caps)
			}
		})
	}
}

func TestABufferAboveTheLimitIsNotOutOfMemory(t *testing.T) {
	rt, dev := openRuntime(t, likeDriver(t, "radv"))
	ctx, limit := testenv.Context(t), dev.Capabilities().MaxAllocation
	if limit != 3<<29-4096 {
		t.Fatalf("the limit is %d", limit)
	}
	_, err := dev.Alloc(ctx, limit+1, core.AllocOptions{})
	refused(t, err, core.ErrUnsupported, "holds at most")
	_, err = testenv.Device(t, rt, "cpu").Alloc(ctx, limit+1, core.AllocOptions{SharedWith: []core.Device{dev}})
	refused(t, err, core.ErrNoRoute, "takes at most")
	_, err = dev.Alloc(ctx, dev.Info().TotalMemory+1, core.AllocOptions{})
	refused(t, err, core.ErrOutOfMemory, "heap")
}

func TestReadOnlyPagesAreKeptFromADriverThatWouldFailLater(t *testing.T) {
	r := newRig(t, likeDriver(t, "anv"))
	pages := must(unix.Mmap(-1, 0, 4096, unix.PROT_READ, unix.MAP_SHARED|unix.MAP_ANONYMOUS))
	r.later(func() error { return unix.Munmap(pages) })
	_, err := r.Register(pages, driver.ImportOptions{ReadOnly: true})
	refused(t, err, driver.ErrUnsupported, "read-only")
	q := r.queue()
	x, got := r.visible(4)
	ok(t, q.Fill(x, 1))
	r.finish(q)
	r.expectAll(got, 1)
}

func TestWorkThatAResetKilledIsNotConfirmed(t *testing.T) {
	trigger := filepath.Join(t.TempDir(), "reset")
	_, dev := openRuntime(t, append(likeDriver(t, "radv"), "STANDIN_RESET="+trigger))
	ctx, got := testenv.Context(t), make([]byte, 4)
	kept, written := must(dev.Alloc(ctx, 4, core.AllocOptions{})), must(dev.Alloc(ctx, 4, core.AllocOptions{}))
	s := must(dev.NewStream(ctx, core.StreamOptions{}))
	ok(t, s.Fill(ctx, kept, 1))
	ok(t, s.Sync(ctx))

	ok(t, os.WriteFile(trigger, nil, 0o600))
	ok(t, s.Fill(ctx, written, 2))
	refused(t, s.Sync(ctx), core.ErrDeviceLost, "vkWaitSemaphores")
	refused(t, written.Read(ctx, 0, got), core.ErrTainted, "")
	if err := kept.Read(ctx, 0, got); err != nil || got[0] != 1 {
		t.Errorf("the confirmed bytes are %v, %v", got, err)
	}
}

func TestAResetThatSignalsNothingIsNoticed(t *testing.T) {
	r := newRig(t, append(likeDriver(t, "radv"), "STANDIN_LOST=silent", validateVariable+"=0"))
	x, _ := r.visible(4)
	q := r.queue()
	ok(t, q.Fill(x, 1))
	refused(t, r.await(q, r.submit(q)), driver.ErrDeviceLost, "vkWaitSemaphores")
}

func TestDMABufsGoToTheForeignQueueFamily(t *testing.T) {
	r := newRig(t, likeDriver(t, "radv"))
	q := r.queue()
	for kind, want := range map[driver.HandleKind]uint32{driver.DMABuf: vk.QueueFamilyForeignEXT, driver.OpaqueFD: vk.QueueFamilyExternal} {
		own := r.alloc(4096, driver.AllocRequest{Kind: driver.DeviceMemory, Export: kind})
		for _, x := range []driver.Range{own, r.importHandle(r.export(own))} {
			ok(t, q.Fill(x, 1))
			r.finish(q)
			if b := q.encoder.shared; len(b) != 1 || b[0].DstQueueFamilyIndex != want {
				t.Errorf("%s memory is released by %+v, want the family %#x", kind, b, want)
			}
		}
	}
}

func TestConformanceLikeRADV(t *testing.T) {
	// A short run has the cases of memory and sharing, in which the drivers differ most.
	cases := testenv.ShortOr("^(device|mapped|share|export|import|file|leaks)/|^memory/[^l]|^fault/kill$", allButSlowShaders)
	conformance.Test(t, conformance.Config{Name: "vulkan", Plugin: builtPlugin(t, likeDriver(t, "radv")), Peer: testenv.CPU(t), Match: cases})
}

// runProgram runs one of the project's programs in an empty folder, and returns its standard output.
func runProgram(t *testing.T, env []string, pkg string, args ...string) string {
	t.Helper()
	path := filepath.Dir(testenv.Build(t, testenv.Module+"/cmd/host")) + ":" + filepath.Dir(builtPlugin(t, nil).Path)
	cmd := exec.CommandContext(testenv.Context(t), testenv.Build(t, testenv.Module+"/"+pkg), args...)
	var log strings.Builder
	cmd.Dir, cmd.Stderr = t.TempDir(), &log
	cmd.Env = append(append(os.Environ(), env...), "GPUHOST_PLUGIN_PATH="+path, "PATH="+path+":"+os.Getenv("PATH"))
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", pkg, err, out, &log)
	}
	return string(out)
}

func wantMatch(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(text) {
		t.Errorf("%s is not in:\n%s", pattern, text)
	}
}

func TestDoctorLikeRADV(t *testing.T) {
	report := runProgram(t, likeDriver(t, "radv"), "cmd/host", "doctor")
	wantMatch(t, report, `vulkan:0 +host pages +copies through mapped memory .*vkAllocateMemory`)
	wantMatch(t, report, `cpu:0 +vulkan:0 +staged +ok`)
}

func TestDemoLikeRADV(t *testing.T) {
	testenv.Long(t)
	wantMatch(t, runProgram(t, likeDriver(t, "radv"), "examples/demo", "-a", "vulkan", "-b", "cpu"), `(?s)copied.*OK: all 8294400 pixels`)
}
