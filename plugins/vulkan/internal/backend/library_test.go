package backend

import (
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
	"github.com/gpuhost/gpuhost/sdk/driver"
	"github.com/gpuhost/gpuhost/sdk/oplib"
)

//go:embed testdata/move.c
var moveSource string

func buildMove(t *testing.T) string {
	standin.NeedVulkanHeaders(t)
	if _, err := exec.LookPath("glslangValidator"); err != nil {
		testenv.Skip(t, needTools, "%v", err)
	}
	dir := t.TempDir()
	for name, text := range map[string]string{"move.c": moveSource, "gpuhost_operation.h": oplib.Header, "idle.comp": "#version 450\nlayout(local_size_x = 1) in;\nvoid main() {}\n"} {
		ok(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	runIn(t, dir, "glslangValidator", "-V", "--vn", "idle", "-o", "idle.h", "idle.comp")
	runIn(t, dir, "cc", "-shared", "-fPIC", "-o", "move.so", "move.c")
	return filepath.Join(dir, "move.so")
}

// mover is a plan of move.c, and two buffers for it that start inside an allocation.
type mover struct {
	driver.Operation
	from, to, workspace driver.Range
	result              []byte // of to
}

func (r *rig) mover(library string, attributes map[string]string) *mover {
	x, view := r.visible(4096)
	o := r.plan(driver.OperationRequest{Name: "move", Library: library, Attributes: attributes})
	return &mover{o, part(x, 256, 1024), part(x, 2048, 1024), r.alloc(o.Needs().Workspace, driver.AllocRequest{}), view[2048:][:1024]}
}

func (m *mover) call(status uint64) *driver.Call {
	return &driver.Call{Operation: m.Operation, Workspace: m.workspace, Args: []driver.Arg{
		{Type: driver.ArgBuffer, Access: driver.Read, Range: m.from}, {Type: driver.ArgBuffer, Access: driver.Write, Range: m.to},
		{Type: driver.ArgUint32, Bits: status},
	}}
}

func TestLibraryCallsAreOrderedOnTheirStream(t *testing.T) {
	library := buildMove(t)
	onEachDriver(t, func(t *testing.T, r *rig) {
		m, q := r.mover(library, nil), r.queue()
		affine := r.affine(m.to)
		for round := range byte(4) { // Later rounds reuse the command buffers.
			ok(t, q.Fill(m.from, round))
			if round%2 == 0 {
				r.finish(q)
			}
			ok(t, m.Run(q, m.call(0)))
			must(q.Launch(affine(2, 1)))
			r.finish(q)
			r.expectAll(m.result, 2*round+1, 2*round, 2*round, 2*round)
		}
		if n := len(q.pools[r.compute].all); n > 3 {
			t.Errorf("the stream has made %d command buffers, and needs 3 at once", n)
		}
	})
}

func TestARefusedLibraryCallRunsNothing(t *testing.T) {
	r := newRig(t, installed(t))
	m, q := r.mover(buildMove(t), nil), r.queue()
	ok(t, q.Fill(m.from, 7))
	refused(t, m.Run(q, m.call(2)), driver.ErrInvalid, "as it was told")
	misaligned := m.call(0)
	misaligned.Args[1].Range.Offset += 2
	refused(t, m.Run(q, misaligned), driver.ErrInvalid, "operand 1 lies at offset 2050")
	r.finish(q)
	r.expectAll(m.result, 0)

	ok(t, m.Run(q, m.call(0)))
	r.finish(q)
	r.expectAll(m.result, 7)
}

func TestOnlyCapturableLibraryCallsAreRecorded(t *testing.T) {
	r, library := newRig(t, installed(t)), buildMove(t)
	_, err := r.Record([]driver.Command{{Op: driver.OpCall, Call: r.mover(library, nil).call(0)}})
	refused(t, err, driver.ErrUnsupported, "not capturable")

	m, q := r.mover(library, map[string]string{"capturable": ""}), r.queue()
	_, err = r.Record([]driver.Command{{Op: driver.OpCall, Call: m.call(2)}})
	refused(t, err, driver.ErrInvalid, "as it was told")

	// The same pipeline runs before the library's and after it.
	increment := driver.Command{Op: driver.OpLaunch, Launch: r.affine(m.from)(1, 1)[0]}
	s := must(r.Record([]driver.Command{increment, {Op: driver.OpCall, Call: m.call(0)}, increment}))
	r.later(s.Close)
	for range 3 {
		ok(t, q.Replay(s))
	}
	r.finish(q)
	r.expectAll(m.result, 5, 0, 0, 0)
}
