package cudalike

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/standin/rig"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

func TestAShortDialectRefusesOptions(t *testing.T) {
	standin.Attach(t, standin.CUDA(t))
	run(t, New(loadShortStandIn), func(r *rig.Rig) {
		rig.Everything(r)
		src := driver.ModuleSource{Code: rig.Code(r.Caps.KernelFormats), Defines: map[string]string{"A": "1"}}
		_, err := r.Device.(driver.ModuleLoader).CompileModule(src)
		wantMessage(t, err, driver.ErrUnsupported, "defines")
		if r.Caps.Globals {
			t.Error("globals are claimed")
		}
	})
}

func TestKernelsShareTheirModule(t *testing.T) {
	onStandIn(t, func(r *rig.Rig, c *standin.Controls) {
		m, word := r.Probes(), r.Alloc(driver.DeviceMemory, "")
		r.Check(r.LaunchOf(m, "scale", driver.KernelOptions{}, word).Kernel.Close())
		r.Check(r.Queue.Fill(word, 0))
		r.Launch([]driver.Launch{r.LaunchOf(m, "probe", driver.KernelOptions{SubgroupSize: 32}, word)})
		r.Expect(word, 1)
		wantCalls(t, c, map[string]int{"cuModuleLoadDataEx": 2 /* with the copier */, "cuModuleUnload": 0})
	})
}

func TestBadRequestsNameTheCause(t *testing.T) {
	onStandIn(t, func(r *rig.Rig, _ *standin.Controls) {
		m := r.Probes()
		ask := func(entry string, options driver.KernelOptions, block driver.Block) error {
			_, err := m.Kernel(driver.KernelRequest{Entry: entry, KernelOptions: options, Block: &block})
			return err
		}
		across := func(x uint32) driver.Dim { return driver.Dim{X: x, Y: 1, Z: 1} }
		one, cooperative := rig.OneThread, driver.KernelOptions{Cooperative: true}
		wantMessage(t, ask("probe", driver.KernelOptions{Constants: map[uint32]any{7: true}}, one), driver.ErrInvalid, "constant 7")
		wantMessage(t, ask("probe", driver.KernelOptions{SubgroupSize: 16}, one), driver.ErrUnsupported, "16", "32")
		wantMessage(t, ask("probe", cooperative, driver.Block{Threads: across(2048)}), driver.ErrInvalid, "2048 threads")
		wantMessage(t, ask("probe", cooperative, driver.Block{Threads: across(1), SharedBytes: 1 << 20}), driver.ErrInvalid, "shared bytes")
		wantMessage(t, ask("probe", driver.KernelOptions{Cluster: across(32)}, one), driver.ErrInvalid, "cluster of 32×1×1")
		wantMessage(t, ask("probe_fixed", driver.KernelOptions{Cluster: across(2)}, one), driver.ErrInvalid, "4×1×1")
		r.Check(ask("probe", driver.KernelOptions{Cluster: across(16)}, one))

		globals := m.(driver.Globals)
		wantMessage(t, globals.SetGlobal("factor", make([]byte, 3)), driver.ErrInvalid, "4 bytes")
		wantMessage(t, globals.SetGlobal("lost", nil), driver.ErrInvalid, `"lost"`)
		_, err := r.Device.(driver.ModuleLoader).CompileModule(driver.ModuleSource{Code: []byte(" "), Headers: map[string][]byte{"a.h": {0}}})
		wantMessage(t, err, driver.ErrInvalid, "a.h")
	})
}

func TestACooperativeKernelIsLimitedByItsBlock(t *testing.T) {
	onStandIn(t, func(r *rig.Rig, _ *standin.Controls) {
		m := r.Probes()
		m.(*module).symbols = newSymbolTable([]Symbol{{Name: "probe", Cooperative: true}}, nil)
		_, err := m.Kernel(driver.KernelRequest{Entry: "probe"})
		wantMessage(t, err, driver.ErrInvalid, "needs the option Cooperative")

		// The stand-in has 4 multiprocessors, each with 2,048 threads and 96 KiB.
		threads := driver.Dim{X: 16, Y: 16, Z: 1}
		for block, want := range map[*driver.Block]uint32{nil: 0, {Threads: threads}: 32, {Threads: threads, SharedBytes: 40 << 10}: 8} {
			k, err := m.Kernel(driver.KernelRequest{Entry: "probe", KernelOptions: driver.KernelOptions{Cooperative: true}, Block: block})
			r.Check(err)
			if sig := k.Signature(); sig.MaxResidentBlocks != want || sig.PerBlock != (block == nil) {
				t.Errorf("for %v the signature is %+v", block, sig)
			}
		}
	})
}

