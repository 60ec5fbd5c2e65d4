package main

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	client "github.com/gpuhost/gpuhost/clients/go"
	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/tensor"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.MainWithCPU(m) }

var allTypes = []tensor.DType{tensor.BFloat16, tensor.Float32, "q8_0", tensor.Float16}

// use returns the device to ask for, or skips the test. "emulated" is cuda's kernels on cpu.
func use(t *testing.T, backend string) string {
	t.Helper()
	if backend == "emulated" {
		emulateCUDA(t)
		backend = "cpu"
	}
	dir := filepath.Dir(testenv.Build(t, testenv.Module+"/plugins/"+backend+"/cmd/gpuhost-"+backend))
	t.Setenv("GPUHOST_PLUGIN_PATH", dir)
	rt := must(core.Open(t.Context(), core.Options{}))
	defer rt.Close()
	testenv.Device(t, rt, backend)
	return backend
}

func onEach(t *testing.T, test func(t *testing.T, device string), backends ...string) {
	for _, backend := range backends {
		t.Run(backend, func(t *testing.T) { test(t, use(t, backend)) })
	}
}

func generate(t *testing.T, o options) (text, figures string) {
	t.Helper()
	var stdout, stderr strings.Builder
	if err := run(testenv.Context(t), o, &stdout, &stderr); err != nil {
		t.Fatal(err)
	}
	return strings.TrimSuffix(stdout.String(), "\n"), stderr.String()
}

func ids(tokens []int) string { return strings.Trim(fmt.Sprint(tokens), "[]") }

// check holds the tokens and the last logits against the reference, and returns the figures.
func (m *toy) check(t *testing.T, o options, promptLength int) string {
	t.Helper()
	prompt := make([]int, promptLength)
	for i := range prompt {
		prompt[i] = (m.vocab - 1 + i*i) % m.vocab
	}
	o.prompt, o.logits = ids(prompt), filepath.Join(t.TempDir(), "logits.npy")
	if o.set == "" {
		o.model = m.save(t)
	}
	got, figures := generate(t, o)
	tokens, want := m.generate(prompt, int(o.tokens))
	if got != ids(tokens) {
		t.Errorf("got  %s\nwant %s", got, ids(tokens))
	}
	file, logits := must(os.ReadFile(o.logits)), make([]float32, m.vocab)
	must(binary.Decode(file[len(file)-4*m.vocab:], binary.LittleEndian, logits))
	for i := range want {
		if !(math.Abs(float64(logits[i])-want[i]) < 2e-4) {
			t.Fatalf("logit %d is %g, want %g", i, logits[i], want[i])
		}
	}
	return figures
}

var small = toy{layers: 2, dim: 32, hidden: 256, heads: 4, kvHeads: 2, head: 16, vocab: 50, scaled: true, types: []tensor.DType{tensor.BFloat16}}

func TestModelsMatchTheReference(t *testing.T) {
	models := map[string]struct {
		*toy
		prompt int
	}{
		"a folder with grouped heads and scaling": {small.build(), 30},
		"long rows in a tied GGUF whose layers differ in their types": {
			toy{layers: 2, dim: 1056, hidden: 32, heads: 1, kvHeads: 1, head: 128, vocab: 1030, gguf: true, tied: true, types: allTypes}.build(), 1},
		"odd sizes, and more positions than threads": {
			toy{layers: 1, dim: 21, hidden: 43, heads: 3, kvHeads: 1, head: 12, vocab: 31, types: allTypes}.build(), 200},
	}
	onEach(t, func(t *testing.T, device string) {
		for name, m := range models {
			t.Run(name, func(t *testing.T) { m.check(t, options{device: device, tokens: 4}, m.prompt) })
		}
	}, "cpu", "emulated", "vulkan", "cuda", "hip")
}

func TestKillsChangeNothing(t *testing.T) {
	onEach(t, func(t *testing.T, device string) {
		for _, o := range []options{{killEvery: 1, tokens: 4}, {killEvery: 7, tokens: 20, spare: true}} {
			o.device = device
			if figures := small.build().check(t, o, 3); !regexp.MustCompile(`; [1-9] kills`).MatchString(figures) {
				t.Errorf("nothing was killed: %s", figures)
			}
		}
	}, "cpu", "vulkan", "cuda", "hip")
}

func TestThePluginOfADomainIsKilled(t *testing.T) {
	if figures := small.build().check(t, options{device: "cpu@tenant", killEvery: 2, tokens: 4, spare: true}, 1); !strings.Contains(figures, "; 1 kills") {
		t.Error(figures)
	}
}

