package integration

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/kernels"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

const imageJob = `
devices: {v: %s}
buffers:
  x: {file: x.npy}
  y: {like: x}
  ramp: {file: ramp.npy}
  probed: {dtype: float32, shape: [3]}
kernels:
  turn: {vulkan: turn.spv}
  probe: {vulkan: probe.spv}
steps:
  - {device: v, launch: turn, grid: [%[2]d, 16], args: [{out: y, image: rgba8, binding: 1}, {in: x, image: rgba8}]}
  - {device: v, copy: {from: y, to: x}}
  - {device: v, launch: turn, grid: [%[2]d, 16], args: [{in: x, image: rgba8}, {out: y, image: rgba8}]}
  - device: v
    launch: probe
    grid: [1]
    args: [{in: ramp, image: r8, filter: linear, edge: repeat}, {out: probed}, {in: ramp, image: r8}, {in: ramp, image: r8},
           {sampler: {edge: zero}}, {float32: 1}, {float32: 0.5}]
outputs: {y: y.npy, probed: probed.npy}
`

const npyHeader = 128

func bytesAsNPY(shape string, data []byte) []byte {
	return append(fmt.Appendf(nil, "\x93NUMPY\x01\x00\x76\x00%-117s\n", "{'descr': '|u1', 'fortran_order': False, 'shape': ("+shape+"), }"), data...)
}

// runImageJob runs the job, changed by pairs of old and new text, on a picture of 16 rows.
func runImageJob(t *testing.T, id string, width int, edits ...string) (dir string, pixels, output []byte, err error) {
	t.Helper()
	dir, pixels = t.TempDir(), make([]byte, 16*width*4)
	must(rand.NewChaCha8([32]byte{}).Read(pixels)).in(t)
	turn, _ := kernels.InFormat(driver.FormatSPIRV, kernels.Turn)
	probe, _ := kernels.InFormat(driver.FormatSPIRV, kernels.Probe)
	for name, content := range map[string][]byte{
		"job.yaml": []byte(strings.NewReplacer(edits...).Replace(fmt.Sprintf(imageJob, id, width))), "turn.spv": turn.Code, "probe.spv": probe.Code,
		"x.npy": bytesAsNPY(fmt.Sprintf("16, %d, 4", width), pixels), "ramp.npy": bytesAsNPY("1, 4", []byte{40, 80, 160, 240}),
	} {
		check(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	check(t, os.Symlink(built(t, "vulkan").Path, filepath.Join(dir, "gpuhost-vulkan")))
	host := testenv.Build(t, testenv.Module+"/cmd/host")
	output, err = exec.CommandContext(testenv.Context(t), host, "run", "--json", "--plugin-path", dir, filepath.Join(dir, "job.yaml")).CombinedOutput()
	return dir, pixels, output, err
}

func checkImageJobs(t *testing.T, dev core.Device) {
	t.Helper()
	for _, width := range []int{37, 256} {
		dir, pixels, output, err := runImageJob(t, dev.ID(), width)
		repitched := 0
		if must(dev.ImageLayout(t.Context(), core.ImageShape{Format: core.RGBA8, Width: uint32(width), Height: 16})).in(t).Size > int64(len(pixels)) {
			repitched = 2 * len(pixels)
		}
		var report struct{ Buffers []struct{ Repitched int } }
		if err != nil || json.Unmarshal(output, &report) != nil || report.Buffers[0].Repitched != repitched {
			t.Fatalf("%d pixels wide: %v; want %d bytes of x repitched in\n%s", width, err, repitched, output)
		}
		var want []byte // Two half turns leave only the channels moved.
		for i := 0; i < len(pixels); i += 4 {
			want = append(want, pixels[i+2], pixels[i+3], pixels[i], pixels[i+1])
		}
		if got := must(os.ReadFile(filepath.Join(dir, "y.npy"))).in(t); !bytes.Equal(got[npyHeader:], want) {
			t.Errorf("%d pixels wide: got % x..., want % x...", width, got[npyHeader:][:16], want[:16])
		}
		var probed [3]float32
		must(binary.Decode(must(os.ReadFile(filepath.Join(dir, "probed.npy"))).in(t)[npyHeader:], binary.LittleEndian, &probed)).in(t)
		if math.Abs(float64(probed[0])*255-140) > 2 || probed[1] != 0 || probed[2] != 0 {
			t.Errorf("the samplers gave %v, want the mean of both ends and two zeros", probed)
		}
	}
}

func TestJobsBindImages(t *testing.T) {
	t.Parallel()
	rt := testenv.Open(t, core.Options{Plugins: map[string]core.Plugin{"vulkan": built(t, "vulkan")}})
	id := lavapipe(t, rt)
	checkImageJobs(t, testenv.Device(t, rt, id))
	for words, edit := range map[string][]string{
		`line 18: steps[3].args[0].edge: expected clamp, repeat, mirror or zero, found "wrap"`: {"repeat", "wrap"},
		`unknown format "rgb8"`:                            {"rgba8", "rgb8"},
		"uint8 of the shape [16 37 4] is no image of r16f": {"rgba8", "r16f"},
		"an image of r32f, but the kernel declares rgba8":  {"rgba8", "r32f"},
		"is a buffer, but the kernel takes an image":       {", image: rgba8", ""},
	} {
		if _, _, output, err := runImageJob(t, id, 37, edit...); err == nil || !strings.Contains(string(output), words) {
			t.Errorf("with %q the job gave %v and %s; want %q", edit, err, output, words)
		}
	}
}

func TestGPUJobsBindImages(t *testing.T) {
	rt := testenv.Open(t, core.Options{Plugins: gpuPlugins(t)})
	checkImageJobs(t, testenv.Device(t, rt, nvidia(t, rt)[1]))
}
