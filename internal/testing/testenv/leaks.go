package testenv

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// Main runs a package's tests, and then fails if they left a goroutine, a file
// descriptor, a mapping of shared memory or a child process behind.
func Main(m *testing.M) {
	before := descriptors(os.Getpid())
	code := m.Run()
	if buildDir != "" {
		_ = os.RemoveAll(buildDir)
	}
	if code == 0 && !isFuzzing() {
		if err := errors.Join(goleak.Find(), findLeaks(before)); err != nil {
			fmt.Fprintf(os.Stderr, "FAIL: the tests leaked:\n%v\n", err)
			code = 1
		}
	}
	os.Exit(code)
}

// MainWithCPU is Main for a package whose examples find the cpu plugin as a user's program would.
func MainWithCPU(m *testing.M) {
	exe, err := Executable(Module + "/plugins/cpu/cmd/gpuhost-cpu")
	if err == nil {
		err = os.Setenv("GPUHOST_PLUGIN_PATH", filepath.Dir(exe))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	Main(m)
}

// The fuzzing engine keeps goroutines and workers of its own.
func isFuzzing() bool {
	for _, arg := range os.Args {
		if strings.HasPrefix(arg, "-test.fuzz=") || arg == "-test.fuzzworker" {
			return true
		}
	}
	return false
}

// findLeaks allows a moment for closes that are under way.
func findLeaks(before map[string]string) (err error) {
	for range 100 {
		var errs []error
		for fd, target := range descriptors(os.Getpid()) {
			if before[fd] != target && !staysOpen(target) {
				errs = append(errs, fmt.Errorf("descriptor %s: %s", fd, target))
			}
		}
		for _, pid := range Children(os.Getpid()) {
			errs = append(errs, fmt.Errorf("child process %s", pid))
		}
		if maps, _ := os.ReadFile("/proc/self/maps"); strings.Contains(string(maps), "/memfd:gpuhost-") {
			errs = append(errs, errors.New("a mapping of a gpuhost memfd"))
		}
		if err = errors.Join(errs...); err == nil {
			break
		}
		time.Sleep(20 * time.Millisecond)
	}
	return err
}

// staysOpen reports a descriptor that Go, or Mesa's drm-shim, opens on first need and never closes.
func staysOpen(target string) bool {
	return target == "anon_inode:[eventpoll]" || target == "anon_inode:[eventfd]" || strings.HasPrefix(target, "/memfd:shim mem")
}

func descriptors(pid int) map[string]string {
	dir := fmt.Sprintf("/proc/%d/fd", pid)
	entries, _ := os.ReadDir(dir)
	open := map[string]string{}
	for _, e := range entries {
		if target, err := os.Readlink(filepath.Join(dir, e.Name())); err == nil && target != dir {
			open[e.Name()] = target
		}
	}
	return open
}

// CountFDs returns how many descriptors a process has open.
func CountFDs(pid int) int { return len(descriptors(pid)) }

// Stopped reports whether no thread of a process runs. After a SIGSTOP they go on for a moment.
func Stopped(pid int) bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	for _, path := range threads {
		if status, _ := os.ReadFile(path); !strings.Contains(string(status), "\nState:\tT") {
			return false
		}
	}
	return true
}

// Children returns the ids of a process's children, zombies included.
func Children(pid int) (pids []string) {
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range stats {
		stat, _ := os.ReadFile(path)
		// After the command's name, which may hold anything, come the state and the parent.
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		if len(fields) > 1 && fields[1] == fmt.Sprint(pid) {
			pids = append(pids, filepath.Base(filepath.Dir(path)))
		}
	}
	return pids
}