func TestATraceHasEveryStep(t *testing.T) {
	path := t.TempDir() + "/trace.json"
	small.build().check(t, options{device: "cpu", tokens: 4, trace: path}, 2)
	if trace, err := os.ReadFile(path); err != nil || strings.Count(string(trace), `"replay"`) != 5 {
		t.Errorf("%v; want 5 replays in the trace:\n%s", err, trace)
	}
}

// crashWhen makes cpu's attend spoil its position's entry in the cache and then crash, if a condition in C holds.
func crashWhen(t *testing.T, condition string) {
	const place = "unsigned head = b->index.x;"
	plain := cSource
	t.Cleanup(func() { cSource = plain })
	crash := "if (" + condition + ") *(volatile float *)(cache + cached(cursor->position)) = NAN, __builtin_trap();"
	cSource = []byte("#include <sys/stat.h>\n" + strings.Replace(string(plain), place, place+crash, 1))
}

// A kill may come too late to cut a step short, which these crashes cannot.
func TestAStepThatCrashesOnceIsRepeated(t *testing.T) {
	firstTimeAt := func(position int) string {
		return fmt.Sprintf("cursor->position == %d && mkdir(%q, 0700) == 0", position, t.TempDir()+"/crashed")
	}
	crashWhen(t, firstTimeAt(1)+" || "+firstTimeAt(7))
	if figures := small.build().check(t, options{device: "cpu", tokens: 6}, 4); !strings.Contains(figures, "0 kills, 2 steps repeated") {
		t.Error(figures)
	}
}

func TestAStepThatAlwaysCrashesEndsTheRun(t *testing.T) {
	crashWhen(t, "cursor->position == 2")
	var stdout, stderr strings.Builder
	m := small.build()
	err := run(testenv.Context(t), options{device: "cpu", model: m.save(t), tokens: 5}, &stdout, &stderr)
	tokens, _ := m.generate([]int{1}, 2)
	if !errors.Is(err, core.ErrDeviceLost) || !strings.Contains(err.Error(), "position 2: the work failed 3 times") || stdout.String() != ids(tokens)+"\n" {
		t.Errorf("got %q and %v", &stdout, err)
	}
}

func TestATokenThatTheModelLacksEndsTheRun(t *testing.T) {
	plain := cSource
	t.Cleanup(func() { cSource = plain })
	cSource = []byte(strings.Replace(string(plain), "+ 1, best}", "+ 1, VOCAB}", 1))
	var stdout, stderr strings.Builder
	err := run(testenv.Context(t), options{device: "cpu", model: small.build().save(t), tokens: 1}, &stdout, &stderr)
	if err == nil || !strings.Contains(err.Error(), "has chosen the token 50") || stdout.String() != "1\n" {
		t.Errorf("got %q and %v", &stdout, err)
	}
}

func TestSetsFromTheDaemon(t *testing.T) {
	onEach(t, func(t *testing.T, device string) {
		dir := must(os.MkdirTemp("", "llama")) // A socket's path must be short.
		defer os.RemoveAll(dir)
		t.Setenv("GPUHOST_SOCKET", dir+"/socket")
		ctx, gpuhost := testenv.Context(t), testenv.Build(t, testenv.Module+"/cmd/host")
		daemon := exec.Command(gpuhost, "serve", "--device", device)
		if err := daemon.Start(); err != nil {
			t.Fatal(err)
		}
		defer func() { _, _ = daemon.Process.Signal(syscall.SIGTERM), daemon.Wait() }()
		for _, err := (client.Client{}).List(ctx); err != nil && ctx.Err() == nil; _, err = (client.Client{}).List(ctx) {
			time.Sleep(10 * time.Millisecond)
		}
		for _, gguf := range []bool{false, true} {
			m := small
			m.gguf = gguf
			if out, err := exec.CommandContext(ctx, gpuhost, "put", "toy", m.build().save(t)).CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, out)
			}
			m.build().check(t, options{set: "toy", device: device, tokens: 6, killEvery: 4}, 2)
		}
	}, "cpu", "cuda")
}

