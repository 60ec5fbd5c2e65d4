package backend

import (
	"encoding/binary"
	"runtime"
	"testing"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// semaphores returns two imports of one new semaphore.
func (r *rig) semaphores() (a, b driver.Semaphore) {
	if !r.caps.MakesSemaphores || !r.caps.ImportsSemaphores {
		r.t.Skip("the driver does not share semaphores")
	}
	f := must(r.NewSemaphore())
	a, b = must(r.ImportSemaphore(f)), must(r.ImportSemaphore(f))
	ok(r.t, f.Close())
	r.later(a.Close)
	r.later(b.Close)
	return a, b
}

func (r *rig) expectOn(q *queue, want *family, what string) {
	r.t.Helper()
	if got := q.tenant.last.family; got != want {
		r.t.Errorf("%s ran on family %d, want %d", what, got.index, want.index)
	}
}

func TestFamilyOfASubmission(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		if r.transfer == nil {
			t.Skip("the device has no transfer family")
		}
		gate, opener := r.semaphores()
		defer func() { ok(t, opener.Release(5)) }() // or a failure would hang in Close
		x, got := r.visible(1024)
		affine, q := r.affine(x), r.queue()
		fills := must(r.Record([]driver.Command{{Op: driver.OpFill, Dst: x, Value: 9}}))
		r.later(fills.Close)

		// The gate keeps the fill back, so the launch must wait for it from another queue.
		ok(t, q.WaitSemaphore(gate, 1))
		ok(t, q.Fill(x, 1))
		r.submit(q)
		r.expectOn(q, r.transfer, "a lone fill")
		must(q.Launch(affine(2, 1)))
		r.submit(q)
		r.expectOn(q, r.compute, "a launch")
		ok(t, q.Copy(part(x, 0, 4), part(x, 4, 4)))
		last := r.submit(q)
		r.expectOn(q, r.compute, "a copy behind a launch")
		r.idle()
		ok(t, opener.Release(1))
		ok(t, r.await(q, last))
		r.expectAll(got, 3, 2, 2, 2)

		ok(t, q.Replay(fills))
		r.finish(q)
		r.expectOn(q, r.transfer, "a sequence of fills after the launch had finished")
		r.expectAll(got, 9)

		large, _ := r.visible(largeFill)
		ok(t, q.Fill(large, 1))
		r.finish(q)
		r.expectOn(q, r.compute, "a large fill")
	})
}

// idle gives work that wrongly does not wait the time to run.
func (r *rig) idle() {
	x, _ := r.visible(4)
	affine, q := r.affine(x), r.queue()
	for range 4 {
		must(q.Launch(affine(1, 1)))
		r.finish(q)
	}
}

func TestParkedStreamsDoNotBlockOthers(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		gate, opener := r.semaphores()
		defer func() { ok(t, opener.Release(5)) }() // or a failure would hang in Close
		x, got := r.visible(4096)
		free := r.queue()
		parked := map[*queue]uint64{}
		for i := range int64(len(r.scheduler.queues) - 1) {
			q := r.queue()
			ok(t, q.WaitSemaphore(gate, 5))
			ok(t, q.Fill(part(x, 4+i, 1), 0xff))
			parked[q] = r.submit(q)

			ok(t, free.Fill(part(x, 0, 4), byte(i)))
			r.finish(free)
			r.expectAll(got[:4], byte(i))
		}
		r.expectAll(got[4:], 0)
		ok(t, opener.Release(5))
		ok(t, opener.Release(3))
		for q, point := range parked {
			ok(t, r.await(q, point))
		}
		r.expectAll(got[4:][:len(parked)], 0xff)
	})
}

