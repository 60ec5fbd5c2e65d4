package core_test

import (
	"context"
	"testing"
	"time"

	"github.com/gpuhost/gpuhost/core"
)

// The host has seen the value, and the plugin comes to the wait only once the page shows nothing.
func TestAWipedPageFailsOnlyTheStreamThatWaits(t *testing.T) {
	for name, deadline := range map[string]time.Duration{"with a deadline": time.Second, "with none": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, core.Options{})
			s := must(w.device("a").NewStream(w.ctx, core.StreamOptions{Deadline: deadline}))(w)
			earlier, o := w.stream(w.device("b")), w.semaphore(nil)
			w.ok(earlier.Fill(w.ctx, w.filled(earlier.Device(), 64, 0), holdValue))
			w.ok(s.Wait(w.ctx, must(earlier.Record(w.ctx))(w)))
			w.ok(s.WaitSemaphore(w.ctx, o.Semaphore, 1))
			o.page.Raise(1)
			w.ok(o.Wait(w.ctx, 1))
			o.page.Restore(0, 0)
			w.is(errOf(o.Value()), core.ErrSemaphoreFailed, "went from 1 to 0")
			o.page.Restore(0, 0)
			w.set("open")
			ctx, cancel := context.WithTimeout(w.ctx, 20*time.Second)
			defer cancel()
			w.is(s.Sync(ctx), core.ErrSemaphoreFailed, "went from 1 to 0")
			w.neverRestarted()
		})
	}
}
