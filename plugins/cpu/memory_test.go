package cpu

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

func TestExportIsSealedAndOutlivesTheMemory(t *testing.T) {
	size := int64(os.Getpagesize())
	m := must(openDevice(t).Alloc(driver.AllocRequest{Size: size, Kind: driver.DeviceMemory, Export: driver.HostPages}))(t)
	h := must(m.(driver.Exporter).Export())(t)
	defer func() { check(t, h.File.Close()) }()
	copy(m.Info().Bytes[5:], "kept")
	check(t, m.Free())

	got := make([]byte, 4)
	must(h.File.ReadAt(got, 5))(t)
	if string(got) != "kept" {
		t.Errorf("the descriptor holds %q", got)
	}
	for _, other := range []int64{0, 2 * size} {
		if err := h.File.Truncate(other); !errors.Is(err, unix.EPERM) {
			t.Errorf("resizing to %d gave %v, want EPERM", other, err)
		}
	}
}

func TestAllocRefusesWhatTheMachineCannotHold(t *testing.T) {
	d := openDevice(t)
	_, err := d.Alloc(driver.AllocRequest{Size: 2 * d.free, Kind: driver.DeviceMemory})
	wantError(t, err, driver.ErrOutOfMemory, "the machine has")

	// Allocations count even while their pages are untouched.
	const room = 3 << 20
	d.free = room
	request := driver.AllocRequest{Size: 2 << 20, Kind: driver.MappedMemory}
	m := must(d.Alloc(request))(t)
	_, err = d.Alloc(request)
	wantError(t, err, driver.ErrOutOfMemory, "has 1048576 left")
	check(t, m.Free())
	if free := must(d.FreeMemory())(t); free != room {
		t.Errorf("%d bytes are free at the end, want %d", free, room)
	}
}

func TestTotalMemoryHeedsControlGroups(t *testing.T) {
	root := fstest.MapFS{}
	for _, step := range []struct {
		file, text string
		want       int64
	}{
		{"proc/meminfo", "MemTotal:    8 kB\nMemFree: 1 kB\n", 8192},
		{"proc/self/cgroup", "2:memory:/c/d\n1:name=x:/\n0::/a/b\n", 8192},
		{"sys/fs/cgroup/a/b/memory.max", "max\n", 8192},
		{"sys/fs/cgroup/a/memory.max", "7000\n", 7000},
		{"sys/fs/cgroup/memory.max", "6000\n", 6000},
		{"sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n", 5000},
		{"sys/fs/cgroup/memory/c/memory.limit_in_bytes", "4000\n", 4000},
	} {
		root[step.file] = &fstest.MapFile{Data: []byte(step.text)}
		if got := must(machine{root}.totalMemory())(t); got != step.want {
			t.Errorf("with %s the total is %d, want %d", step.file, got, step.want)
		}
	}
}

func TestCopyAndFillTouchOnlyTheirRange(t *testing.T) {
	const size = 3*byteGrain + 100
	d, q := openDevice(t), new(queue)
	src, dst := alloc(t, d, size), alloc(t, d, size)
	must(rand.NewChaCha8([32]byte{}).Read(bytesOf(src)))(t)
	for _, n := range []int64{1, 2, fillPattern + 1, byteGrain, byteGrain + 1, size - 9} {
		want := bytes.Clone(bytesOf(dst))
		part := driver.Range{Memory: dst.Memory, Offset: 3, Size: n}
		same := func(what string) {
			if !bytes.Equal(bytesOf(dst), want) {
				t.Fatalf("wrong bytes after a %s of %d", what, n)
			}
		}
		check(t, q.Copy(part, driver.Range{Memory: src.Memory, Offset: 5, Size: n}))
		copy(want[3:], bytesOf(src)[5:5+n])
		same("copy")
		for _, value := range []byte{0, 0xa5} {
			check(t, q.Fill(part, value))
			copy(want[3:], bytes.Repeat([]byte{value}, int(n)))
			same("fill")
		}
	}
}

func TestTruncatedFileIsAnError(t *testing.T) {
	const size = 4 * byteGrain
	file := must(newMemfd("test"))(t)
	defer func() { check(t, file.Close()) }()
	mapping := must(unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ, unix.MAP_SHARED))(t)
	defer func() { check(t, unix.Munmap(mapping)) }()

	d := openDevice(t)
	m := must(d.Register(mapping, driver.ImportOptions{ReadOnly: true}))(t)
	wantError(t, new(queue).Copy(alloc(t, d, size), driver.Range{Memory: m, Size: size}), driver.ErrDeviceLost, "truncated")
}
