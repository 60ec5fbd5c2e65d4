package core_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

const mib = 1 << 20

func TestABudgetIsChargedUntilTheMemoryIsReleased(t *testing.T) {
	w := newWorld(t, core.Options{})
	a, b, budget := w.device("a"), w.device("b"), core.NewBudget(3*mib)
	opts := core.AllocOptions{Budget: budget}
	x := must(a.Alloc(w.ctx, 2*mib, opts))(w)
	stillCharged := func() {
		t.Helper()
		w.is(errOf(b.Alloc(w.ctx, 2*mib, opts)), core.ErrOverBudget, "2097152 of the budget's 3145728")
	}
	view := w.view(x, 0, 8)
	w.ok(x.Close())
	stillCharged()
	alias := w.share(view, b)
	w.ok(view.Close())
	stillCharged()
	s := w.stream(b)
	w.ok(s.Fill(w.ctx, alias, holdValue))
	w.ok(alias.Close())
	stillCharged()
	w.set("open")
	w.ok(s.Sync(w.ctx))
	w.ok(must(b.Alloc(w.ctx, 3*mib, opts))(w).Close())
	if budget.Used() != 0 {
		t.Errorf("%d bytes are charged", budget.Used())
	}
}

func TestARefusedReleaseStaysCharged(t *testing.T) {
	w := newWorld(t, core.Options{})
	a, budget := w.device("a"), core.NewBudget(4*mib)
	s, pool := w.stream(a), must(a.NewPool(core.AllocOptions{Budget: budget}))(w)
	w.set("refuse-free")
	plain, pooled := must(a.Alloc(w.ctx, mib, core.AllocOptions{Budget: budget}))(w), must(pool.Alloc(w.ctx, s, 3*mib))(w)
	w.unset("refuse-free")
	w.ok(pooled.Close())
	if errPlain, errPool := plain.Close(), pool.Trim(w.ctx, 0); errPlain == nil || errPool == nil {
		t.Errorf("the refusals were reported as %v and %v", errPlain, errPool)
	}
	w.is(errOf(pool.Alloc(w.ctx, s, 1)), core.ErrOverBudget)
	if budget.Used() != 4*mib || pool.Stats().Reserved != 3*mib {
		t.Errorf("%d charged, %+v", budget.Used(), pool.Stats())
	}
}

func TestThreeKindsOfExhaustionAreToldApart(t *testing.T) {
	w := newWorld(t, core.Options{})
	a := w.device("a")
	w.ok(w.filled(a, 8, 0).Close())
	kinds := []error{core.ErrOverBudget, core.ErrOutOfMemory, core.ErrOutOfFDs}
	only := func(err, want error) {
		t.Helper()
		for _, kind := range kinds {
			if errors.Is(err, kind) != errors.Is(want, kind) {
				t.Errorf("got %v, want only %v", err, want)
			}
		}
	}
	for _, kind := range []core.MemoryKind{core.DeviceMemory, core.HostMemory} {
		only(errOf(a.Alloc(w.ctx, mib, core.AllocOptions{Kind: kind, Budget: core.NewBudget(1)})), core.ErrOverBudget)
		only(errOf(a.Alloc(w.ctx, 1<<50, core.AllocOptions{Kind: kind})), core.ErrOutOfMemory)
		for _, pid := range []int{os.Getpid(), w.status("a").PID} {
			restore := w.forbidFDs(pid)
			err := errOf(a.Alloc(w.ctx, mib, core.AllocOptions{Kind: kind}))
			restore()
			only(err, core.ErrOutOfFDs)
		}
	}
	w.holds(w.filled(a, 8, 1), 1)
	if n := w.status("a").Restarts; n != 0 {
		t.Errorf("%d restarts", n)
	}
}

func (w *world) forbidFDs(pid int) (restore func()) {
	var old unix.Rlimit
	w.ok(unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &old))
	w.ok(unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 0, Max: old.Max}, nil))
	return func() { w.ok(unix.Prlimit(pid, unix.RLIMIT_NOFILE, &old, nil)) }
}

