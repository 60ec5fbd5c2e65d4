package integration

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

const memoryLimit, piece = 384 << 20, 16 << 20

// limitedCgroup makes an empty cgroup with a limit on memory below this process's, or skips the test.
func limitedCgroup(t *testing.T) string {
	own := must(os.ReadFile("/proc/self/cgroup")).in(t)
	root, limit, path := "/sys/fs/cgroup/memory", "memory.limit_in_bytes", regexp.MustCompile(`(?m)^\d+:memory:(.*)$`).FindSubmatch(own)
	if path == nil {
		root, limit, path = "/sys/fs/cgroup", "memory.max", regexp.MustCompile(`(?m)^0::(.*)$`).FindSubmatch(own)
	}
	if path == nil {
		t.Skip("there are no cgroups")
	}
	dir, err := os.MkdirTemp(filepath.Join(root, string(path[1])), "gpuhost-test-")
	if err != nil {
		t.Skipf("cannot make a cgroup: %v", err)
	}
	t.Cleanup(func() {
		ctx, cancel := patience()
		defer cancel()
		check(t, until(ctx, "the cgroup is empty", func() bool { return os.Remove(dir) == nil }))
	})
	if err := os.WriteFile(filepath.Join(dir, limit), fmt.Append(nil, memoryLimit), 0); err != nil {
		t.Skipf("cannot limit a cgroup's memory: %v", err)
	}
	return dir
}

func TestACgroupsLimitIsOutOfMemoryAndNoKill(t *testing.T) {
	enter := "echo $$ >" + limitedCgroup(t) + `/cgroup.procs; exec "$@"`
	if out, err := inRole(t, enter, "glutton", testenv.CPU(t).Path).CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}

// runGlutton takes a plugin. It allocates until it is refused, and only then touches it all.
func runGlutton(args []string) error {
	ctx, cancel := patience()
	defer cancel()
	rt, err := core.Open(ctx, core.Options{Plugins: map[string]core.Plugin{"cpu": {Path: args[0]}}})
	if err != nil {
		return err
	}
	dev, err := rt.Device(ctx, "cpu")
	if err != nil {
		return err
	}
	if total := dev.Info().TotalMemory; total != memoryLimit {
		return fmt.Errorf("the device has %d bytes", total)
	}
	s, err := dev.NewStream(ctx, core.StreamOptions{})
	if err != nil {
		return err
	}
	for range 2 { // What is closed can be had again.
		var all []core.Buffer
		for err == nil {
			var b core.Buffer
			kind := []core.MemoryKind{core.HostMemory, core.DeviceMemory, core.MappedMemory}[len(all)%3]
			if b, err = dev.Alloc(ctx, piece, core.AllocOptions{Kind: kind}); err == nil {
				all = append(all, b)
			}
		}
		if !errors.Is(err, core.ErrOutOfMemory) || len(all)*piece < memoryLimit/3 {
			return fmt.Errorf("after %d bytes: %w", len(all)*piece, err)
		}
		err = nil
		for _, b := range all {
			err = errors.Join(err, s.Fill(ctx, b, 1))
		}
		err = errors.Join(err, s.Sync(ctx))
		for _, b := range all {
			err = errors.Join(err, b.Close())
		}
		if status := health(rt, "cpu"); err != nil || status.Restarts > 0 {
			return errors.Join(fmt.Errorf("the plugin is %+v", status), err)
		}
	}
	return rt.Close()
}
