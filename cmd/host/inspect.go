package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/tensor"
)

type inspectResult struct {
	Device   string
	Tensors  []inspectedTensor
	Metadata map[string]string
	Warnings []string
}

type inspectedTensor struct {
	Name   string       `json:"name"`
	DType  tensor.DType `json:"dtype"`
	Shape  []int64      `json:"shape"`
	Bytes  int64        `json:"bytes"`
	SHA256 string       `json:"sha256"`
	Route  core.Route   `json:"route"`
	TiedTo string       `json:"tied_to,omitempty"`
}

func (a *app) inspectCommand() *cobra.Command {
	var id string
	var opts tensor.OpenOptions
	var zeroCopy bool
	cmd := &cobra.Command{
		Use:   "inspect FILE|FOLDER",
		Short: "Load a tensor file onto a device, read it back and list its tensors",
		Long: `Load an NPY, NPZ, safetensors, GGUF or PyTorch file onto a device and read it
back. For a model in several files, name its folder, its index or any shard.
Each hash is of the tensor's little-endian bytes in C order, or of its blocks.`,
		Example: `  gpuhost inspect model.safetensors.index.json --device cuda:0
  gpuhost inspect stable-diffusion/ --variant fp16
  gpuhost inspect image.npy --device vulkan --zero-copy --json`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := a.openTensors(args[0], opts)
			if err != nil {
				return err
			}
			defer file.Close()
			return a.withRuntime(cmd, func(rt *core.Runtime) error {
				dev, err := chosenDevice(cmd.Context(), rt, id)
				if err != nil {
					return err
				}
				result, err := a.inspect(cmd.Context(), file, dev, zeroCopy)
				if err != nil {
					return err
				}
				if a.json {
					return result.writeJSON(a.stdout)
				}
				return a.print(result, result.print)
			})
		},
	}
	cmd.Flags().StringVar(&id, "device", "cpu:0", "load onto the device `ID`")
	variantFlag(cmd, &opts.Variant)
	cmd.Flags().BoolVar(&zeroCopy, "zero-copy", false, "have the device use the file's own pages, or fail with the reason")
	return cmd
}

func (a *app) inspect(ctx context.Context, file *tensor.File, dev core.Device, zeroCopy bool) (*inspectResult, error) {
	update, finish := a.progress("loading")
	opts := tensor.LoadOptions{Progress: update}
	if zeroCopy {
		opts.ZeroCopy = tensor.ZeroCopyRequire
	}
	set, err := file.Load(ctx, dev, opts)
	finish()
	if err != nil {
		return nil, err
	}
	defer set.Close()

	update, finish = a.progress("hashing")
	defer finish()
	hashes, err := hashTensors(ctx, set, update)
	if err != nil {
		return nil, err
	}
	result := &inspectResult{dev.ID(), make([]inspectedTensor, len(set.Tensors)), file.Metadata(), file.Warnings()}
	for i, t := range set.Tensors {
		result.Tensors[i] = inspectedTensor{t.Name, t.DType, t.Shape, t.Size(), hashes[cmp.Or(t.TiedTo, t.Name)], cmp.Or(t.Route, "none"), t.TiedTo}
	}
	return result, nil
}

// hashTensors reads a set back in large pieces, so that a small tensor costs no
// round trip of its own. The hashes are by name, for the tensors that are not tied.
func hashTensors(ctx context.Context, set *tensor.Set, progress func(done, total int64)) (map[string]string, error) {
	untied := slices.DeleteFunc(slices.Clone(set.Tensors), func(t tensor.Tensor) bool { return t.TiedTo != "" })
	slices.SortFunc(untied, func(a, b tensor.Tensor) int {
		return cmp.Or(cmp.Compare(a.Allocation, b.Allocation), cmp.Compare(a.Offset, b.Offset))
	})
	var done, total int64
	for _, t := range untied {
		total += t.Size()
	}
	hashes := make(map[string]string, len(untied))
	var w readWindow
	for _, t := range untied {
		hash := sha256.New()
		for at, end := t.Offset, t.Offset+t.Size(); at < end; {
			p, err := w.from(ctx, set.Allocations[t.Allocation], at)
			if err != nil {
				return nil, err
			}
			n := min(int64(len(p)), end-at)
			hash.Write(p[:n])
			at, done = at+n, done+n
			progress(done, total)
		}
		hashes[t.Name] = hex.EncodeToString(hash.Sum(nil))
	}
	return hashes, nil
}

// readWindow holds the part of a buffer that was read last.
type readWindow struct {
	buffer core.Buffer
	start  int64
	bytes  []byte
}

// from returns some of a buffer's bytes from an offset on.
func (w *readWindow) from(ctx context.Context, buffer core.Buffer, offset int64) ([]byte, error) {
	const windowSize = 16 << 20
	if buffer != w.buffer || offset < w.start || offset >= w.start+int64(len(w.bytes)) {
		n := int(min(windowSize, buffer.Size()-offset))
		w.buffer, w.start, w.bytes = buffer, offset, slices.Grow(w.bytes[:0], n)[:n]
		if err := buffer.Read(ctx, offset, w.bytes); err != nil {
			return nil, err
		}
	}
	return w.bytes[offset-w.start:], nil
}

// writeJSON encodes one tensor at a time, as the whole text may be over 100 MB.
func (r *inspectResult) writeJSON(w io.Writer) error {
	out := bufio.NewWriter(w)
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	// These types always encode, and Flush reports a failed write.
	put := func(before string, value any) {
		text.Reset()
		text.WriteString(before)
		_ = encoder.Encode(value)
		_, _ = out.Write(safeJSON(text.Bytes()[:text.Len()-len("\n")]))
	}
	put(`{"device":`, r.Device)
	fmt.Fprint(out, `,"tensors":[`)
	separator := ""
	for _, x := range r.Tensors {
		put(separator, x)
		separator = ","
	}
	put(`],"metadata":`, r.Metadata)
	if len(r.Warnings) > 0 {
		put(`,"warnings":`, r.Warnings)
	}
	fmt.Fprintln(out, "}")
	return out.Flush()
}

func (r *inspectResult) print(t *table) {
	const heldRows = 10_000 // a table holds its rows to line them up
	var total int64
	t.row("NAME", "DTYPE", "SHAPE", "SIZE", "ROUTE", "SHA256")
	for i, x := range r.Tensors {
		if i > 0 && i%heldRows == 0 {
			_ = t.w.Flush() // the last flush reports a failed write
		}
		size := "tied to " + x.TiedTo
		if x.TiedTo == "" {
			size, total = formatBytes(x.Bytes), total+x.Bytes
		}
		t.row(x.Name, x.DType, x.Shape, size, x.Route, x.SHA256)
	}
	if len(r.Metadata) > 0 {
		t.row()
		t.row("METADATA", "VALUE")
	}
	for _, key := range slices.Sorted(maps.Keys(r.Metadata)) {
		t.row(key, r.Metadata[key])
	}
	t.row()
	t.linef("%s on %s", formatBytes(total), r.Device)
}
