package core_test

import (
	"testing"

	"github.com/gpuhost/gpuhost/core"
)

func TestCPUCountsItsAllocationsAcrossARestart(t *testing.T) {
	for _, backend := range []string{"a", "spare"} {
		t.Run(backend, func(t *testing.T) {
			w := newWorld(t, core.Options{})
			d := w.device(backend)
			total := must(d.FreeMemory(w.ctx))(w)
			own := must(d.Alloc(w.ctx, 8*mib, core.AllocOptions{}))(w)
			must(d.Alloc(w.ctx, mib, core.AllocOptions{Kind: core.HostMemory}))(w)
			for range 2 {
				w.kill(backend)
				if free := must(d.FreeMemory(w.ctx))(w); free != total-8*mib {
					t.Fatalf("%d bytes count as allocated, want %d", total-free, 8*mib)
				}
			}
			w.ok(own.Close())
			w.eventually("the memory being free", func() bool { return must(d.FreeMemory(w.ctx))(w) == total })
		})
	}
}
