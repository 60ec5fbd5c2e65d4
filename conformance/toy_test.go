package conformance_test

import (
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// toy is a backend whose design and whose flaws are chosen by name. With none
// it is minimal: no capabilities, memory on the heap, commands run at once.
type toy []string

// Designs, all of them correct.
const (
	asynchronous = "asynchronous"
	registering  = "registering"
	signalling   = "signalling"   // with semaphores, for an asynchronous one
	nonCoherent  = "non-coherent" // with Mappable exports, which it imports
)

// Flaws.
const (
	fillIgnoresOffset   = "fill-ignores-offset"
	copyIgnoresOffset   = "copy-ignores-offset"
	importIgnoresOffset = "import-ignores-offset"
	completesEarly      = "completes-early"
	leaksFD             = "leaks-fd"
	leaksMapping        = "leaks-mapping"
	copiesToShare       = "copies-to-share"
	skipsFlush          = "skips-flush"
	skipsInvalidate     = "skips-invalidate"
	liesAboutZeros      = "lies-about-zeros"
	crashesOnBadImport  = "crashes-on-bad-import"
	fixedFreeMemory     = "fixed-free-memory"
	skipsSemaphoreWait  = "skips-semaphore-wait"
	failsToClose        = "fails-to-close"
)

func (t toy) is(trait string) bool { return slices.Contains(t, trait) }

func (t toy) Devices() ([]driver.DeviceInfo, error) {
	return []driver.DeviceInfo{{Name: "toy", Type: driver.GPU, UUID: driver.UUID{1}}}, nil
}

func (t toy) Open(int) (driver.Device, error) { return toyDevice{t}, nil }

type toyDevice struct{ toy }

func (d toyDevice) Capabilities() driver.Capabilities {
	caps := driver.Capabilities{ReportsFreeMemory: d.is(fixedFreeMemory)}
	caps.MakesSemaphores, caps.ImportsSemaphores, caps.ReadsSemaphores = d.is(signalling), d.is(signalling), d.is(signalling)
	if d.is(registering) {
		caps.HostAlignment = int64(os.Getpagesize())
	}
	if d.is(nonCoherent) {
		kinds := []driver.HandleKind{driver.DMABuf}
		caps.Granularity, caps.DeviceExports, caps.MappedExports, caps.Imports = int64(os.Getpagesize()), kinds, kinds, kinds
	}
	return caps
}

func (toyDevice) FreeMemory() (int64, error) { return 1 << 30, nil }

func (d toyDevice) Close() error {
	if d.is(failsToClose) {
		return fmt.Errorf("the driver still has objects")
	}
	return nil
}

func (d toyDevice) Alloc(req driver.AllocRequest) (driver.Memory, error) {
	if req.Size > 1<<30 {
		return nil, driver.ErrOutOfMemory
	}
	if d.is(nonCoherent) {
		return d.allocCached(req)
	}
	m := &toyMemory{toy: d.toy, device: make([]byte, req.Size)}
	if d.is(liesAboutZeros) {
		m.device[len(m.device)-1] = 1
	}
	if req.Kind == driver.MappedMemory {
		m.host = m.device
	}
	return m, nil
}

// allocCached makes a memfd of two halves: the processor's view, which is all
// that a handle describes, and then the device's.
func (d toyDevice) allocCached(req driver.AllocRequest) (driver.Memory, error) {
	if req.Coherent {
		return nil, fmt.Errorf("%w: all memory is cached", driver.ErrUnsupported)
	}
	fd, err := unix.MemfdCreate("toy", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "toy")
	defer file.Close()
	if err := file.Truncate(2 * req.Size); err != nil {
		return nil, err
	}
	if _, err := unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK); err != nil {
		return nil, err
	}
	return d.Import(driver.Handle{File: file, AllocationSize: req.Size}, driver.ImportOptions{})
}

