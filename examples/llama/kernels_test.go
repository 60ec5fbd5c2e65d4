package main

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/tensor"
	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
	"github.com/gpuhost/gpuhost/sdk/cudalike"
)

// Compilers differ in their output, so go generate notes what it compiled and what came of it.
func TestShadersMatchTheirSource(t *testing.T) {
	var now strings.Builder
	for _, pattern := range []string{"kernels/*.glsl", "kernels/*.comp", "kernels/*.spv"} {
		for _, path := range must(filepath.Glob(pattern)) {
			fmt.Fprintf(&now, "%x  %s\n", sha256.Sum256(must(os.ReadFile(path))), path)
		}
	}
	if now.String() != string(must(os.ReadFile("shaders.sha256"))) {
		t.Error("the shaders have changed since they were compiled; run go generate")
	}
}

//go:embed testdata/threads.h
var threadsHeader string

// emulateCUDA has the cpu backend run llama.cu until the test ends. A misaligned load,
// or an index outside an array, crashes the plugin.
func emulateCUDA(t *testing.T) {
	kernel := regexp.MustCompile(`KERNEL\((\w+)\) (\w+)\(([^)]*)\)`)
	source := threadsHeader + kernel.ReplaceAllString(string(cudaSource), "static void cuda_$2($3)")
	for _, k := range kernel.FindAllStringSubmatch(string(cudaSource), -1) {
		names := regexp.MustCompile(`[^,]* (\w+)`).ReplaceAllString(k[3], "$1")
		source += fmt.Sprintf(`
			struct %[1]s { %[3]s; };
			static void call_%[1]s(void *p) { struct %[1]s *a = p; cuda_%[1]s(a->%[5]s); }
			void %[1]s(const gpuhost_block *b, %[2]s) { run_block(b, %[6]s, call_%[1]s, &(struct %[1]s){%[4]s}); }`,
			k[2], k[3], strings.ReplaceAll(k[3], ",", ";"), names, strings.ReplaceAll(names, ",", ", a->"), k[1])
	}
	plain := cSource
	cSource = []byte("#pragma GCC optimize 1\n" + source)
	t.Cleanup(func() { cSource = plain })
	t.Setenv("CC", "cc -fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error")
}

// The vendors' compilers need no GPU.
func TestRealCompilersTakeTheKernels(t *testing.T) {
	testenv.Long(t)
	m := &model{
		config: config{Dim: 2048, Hidden: 5460, Heads: 32, KVHeads: 8, Head: 64, Vocab: 32001, Epsilon: 1e-5},
		embed:  typed("q8_0"), outputNorm: typed(tensor.Float32), output: typed(tensor.BFloat16),
	}
	half := typed(tensor.Float16)
	src := core.ModuleSource{Code: cudaSource, Filename: "llama.cu"}
	src = withConstants(src, constants(m, &layer{half, half, half, half, half, half, half, half, half}))
	build := func(t *testing.T, need, library string, job cudalike.Compilation) {
		compiler, err := cudalike.Load("GPUHOST_"+strings.ToUpper(job.Prefix)+"_LIBRARY", library)
		if err != nil {
			testenv.Skip(t, need, "%v", err)
		}
		outputs, _, err := compiler.CompileModule(src, job)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range kernelNames {
			if !strings.Contains(string(outputs[0]), "\x00"+name+"\x00") {
				t.Errorf("there is no symbol %s", name)
			}
		}
	}
	t.Run("nvrtc", func(t *testing.T) {
		build(t, "cuda-toolkit", standin.CUDAToolkit(t)+"/lib/libnvrtc.so.13",
			cudalike.Compilation{Prefix: "nvrtc", Options: []string{"--gpu-architecture=sm_90", "-default-device"}, Outputs: []string{"CUBIN"}})
	})
	t.Run("hiprtc", func(t *testing.T) {
		build(t, "hip-runtime", "libamdhip64.so.5",
			cudalike.Compilation{Prefix: "hiprtc", Options: []string{"-O3", "--gpu-architecture=gfx90a"}, Outputs: []string{"Code"}})
	})
}

func typed(dtype tensor.DType) tensor.Tensor { return tensor.Tensor{Info: tensor.Info{DType: dtype}} }
