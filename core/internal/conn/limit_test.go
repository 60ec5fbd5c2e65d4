package conn

import (
	"testing"
	"time"

	"github.com/gpuhost/gpuhost/internal/wire/pb"
)

var testLimits = Limits{Start: 30 * time.Second, Call: 10 * time.Second}

// look charges a second at a time, and returns the error of the first call that is overdue within so many.
func (all *clocks) look(times int, working bool) error {
	for range times {
		if err := all.charge(time.Second, working, &testLimits); err != nil {
			return err
		}
	}
	return nil
}

func (all *clocks) begin(method string) *call {
	c := &call{}
	all.start(c)
	all.running[c].method = method
	return c
}

func TestEveryCallRunsOutOfTime(t *testing.T) {
	for _, c := range []struct {
		method  string
		working bool
		want    string
	}{
		{pb.Plugin_LoadModule_FullMethodName, false, "did not answer LoadModule within 10s"},
		{pb.Plugin_LoadModule_FullMethodName, true, "did not answer LoadModule within 3m20s"},
		{pb.Plugin_CompileModule_FullMethodName, false, "did not answer CompileModule within 3m20s"},
		{pb.Plugin_OpenDevice_FullMethodName, false, "did not answer OpenDevice within 30s"},
	} {
		var all clocks
		all.begin(c.method)
		if err := all.look(1000, c.working); err == nil || err.Error() != c.want {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestACallIsBlamedOnlyIfNoOtherCanHaveHeldItUp(t *testing.T) {
	for headStart, want := range map[int]bool{0: false, 1: false, 3: true} {
		var all clocks
		first := all.begin(pb.Plugin_LoadModule_FullMethodName)
		if err := all.look(headStart, false); err != nil {
			t.Fatal(err)
		}
		second := all.begin(pb.Plugin_LoadModule_FullMethodName)
		if all.look(100, false) == nil || all.stop(first) != want || all.stop(second) {
			t.Errorf("with a head start of %d s, the first call alone should be blamed: %v", headStart, want)
		}
	}
}