func TestABacklogIsFusedAroundGroupedLaunches(t *testing.T) {
	onStandIn(t, func(r *rig.Rig, c *standin.Controls) {
		tally := newTally(r, 2)
		cooperative := r.LaunchOf(r.Probes(), "probe", driver.KernelOptions{Cooperative: true}, tally.Word)
		var batch []driver.Launch
		for range sightings + 1 {
			batch = append(tally.Cycle(0, 16), cooperative)
			tally.Want = 10*tally.Want + 2
			batch = append(batch, tally.Cycle(0, 8)...)
			r.Launch(batch)
			r.Expect(tally.Word, tally.Want)
		}
		wantCalls(t, c, map[string]int{"cuLaunchCooperativeKernel": sightings + 1, plainCall: 24 * sightings, replayCall: 2})

		batch[16].Grid.Blocks.X = 1 << 20
		started, err := r.Queue.Launch(batch)
		if wantError(t, err, driver.ErrInvalid); started != 16 {
			t.Errorf("%d launches started before the bad one, want 16", started)
		}
	})
}

func TestAChainNoticesChangedBytes(t *testing.T) {
	onStandIn(t, func(r *rig.Rig, c *standin.Controls) {
		m := r.Module(driver.ModuleSource{Code: []byte(`
			struct Odd { unsigned char v[3]; };
			struct Large { unsigned v[1000]; };
			__global__ void bytes(unsigned *x, Odd a, Large b) { *x = *x * 3 + a.v[2] + b.v[999]; }
			__global__ void narrow(unsigned *x, short a, unsigned *none) { *x = *x * 5 + a + (none != 0); }`)})
		word := r.Alloc(driver.MappedMemory, "")
		bytes, narrow := r.LaunchOf(m, "bytes", driver.KernelOptions{}, word), r.LaunchOf(m, "narrow", driver.KernelOptions{}, word)
		bytes.Grid.Blocks.X, narrow.Grid.Blocks.X, bytes.Data = 1, 1, make([]byte, 4003)
		bytes.Args = append(bytes.Args, driver.Arg{Type: driver.ArgBytes, Range: driver.Range{Offset: 4000, Size: 3}},
			driver.Arg{Type: driver.ArgBytes, Range: driver.Range{Size: 4000}})
		narrow.Args = append(narrow.Args, driver.Arg{Type: driver.ArgInt16, Bits: 0xfffe}, driver.Arg{Type: driver.ArgNone})
		// Each place of a burst takes both kernels in turn.
		batch := slices.Repeat([]driver.Launch{bytes, narrow, bytes}, 16)
		r.Check(r.Queue.Fill(word, 0))
		var want, round uint32
		launch := func() {
			round++
			binary.LittleEndian.PutUint32(bytes.Data[3996:], round/2<<20)
			bytes.Data[4002] = byte((round + 1) / 2)
			sum := round/2<<20 + uint32(bytes.Data[4002])
			for range 16 {
				want = ((want*3+sum)*5-2)*3 + sum
			}
			r.Launch(batch)
			r.Finish(r.Queue)
		}
		for range 2 * sightings {
			launch()
		}
		if allocations := fewestAllocations(launch); allocations > 0 {
			t.Errorf("%d launches made %v allocations", len(batch), allocations)
		}
		r.Expect(word, want)
		if c.Calls(updateCall) == 0 {
			t.Error("no chain was updated")
		}
	})
}

func TestAGlobalWaitsForNoOtherWork(t *testing.T) {
	onStandIn(t, func(r *rig.Rig, _ *standin.Controls) {
		globals, s := r.Probes().(driver.Globals), r.NewSemaphore()
		r.Check(r.Queue.WaitSemaphore(s, 1))
		point := r.Submit(r.Queue)
		r.Check(globals.SetGlobal("factor", []byte{1, 2, 3, 4}))
		value, err := globals.Global("factor")
		if string(value) != "\x01\x02\x03\x04" || err != nil || r.Reached(r.Queue, point) {
			t.Errorf("got %v, %v; the other queue must still be waiting", value, err)
		}
		r.Check(s.Release(1))
	})
}
