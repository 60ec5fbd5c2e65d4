package main

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/x448/float16"

	"github.com/gpuhost/gpuhost/core/tensor"
)

// toy is a model with random weights, which can be written to a file and run in plain Go.
type toy struct {
	layers, dim, hidden, heads, kvHeads, head, vocab int
	gguf, tied, scaled                               bool
	types                                            []tensor.DType // go to the tensors in turn

	settings map[string]any // the metadata, or config.json
	tensors  map[string]*matrix
}

type matrix struct {
	name   string
	dtype  tensor.DType
	shape  []int
	values []float64
	stored []byte
}

const toyTheta, toyEpsilon, toyContext = 500, 1e-3, 2000

// toyDivisors are what transformers makes of the scaling below for heads of 16.
var toyDivisors = []float64{1, 1, 2.6791663, 8, 8, 8, 8, 8}

func (m toy) build() *toy {
	random := rand.New(rand.NewPCG(1, 2))
	m.tensors = map[string]*matrix{}
	add := func(inGGUF, inFolder string, shape ...int) {
		w := &matrix{name: inFolder + ".weight", dtype: m.types[len(m.tensors)%len(m.types)], shape: shape}
		if m.gguf {
			w.name = inGGUF + ".weight"
		}
		columns := shape[len(shape)-1]
		if w.dtype == "q8_0" && columns%32 != 0 {
			w.dtype = tensor.Float16
		}
		if len(shape) == 1 {
			w.fill(columns, func() float64 { return 0.5 + random.Float64() })
		} else {
			w.fill(shape[0]*columns, func() float64 { return 1.5 * random.NormFloat64() / math.Sqrt(float64(columns)) })
		}
		m.tensors[inGGUF] = w
	}
	add("token_embd", "model.embed_tokens", m.vocab, m.dim)
	add("output_norm", "model.norm", m.dim)
	if !m.tied {
		add("output", "lm_head", m.vocab, m.dim)
	}
	for i := range m.layers {
		blk, layers := fmt.Sprintf("blk.%d.", i), fmt.Sprintf("model.layers.%d.", i)
		add(blk+"attn_norm", layers+"input_layernorm", m.dim)
		add(blk+"attn_q", layers+"self_attn.q_proj", m.heads*m.head, m.dim)
		add(blk+"attn_k", layers+"self_attn.k_proj", m.kvHeads*m.head, m.dim)
		add(blk+"attn_v", layers+"self_attn.v_proj", m.kvHeads*m.head, m.dim)
		add(blk+"attn_output", layers+"self_attn.o_proj", m.dim, m.heads*m.head)
		add(blk+"ffn_norm", layers+"post_attention_layernorm", m.dim)
		add(blk+"ffn_gate", layers+"mlp.gate_proj", m.hidden, m.dim)
		add(blk+"ffn_up", layers+"mlp.up_proj", m.hidden, m.dim)
		add(blk+"ffn_down", layers+"mlp.down_proj", m.dim, m.hidden)
	}
	m.describe()
	return &m
}

func (m *toy) describe() {
	m.settings = map[string]any{
		"model_type": "llama", "num_hidden_layers": m.layers, "hidden_size": m.dim, "intermediate_size": m.hidden,
		"num_attention_heads": m.heads, "num_key_value_heads": m.kvHeads, "head_dim": m.head, "vocab_size": m.vocab,
		"max_position_embeddings": toyContext, "rms_norm_eps": toyEpsilon, "tie_word_embeddings": m.tied, "rope_theta": toyTheta, "rope_scaling": nil,
	}
	if m.scaled {
		m.settings["rope_scaling"] = map[string]any{
			"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 55,
		}
	}
	if !m.gguf {
		return
	}
	m.settings = map[string]any{
		"general.architecture": "llama", "llama.block_count": m.layers, "llama.embedding_length": m.dim, "llama.feed_forward_length": m.hidden,
		"llama.attention.head_count": m.heads, "llama.attention.head_count_kv": m.kvHeads, "llama.attention.key_length": m.head,
		"llama.context_length": toyContext, "llama.attention.layer_norm_rms_epsilon": toyEpsilon, "llama.rope.freq_base": float64(toyTheta),
	}
	if m.scaled {
		w := &matrix{name: "rope_freqs.weight", dtype: tensor.Float32, shape: []int{len(toyDivisors)}}
		w.fill(len(toyDivisors), func() float64 { return toyDivisors[len(w.values)] })
		m.tensors["rope_freqs"] = w
	}
}

// fill keeps each value as its type has rounded it.
func (w *matrix) fill(n int, draw func() float64) {
	var scale float16.Float16
	for i := range n {
		v := float32(draw())
		switch w.dtype {
		case tensor.Float32:
			w.stored = le(w.stored, v)
		case tensor.Float16:
			half := float16.Fromfloat32(v)
			v, w.stored = half.Float32(), le(w.stored, half)
		case tensor.BFloat16:
			bits := math.Float32bits(v) >> 16
			v, w.stored = math.Float32frombits(bits<<16), le(w.stored, uint16(bits))
		default:
			if i%32 == 0 {
				scale = float16.Fromfloat32(float32(math.Copysign(0.004, float64(v))) + v/100)
				w.stored = le(w.stored, scale)
			}
			q := int8(min(max(v/scale.Float32(), -128), 127))
			v, w.stored = scale.Float32()*float32(q), le(w.stored, q)
		}
		w.values = append(w.values, float64(v))
	}
}

