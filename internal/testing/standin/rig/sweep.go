package rig

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// FailEachCall runs a scenario on a stand-in once for each driver call in it,
// with that call failing. The backend must name the call or do without it, and
// must give no wrong value and leak nothing. It returns the calls that it failed.
func FailEachCall(t *testing.T, env []string, newBackend func() driver.Backend, scenario func(*Rig)) map[string]bool {
	t.Helper()
	controls := standin.Attach(t, env)
	if err := Run(newBackend(), scenario); err != nil {
		t.Fatal(err)
	}
	fds, failed := testenv.CountFDs(os.Getpid()), map[string]bool{}
	results := []int32{standin.OutOfMemory, standin.Unknown}
	for sweep := range testenv.ShortOr(1, len(results)) { // In a short run each call gets one of the results.
		for nth := 1; ; nth++ {
			result := results[(sweep+nth)%len(results)]
			controls.Fail(standin.AnyCall, nth, result)
			err, call := Run(newBackend(), scenario), controls.Failed()
			if errors.Is(err, ErrWrongValue) || errors.Is(err, driver.ErrDeviceLost) ||
				(err != nil && (call == "" || !strings.Contains(err.Error(), call))) {
				t.Fatalf("call %d (%s) returned %d: %v", nth, call, result, err)
			}
			if objects, now := controls.Open(), testenv.CountFDs(os.Getpid()); objects != 0 || now != fds {
				t.Fatalf("call %d (%s) returned %d: %d objects and %d descriptors are left", nth, call, result, objects, now-fds)
			}
			if call == "" {
				break
			}
			failed[call] = true
		}
	}
	controls.Fail(standin.AnyCall, 0, 0)
	return failed
}

// Everything is a scenario that uses each capability of a stand-in's device, but for its [Operations].
func Everything(r *Rig) {
	t := r.NewTally(r.sharedWord(), 2)
	for round := range 4 {
		r.Launch(t.Cycle(9*round, 9))
		r.Launch(t.Cycle(8*round, 8))
		r.Finish(r.Queue)
	}
	r.Expect(t.Word, t.Want)
	r.useRequests(t)
	r.useHostPages(t)
	r.useRegion()
	r.useStamps()
	r.useFollower(t)
	if r.Caps.Sequences {
		r.useSequence(t)
	}
	probes := r.Probes()
	r.useGrouping(probes, t.Word)
	if r.Caps.Globals {
		r.useGlobals(probes, t.Word)
	}
	if r.Caps.ImportsSemaphores {
		s := r.NewSemaphore()
		r.Check(r.Queue.WaitSemaphore(s, 0))
		r.Check(r.Queue.SignalSemaphore(s, 1))
		r.Finish(r.Queue)
		r.Check(s.Release(2))
	}
	_, err := r.Device.(driver.MemoryReporter).FreeMemory()
	r.Check(err)
}

// sharedWord returns device memory, which has been exported and imported if it can be.
func (r *Rig) sharedWord() driver.Range {
	if len(r.Caps.DeviceExports) == 0 {
		return r.Alloc(driver.DeviceMemory, "")
	}
	own := r.Alloc(driver.DeviceMemory, r.Caps.DeviceExports[0])
	h := r.Export(own)
	r.Check(r.Queue.Fill(r.Import(h, driver.ImportOptions{Address: own.Memory.Info().Address}), 7))
	h.AllocationSize, h.Size = 4, 4 // No granule, so it comes in as external memory.
	odd := r.Import(h, driver.ImportOptions{})
	r.Expect(odd, 0x07070707)
	return odd
}

func (r *Rig) useHostPages(t *Tally) {
	if r.Caps.HostAlignment == 0 {
		return
	}
	r.Alloc(driver.MappedMemory, driver.HostPages) // never exported
	mapped := r.Alloc(driver.MappedMemory, driver.HostPages)
	pages, err := unix.Mmap(int(r.Export(mapped).File.Fd()), 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	r.Check(err)
	r.Defer(func() error { return unix.Munmap(pages) })
	registered := r.Keep(r.Device.(driver.Registrar).Register(pages, driver.ImportOptions{}))
	r.Check(r.Queue.Copy(registered, t.Word))
	registered.Offset = 4
	r.Check(r.Queue.Copy(registered, mapped))
	r.Expect(registered, t.Want)
}

// useRegion gathers two bytes of 1 and two of 2, which lie apart, into a word.
func (r *Rig) useRegion() {
	word, rows := r.Alloc(driver.DeviceMemory, ""), r.Alloc(driver.DeviceMemory, "")
	r.Check(r.Queue.Fill(rows, 1))
	r.Check(r.Queue.Fill(driver.Range{Memory: rows.Memory, Offset: 8, Size: 2}, 2))
	rows.Size = 10
	r.Check(r.Queue.CopyRegion(word, rows, &driver.CopyShape{Width: 2, Height: 2, Depth: 1, DstPitch: 2, DstSlicePitch: 4, SrcPitch: 8, SrcSlicePitch: 16}))
	r.Expect(word, 0x02020101)
}

func (r *Rig) useRequests(t *Tally) {
	in := r.Alloc(driver.MappedMemory, "")
	out := in
	for range 5 {
		in.Offset, out.Offset = out.Offset, out.Offset+4
		r.Start(t.Request(in, out, 1))
		r.Expect(out, t.Want)
	}
}

func (r *Rig) useFollower(t *Tally) {
	leader := r.NewQueue()
	_, err := leader.Launch(t.Cycle(0, 1))
	r.Check(err)
	leader.Lead()
	r.Check(r.Queue.Follow(leader, r.Submit(leader)))
	r.Launch(t.Cycle(1, 1))
	r.Expect(t.Word, t.Want)
	r.Finish(leader)
}

func (r *Rig) useStamps() {
	for range 2 {
		r.Check(r.Queue.Stamp())
		r.Finish(r.Queue)
		_, err := r.Queue.NextStamp()
		r.Check(err)
	}
}

func (r *Rig) useSequence(t *Tally) {
	result := r.Alloc(driver.DeviceMemory, "")
	t.Want = 0x05050505
	s, err := r.Device.(driver.Recorder).Record([]driver.Command{
		{Op: driver.OpFill, Dst: t.Word, Value: 5},
		{Op: driver.OpLaunch, Launch: t.Cycle(1, 1)[0]},
		{Op: driver.OpCopy, Dst: result, Src: t.Word},
	})
	r.Check(err)
	r.Defer(s.Close)
	r.Check(r.Queue.Replay(s))
	r.Expect(result, t.Want)
}

// NewSemaphore imports a new timeline semaphore of the CUDA stand-in.
func (r *Rig) NewSemaphore() driver.Semaphore {
	fd, err := unix.MemfdCreate("standin-semaphore", unix.MFD_CLOEXEC)
	r.Check(err)
	f := os.NewFile(uintptr(fd), "semaphore")
	r.Defer(f.Close)
	r.Check(f.Truncate(8))
	s, err := r.Device.(driver.SemaphoreImporter).ImportSemaphore(f)
	r.Check(err)
	r.Defer(s.Close)
	return s
}
