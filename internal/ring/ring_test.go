package ring

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/gpuhost/gpuhost/internal/shm"
	"github.com/gpuhost/gpuhost/internal/testing/frozen"
)

func pair(t testing.TB) (*Writer, *Reader) {
	f, err := shm.New("ring", Size)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	w, errW := NewWriter(f)
	r, errR := NewReader(f)
	if errW != nil || errR != nil {
		t.Fatal(errW, errR)
	}
	t.Cleanup(func() { _, _ = w.Close(), r.Close() })
	return w, r
}

// The reader sleeps with no time limit, so a lost wake-up hangs the test.
func TestBytesArriveInOrderAcrossManyLaps(t *testing.T) {
	w, r := pair(t)
	sent := make([]byte, 8*Capacity+123)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for rest := sent; len(rest) > 0; {
			n := min(len(rest), 1+int(rest[0])*7)
			if fits, _ := w.Fits(n); fits {
				w.Write(rest[:n])
				rest = rest[n:]
			}
		}
	}()
	var got []byte
	for buf := make([]byte, 777); len(got) < len(sent); {
		r.Sleep(0, r.Ready)
		n, err := r.Read(buf)
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, buf[:n]...)
	}
	if <-done; !bytes.Equal(got, sent) {
		t.Error("the bytes differ")
	}
}

func FuzzCursors(f *testing.F) {
	for _, v := range []uint64{0, 99, 100, 200, 201, Capacity + 100, Capacity + 101, 1 << 63, 1<<64 - 1} {
		f.Add(v)
	}
	f.Fuzz(func(t *testing.T, cursor uint64) {
		w, r := pair(t)
		w.Write(make([]byte, 200))
		_, _ = r.Read(make([]byte, 100))
		_, _ = w.Fits(Capacity)

		r.tail.Store(cursor)
		if _, err := w.Fits(Capacity); (err == nil) != (cursor >= 100 && cursor <= 200) {
			t.Errorf("a tail of %d gave %v", cursor, err)
		}
		w.head.Store(cursor)
		if n, err := r.Read(make([]byte, 2*Capacity)); (err == nil) != (cursor >= 100 && cursor <= Capacity+100) || (err == nil && uint64(n) != cursor-100) {
			t.Errorf("a head of %d gave %d bytes and %v", cursor, n, err)
		}
	})
}

func TestVersion1IsKept(t *testing.T) {
	var r frozen.Record
	r.Add("ring: head idle tail wake flags stamps data size", headOffset, idleOffset, tailOffset, wakeAtOffset, flagsOffset, stampsOffset, dataOffset, Size)
	r.Add("flags: watched abort", Watched, Abort)
	r.Add("timeline: completed failure submitted epoch length text size",
		completedOffset, failureOffset, submittedOffset, epochOffset, textSizeOffset, textOffset, TimelineSize)
	r.Add("timeline: behind place; no thread", behindOffset, placeOffset, NoThread)
	r.Add("terms: offset follows bell shift; idle: asleep armed", termsOffset, termFollows, termBell, termBellShift, asleep, armed)
	r.Add("doorbell: summary bells asleep count size", summaryOffset, bellsOffset, asleepOffset, Bells, DoorbellSize)
	r.Check(t, "testdata/v1.txt")
}
