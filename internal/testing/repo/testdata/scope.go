// Package scope declares what the manual's Go snippets take for granted.
package scope

import (
	"context"

	client "github.com/gpuhost/gpuhost/clients/go"
	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/tensor"
)

var (
	ctx                                    context.Context
	rt                                     *core.Runtime
	dev, gpu, vulkan, cuda                 core.Device
	s, stream, a, b                        core.Stream
	x, y, src, dst, result, packed, padded core.Buffer
	frames                                 []core.Buffer
	kernel, blur, edges, filter, render    *core.Kernel
	sharpen                                *core.Kernel
	grid                                   core.Grid
	code, output                           []byte
	n                                      uint32
	size                                   int64
	c                                      client.Client
	f                                      *tensor.File
	ring                                   []tensor.Info
)
