package main

import (
	"errors"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/gpuhost/gpuhost/cmd/host/internal/remote"
	"github.com/gpuhost/gpuhost/core/tensor"
)

// tensorHeapLimit has the collector work harder on the largest headers, so that
// reading them stays under 512 MiB with the staging buffers.
const tensorHeapLimit = 320 << 20

func limitTensorHeap() {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(tensorHeapLimit)
	}
}

func variantFlag(cmd *cobra.Command, variant *string) {
	cmd.Flags().StringVar(variant, "variant", "", "of a folder's versions of a model, take the one called `NAME`, such as fp16 or Q4_K_M")
}

// openTensors opens the file or folder that a command names, and prints its warnings.
func (a *app) openTensors(path string, opts tensor.OpenOptions) (*tensor.File, error) {
	if remote.IsURL(path) { // the error for a missing file would repeat its query
		return nil, errors.New("only put reads URLs: name a file or a folder")
	}
	limitTensorHeap()
	file, err := tensor.OpenWith(path, opts)
	if err != nil {
		return nil, err
	}
	a.warn(file.Warnings())
	return file, nil
}
