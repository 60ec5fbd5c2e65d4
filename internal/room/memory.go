package room

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"

	"github.com/gpuhost/gpuhost/internal/shm"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

const (
	// An eighth of a limit, up to maxHeadroom, is left for heaps, compilers and a plugin's successor.
	maxHeadroom = 128 << 20
	// bytesPerTableByte allows for the page tables of four mappings.
	bytesPerTableByte = 128
)

// Claim stands for the pages of an allocation that nobody has touched yet. A
// control group counts a page only from then, and the kernel's answer to one
// too many is to kill a process. A nil Claim does nothing.
type Claim struct {
	ledger *ledger
	size   int64

	// Guarded by the ledger.
	file      *os.File // nil until the memory is made
	untouched int64    // when it was last counted
}

// ledger has the claims of a process.
type ledger struct {
	system system

	mu        sync.Mutex
	claims    map[*Claim]bool
	untouched int64 // of all claims
}

var thisLedger = ledger{system: thisSystem, claims: map[*Claim]bool{}}

// ClaimMemory makes room for an allocation in the host's memory, or returns
// driver.ErrOutOfMemory. The claim is nil if no control group has a limit.
func ClaimMemory(size int64) (*Claim, error) { return thisLedger.claim(size) }

func (l *ledger) claim(size int64) (*Claim, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	left, limit := l.system.memoryLeft(false)
	if limit == unlimited {
		return nil, nil
	}
	spare := func() int64 { return left - left/bytesPerTableByte - l.untouched }
	if size > spare() {
		// A page that is touched between these two is counted twice, and not missed.
		l.recountLocked()
		left, limit = l.system.memoryLeft(true)
	}
	if size > spare() {
		return nil, fmt.Errorf("%w: the control group's limit of %d bytes leaves %d", driver.ErrOutOfMemory, limit, max(spare(), 0))
	}
	c := &Claim{ledger: l, size: size}
	c.setLocked(size)
	return c, nil
}

func (l *ledger) recountLocked() {
	for c := range l.claims {
		if info, err := c.file.Stat(); err == nil { // One that is still being made has no file.
			c.setLocked(max(c.size-512*info.Sys().(*syscall.Stat_t).Blocks, 0))
		}
	}
}

func (c *Claim) setLocked(untouched int64) {
	c.ledger.untouched += untouched - c.untouched
	c.untouched = untouched
	if untouched > 0 {
		c.ledger.claims[c] = true
	} else {
		delete(c.ledger.claims, c)
	}
}

// Made names the memory's file, which stays the caller's. Memory that is no
// memfd is a driver's, and has all its pages from the start.
func (c *Claim) Made(file *os.File) {
	if c == nil || file == nil || !shm.IsMemfd(file) {
		c.End()
		return
	}
	c.ledger.mu.Lock()
	defer c.ledger.mu.Unlock()
	c.file = file
}

// End gives up the claim. It may be called again.
func (c *Claim) End() {
	if c == nil {
		return
	}
	c.ledger.mu.Lock()
	defer c.ledger.mu.Unlock()
	c.setLocked(0)
}

// memoryFiles are a control group's, in versions 2 and 1.
var memoryFiles = []struct {
	limit, usage string
	reclaimable  []string // lines of memory.stat
}{
	{"/memory.max", "/memory.current", []string{"active_file", "inactive_file", "slab_reclaimable"}},
	{"/memory.limit_in_bytes", "/memory.usage_in_bytes", []string{"total_active_file", "total_inactive_file"}},
}

// memoryLeft returns the least that any control group around this process has left, and that
// group's limit. Swap does not count. With exact, caches that the kernel can drop count as free.
func (s system) memoryLeft(exact bool) (left, itsLimit int64) {
	left, itsLimit = unlimited, unlimited
	for _, dir := range s.groups("memory") {
		for _, files := range memoryFiles {
			limit, ok := s.number(dir + files.limit)
			if !ok || limit >= unlimited {
				continue
			}
			used, _ := s.number(dir + files.usage)
			if exact {
				used -= sumOf(s.text(dir+"/memory.stat"), files.reclaimable)
			}
			if free := limit - min(limit/8, maxHeadroom) - max(used, 0); free < left {
				left, itsLimit = free, limit
			}
		}
	}
	return left, itsLimit
}

// sumOf adds up some lines of the form "key 123".
func sumOf(text string, keys []string) (sum int64) {
	for _, key := range keys {
		_, rest, _ := strings.Cut("\n"+text, "\n"+key+" ")
		var n int64
		_, _ = fmt.Sscan(rest, &n) // A line that is missing adds nothing.
		sum += n
	}
	return sum
}
