package main

import (
	"context"
	"os"

	"github.com/gpuhost/gpuhost/cmd/host/internal/remote"
	"github.com/gpuhost/gpuhost/core/tensor"
)

// open opens a path, a URL or "-" as p.file, and prints its warnings.
func (p *putter) open(ctx context.Context, from string, opts tensor.OpenOptions) (err error) {
	limitTensorHeap()
	switch {
	case from == standardStream:
		p.file, err = openStandardInput(ctx, opts)
	case remote.IsURL(from):
		if p.remote, err = remote.Open(ctx, from, func(warning string) { p.warn([]string{warning}) }); err != nil {
			return err
		}
		p.file, err = tensor.OpenFS(p.remote.Folder, p.remote.Name, p.remote.Label, opts)
	default:
		p.file, err = openPath(from, opts)
	}
	if err == nil {
		p.warn(p.file.Warnings())
	}
	return err
}

// close undoes as much as open did.
func (p *putter) close() {
	if p.file != nil {
		_ = p.file.Close() // it was only read
	}
	if p.remote != nil {
		p.remote.Close()
	}
}

// openPath allows for a path that names nothing because it was meant as a URL.
func openPath(path string, opts tensor.OpenOptions) (*tensor.File, error) {
	file, err := tensor.OpenWith(path, opts)
	if _, missing := os.Lstat(path); err != nil && missing != nil {
		return nil, remote.WithoutSecrets(err)
	}
	return file, err
}

func openStandardInput(ctx context.Context, opts tensor.OpenOptions) (*tensor.File, error) {
	switch {
	case opts.Variant != "":
		return nil, usagef("--variant needs a folder, not the standard input")
	case isTerminal(os.Stdin):
		return nil, usagef("the standard input is a terminal: pipe a file into it")
	}
	return tensor.OpenReader(interruptible{ctx, os.Stdin.Read}, "the standard input")
}