func TestWhatCannotRunIsRefused(t *testing.T) {
	set := func(key string, value any) func(*toy) { return func(m *toy) { m.settings[key] = value } }
	drop := func(name string) func(*toy) { return func(m *toy) { delete(m.tensors, name) } }
	for want, c := range map[string]struct {
		gguf   bool
		spoil  func(*toy)
		prompt string
		logits string
	}{
		`its architecture is "gpt2"`:                         {spoil: set("model_type", "gpt2")},
		`its architecture is "qwen2"`:                        {gguf: true, spoil: set("general.architecture", "qwen2")},
		"neither a GGUF's metadata nor a config.json":        {gguf: true, spoil: func(m *toy) { clear(m.settings) }},
		"lacks the tensor lm_head.weight":                    {spoil: drop("output")},
		"lacks the tensor blk.1.ffn_up.weight":               {gguf: true, spoil: drop("blk.1.ffn_up")},
		"lacks the tensor token_embd.weight":                 {gguf: true, spoil: drop("token_embd")},
		"lacks the tensor model.layers.2.input_layernorm":    {spoil: set("num_hidden_layers", 1e6)},
		"has the tensor model.layers.1.":                     {spoil: set("num_hidden_layers", 1)},
		"has the tensor blk.0.attn_q.bias":                   {gguf: true, spoil: func(m *toy) { m.tensors["b"] = &matrix{name: "blk.0.attn_q.bias", shape: []int{0}} }},
		"has the shape [256 32], and its configuration says": {spoil: set("intermediate_size", 65)},
		"model.norm.weight is int16":                         {spoil: func(m *toy) { m.tensors["output_norm"].dtype = tensor.Int16 }},
		"number of heads is missing":                         {spoil: set("num_attention_heads", nil)},
		"config.hidden_size":                                 {spoil: set("hidden_size", "wide")},
		`llama.block_count is "two"`:                         {gguf: true, spoil: set("llama.block_count", "two")},
		`activation is "gelu"`:                               {spoil: set("hidden_act", "gelu")},
		"4 heads cannot share 3":                             {spoil: set("num_key_value_heads", 3)},
		"heads have the size 6":                              {spoil: set("head_dim", 6)},
		"rotates 8 of a head's 16":                           {gguf: true, spoil: set("llama.rope.dimension_count", 8)},
		`scaling is "yarn"`:                                  {spoil: set("rope_scaling", map[string]any{"type": "yarn"})},
		"scaling is incomplete":                              {spoil: set("rope_scaling", map[string]any{"rope_type": "llama3"})},
		"give the frequency +Inf":                            {spoil: set("rope_scaling", map[string]any{"rope_type": "linear"})},
		"a prompt of 1996 tokens and 5 more do not fit":      {prompt: strings.Repeat("1 ", toyContext-4)},
		"the token 50, and the model's go from 0 to 49":      {prompt: "[1, 50]"},
		`has "Once", but must be token ids`:                  {prompt: "Once upon"},
		`"logits.txt" must end in .npy`:                      {logits: "logits.txt"},
	} {
		spec := small
		spec.gguf = c.gguf
		m := spec.build()
		if c.spoil != nil {
			c.spoil(m)
		}
		var stdout, stderr strings.Builder
		err := run(testenv.Context(t), options{device: "cpu", model: m.save(t), prompt: c.prompt, logits: c.logits, tokens: 5}, &stdout, &stderr)
		if err == nil || !strings.Contains(err.Error(), want) || stdout.Len() > 0 {
			t.Errorf("got %q and %v, want an error with %q", &stdout, err, want)
		}
	}
}

// A trained model, whose tokens transformers has given.
func TestStories(t *testing.T) {
	testenv.Long(t)
	dir := cmp.Or(os.Getenv("GPUHOST_TEST_STORIES"), "../../../shared/testdata/stories260K")
	gguf, folder := dir+"/stories260K.gguf", dir+"/folder"
	var want struct {
		Tokens []int
		Text   string
	}
	greedy, err := os.ReadFile(dir + "/greedy.json")
	if err != nil {
		testenv.Skip(t, "stories", "%v", err)
	}
	if err := json.Unmarshal(greedy, &want); err != nil {
		t.Fatal(err)
	}
	onEach(t, func(t *testing.T, device string) {
		for _, c := range []struct {
			options
			want  string
			kills int // No step is left to kill after the last token.
		}{
			{options{model: gguf, tokens: 200, killEvery: 20}, want.Text, 9},
			{options{model: folder, tokens: 200, killEvery: 20}, "1 " + ids(want.Tokens), 9},
			{options{model: gguf, tokens: 1, prompt: "Once upon a time, there was a little girl named"}, want.Text[:52], 0},
			{options{model: gguf, tokens: 200}, want.Text, 0},
			{options{model: folder, tokens: 200}, "1 " + ids(want.Tokens), 0},
		} {
			c.device = device
			got, figures := generate(t, c.options)
			if got != c.want || !strings.Contains(figures, fmt.Sprintf("; %d kills", c.kills)) {
				t.Errorf("%+v gives %s\n%s", c.options, got, figures)
			}
			if c.prompt != "" && strings.Contains(figures, "llvmpipe") {
				break // It is too slow to tell the same stories again, only without kills.
			}
		}
	}, "cpu", "vulkan", "cuda", "hip")
}
