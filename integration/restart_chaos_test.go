package integration

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	client "github.com/gpuhost/gpuhost/clients/go"
	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

var restartKills = flag.Int("restart.kills", 0, "how often TestSetsSurviveKills kills the daemon or the keeper (default 200, or 40 with -short)")

// noEdition is the number of a name that has no set.
const noEdition = 0

// siege is a daemon and a keeper that are killed in turn while tenants use them.
type siege struct {
	*node
	rt             *core.Runtime
	daemon, keeper running

	// deaths rises before each kill of the daemon and after it, so it is odd meanwhile.
	deaths                   atomic.Int64
	steps, commits, cutShort atomic.Int64
	stopping                 atomic.Bool
	daemonKills, keeperKills int
}

// tenant is the only client that uses its name, so it knows what that may hold.
type tenant struct {
	*siege
	rng      *rand.Rand
	name     string
	last     int   // the last edition that it has made
	possible []int // several after a request that was cut short
	newest   int64 // the highest generation that it has seen
	leases   []*client.Set
}

func TestSetsSurviveKills(t *testing.T) {
	seed := cmp.Or(*chaosSeed, rand.Uint64())
	t.Logf("-chaos.seed %d", seed)
	s := &siege{node: newNode(t), rt: testenv.Open(t, core.Options{})}
	s.keeper, s.daemon = s.keep(), s.serve()
	s.awaitKeeper(true)
	daemonFDs, keeperFDs := s.idleFDs()

	tenants := tabulate(4, func(i int) *tenant {
		return &tenant{siege: s, rng: rand.New(rand.NewPCG(seed, uint64(i+1))), name: fmt.Sprint("set", i), possible: []int{noEdition}}
	})
	work, ctx := errgroup.WithContext(t.Context())
	for _, u := range tenants {
		work.Go(func() error { return u.run(ctx) })
	}
	t.Cleanup(func() { _ = work.Wait() })
	kills := cmp.Or(*restartKills, testenv.ShortOr(40, 200))
	for rng := rand.New(rand.NewPCG(seed, 0)); s.daemonKills+s.keeperKills < kills && ctx.Err() == nil; {
		s.strike(ctx, rng)
	}
	s.stopping.Store(true)
	check(t, work.Wait())
	t.Logf("%d kills of the daemon and %d of the keeper; %d steps, of which %d were commits and %d were cut short",
		s.daemonKills, s.keeperKills, s.steps.Load(), s.commits.Load(), s.cutShort.Load())
	if s.commits.Load() == 0 {
		t.Error("no commit was acknowledged")
	}

	ctx = testenv.Context(t)
	for _, u := range tenants {
		check(t, u.attach(ctx))
		for len(u.leases) > 0 {
			check(t, u.release(ctx))
		}
		check(t, u.remove(ctx))
	}
	s.await("no set, lease or charge is left", func(s client.Status) bool { return s.Sets == 0 && s.Leases == 0 && s.Used == 0 })
	s.until("every descriptor is back", func() bool {
		return testenv.CountFDs(s.daemon.Pid) <= daemonFDs && testenv.CountFDs(s.keeper.Pid) == keeperFDs
	})
}

// idleFDs counts the descriptors of a daemon and a keeper that have had a set, and have none.
func (s *siege) idleFDs() (daemon, keeper int) {
	ctx := testenv.Context(s.t)
	check(s.t, edition{"first", 1}.put(ctx, s.client, s.rt))
	check(s.t, s.client.Remove(ctx, "first"))
	return testenv.CountFDs(s.daemon.Pid), testenv.CountFDs(s.keeper.Pid)
}

// strike kills and replaces the daemon or the keeper. The other has every set then.
func (s *siege) strike(ctx context.Context, rng *rand.Rand) {
	// With no step between, a daemon is killed as it starts.
	s.letWork(ctx, rng.Int64N(12))
	time.Sleep(time.Duration(rng.Int64N(int64(10 * time.Millisecond))))
	if s.daemon.hasEnded() || s.keeper.hasEnded() {
		s.t.Fatal("the daemon or the keeper has ended by itself")
	}
	if rng.IntN(3) > 0 {
		s.deaths.Add(1)
		s.daemon.kill()
		s.deaths.Add(1)
		s.daemon = s.serve()
		s.daemonKills++
		return
	}
	s.awaitKeeper(true)
	s.keeper.kill()
	s.awaitKeeper(false)
	s.letWork(ctx, rng.Int64N(12))
	s.keeper = s.keep()
	s.awaitKeeper(true)
	s.keeperKills++
}

