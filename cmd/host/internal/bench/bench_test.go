package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// baselineImage is the baseline as a user's cc builds it, but with warnings as errors.
var baselineImage = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "gpuhost-baseline-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	path, err := buildBaseline(context.Background(), dir, "-Wall", "-Werror")
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
})

func writeExecutable(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), baselineName)
	if err := os.WriteFile(path, content, 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

func realBaseline(t *testing.T) string {
	t.Helper()
	image, err := baselineImage()
	if err != nil {
		t.Fatal(err)
	}
	return writeExecutable(t, image)
}

// scriptedBaseline runs lines of shell, in which $2 is the row, and then the real baseline.
func scriptedBaseline(t *testing.T, lines string) string {
	t.Helper()
	return writeExecutable(t, fmt.Appendf(nil, "#!/bin/sh\n%s\nexec %q \"$@\"\n", lines, realBaseline(t)))
}

func optionsWith(t *testing.T, backends ...string) core.Options {
	t.Helper()
	plugins := map[string]core.Plugin{"cpu": testenv.CPU(t)}
	for _, name := range backends {
		plugins[name] = core.Plugin{Path: testenv.Build(t, testenv.Module+"/plugins/"+name+"/cmd/gpuhost-"+name)}
	}
	return core.Options{Plugins: plugins}
}

func openWith(t *testing.T, backends ...string) *core.Runtime {
	t.Helper()
	return testenv.Open(t, optionsWith(t, backends...))
}

func runQuick(t *testing.T, rt *core.Runtime, cfg Config) *Report {
	t.Helper()
	cfg.Quick = true
	report, err := Run(testenv.Context(t), rt, cfg)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// expect checks that exactly these rows were measured, and that their figures are sane.
func expect(t *testing.T, report *Report, measured ...string) {
	t.Helper()
	var names []string
	for _, r := range report.Results {
		names = append(names, r.Name)
		rate := strings.HasSuffix(r.Unit, "/s")
		if !(r.Value > 0 && r.Baseline > 0 && r.Samples > 0) || r.Ratio != r.Value/r.Baseline ||
			(rate && r.P99 > r.Value) || (!rate && r.P99 < r.Value) || r.Target != nil {
			t.Errorf("%+v", r)
		}
	}
	if !slices.Equal(names, measured) {
		t.Errorf("measured %v\nwant %v\nskipped %v\nfailed %v", names, measured, report.Skipped, report.Failed)
	}
}

func expectReason(t *testing.T, missing []Missing, name, reason string) {
	t.Helper()
	if !slices.ContainsFunc(missing, func(m Missing) bool { return m.Name == name && strings.Contains(m.Reason, reason) }) {
		t.Errorf("%s with %q is not among %q", name, reason, missing)
	}
}

func expectWay(t *testing.T, report *Report, name string, ways ...string) {
	t.Helper()
	if !slices.ContainsFunc(report.Results, func(r Result) bool { return r.Name == name && slices.Contains(ways, r.BaselineWay) }) {
		t.Errorf("the baseline of %s took none of the ways %q", name, ways)
	}
}

var handoffs = []string{"handoff", "handoff-transfer", "frame"}

// allBut also leaves out the rows of operations, which need CUDA's libraries.
func allBut(names ...string) []string {
	return slices.DeleteFunc(Names()[:len(rows)-len(operationRows)], func(name string) bool { return slices.Contains(names, name) })
}

func TestCPU(t *testing.T) {
	temp := t.TempDir()
	rt := openWith(t)
	testenv.Device(t, rt, "cpu")
	t.Setenv("TMPDIR", temp)
	report := runQuick(t, rt, Config{Device: "cpu", Rows: allBut(handoffs...), Options: optionsWith(t)})
	expect(t, report, allBut(handoffs...)...)
	if left, _ := filepath.Glob(filepath.Join(temp, "gpuhost-b*")); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

// runValidated runs rows that need Vulkan, with the baseline under the validation layer if that is installed.
func runValidated(t *testing.T, cfg Config) *Report {
	t.Helper()
	rt := openWith(t, "vulkan")
	testenv.Device(t, rt, "vulkan")
	log := new(bytes.Buffer)
	cfg.Log, cfg.Options = log, optionsWith(t, "vulkan")
	cfg.Baseline = scriptedBaseline(t, `export VK_LOADER_DEBUG=layer VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
export VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT`)
	report := runQuick(t, rt, cfg)
	if len(report.Skipped) > 0 && strings.Contains(report.Skipped[0].Reason, "headers") {
		testenv.Skip(t, "vulkan-tools", "%s", report.Skipped[0].Reason)
	}
	t.Run("validation", func(t *testing.T) {
		if !strings.Contains(log.String(), `instance layer "VK_LAYER_KHRONOS_validation"`) {
			testenv.Skip(t, "vulkan-tools", "the validation layer is not installed")
		}
		if _, message, found := strings.Cut(log.String(), "Validation Error"); found {
			t.Errorf("the baseline misuses Vulkan%.2000s", message)
		}
	})
	return report
}

func TestVulkan(t *testing.T) {
	testenv.Long(t)
	report := runValidated(t, Config{Device: "vulkan"})
	expect(t, report, allBut("pool-alloc", "handoff", "handoff-transfer", "frame")...)
	expectWay(t, report, "launch-wait", "sleeping", "polling")
	expectWay(t, report, "crowd-8", "sleeping", "polling")
	expectReason(t, report.Skipped, "pool-alloc", "no pool")
	expectReason(t, report.Skipped, "handoff", "another API")
}

func TestHandoffBetweenVulkanAndCPU(t *testing.T) {
	report := runValidated(t, Config{Device: "cpu", Rows: handoffs})
	expect(t, report, handoffs...)
	for _, r := range report.Results {
		if r.Waits == nil || r.Waits.Peer != "vulkan:0" || r.Waits.Device != 0 {
			t.Errorf("%s: waits %+v", r.Name, r.Waits)
		}
	}
}

func TestBaselineWithoutVulkanHeaders(t *testing.T) {
	rt := openWith(t, "vulkan")
	testenv.Device(t, rt, "vulkan")
	t.Setenv("CC", "cc -DHAVE_VULKAN=0")
	report := runQuick(t, rt, Config{Device: "cpu", Rows: []string{"launch-wait", "handoff"}})
	expect(t, report, "launch-wait")
	expectReason(t, report.Skipped, "handoff", "without Vulkan's headers")
}

func TestBaselineChecksItsTransfers(t *testing.T) {
	bug, err := filepath.Abs("testdata/short_copy.h")
	if err != nil {
		t.Fatal(err)
	}
	path, err := buildBaseline(t.Context(), t.TempDir(), "-O0", "-DHAVE_VULKAN=0", "-include", bug)
	if err != nil {
		t.Fatal(err)
	}
	transfers := []string{"upload-pinned", "download-pinned", "upload-slice", "request", "crowd-8", "step-20"}
	report := runQuick(t, openWith(t), Config{Device: "cpu", Rows: transfers, Baseline: path})
	for _, name := range transfers {
		expectReason(t, report.Failed, name, "baseline: wrong result")
	}
}

// lossyStream drops or shortens one of its writes and reads, which are counted together from 1.
type lossyStream struct {
	core.Stream
	countdown int
	keep      func(size int) int
}

func (s *lossyStream) part(p []byte) []byte {
	if s.countdown--; s.countdown == 0 {
		return p[:s.keep(len(p))]
	}
	return p
}

func (s *lossyStream) Write(ctx context.Context, dst core.Buffer, offset int64, p []byte) error {
	part := s.part(p)
	if len(part) == 0 {
		return nil
	}
	return s.Stream.Write(ctx, dst, offset, part)
}

func (s *lossyStream) Read(ctx context.Context, src core.Buffer, offset int64, p []byte) error {
	part := s.part(p)
	if len(part) == 0 {
		return nil
	}
	return s.Stream.Read(ctx, src, offset, part)
}

func TestEveryTransferOfARequestIsChecked(t *testing.T) {
	ctx, trial := newTrial(t, shape{})
	for _, sh := range []shape{requestShape(0, 3, 0), stepShape(0, 3, 20)} {
		for transfer := 1; transfer <= 2*sh.samples; transfer++ {
			for _, keep := range []func(int) int{func(int) int { return 0 }, func(size int) int { return size / 2 }} {
				trial.shape = sh
				w, err := trial.newWorker(ctx, false)
				if err != nil {
					t.Fatal(err)
				}
				w.stream = &lossyStream{w.stream, transfer, keep}
				c := &crowd{workers: []*worker{w}, shape: sh}
				side := &ourSide{work{plan: c.plan, sample: c.sample, state: c.results}, trial}
				if err := alternate(ctx, sh, requestMix, &tally{side: side}); err == nil || !strings.Contains(err.Error(), "wrong result") {
					t.Errorf("transfer %d kept %d of %d bytes: %v", transfer, keep(int(sh.bytes)), sh.bytes, err)
				}
			}
		}
	}
}

func TestCompareFindsOneWrongByte(t *testing.T) {
	ctx := testenv.Context(t)
	const size = 8*mib + 3
	b, err := testenv.Device(t, openWith(t), "cpu").Alloc(ctx, size, core.AllocOptions{})
	if err == nil {
		err = b.WriteFrom(ctx, pattern{})
	}
	if err == nil {
		err = compare(ctx, b, pattern{}, 0)
	}
	if err == nil {
		err = b.Write(ctx, size-1, []byte{0})
	}
	if err != nil {
		t.Fatal(err)
	}
	if err := compare(ctx, b, pattern{}, 0); err == nil || !strings.Contains(err.Error(), fmt.Sprint("byte ", size-1)) {
		t.Errorf("got %v", err)
	}
}

func TestBrokenBaselineFailsOnlyItsRow(t *testing.T) {
	baseline := scriptedBaseline(t, `case $2 in
enqueue) kill -TERM $$ ;;
replay) echo nonsense; exit ;;
pool) exec yes ok ;;
upload) shift; set -- 0 "$@" ;;
esac`)
	rows := []string{"launch-enqueue", "replay-rate", "pool-alloc", "upload-pinned", "upload-slice"}
	report := runQuick(t, openWith(t), Config{Device: "cpu", Rows: rows, Baseline: baseline})
	expect(t, report, "upload-slice")
	expectReason(t, report.Failed, "launch-enqueue", "signal: terminated")
	expectReason(t, report.Failed, "replay-rate", `"nonsense"`)
	expectReason(t, report.Failed, "pool-alloc", "is not ok and 3 numbers")
	expectReason(t, report.Failed, "upload-pinned", "another version")
	if report.Err() == nil {
		t.Error("the report has no error")
	}
}

func TestSilentBaselineRunsOutOfTime(t *testing.T) {
	rows := []string{"launch-wait", "pool-alloc"}
	baseline := scriptedBaseline(t, "exec sleep 1000")
	report := runQuick(t, openWith(t), Config{Device: "cpu", Rows: rows, Baseline: baseline, Timeout: 100 * time.Millisecond})
	for _, name := range rows {
		expectReason(t, report.Failed, name, "time limit of 100ms")
	}
}

func writeSafetensors(t *testing.T, header, data string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "x.safetensors")
	content := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header+data...)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestCallersFile(t *testing.T) {
	path := writeSafetensors(t, `{"z":{"dtype":"U8","shape":[3],"data_offsets":[0,3]},
		"empty":{"dtype":"U8","shape":[0],"data_offsets":[3,3]},
		"a":{"dtype":"I16","shape":[50000],"data_offsets":[3,100003]}}`, "abc"+strings.Repeat("0123456789", 10000))
	report := runQuick(t, openWith(t), Config{Device: "cpu", Rows: []string{"file-load"}, File: path, Baseline: realBaseline(t)})
	expect(t, report, "file-load")
	if len(report.Results) == 1 && !strings.Contains(report.Results[0].Sample, "its 100003 bytes") {
		t.Errorf("the sample is %q", report.Results[0].Sample)
	}
	if _, err := os.Stat(path); err != nil {
		t.Error(err)
	}
}

func TestRefusals(t *testing.T) {
	rt := testenv.Open(t, core.Options{Plugins: map[string]core.Plugin{"other": testenv.CPU(t)}})
	t.Setenv("CC", "false")
	for want, cfg := range map[string]Config{
		`no row is named "launch"`:  {Rows: []string{"launch"}},
		"is negative":               {Timeout: -1},
		"not a .safetensors file":   {File: "x.npy"},
		"no such file":              {File: "missing.safetensors"},
		"holds no data":             {File: writeSafetensors(t, "{}", "")},
		"not on other:0":            {Device: "other"},
		"building it failed: false": {Device: "cpu"},
	} {
		if report, err := Run(testenv.Context(t), rt, cfg); report != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", cfg, err, want)
		}
	}
}
