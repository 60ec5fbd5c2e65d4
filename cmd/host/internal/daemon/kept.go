package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"regexp"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/cmd/host/internal/daemon/keeper"
	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/daemonwire"
	"github.com/gpuhost/gpuhost/internal/shm"
)

// The names of what a keeper holds, which docs/restarts.md specifies. A
// later daemon must be able to read them, so add to them and change none.
const (
	keptVersion  = "v1."
	listenerName = keptVersion + "listener.%d.%d" // the device and inode of its file
	recordName   = keptVersion + "set.%d"         // the generation
	memoryName   = keptVersion + "memory.%d.%d"   // the generation and an index
	layoutName   = keptVersion + "layout.%d"      // the generation
	leaseName    = keptVersion + "lease.%d.%d"    // the generation and a serial number
	originsName  = keptVersion + "origins.%d"     // a serial number
	probeName    = keptVersion + "probe"

	// A daemon that knows only version 1 would drop these and still serve their set. This has it refuse to start.
	semaphoreVersion = "v2."
	semaphoreName    = semaphoreVersion + "semaphore.%d.%d" // the generation and an index
)

// keptName tells a daemon's entries, of any version, from the sockets of a systemd unit.
var keptName = regexp.MustCompile(`^v\d+\.`)

// record is the daemon's ledger for one set. It is kept for as long as the set
// has a name or a lease.
type record struct {
	Name       string `json:"name"`
	Generation int64  `json:"generation"` // 0 for a draft
	Device     string `json:"device"`
	Bytes      int64  `json:"bytes"`
	Tensors    int    `json:"tensors"`
	Charge     int64  `json:"charge"`
	// Kinds has one for each allocation, and then one for side files that have bytes.
	Kinds       []core.HandleKind `json:"kinds"`
	Allocations int               `json:"allocations"`
	Semaphores  int               `json:"semaphores,omitempty"`
}

// check tests a record that was kept under a generation.
func (r record) check(generation int64) error {
	sides := len(r.Kinds) - r.Allocations
	if r.Generation != generation || generation <= 0 || min(r.Bytes, r.Charge) < 0 || min(r.Tensors, r.Allocations, r.Semaphores, sides) < 0 || sides > 1 {
		return errors.New("its record makes no sense")
	}
	return daemonwire.CheckName(r.Name)
}

// seal writes the record and the layout to files that a keeper can hold.
func (s *set) seal() (err error) {
	if s.recordFile, err = jsonFile("gpuhost-record", s.record); err == nil {
		s.layoutFile, err = shm.NewBlob("gpuhost-layout", s.reply)
	}
	return err
}

// entries is all that a keeper holds of a published set, in the order to store
// it. The layout is stored last and removed first, so it marks a whole set that has its name.
func (s *set) entries() []keeper.Entry {
	return append([]keeper.Entry{s.recordEntry()}, s.namedEntries()...)
}

func (s *set) recordEntry() keeper.Entry {
	return keeper.Entry{Name: fmt.Sprintf(recordName, s.Generation), File: s.recordFile}
}

// namedEntries are those that go when the set loses its name. Its readers have
// the memory themselves.
func (s *set) namedEntries() (entries []keeper.Entry) {
	for i, f := range s.writable {
		entries = append(entries, keeper.Entry{Name: fmt.Sprintf(memoryName, s.Generation, i), File: f})
	}
	for i, f := range s.semaphores {
		entries = append(entries, keeper.Entry{Name: fmt.Sprintf(semaphoreName, s.Generation, i), File: f})
	}
	return append(entries, keeper.Entry{Name: fmt.Sprintf(layoutName, s.Generation), File: s.layoutFile})
}

func listenerNameOf(file fs.FileInfo) string {
	stat := file.Sys().(*syscall.Stat_t)
	return fmt.Sprintf(listenerName, stat.Dev, stat.Ino)
}

func jsonFile(name string, value any) (*os.File, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return shm.NewBlob(name, text)
}

func readJSONFile(f *os.File, value any) error {
	text, err := shm.ReadBlob(f)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, value)
}

// A lease is stored before its reply is sent, and a keeper's copy keeps the
// connection open. So a client would wait for ever for a reply that a dead
// daemon owes it. The socket itself notes that the reply has gone, in an option
// that means nothing to a Unix socket and that all its holders share.
const answeredOption = unix.SO_KEEPALIVE

func markAnswered(c *net.UnixConn) error {
	return control(c, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, answeredOption, 1) })
}

// endUnanswered gives the client an end of file if its reply may be missing. A
// client that did get it keeps its lease.
func endUnanswered(c *net.UnixConn) error {
	return control(c, func(fd int) error {
		if answered, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, answeredOption); err == nil && answered != 0 {
			return nil
		}
		return unix.Shutdown(fd, unix.SHUT_WR)
	})
}

func control(c *net.UnixConn, call func(fd int) error) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) { err = call(int(fd)) })
	return errors.Join(controlErr, err)
}
