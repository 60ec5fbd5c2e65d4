package main

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/spf13/cobra"

	client "github.com/gpuhost/gpuhost/clients/go"
	"github.com/gpuhost/gpuhost/cmd/host/internal/remote"
	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/tensor"
)

// getter is one call of get.
type getter struct {
	*app
	client       client.Client
	name, output string
	format       tensor.Format
}

func (a *app) getCommand() *cobra.Command {
	g := getter{app: a}
	cmd := &cobra.Command{
		Use:   "get NAME -o FILE|URL|-",
		Short: "Save one of the daemon's sets as a tensor file",
		Long: `Get writes a set's tensors to one file, to an object in S3 or, for "-", to the
standard output, in which case the result goes to the standard error. No such file
holds ties or side files, so each tied tensor is written in full, and the side
files are left out.`,
		Example: `  gpuhost get llama -o copy.safetensors
  gpuhost get llama -o s3://models/llama.safetensors
  gpuhost get llama -o - | ssh other gpuhost put llama -`,
		Args: namedArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			g.name = args[0]
			if err := g.chooseFormat(); err != nil {
				return err
			}
			return a.withRuntime(cmd, func(rt *core.Runtime) error {
				set, err := g.client.Attach(cmd.Context(), rt, g.name, client.AttachOptions{})
				if err != nil {
					return err
				}
				return errors.Join(g.save(cmd.Context(), set), set.Close())
			})
		},
	}
	socketFlag(cmd, &g.client.Socket)
	cmd.Flags().StringVarP(&g.output, "output", "o", "", "write to `FILE` or an s3:// URL, which ends in .safetensors, .npz or .npy, or to -")
	cmd.Flags().StringVar((*string)(&g.format), "format", "", "with -o -, write `FORMAT`: safetensors, npz or npy (default safetensors)")
	return cmd
}

func (g *getter) chooseFormat() (err error) {
	switch {
	case g.output == "":
		return usagef("say where to write the set with -o FILE")
	case g.output != standardStream && g.format != "":
		return usagef("--format is for -o -: a file's name gives its format")
	case remote.IsURL(g.output):
		if err := remote.CheckUpload(g.output); err != nil {
			return usagef("%w", err)
		}
	case g.output == standardStream && isTerminal(g.stdout):
		return usagef("the standard output is a terminal: redirect it")
	case g.output == standardStream && g.format == "":
		g.format = tensor.Safetensors
		return nil
	case g.output == standardStream:
		if !slices.Contains([]tensor.Format{tensor.Safetensors, tensor.NPZ, tensor.NPY}, g.format) {
			return usagef("--format %q is not one of safetensors, npz and npy", g.format)
		}
		return nil
	}
	if g.format, err = tensor.FormatOf(g.output); err != nil {
		return usagef("%w", err)
	}
	return nil
}

func (g *getter) save(ctx context.Context, set *client.Set) (err error) {
	var size int64
	for _, t := range set.Tensors {
		size += t.Size()
	}
	write := func(w io.Writer) error {
		update, finish := g.slowProgress(g.name)
		defer finish()
		return g.format.Write(ctx, &countingWriter{w: w, total: size, update: update}, set.Tensors, set.Metadata)
	}
	reporter := *g.app
	switch {
	case g.output == standardStream:
		reporter.stdout = g.stderr
		err = write(interruptible{ctx, g.stdout.Write})
	case remote.IsURL(g.output):
		err = remote.Upload(ctx, g.output, size, write)
	default:
		err = tensor.Save(ctx, g.output, set.Tensors, set.Metadata)
	}
	if err != nil {
		return err
	}
	return reporter.printMoved(g.name, set)
}

// countingWriter reports progress. The total leaves the headers out, hence the cap.
type countingWriter struct {
	w           io.Writer
	done, total int64
	update      func(done, total int64)
}

func (c *countingWriter) Write(p []byte) (int, error) {
	n, err := c.w.Write(p)
	c.done = min(c.done+int64(n), c.total)
	if c.total > 0 {
		c.update(c.done, c.total)
	}
	return n, err
}
