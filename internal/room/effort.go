package room

import (
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// ProcessorTime returns the user and system time of all threads of the processes.
func ProcessorTime(pids ...int) (time.Duration, error) {
	var total time.Duration
	for _, pid := range pids {
		// This is the clock that clock_getcpuclockid(3) gives. Unlike /proc, it counts nanoseconds.
		const schedulerClock = 2
		var t unix.Timespec
		if err := unix.ClockGettime(^int32(pid)<<3|schedulerClock, &t); err != nil {
			return 0, fmt.Errorf("read the processor time of process %d: %w", pid, err)
		}
		total += time.Duration(t.Nano())
	}
	return total, nil
}

// Effort is what some processes have done so far.
type Effort struct {
	Time  time.Duration // on a processor
	Waits int64         // for a page from a disk
}

// EffortOf counts a process and all its descendants, also those that have ended. One that cannot be read adds nothing.
func EffortOf(pid int) Effort {
	// These are fields of proc_pid_stat(5), counted from the one after the name.
	const waits, childWaits, childUser, childSystem = 9, 10, 13, 14
	const tick = 10 * time.Millisecond
	stat := thisSystem.text(fmt.Sprintf("proc/%d/stat", pid))
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	own, err := ProcessorTime(pid)
	if err != nil || len(fields) <= childSystem {
		return Effort{}
	}
	number := func(field int) int64 {
		n, _ := strconv.ParseInt(fields[field], 10, 64) // The kernel wrote it.
		return n
	}
	sum := Effort{own + time.Duration(number(childUser)+number(childSystem))*tick, number(waits) + number(childWaits)}
	for _, child := range childrenOf(pid) {
		more := EffortOf(child)
		sum.Time, sum.Waits = sum.Time+more.Time, sum.Waits+more.Waits
	}
	return sum
}

func childrenOf(pid int) (children []int) {
	threads, _ := fs.ReadDir(thisSystem.root, fmt.Sprintf("proc/%d/task", pid)) // It may have gone.
	for _, thread := range threads {
		for field := range strings.FieldsSeq(thisSystem.text(fmt.Sprintf("proc/%d/task/%s/children", pid, thread.Name()))) {
			if child, err := strconv.Atoi(field); err == nil {
				children = append(children, child)
			}
		}
	}
	return children
}