// le appends values as GGUF has them.
func le(p []byte, values ...any) []byte {
	for _, v := range values {
		if text, ok := v.(string); ok {
			p = append(le(p, uint64(len(text))), text...)
		} else {
			p = must(binary.Append(p, binary.LittleEndian, v))
		}
	}
	return p
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// save returns the path of the model.
func (m *toy) save(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	path, files := dir, m.asFolder
	if m.gguf {
		path, files = filepath.Join(dir, "toy.gguf"), m.asGGUF
	}
	for name, content := range files() {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return path
}

func (m *toy) asFolder() map[string][]byte {
	names := map[tensor.DType]string{tensor.Float32: "F32", tensor.Float16: "F16", tensor.BFloat16: "BF16", tensor.Int16: "I16"}
	header, data := map[string]any{}, []byte{}
	for _, w := range m.tensors {
		header[w.name] = map[string]any{"dtype": names[w.dtype], "shape": w.shape, "data_offsets": []int{len(data), len(data) + len(w.stored)}}
		data = append(data, w.stored...)
	}
	return map[string][]byte{"model.safetensors": le(nil, string(must(json.Marshal(header))), data), "config.json": must(json.Marshal(m.settings))}
}

func (m *toy) asGGUF() map[string][]byte {
	codes := map[tensor.DType]uint32{tensor.Float32: 0, tensor.Float16: 1, "q8_0": 8, tensor.BFloat16: 30}
	pad := func(p []byte) []byte { return append(p, bytes.Repeat([]byte{0}, -len(p)&31)...) }
	head, data := le([]byte("GGUF"), uint32(3), uint64(len(m.tensors)), uint64(len(m.settings))), []byte{}
	for key, value := range m.settings {
		switch v := value.(type) {
		case int:
			head = le(head, key, uint32(4), uint32(v))
		case float64:
			head = le(head, key, uint32(6), float32(v))
		default:
			head = le(head, key, uint32(8), v)
		}
	}
	for w := range maps.Values(m.tensors) {
		head = le(head, w.name, uint32(len(w.shape)))
		for _, n := range slices.Backward(w.shape) {
			head = le(head, uint64(n))
		}
		head, data = le(head, codes[w.dtype], uint64(len(data))), pad(append(data, w.stored...))
	}
	return map[string][]byte{"toy.gguf": append(pad(head), data...)}
}

// The race detector would make this arithmetic on private slices ten times slower.
//
//go:norace
func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

func (m *toy) times(name string, x []float64) (y []float64) {
	for row := range slices.Chunk(m.tensors[name].values, len(x)) {
		y = append(y, dot(row, x))
	}
	return y
}

func (m *toy) norm(name string, x []float64) (y []float64) {
	rms := math.Sqrt(dot(x, x)/float64(len(x)) + toyEpsilon)
	for i, gain := range m.tensors[name].values {
		y = append(y, x[i]/rms*gain)
	}
	return y
}

func (m *toy) rotate(x []float64, position int) []float64 {
	for head := range slices.Chunk(x, m.head) {
		for i := range m.head / 2 {
			angle := float64(position) / math.Pow(toyTheta, float64(2*i)/float64(m.head))
			if m.scaled {
				angle /= toyDivisors[i]
			}
			a, b := i, i+m.head/2
			if m.gguf {
				a, b = 2*i, 2*i+1
			}
			turned := complex(head[a], head[b]) * complex(math.Cos(angle), math.Sin(angle))
			head[a], head[b] = real(turned), imag(turned)
		}
	}
	return x
}

func (m *toy) attend(q []float64, keys, values [][]float64) []float64 {
	out := make([]float64, len(q))
	for h := range m.heads {
		own, shared, total := h*m.head, h*m.kvHeads/m.heads*m.head, 0.0
		for t := range keys {
			share := math.Exp(dot(q[own:own+m.head], keys[t][shared:]) / math.Sqrt(float64(m.head)))
			total += share
			for d := range m.head {
				out[own+d] += share * values[t][shared+d]
			}
		}
		for d := range m.head {
			out[own+d] /= total
		}
	}
	return out
}

// generate returns the prompt with n more tokens, and the logits that chose the last.
func (m *toy) generate(prompt []int, n int) (tokens []int, logits []float64) {
	tokens = slices.Clone(prompt)
	keys, values := make([][][]float64, m.layers), make([][][]float64, m.layers)
	for position := range len(prompt) + n - 1 {
		x := slices.Clone(m.tensors["token_embd"].values[tokens[position]*m.dim:][:m.dim])
		add := func(y []float64) {
			for i := range x {
				x[i] += y[i]
			}
		}
		for i := range m.layers {
			blk := fmt.Sprintf("blk.%d.", i)
			y := m.norm(blk+"attn_norm", x)
			keys[i], values[i] = append(keys[i], m.rotate(m.times(blk+"attn_k", y), position)), append(values[i], m.times(blk+"attn_v", y))
			add(m.times(blk+"attn_output", m.attend(m.rotate(m.times(blk+"attn_q", y), position), keys[i], values[i])))
			y = m.norm(blk+"ffn_norm", x)
			hidden := m.times(blk+"ffn_up", y)
			for j, g := range m.times(blk+"ffn_gate", y) {
				hidden[j] *= g / (1 + math.Exp(-g))
			}
			add(m.times(blk+"ffn_down", hidden))
		}
		output := "output"
		if m.tied {
			output = "token_embd"
		}
		logits = m.times(output, m.norm("output_norm", x))
		if position+1 == len(tokens) {
			tokens = append(tokens, slices.Index(logits, slices.Max(logits)))
		}
	}
	return tokens, logits
}
