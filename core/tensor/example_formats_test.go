package tensor_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"testing/fstest"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/tensor"
)

// safetensorsOf returns a file with one tensor of bytes.
func safetensorsOf(name string, data ...byte) []byte {
	header := fmt.Sprintf(`{%q:{"dtype":"U8","shape":[%d],"data_offsets":[0,%[2]d]}}`, name, len(data))
	file := binary.LittleEndian.AppendUint64(nil, uint64(len(header)))
	return append(append(file, header...), data...)
}

// Open one variant of a model's folder, which need not be on a disk.
func ExampleOpenFS() {
	folder := fstest.MapFS{
		"config.json":            {Data: []byte(`{"layers": 1}`)},
		"model.safetensors":      {Data: safetensorsOf("weight", 1, 2, 3, 4)},
		"model.tiny.safetensors": {Data: safetensorsOf("weight", 1, 2)},
	}
	file, err := tensor.OpenFS(folder, ".", "the model", tensor.OpenOptions{Variant: "tiny"})
	check(err)
	defer file.Close()

	weight, err := file.Tensor("weight")
	check(err)
	side, err := file.SideFiles()
	check(err)
	fmt.Printf("%s %d %s\n", weight.DType, weight.Shape, side["config.json"])
	// Output: uint8 [2] {"layers": 1}
}

// Load from what can be read only once, such as a pipe or a download.
func ExampleOpenReader() {
	ctx := context.Background()
	rt, err := core.Open(ctx, core.Options{})
	check(err)
	defer rt.Close()
	dev, err := rt.Device(ctx, "cpu")
	check(err)

	file, err := tensor.OpenReader(bytes.NewBuffer(safetensorsOf("weight", 1, 2, 3)), "the download")
	check(err)
	defer file.Close()
	set, err := file.Load(ctx, dev, tensor.LoadOptions{})
	check(err)
	defer set.Close()

	data := make([]byte, set.Tensors[0].Size())
	check(set.Tensors[0].Buffer.Read(ctx, 0, data))
	fmt.Printf("%s %d\n", set.Tensors[0].Name, data)
	// Output: weight [1 2 3]
}

// smallGGUF returns a file with one item of metadata, and one tensor of 2×32 elements in q8_0.
func smallGGUF() (file []byte) {
	const uint32Type, q8Type, alignment, blockSize = 4, 8, 32, 34
	for _, field := range []any{
		[]byte("GGUF"), uint32(3), uint64(1), uint64(1),
		uint64(17), []byte("llama.block_count"), uint32(uint32Type), uint32(16),
		uint64(6), []byte("weight"), uint32(2), []uint64{32, 2}, uint32(q8Type), uint64(0),
	} {
		var err error
		file, err = binary.Append(file, binary.LittleEndian, field)
		check(err)
	}
	padding := -len(file) & (alignment - 1)
	return append(file, make([]byte, padding+2*blockSize)...)
}

// A GGUF file has typed metadata, and tensors that are stored in quantised blocks.
func ExampleValue() {
	file, err := tensor.OpenReader(bytes.NewReader(smallGGUF()), "model.gguf")
	check(err)
	defer file.Close()

	layers, err := tensor.Value[int](file, "llama.block_count")
	check(err)
	fmt.Println(layers, "layers")
	for _, t := range file.Tensors() {
		elements, size := t.DType.Block()
		fmt.Printf("%s %s %d: %d bytes, %d for each %d elements\n", t.Name, t.DType, t.Shape, t.Size(), size, elements)
	}
	// Output:
	// 16 layers
	// weight q8_0 [2 32]: 68 bytes, 34 for each 32 elements
}
