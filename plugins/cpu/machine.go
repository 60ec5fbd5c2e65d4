package cpu

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
)

// machine answers questions about the host from its /proc and /sys.
type machine struct{ root fs.FS }

var thisMachine = machine{os.DirFS("/")}

func (m machine) processorName() string {
	name, err := m.field("proc/cpuinfo", "model name")
	if err != nil {
		return "CPU" // arm64 gives no name
	}
	return name
}

// processorFeatures describes the processor's model and instructions, on amd64 or on arm64.
func (m machine) processorFeatures() string {
	var features []string
	for _, key := range []string{"model name", "flags", "CPU part", "Features"} {
		value, _ := m.field("proc/cpuinfo", key) // Each architecture has two of these.
		features = append(features, value)
	}
	return strings.Join(features, "\n")
}

// totalMemory returns the machine's memory, or the limit of this process's
// control group if that is lower.
func (m machine) totalMemory() (int64, error) {
	total, err := m.memoryFigure("MemTotal")
	if err != nil {
		return 0, err
	}
	names := map[string]string{"": "memory.max", "memory": "memory.limit_in_bytes"} // in versions 2 and 1
	limits := []string{"sys/fs/cgroup/memory/memory.limit_in_bytes", "sys/fs/cgroup/memory.max"}
	groups, _ := fs.ReadFile(m.root, "proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controller, dir, _ := strings.Cut(rest, ":")
		for ; len(dir) > 1 && names[controller] != ""; dir = path.Dir(dir) {
			limits = append(limits, path.Join("sys/fs/cgroup", controller, dir, names[controller]))
		}
	}
	for _, file := range limits {
		text, _ := fs.ReadFile(m.root, file) // no file, like "max", is no limit
		if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
			total = min(total, limit)
		}
	}
	return total, nil
}

// availableMemory returns what the kernel could hand out now without swapping.
func (m machine) availableMemory() (int64, error) { return m.memoryFigure("MemAvailable") }

func (m machine) memoryFigure(key string) (int64, error) {
	value, err := m.field("proc/meminfo", key)
	if err != nil {
		return 0, err
	}
	kib, err := strconv.ParseInt(strings.TrimSuffix(value, " kB"), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s in /proc/meminfo: %w", key, err)
	}
	return kib << 10, nil
}

// field returns the value of the first "key: value" line of a file.
func (m machine) field(file, key string) (string, error) {
	text, err := fs.ReadFile(m.root, file)
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(text)) {
		if name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == key {
			return strings.TrimSpace(value), nil
		}
	}
	return "", fmt.Errorf("/%s has no %s", file, key)
}