func (d toyDevice) Import(h driver.Handle, _ driver.ImportOptions) (driver.Memory, error) {
	if info, err := h.File.Stat(); err != nil || info.Size() != 2*h.AllocationSize {
		if d.is(crashesOnBadImport) {
			os.Exit(1)
		}
		return nil, fmt.Errorf("%w: not a toy's memory", driver.ErrInvalid)
	}
	pages, err := unix.Mmap(int(h.File.Fd()), 0, int(2*h.AllocationSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	fd, err := unix.FcntlInt(h.File.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if d.is(importIgnoresOffset) {
		h.Offset = 0
	}
	return &toyMemory{toy: d.toy, fd: fd, pages: pages, host: pages[h.Offset:h.AllocationSize], device: pages[h.AllocationSize+h.Offset:]}, nil
}

func (d toyDevice) Register(pages []byte, _ driver.ImportOptions) (driver.Memory, error) {
	if d.is(copiesToShare) {
		pages = slices.Clone(pages)
	}
	return &toyMemory{toy: d.toy, host: pages, device: pages}, nil
}

type toyMemory struct {
	toy
	host, device []byte
	fd           int // with pages, of cached memory
	pages        []byte
}

func (m *toyMemory) Info() driver.MemoryInfo {
	return driver.MemoryInfo{Bytes: m.host, NonCoherent: m.pages != nil, Zeroed: !m.is(asynchronous)}
}

func (m *toyMemory) Free() error {
	if m.pages == nil {
		return nil
	}
	if !m.is(leaksFD) {
		_ = unix.Close(m.fd)
	}
	if m.is(leaksMapping) {
		return nil
	}
	return unix.Munmap(m.pages)
}

func (m *toyMemory) Export() (driver.Handle, error) {
	fd, err := unix.FcntlInt(uintptr(m.fd), unix.F_DUPFD_CLOEXEC, 0)
	size := int64(len(m.host))
	return driver.Handle{File: os.NewFile(uintptr(fd), "toy"), Kind: driver.DMABuf, AllocationSize: size, Size: size, Mappable: true}, err
}

// moveLines copies the whole cache lines that a range touches.
func moveLines(dst, src []byte, offset, size int64) {
	const line = 64
	start := offset / line * line
	copy(dst[start:], src[start:min((offset+size+line-1)/line*line, int64(len(src)))])
}

func (m *toyMemory) Flush(offset, size int64) error {
	if !m.is(skipsFlush) {
		moveLines(m.device, m.host, offset, size)
	}
	return nil
}

func (m *toyMemory) Invalidate(offset, size int64) error {
	if !m.is(skipsInvalidate) {
		moveLines(m.host, m.device, offset, size)
	}
	return nil
}

func (d toyDevice) NewQueue() (driver.Queue, error) {
	if !d.is(asynchronous) {
		return &toyQueue{toy: d.toy, start: func(work func()) { work() }}, nil
	}
	q := &asyncQueue{batches: make(chan []func(), 1<<16)}
	q.toyQueue = toyQueue{toy: d.toy, start: func(work func()) { q.batch = append(q.batch, work) }}
	go q.run()
	return q, nil
}

type toyQueue struct {
	toy
	start func(work func())
}

func (q *toyQueue) bytes(r driver.Range, flaw string) []byte {
	if q.is(flaw) {
		r.Offset = 0
	}
	return r.Memory.(*toyMemory).device[r.Offset:][:r.Size]
}

func (q *toyQueue) Copy(dst, src driver.Range) error {
	to, from := q.bytes(dst, ""), q.bytes(src, copyIgnoresOffset)
	q.start(func() { copy(to, from) })
	return nil
}

func (q *toyQueue) Fill(dst driver.Range, value byte) error {
	to := q.bytes(dst, fillIgnoresOffset)
	q.start(func() {
		if q.is(skipsSemaphoreWait) && len(to) > 1<<20 {
			time.Sleep(20 * time.Millisecond) // so that even a slow consumer overtakes
		}
		to[0] = value
		for done := 1; done < len(to); done *= 2 {
			copy(to[done:], to[:done])
		}
	})
	return nil
}

func (*toyQueue) Close() error { return nil }

// asyncQueue runs submitted commands a little later, on another thread.
type asyncQueue struct {
	toyQueue
	batch     []func()
	batches   chan []func()
	submitted uint64
	completed atomic.Uint64
}

func (q *asyncQueue) run() {
	latency := 100 * time.Microsecond
	if q.is(completesEarly) {
		latency = 200 * time.Millisecond // so that even a slow host is early
	}
	for batch := range q.batches {
		time.Sleep(latency)
		for _, work := range batch {
			work()
		}
	}
}

func (q *asyncQueue) Submit(point uint64) error {
	q.batches <- append(q.batch, func() { q.completed.Store(point) })
	q.batch, q.submitted = nil, point
	return nil
}

func (q *asyncQueue) Completed() (uint64, error) {
	if q.is(completesEarly) {
		return q.submitted, nil
	}
	return q.completed.Load(), nil
}

func (q *asyncQueue) Close() error {
	close(q.batches)
	return nil
}
