package backend

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// tinyLlama writes the folder of a model with one layer of random weights.
func tinyLlama(t *testing.T) string {
	const dim, hidden, vocabulary, layer = 32, 64, 50, "model.layers.0."
	header, random := map[string]any{}, rand.New(rand.NewPCG(1, 2))
	var data []byte
	add := func(name string, shape ...int) {
		start, values := len(data), make([]float32, shape[0]*append(shape, 1)[1])
		for i := range values {
			values[i] = float32(random.NormFloat64())
		}
		data = must(binary.Append(data, binary.LittleEndian, values))
		header[name+".weight"] = map[string]any{"dtype": "F32", "shape": shape, "data_offsets": []int{start, len(data)}}
	}
	add("model.embed_tokens", vocabulary, dim)
	add("lm_head", vocabulary, dim)
	for _, name := range []string{"model.norm", layer + "input_layernorm", layer + "post_attention_layernorm"} {
		add(name, dim)
	}
	for _, name := range []string{"q", "k", "v", "o"} {
		add(layer+"self_attn."+name+"_proj", dim, dim)
	}
	add(layer+"mlp.gate_proj", hidden, dim)
	add(layer+"mlp.up_proj", hidden, dim)
	add(layer+"mlp.down_proj", dim, hidden)

	dir, text := t.TempDir(), must(json.Marshal(header))
	file := append(append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...), data...)
	ok(t, os.WriteFile(filepath.Join(dir, "model.safetensors"), file, 0o600))
	ok(t, os.WriteFile(filepath.Join(dir, "config.json"), fmt.Appendf(nil, `{"model_type": "llama", "hidden_size": %d, "intermediate_size": %d,
		"vocab_size": %d, "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2, "max_position_embeddings": 64,
		"rms_norm_eps": 1e-5, "rope_theta": 10000}`, dim, hidden, vocabulary), 0o600))
	return dir
}

func TestLlamaLikeRADV(t *testing.T) {
	env, args := likeDriver(t, "radv"), []string{"-model", tinyLlama(t), "-prompt", "1 2 3", "-tokens", "8"}
	want := runProgram(t, env, "examples/llama", append(args, "-device", "cpu")...)
	if got := runProgram(t, env, "examples/llama", append(args, "-device", "vulkan", "-kill-every", "5")...); got != want || len(strings.Fields(got)) != 11 {
		t.Errorf("got %q, and on cpu %q", got, want)
	}
}