func (s *siege) letWork(ctx context.Context, steps int64) {
	goal := s.steps.Load() + steps
	s.until("the tenants have worked", func() bool { return s.steps.Load() >= goal || ctx.Err() != nil })
}

// excuse returns the error of a request that began at a count of deaths, unless a
// daemon has died under it. The socket itself must always be there.
func (s *siege) excuse(err error, deaths int64) error {
	refused := errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist)
	if err == nil || refused || errors.Is(err, context.DeadlineExceeded) || (deaths%2 == 0 && deaths == s.deaths.Load()) {
		return err
	}
	s.cutShort.Add(1)
	return nil
}

func (u *tenant) run(ctx context.Context) error {
	steps := []func(context.Context) error{u.put, u.put, u.put, u.remove, u.attach, u.attach, u.attach, u.release, u.countLeases}
	for !u.stopping.Load() {
		step := steps[u.rng.IntN(len(steps))]
		if len(u.leases) > 3 {
			step = u.release
		}
		limited, cancel := context.WithTimeout(ctx, *hangLimit)
		err := cmp.Or(step(limited), ctx.Err())
		cancel()
		if err != nil {
			u.t.Errorf("%s: %v", u.name, err)
			return err
		}
		u.steps.Add(1)
	}
	return nil
}

func (u *tenant) put(ctx context.Context) error {
	u.last++
	deaths := u.deaths.Load()
	draft, err := edition{u.name, u.last}.draft(ctx, u.client, u.rt)
	if err != nil {
		return u.excuse(err, deaths)
	}
	if u.rng.IntN(8) == 0 {
		return draft.Close() // This one must never show.
	}
	if err := draft.Commit(ctx); err != nil {
		u.possible = append(u.possible, u.last)
		return errors.Join(u.excuse(err, deaths), draft.Close())
	}
	u.commits.Add(1)
	u.leases = append(u.leases, draft.Set)
	if draft.Generation <= u.newest {
		return fmt.Errorf("generation %d follows %d", draft.Generation, u.newest)
	}
	u.possible, u.newest = []int{u.last}, draft.Generation
	return nil
}

func (u *tenant) remove(ctx context.Context) error {
	deaths := u.deaths.Load()
	err := u.client.Remove(ctx, u.name)
	switch {
	case errors.Is(err, client.ErrNotFound):
		return u.saw(noEdition)
	case err != nil:
		u.possible = append(u.possible, noEdition)
		return u.excuse(err, deaths)
	case slices.Max(u.possible) == noEdition:
		return errors.New("a set that was gone has been removed again")
	}
	u.possible = []int{noEdition}
	return nil
}

func (u *tenant) attach(ctx context.Context) error {
	deaths := u.deaths.Load()
	set, err := u.client.Attach(ctx, u.rt, u.name, client.AttachOptions{})
	if errors.Is(err, client.ErrNotFound) {
		return u.saw(noEdition)
	}
	if err != nil {
		return u.excuse(err, deaths)
	}
	u.leases, u.newest = append(u.leases, set), max(u.newest, set.Generation)
	e, err := editionOf(ctx, u.name, set)
	return cmp.Or(err, u.saw(e.number))
}

func (u *tenant) saw(number int) error {
	if !slices.Contains(u.possible, number) {
		return fmt.Errorf("the daemon has edition %d, and may have only %v (%d is none)", number, u.possible, noEdition)
	}
	u.possible = []int{number}
	return nil
}

// release ends the oldest lease, whose bytes must have lasted.
func (u *tenant) release(ctx context.Context) error {
	if len(u.leases) == 0 {
		return nil
	}
	set := u.leases[0]
	u.leases = u.leases[1:]
	_, err := editionOf(ctx, u.name, set)
	return errors.Join(err, set.Close())
}

// countLeases allows a surplus, as the daemon may not yet have seen a lease end.
func (u *tenant) countLeases(ctx context.Context) error {
	deaths := u.deaths.Load()
	sets, err := u.client.List(ctx)
	for _, set := range sets {
		if set.Name == u.name && set.Leases+set.OlderLeases < len(u.leases) {
			return fmt.Errorf("it has %d leases, and the daemon counts %+v", len(u.leases), set)
		}
	}
	return u.excuse(err, deaths)
}
