package conn

import (
	"context"
	"errors"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gpuhost/gpuhost/internal/scratch"
	"github.com/gpuhost/gpuhost/internal/wire/pb"
)

// compiling are the calls that can run a compiler, the driver's own included.
// That may take minutes, and only a kill ends it.
var compiling = []string{
	pb.Plugin_Compile_FullMethodName, pb.Plugin_CompileModule_FullMethodName, pb.Plugin_LoadKernel_FullMethodName,
	pb.Plugin_LoadModule_FullMethodName, pb.Plugin_ModuleKernel_FullMethodName, pb.Plugin_Plan_FullMethodName,
}

var errCompileUnwanted = errors.New("was closed while it compiled")

func (p *Process) countCompiles(
	ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
) error {
	if !slices.Contains(compiling, method) {
		return invoke(ctx, method, req, reply, conn, opts...)
	}
	p.compiles.Add(1)
	if p.closing.Load() {
		p.Fail(errCompileUnwanted)
	}
	err := invoke(ctx, method, req, reply, conn, opts...)
	if code := status.Code(err); code != codes.Unavailable && code != codes.Canceled {
		p.compiles.Add(-1)
	}
	return err
}

// endCompiles fails the process if it is compiling, or as soon as it is asked to.
func (p *Process) endCompiles() {
	p.closing.Store(true)
	if p.compiles.Load() > 0 {
		p.Fail(errCompileUnwanted)
	}
}

// sweepCompiles removes the files of a process that has died in a compile.
func (p *Process) sweepCompiles() {
	if p.compiles.Load() == 0 {
		return
	}
	tempDir := ""
	for _, entry := range p.child.cmd.Env { // The last one counts.
		if dir, ok := strings.CutPrefix(entry, "TMPDIR="); ok {
			tempDir = dir
		}
	}
	scratch.Sweep(tempDir)
}
