package bench

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// compileAndRun builds a C program with args, and returns its output for some input.
func compileAndRun(t *testing.T, input []byte, args ...string) []byte {
	t.Helper()
	program := filepath.Join(t.TempDir(), "program")
	if log, err := exec.CommandContext(t.Context(), "cc", append(args, "-o", program)...).CombinedOutput(); err != nil {
		t.Fatalf("cc: %v\n%s", err, log)
	}
	cmd := exec.CommandContext(t.Context(), program)
	cmd.Stdin = bytes.NewReader(input)
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v", args, err)
	}
	return output
}

// useStandIn puts the plugin and the baseline on the stand-in libcuda, and
// returns the kernels in a form that it runs.
func useStandIn(t *testing.T) []byte {
	t.Helper()
	testenv.Setenv(t, standin.CUDA(t))
	library := os.Getenv("GPUHOST_CUDA_LIBRARY")
	t.Setenv("GPUHOST_CUDA_LIBRARY", standin.Build(t, os.DirFS("."), "libextra.so", "testdata/standin_extra.c", library))
	source, err := os.ReadFile("kernels/mix.cu")
	if err != nil {
		t.Fatal(err)
	}
	return compileAndRun(t, source, "testdata/cubin.c", library)
}

func TestCUDAStandIn(t *testing.T) {
	code := useStandIn(t)
	report := runQuick(t, openWith(t, "cuda"), Config{Rows: allBut(), Baseline: realBaseline(t), Options: optionsWith(t, "cuda"), cudaCode: code})
	if report.Device != "cuda:0" {
		t.Errorf("the default device is %s", report.Device)
	}
	expect(t, report, allBut(handoffs...)...)
	expectWay(t, report, "request", "pinned", "ordinary")
	expectReason(t, report.Skipped, "handoff", "absent")
}

func TestCUDAErrorNamesTheCall(t *testing.T) {
	code := useStandIn(t)
	baseline := scriptedBaseline(t, "export "+standin.Fail("cuLaunchKernel", 3, standin.IllegalAddress))
	report := runQuick(t, openWith(t, "cuda"), Config{Device: "cuda:1", Rows: []string{"launch-wait"}, Baseline: baseline, cudaCode: code})
	expectReason(t, report.Failed, "launch-wait", "baseline: cuLaunchKernel: ")
}

// No Vulkan driver here can share with the stand-in, so threads play Vulkan's part.
func TestBaselineRelaysThroughCUDASemaphores(t *testing.T) {
	ctx := testenv.Context(t)
	code := useStandIn(t)
	partner, err := filepath.Abs("testdata/standin_partner.c")
	if err != nil {
		t.Fatal(err)
	}
	path, err := buildBaseline(ctx, t.TempDir(), "-O0", "-DHAVE_VULKAN=0", "-pthread", partner,
		"-Wl,--wrap=handoff_open,--wrap=handoff_record,--wrap=handoff_submit")
	if err != nil {
		t.Fatal(err)
	}
	dev := testenv.Device(t, openWith(t, "cuda"), "cuda:0")
	for _, name := range []string{"handoff-transfer", "frame"} {
		row := rows[slices.Index(Names(), name)]
		cfg := Config{Baseline: path, Timeout: DefaultTimeout, Log: io.Discard, cudaCode: code}
		trial := &trial{runner: &runner{Config: cfg, dev: dev}, shape: row.quick}
		defer trial.close()
		base, err := trial.startBaseline(ctx, row, "")
		if err == nil {
			_, err = base.receive(0)
		}
		if err != nil {
			t.Fatal(err)
		}
		// The threads only copy, whatever the row gives them to run.
		r := round{plan: row.program.plan(row.quick, 0), want: make(state, 1)}
		transferTrips.expect(r.want, r.plan, row.quick)
		if err := (&tally{side: base}).play(ctx, r); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestDeclarationsMatchCUDAHeader(t *testing.T) {
	header := filepath.Join(standin.CUDAToolkit(t), "include", "cuda.h")
	ours := compileAndRun(t, nil, "testdata/cuda_abi.c")
	if theirs := compileAndRun(t, nil, "-include", header, "testdata/cuda_abi.c"); !bytes.Equal(ours, theirs) {
		t.Errorf("cuda_api.h gives\n%s\ncuda.h gives\n%s", ours, theirs)
	}
}