func TestAReusedBlockWaitsButInheritsNoFailure(t *testing.T) {
	w := newWorld(t, core.Options{})
	a := w.device("a")
	pool := must(a.NewPool(core.AllocOptions{Budget: core.NewBudget(mib)}))(w)
	first, second := w.stream(a), w.stream(a)
	x := must(pool.Alloc(w.ctx, first, mib))(w)
	w.ok(first.Fill(w.ctx, x, holdValue))
	w.ok(first.Fill(w.ctx, x, refuseValue))
	w.ok(x.Close())
	y := must(pool.Alloc(w.ctx, second, mib))(w)
	w.ok(second.Fill(w.ctx, w.view(y, 0, 8), 1))
	w.blocked(second.Sync)
	w.set("open")
	w.is(first.Sync(w.ctx), core.ErrInvalid)
	w.holds(w.view(y, 0, 8), 1)
	w.ok(w.read(y))
}

func TestAPoolPrefersBytesThatNeedNoWait(t *testing.T) {
	w := newWorld(t, core.Options{})
	a := w.device("a")
	first, second := w.stream(a), w.stream(a)
	x := must(a.Pool().Alloc(w.ctx, first, 1000))(w)
	address := must(x.Address(w.ctx))(w)
	w.ok(first.Fill(w.ctx, x, holdValue))
	w.ok(x.Close())
	w.holds(must(a.Pool().AllocZeroed(w.ctx, second, 1000))(w), 0)
	if again := must(must(a.Pool().Alloc(w.ctx, first, 1000))(w).Address(w.ctx))(w); again != address {
		t.Errorf("its own stream got %#x, not %#x", again, address)
	}
}

func TestThresholdAndTrim(t *testing.T) {
	w := newWorld(t, core.Options{})
	a := w.device("a")
	s, pool := w.stream(a), a.Pool()
	x, y := must(pool.Alloc(w.ctx, s, 40*mib))(w), must(pool.Alloc(w.ctx, s, 50*mib))(w)
	w.ok(s.Fill(w.ctx, w.view(y, 0, 8), holdValue))
	w.ok(x.Close())
	if got, want := pool.Stats(), (core.PoolStats{Reserved: 90 * mib, Used: 50 * mib, Peak: 90 * mib}); got != want {
		t.Errorf("%+v, want %+v", got, want)
	}
	w.ok(pool.Trim(w.ctx, 90*mib))
	if got := pool.Stats().Reserved; got != 90*mib {
		t.Errorf("%d bytes after a trim that asked for nothing", got)
	}
	w.ok(pool.Trim(w.ctx, 0))
	if got := pool.Stats().Reserved; got != 50*mib {
		t.Errorf("%d bytes after a trim", got)
	}

	other := must(a.NewPool(core.AllocOptions{}))(w)
	other.SetReleaseThreshold(0)
	z := must(other.AllocZeroed(w.ctx, s, 8))(w)
	w.ok(z.Close())
	w.ok(other.Trim(w.ctx, 0))
	if other.Stats().Reserved == 0 {
		t.Error("a slab with pending work was released")
	}
	w.set("open")
	w.eventually("the release", func() bool { return other.Stats().Reserved == 0 })
}

