package rig

import (
	_ "embed" // for the sources below
	"encoding/binary"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// StandardHeaders is a kernel "standard" for a real compiler. It compiles only
// if the built-in headers are right.
//
//go:embed standard.cu
var StandardHeaders []byte

// probeCode has kernels that only a stand-in runs. The first two append one
// decimal digit to a word: 1 for a plain launch, 2 for a cooperative one, and
// a cluster's width more.
const probeCode = `
static void note(unsigned *x) {
	if (blockIdx.x == 0 && threadIdx.x == 0) *x = *x * 10 + 1 + standin_grouping.cooperative + standin_grouping.cluster[0];
}
extern "C" __global__ void probe(unsigned *x) { note(x); }
extern "C" __global__ void __cluster_dims__(4, 1, 1) probe_fixed(unsigned *x) { note(x); }
__constant__ unsigned factor = 3;
extern "C" __global__ void scale(unsigned *x) { *x *= factor; }
`

// Module compiles and loads a source for the rest of the run.
func (r *Rig) Module(src driver.ModuleSource) driver.Module {
	loader := r.Device.(driver.ModuleLoader)
	image, err := loader.CompileModule(src)
	r.Check(err)
	m, err := loader.LoadModule(image.Code)
	r.Check(err)
	r.Defer(m.Close)
	return m
}

// Probes loads the kernels probe, probe_fixed and scale, and the variable factor.
func (r *Rig) Probes() driver.Module { return r.Module(driver.ModuleSource{Code: []byte(probeCode)}) }

// OneThread is the block of the launches that [Rig.LaunchOf] makes.
var OneThread = driver.Block{Threads: driver.Dim{X: 1, Y: 1, Z: 1}}

// LaunchOf takes a kernel for the rest of the run, and returns a launch of it
// with four blocks of one thread and one buffer.
func (r *Rig) LaunchOf(m driver.Module, entry string, options driver.KernelOptions, word driver.Range) driver.Launch {
	k, err := m.Kernel(driver.KernelRequest{Entry: entry, KernelOptions: options, Block: &OneThread})
	r.Check(err)
	r.Defer(k.Close)
	return driver.Launch{
		Kernel: k,
		Grid:   driver.Grid{Blocks: driver.Dim{X: 4, Y: 1, Z: 1}, Threads: OneThread.Threads},
		Args:   []driver.Arg{{Type: driver.ArgBuffer, Access: driver.ReadWrite, Range: word}},
	}
}

// useGrouping launches the probe in each way that the device has, and replays that.
func (r *Rig) useGrouping(m driver.Module, word driver.Range) {
	batch, want := []driver.Launch{r.LaunchOf(m, "probe", driver.KernelOptions{}, word)}, uint32(1)
	if r.Caps.Cooperative {
		batch, want = append(batch, r.LaunchOf(m, "probe", driver.KernelOptions{Cooperative: true}, word)), 10*want+2
	}
	if r.Caps.Clusters {
		pairs := driver.KernelOptions{Cluster: driver.Dim{X: 2, Y: 1, Z: 1}}
		batch = append(batch, r.LaunchOf(m, "probe", pairs, word))
		pairs.Cooperative = true
		batch = append(batch, r.LaunchOf(m, "probe", pairs, word), r.LaunchOf(m, "probe_fixed", driver.KernelOptions{}, word))
		want = 1000*want + 345
	}
	r.Check(r.Queue.Fill(word, 0))
	r.Launch(batch)
	r.Expect(word, want)
	if !r.Caps.Sequences {
		return
	}
	commands := []driver.Command{{Op: driver.OpFill, Dst: word}}
	for _, launch := range batch {
		commands = append(commands, driver.Command{Op: driver.OpLaunch, Launch: launch})
	}
	s, err := r.Device.(driver.Recorder).Record(commands)
	r.Check(err)
	r.Defer(s.Close)
	r.Check(r.Queue.Fill(word, 9))
	r.Check(r.Queue.Replay(s))
	r.Expect(word, want)
}

// useGlobals doubles a constant, which four blocks then multiply a word by.
func (r *Rig) useGlobals(m driver.Module, word driver.Range) {
	globals := m.(driver.Globals)
	value, err := globals.Global("factor")
	r.Check(err)
	r.Check(globals.SetGlobal("factor", binary.LittleEndian.AppendUint32(nil, 2*binary.LittleEndian.Uint32(value))))
	r.Check(r.Queue.Fill(word, 0))
	r.Launch([]driver.Launch{r.LaunchOf(m, "probe", driver.KernelOptions{}, word), r.LaunchOf(m, "scale", driver.KernelOptions{}, word)})
	r.Expect(word, 6*6*6*6)
}
