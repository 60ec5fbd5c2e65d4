package core_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gpuhost/gpuhost/core"
)

func TestAFaultStaysInsideItsDomain(t *testing.T) {
	w := newWorld(t, core.Options{})
	good, bad := w.device("a"), w.device("a@risky")
	pending, shared := w.filled(good, 8, 0), w.filled(bad, 8, 1, good)
	s := w.stream(good)
	w.ok(s.Fill(w.ctx, pending, holdValue))
	changes := w.rt.Watch(w.ctx)

	crashing := w.stream(bad)
	w.ok(crashing.Fill(w.ctx, w.filled(bad, 8, 0), stickyValue))
	w.is(crashing.Sync(w.ctx), core.ErrDeviceLost, "a:0@risky", "the a@risky plugin")
	if c := <-changes; c.Backend != "a" || c.Domain != "risky" || c.State != core.StateRestarting {
		t.Errorf("the first change was %+v", c)
	}
	w.set("open")
	w.holds(pending, holdValue)
	w.holds(shared, 1)
	w.ok(s.Fill(w.ctx, w.share(shared, good), 2))
	w.holds(shared, 2)
	if g, b := good.Status(), bad.Status(); g.Restarts != 0 || b.Restarts != 1 || w.rt.Stats().Staged != 0 {
		t.Errorf("%+v and %+v, with %+v", g, b, w.rt.Stats())
	}
	w.is(s.Fill(w.ctx, shared, 0), core.ErrInvalid, "a:0@risky")
}

func TestDomainsAreNamedAndListed(t *testing.T) {
	w := newWorld(t, core.Options{})
	for id, want := range map[string]string{"b": "b:0", "a@z": "a:0@z", "a:0@7.T_x-y": "a:0@7.T_x-y", "a:0": "a:0"} {
		if d := w.device(id); d.ID() != want || w.device(want) != d {
			t.Errorf("%s is %s, want %s", id, d.ID(), want)
		}
	}
	var names []string
	pids := map[int]bool{}
	for _, s := range w.rt.Health() {
		names, pids[s.PID] = append(names, s.Backend+"/"+s.Domain), true
	}
	if want := []string{"a/", "a/7.T_x-y", "a/z", "b/"}; !slices.Equal(names, want) || len(pids) != len(want) {
		t.Errorf("%v in the processes %v", names, pids)
	}
	for _, id := range []string{"a@", "a@x:0", "a@x@y", "a@-x", "a@x y", "a@" + strings.Repeat("x", 65)} {
		w.is(errOf(w.rt.Device(w.ctx, id)), core.ErrInvalid, "the domain in")
	}
	w.is(errOf(w.rt.Device(w.ctx, "@x")), core.ErrInvalid, "not of the form")
	w.is(errOf(w.rt.Device(w.ctx, "a:1@z")), core.ErrAbsent, "a:1@z")
}

func TestWrongIndexesDoNotEachCostAProcess(t *testing.T) {
	for backend, class := range map[string]error{"a": core.ErrAbsent, "b": core.ErrBackendFailed} {
		w := newWorld(t, core.Options{ProcessPerDevice: true})
		if backend == "b" { // It never tells how many devices it has.
			w.set("crash-at-start")
		}
		for index := range 4 {
			w.is(errOf(w.rt.Device(w.ctx, fmt.Sprint(backend, ":", index+1))), class)
		}
		if all := w.rt.Health(); len(all) != 1 {
			t.Errorf("the domains are %+v", all)
		}
	}
}
