// Package room tells how much the system's limits leave a process. A Go program
// that is refused a thread or heap ends, so it has to ask beforehand.
package room

import (
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// unlimited also stands for a limit that cannot be read.
const unlimited = math.MaxInt64 / 2

// plenty is so many tasks that an exact count is not worth its time.
const plenty = 1024

// Bytes returns how much more address space a process may map.
func Bytes(pid int) int64 {
	limit := limitOf(pid, unix.RLIMIT_AS)
	if limit == unlimited {
		return unlimited
	}
	var pages int64
	if _, err := fmt.Sscan(thisSystem.text(fmt.Sprintf("proc/%d/statm", pid)), &pages); err != nil {
		return unlimited
	}
	return limit - pages*int64(os.Getpagesize())
}

// Tasks returns how many more threads this process, or a child of it, may start.
func Tasks(pid int) int64 {
	return min(thisSystem.leftToUser(os.Getuid(), limitOf(pid, unix.RLIMIT_NPROC)), thisSystem.leftToGroups())
}

func limitOf(pid, resource int) int64 {
	var limit unix.Rlimit
	if err := unix.Prlimit(pid, resource, nil, &limit); err != nil {
		return unlimited
	}
	return int64(min(limit.Cur, unlimited))
}

// system is the files below /proc and /sys.
type system struct{ root fs.FS }

var thisSystem = system{os.DirFS("/")}

// text is empty for a file that cannot be read.
func (s system) text(file string) string {
	text, _ := fs.ReadFile(s.root, file)
	return strings.TrimSpace(string(text))
}

// leftToUser returns what a user's tasks leave of a limit.
func (s system) leftToUser(uid int, limit int64) int64 {
	var load string
	var running, all int64
	_, err := fmt.Sscanf(s.text("proc/loadavg"), "%s %s %s %d/%d", &load, &load, &load, &running, &all)
	if err == nil && limit-all >= plenty {
		return limit - all
	}
	processes, _ := fs.Glob(s.root, "proc/[0-9]*")
	for _, dir := range processes {
		status := s.text(dir + "/status")
		if field(status, "Uid") == int64(uid) {
			limit -= field(status, "Threads")
		}
	}
	return limit
}

// field returns the first number of a line of a process's status, or -1.
func field(status, key string) int64 {
	_, rest, _ := strings.Cut(status, "\n"+key+":")
	var n int64
	if _, err := fmt.Sscan(rest, &n); err != nil {
		return -1
	}
	return n
}

// leftToGroups returns the fewest tasks that any control group around this process has left.
func (s system) leftToGroups() int64 {
	left := int64(unlimited)
	for _, dir := range s.groups("pids") {
		if limit, ok := s.number(dir + "/pids.max"); ok {
			used, _ := s.number(dir + "/pids.current")
			left = min(left, limit-used)
		}
	}
	return left
}

// groups returns the folders of the control groups around this process, of either version, that may have a controller.
func (s system) groups(controller string) (dirs []string) {
	for line := range strings.Lines(s.text("proc/self/cgroup")) {
		parts := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(parts) < 3 || (parts[1] != "" && parts[1] != controller) || !path.IsAbs(parts[2]) {
			continue
		}
		for group, last := parts[2], ""; group != last; group, last = path.Dir(group), group {
			dirs = append(dirs, path.Join("sys/fs/cgroup", parts[1], group))
		}
	}
	return dirs
}

// number is not ok for a file that is missing or says "max".
func (s system) number(file string) (n int64, ok bool) {
	n, err := strconv.ParseInt(s.text(file), 10, 64)
	return n, err == nil
}