func TestHandoffBySemaphore(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		filled, filledToo := r.semaphores()
		used, usedToo := r.semaphores()
		x, _ := r.visible(4)
		log, got := r.visible(4 * 30)
		affine, producer, consumer := r.affine(x), r.queue(), r.queue()
		for i := range uint64(30) {
			ok(t, producer.WaitSemaphore(usedToo, i))
			ok(t, producer.Fill(x, byte(i)))
			ok(t, producer.SignalSemaphore(filled, i+1))
			r.submit(producer)
			ok(t, consumer.WaitSemaphore(filledToo, i+1))
			must(consumer.Launch(affine(2, 0)))
			ok(t, consumer.Copy(part(log, 4*int64(i), 4), x))
			ok(t, consumer.SignalSemaphore(used, i+1))
			r.submit(consumer)
		}
		r.finish(producer)
		r.finish(consumer)
		for i := range 30 {
			r.expectAll(got[4*i:][:4], byte(2*i))
		}
	})
}

func TestRepeatedSubmissionsRunEachTime(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		x, got := r.visible(64)
		affine, q := r.affine(x), r.queue()
		var sum byte
		for _, b := range []byte{1, 1, 1, 2, 2, 1} {
			must(q.Launch(affine(1, uint64(b))))
			r.finish(q)
			sum += b
			r.expectAll(got, sum, 0, 0, 0)
		}
	})
}

func TestABacklogEncodedInPartsKeepsItsOrder(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.encoders = maxParts
		x, got := r.visible(64)
		affine, q := r.affine(x), r.queue()
		var want uint32
		for _, launches := range []uint32{2*leastPart + 1, driver.MaxLaunches - 1, driver.MaxLaunches, 3} {
			for b := range launches {
				must(q.Launch(affine(3, uint64(b))))
				want = 3*want + b
			}
			r.finish(q)
			r.expectAll(got, binary.LittleEndian.AppendUint32(nil, want)...)
		}
		if len(q.assistants) != maxParts {
			t.Errorf("%d threads have encoded, want %d", len(q.assistants), maxParts)
		}
	})
}

// sdk.Serve raises GOMAXPROCS before it opens a device.
func TestOnlyRealCoresEncode(t *testing.T) {
	procs := runtime.GOMAXPROCS(0)
	defer runtime.GOMAXPROCS(procs)
	runtime.GOMAXPROCS(procs + maxParts*coresPerPart)
	onEachDriver(t, func(t *testing.T, r *rig) {
		if want := min(procs/coresPerPart, maxParts); r.encoders != want {
			t.Errorf("%d cores have %d encoders, want %d", procs, r.encoders, want)
		}
	})
}

func TestStampsWrapRound(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		if !r.caps.Timestamps {
			t.Skip("the device claims no timestamps")
		}
		x, _ := r.visible(1024)
		affine, q := r.affine(x), r.queue()
		var first, last int64
		for round := range 3 {
			const n = driver.MaxStamps * 3 / 8
			if round == 1 {
				must(q.Launch(affine(1, 1)))
			}
			for range n {
				ok(t, q.Fill(x, 0))
				ok(t, q.Stamp())
			}
			r.finish(q)
			for range n {
				now := must(q.NextStamp())
				if now < last {
					t.Fatalf("time went from %d to %d", last, now)
				}
				if last = now; first == 0 {
					first = now
				}
			}
		}
		if last == first {
			t.Error("no time passed")
		}
	})
}

func TestLostDeviceIsNoticed(t *testing.T) {
	env := standIn(t)
	for mode, words := range map[string]string{"stale": "vkGetFenceStatus", "jump": "jumped"} {
		t.Run(mode, func(t *testing.T) {
			r := newRig(t, append(env, "STANDIN_LOST="+mode, validateVariable+"=0"))
			x, _ := r.visible(4)
			q := r.queue()
			ok(t, q.Fill(x, 1))
			refused(t, r.await(q, r.submit(q)), driver.ErrDeviceLost, words)
		})
	}
}

func BenchmarkFillAndWait(b *testing.B) {
	r := newRig(b, nil)
	x := r.alloc(256, driver.AllocRequest{Kind: driver.DeviceMemory, Export: driver.OpaqueFD})
	q := r.queue()
	b.ReportAllocs()
	for b.Loop() {
		ok(b, q.Fill(x, byte(r.point)))
		for point, done := r.submit(q), uint64(0); done < point; {
			done = must(q.Completed())
		}
	}
}
