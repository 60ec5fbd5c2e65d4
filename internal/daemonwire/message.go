// Package daemonwire is what the daemon and its Go client share: the messages,
// their framing and their limits. docs/daemon-protocol.md specifies them.
package daemonwire

import (
	"cmp"
	"os"
	"path/filepath"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/tensor"
)

// Version is the protocol's version. New operations and fields do not change it.
const Version = 1

// DefaultSocket returns the path that is used where none is given.
func DefaultSocket() string {
	dir := cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), "/run/gpuhost")
	return cmp.Or(os.Getenv("GPUHOST_SOCKET"), filepath.Join(dir, "gpuhost.sock"))
}

// The operations. A connection carries one; only OpCommit can follow another.
const (
	OpAttach = "attach"
	OpCreate = "create"
	OpCommit = "commit"
	OpRemove = "remove"
	OpList   = "list"
	OpStatus = "status"
)

// Request is a client's message.
type Request struct {
	Version  int               `json:"version"`
	Op       string            `json:"op"`
	Name     string            `json:"name,omitempty"`
	Writable bool              `json:"writable,omitempty"`
	Device   string            `json:"device,omitempty"`
	Tensors  []Shape           `json:"tensors,omitempty"`
	Metadata map[string]string `json:"metadata,omitempty"`

	SideFiles []SideFile `json:"side_files,omitempty"`
	// WantSideFiles asks an attach for their descriptor, which older clients do not expect.
	WantSideFiles bool     `json:"want_side_files,omitempty"`
	Semaphores    []string `json:"semaphores,omitempty"`
	// WantSemaphores asks an attach for their descriptors, which older clients do not expect.
	WantSemaphores bool `json:"want_semaphores,omitempty"`
	// After has an attach find no set unless its generation is higher.
	After int64 `json:"after,omitempty"`
}

// Reply is the daemon's message.
type Reply struct {
	Error  *Error    `json:"error,omitempty"`
	Set    *Layout   `json:"set,omitempty"`
	Sets   []Summary `json:"sets,omitzero"`
	Status *Status   `json:"status,omitempty"`
	// Generation comes with the reply to an attach or a commit.
	Generation int64 `json:"generation,omitempty"`
}

// Shape describes a tensor that has no place yet.
type Shape struct {
	Name   string       `json:"name"`
	DType  tensor.DType `json:"dtype"`
	Shape  []int64      `json:"shape"`
	TiedTo string       `json:"tied_to,omitempty"`
}

// ShapeOf returns a tensor's description. A scalar's shape is [], not null.
func ShapeOf(info tensor.Info) Shape {
	return Shape{info.Name, info.DType, append([]int64{}, info.Shape...), info.TiedTo}
}

// Info is the inverse of [ShapeOf].
func (s Shape) Info() tensor.Info {
	return tensor.Info{Name: s.Name, DType: s.DType, Shape: s.Shape, TiedTo: s.TiedTo}
}

// Layout says where a set's tensors are. One descriptor comes with it for
// each allocation and then, on request, one for side files that have bytes and one for each semaphore.
type Layout struct {
	Name        string            `json:"name"`
	Device      string            `json:"device"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	Allocations []Allocation      `json:"allocations"`
	Tensors     []Tensor          `json:"tensors"`
	SideFiles   []SideFile        `json:"side_files,omitempty"`
	Semaphores  []string          `json:"semaphores,omitempty"`
}

// Tensor is a tensor and its place.
type Tensor struct {
	Shape
	Allocation int   `json:"allocation"`
	Offset     int64 `json:"offset"`
	// Block spares clients a table of the quantised types. Others have none.
	Block Block `json:"block,omitzero"`
}

// Block is how many elements are stored together, and in how many bytes.
type Block struct {
	Elements int64 `json:"elements"`
	Bytes    int64 `json:"bytes"`
}

// TensorOf describes a tensor of a set.
func TensorOf(t tensor.Tensor) Tensor {
	placed := Tensor{Shape: ShapeOf(t.Info), Allocation: t.Allocation, Offset: t.Offset}
	if elements, bytes := t.DType.Block(); elements > 1 {
		placed.Block = Block{elements, bytes}
	}
	return placed
}

// Allocation is a [core.Handle] without its descriptor.
type Allocation struct {
	Kind           core.HandleKind `json:"kind"`
	AllocationSize int64           `json:"allocation_size"`
	Offset         int64           `json:"offset"`
	Size           int64           `json:"size"`
	Dedicated      bool            `json:"dedicated"`
	MemoryType     uint32          `json:"memory_type"`
	Mappable       bool            `json:"mappable"`
	API            string          `json:"api"`
	DeviceUUID     core.UUID       `json:"device_uuid"`
	DriverUUID     core.UUID       `json:"driver_uuid"`
}

// AllocationOf describes a handle.
func AllocationOf(h core.Handle) Allocation {
	return Allocation{
		h.Kind, h.AllocationSize, h.Offset, h.Size, h.Dedicated, h.MemoryType, h.Mappable,
		h.API, h.DeviceUUID, h.DriverUUID,
	}
}

// Handle joins the description and its descriptor.
func (a Allocation) Handle(f *os.File) core.Handle {
	return core.Handle{
		File: f, Kind: a.Kind, AllocationSize: a.AllocationSize, Offset: a.Offset, Size: a.Size,
		Dedicated: a.Dedicated, MemoryType: a.MemoryType, Mappable: a.Mappable,
		API: a.API, DeviceUUID: a.DeviceUUID, DriverUUID: a.DriverUUID,
	}
}

// Summary is one line of the list of sets.
type Summary struct {
	Name    string `json:"name"`
	Device  string `json:"device"`
	Bytes   int64  `json:"bytes"`
	Tensors int    `json:"tensors"`
	Leases  int    `json:"leases"`

	Generation  int64 `json:"generation"`
	OlderLeases int   `json:"older_leases"`
}

// Status is the state of the daemon.
type Status struct {
	Healthy  bool      `json:"healthy"`
	Budget   int64     `json:"budget"`
	Used     int64     `json:"used"`
	Sets     int       `json:"sets"`
	Leases   int       `json:"leases"`
	Backends []Backend `json:"backends"`
	Keeper   *Keeper   `json:"keeper,omitempty"`
	Missing  []Missing `json:"missing,omitempty"`
}

// Keeper is the state of the daemon's keeper.
type Keeper struct {
	Name   string `json:"name"`
	Up     bool   `json:"up"`
	Reason string `json:"reason"`
}

// Missing is a set of the daemon's config that is not loaded.
type Missing struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// Backend is the state of one of the daemon's plugins.
type Backend struct {
	Name     string     `json:"name"`
	State    core.State `json:"state"`
	Reason   string     `json:"reason"`
	PID      int        `json:"pid"`
	Restarts int        `json:"restarts"`
}
