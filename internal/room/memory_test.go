package room

import (
	"errors"
	"fmt"
	"testing"
	"testing/fstest"

	"github.com/gpuhost/gpuhost/internal/shm"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

const mib = 1 << 20

func TestClaimsCountEachPageOnce(t *testing.T) {
	for version, v := range map[string]struct{ groups, dir, limit, usage, cache, none string }{
		"2": {"0::/a/b", "sys/fs/cgroup/a/", "memory.max", "memory.current", "inactive_file", "max"},
		"1": {"4:memory:/a/b\n0::/", "sys/fs/cgroup/memory/a/", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file", "9223372036854771712"},
	} {
		t.Run(version, func(t *testing.T) {
			root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(v.groups)}}
			set := func(file string, words ...any) { root[v.dir+file] = &fstest.MapFile{Data: fmt.Appendln(nil, words...)} }
			l := &ledger{system: system{root}, claims: map[*Claim]bool{}}
			claim := func(size int64, fits bool) *Claim {
				t.Helper()
				c, err := l.claim(size * mib)
				if (err == nil) != fits || (err != nil && !errors.Is(err, driver.ErrOutOfMemory)) {
					t.Fatalf("claiming %d MiB gives %v", size, err)
				}
				return c
			}
			set(v.limit, v.none)
			claim(1<<20, true).End()

			set(v.limit, 16*mib) // Of that, 2 are headroom.
			set(v.usage, 3*mib)
			first := claim(6, true)
			claim(6, false) // None of the first is touched.

			file, err := shm.New("test", 6*mib)
			if err == nil {
				defer file.Close()
				_, err = file.Write(make([]byte, 4*mib))
			}
			if err != nil {
				t.Fatal(err)
			}
			first.Made(file)
			set(v.usage, 7*mib)
			claim(4, true).End()
			claim(6, false)

			set("memory.stat", v.cache, 2*mib)
			claim(6, true).End()

			first.End()
			claim(8, true).Made(nil)
			if l.untouched != 0 || len(l.claims) != 0 {
				t.Errorf("%d claims of %d bytes are left", len(l.claims), l.untouched)
			}
		})
	}
}