// exercisePool runs a script of allocations, closes and trims, and checks that
// open buffers never overlap and that the figures add up.
func exercisePool(w *world, d core.Device, s core.Stream, script []byte) {
	budget := core.NewBudget(4 * mib)
	pool := must(d.NewPool(core.AllocOptions{Budget: budget}))(w)
	type held struct {
		core.Buffer
		lo, hi uint64
	}
	var open []held
	used := int64(0)
	for _, op := range script {
		switch size := 1 + int64(op)*int64(op)*13; {
		case op%16 == 0:
			w.ok(pool.Trim(w.ctx, size))
		case op%3 == 0 && len(open) > 0:
			i := int(op) % len(open)
			w.ok(open[i].Close())
			used -= int64(open[i].hi - open[i].lo)
			open = append(open[:i], open[i+1:]...)
		default:
			b, err := pool.AllocZeroed(w.ctx, s, size)
			if errors.Is(err, core.ErrOverBudget) {
				continue
			}
			w.ok(err)
			lo := must(b.Address(w.ctx))(w)
			hi := lo + uint64(size+255)&^255
			for _, o := range open {
				if lo%256 != 0 || (lo < o.hi && o.lo < hi) {
					w.Fatalf("script %v: %#x-%#x is unaligned or overlaps %#x-%#x", script, lo, hi, o.lo, o.hi)
				}
			}
			open, used = append(open, held{b, lo, hi}), used+int64(hi-lo)
		}
		if st := pool.Stats(); st.Used != used || st.Used > st.Reserved || st.Used > st.Peak || st.Reserved > budget.Limit() {
			w.Fatalf("script %v: %+v with %d in use", script, st, used)
		}
	}
	w.ok(pool.Close())
	for _, o := range open {
		w.ok(o.Close())
	}
	w.eventually("an empty budget", func() bool { return budget.Used() == 0 })
}

func TestPoolProperties(t *testing.T) {
	w := newWorld(t, core.Options{})
	d := w.device("cpu")
	s := w.stream(d)
	rapid.Check(t, func(r *rapid.T) { exercisePool(w, d, s, rapid.SliceOfN(rapid.Byte(), 10, 80).Draw(r, "script")) })
}

func FuzzPool(f *testing.F) {
	f.Add([]byte{255, 254, 253, 251, 250, 3, 247, 6, 16, 1, 2, 9, 200, 0})
	f.Fuzz(func(t *testing.T, script []byte) {
		w := newWorld(t, core.Options{})
		d := w.device("cpu")
		exercisePool(w, d, w.stream(d), script[:min(len(script), 500)])
	})
}

func TestManyRoundsOfExportAndImportLeakNothing(t *testing.T) {
	w := newWorld(t, core.Options{})
	cpu, budget := w.device("cpu"), core.NewBudget(mib)
	round := func() {
		x := must(cpu.Alloc(w.ctx, 4096, core.AllocOptions{Budget: budget}))(w)
		h := must(x.Export(core.ReadWrite))(w)
		memory := must(cpu.Import(w.ctx, h, core.ReadWrite))(w)
		part := must(memory.Map(0, 8, core.Read))(w)
		w.ok(errors.Join(x.Close(), h.File.Close(), memory.Close(), part.Close()))
	}
	holdings := func() (n [4]int) {
		for i, pid := range []int{os.Getpid(), w.status("cpu").PID} {
			n[2*i], n[2*i+1] = testenv.CountFDs(pid), bytes.Count(must(os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid)))(w), []byte("/memfd:"))
		}
		return n
	}
	before := holdings()
	for range testenv.ShortOr(300, 10_000) {
		round()
	}
	if after := holdings(); after != before || budget.Used() != 0 {
		t.Errorf("descriptors and mappings of host and plugin went from %v to %v, with %d bytes charged", before, after, budget.Used())
	}
}

func TestManyBusyHolesDoNotMakeAPoolGrow(t *testing.T) {
	w := newWorld(t, core.Options{})
	a := w.device("a")
	busy, other, pool := w.stream(a), w.stream(a), a.Pool()
	var holes []core.Buffer
	for range 40 {
		holes = append(holes, must(pool.Alloc(w.ctx, busy, 1024))(w))
		must(pool.Alloc(w.ctx, busy, 1024))(w)
	}
	for _, b := range holes {
		w.ok(errors.Join(busy.Fill(w.ctx, b, holdValue), b.Close()))
	}
	before := pool.Stats().Reserved
	w.holds(must(pool.AllocZeroed(w.ctx, other, 256))(w), 0)
	if after := pool.Stats().Reserved; after != before {
		t.Errorf("%d reserved bytes became %d", before, after)
	}
}
