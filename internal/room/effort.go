package room

import (
	"fmt"
	"os"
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

// MajorFaults returns how often a process has waited for a page from a disk, or 0 if that cannot be read.
func MajorFaults(pid int) uint64 {
	const field = 9 // of proc_pid_stat(5), counted from the one after the name
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) <= field {
		return 0
	}
	n, _ := strconv.ParseUint(fields[field], 10, 64) // The kernel wrote it.
	return n
}
