// Package oplib loads operations from users' shared libraries, for a backend that
// claims [driver.Capabilities.OperationLibraries]. Such a library is written
// against the C header gpuhost_operation.h, which is in this package's folder.
//
// A backend's Plan calls [Create], and wraps the [Plan] in a [driver.Operation]
// whose Run finds the native stream of its queue.
package oplib

import (
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"structs"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// headerName is the name under which libraries include [Header].
const headerName = "gpuhost_operation.h"

// Header is the text of gpuhost_operation.h.
//
//go:embed gpuhost_operation.h
var Header string

// Device is what a library is told of the device that it runs on.
type Device struct {
	// Backend is the name that a library must list in GPUHOST_OPERATION_LIBRARY.
	Backend string
	// Ordinal is the device's number in CUDA or HIP.
	Ordinal int
	// Vulkan is nil on other backends.
	Vulkan *Vulkan
	// Locate returns where a range starts.
	Locate func(driver.Range) Location
}

// Vulkan holds a device's native handles. Nothing else may use Queue during [Create].
type Vulkan struct {
	_                                       structs.HostLayout
	Instance, PhysicalDevice, Device, Queue uintptr
	GetInstanceProcAddr                     uintptr
	QueueFamily                             uint32
}

// Location is where a range starts: at a Pointer, or at an Offset in a VkBuffer.
type Location struct {
	Pointer uintptr
	Buffer  uint64
	Offset  int64
}

// Plan is one operation of a library. Its methods call the library on the
// caller's thread, one at a time.
type Plan struct {
	library    *library
	label      string // for errors
	locate     func(driver.Range) Location
	state      uintptr
	needs      driver.Needs
	capturable bool

	// mu is held during a call, and guards what C sees of it.
	mu      sync.Mutex
	call    cCall
	args    [driver.MaxArgs]cArg
	values  []byte
	words   [2]uintptr
	failure cError
}

// Create loads the request's library, unless it is loaded, and has it make a plan.
func Create(req driver.OperationRequest, dev Device) (*Plan, error) {
	lib, err := load(req.Library)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(lib.backends, dev.Backend) {
		return nil, fmt.Errorf("%w: %s is a library for %q, and this device's backend is %s",
			driver.ErrInvalid, req.Library, strings.Join(lib.backends, " "), dev.Backend)
	}
	p := &Plan{library: lib, label: fmt.Sprintf("%q of %s", req.Name, filepath.Base(req.Library)), locate: dev.Locate}

	var notCStrings error
	toC := func(s string) *byte {
		text, err := unix.BytePtrFromString(s)
		if err != nil {
			notCStrings = fmt.Errorf("%w: %s: %q has a NUL in it", driver.ErrInvalid, p.label, s)
		}
		return text
	}
	names := slices.Sorted(maps.Keys(req.Attributes))
	attributes := make([]cAttribute, len(names)+1) // One more, so that there is a first.
	for i, name := range names {
		attributes[i] = cAttribute{name: toC(name), value: toC(req.Attributes[name])}
	}
	c := &cPlan{
		backend: toC(dev.Backend), name: toC(req.Name), attributes: &attributes[0], attributeCount: uint32(len(names)),
		ordinal: int32(dev.Ordinal), vulkan: dev.Vulkan, failure: &p.failure,
	}
	if notCStrings != nil {
		return nil, notCStrings
	}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(c)
	if err := p.check(callC(lib.create, []uintptr{addressOf(c)})); err != nil {
		return nil, err
	}

	p.state, p.capturable = c.state, c.capturable != 0
	p.needs, err = needsOf(c)
	for i, name := range names {
		if attributes[i].used == 0 {
			err = fmt.Errorf("it has no attribute %q", name)
			break
		}
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%w: %s: %w", driver.ErrInvalid, p.label, err), p.Close())
	}
	p.call.args, p.call.failure = &p.args[0], &p.failure
	return p, nil
}

func needsOf(c *cPlan) (driver.Needs, error) {
	needs := driver.Needs{Workspace: c.workspace}
	if c.workspace < 0 {
		return needs, fmt.Errorf("it asks for a workspace of %d bytes", uint64(c.workspace))
	}
	if c.operandCount > driver.MaxArgs {
		return needs, fmt.Errorf("it has %d operands, and the limit is %d", c.operandCount, driver.MaxArgs)
	}
	for _, o := range c.operands[:c.operandCount] {
		name := stringAt(o.name)
		switch {
		case o.access > uint32(driver.ReadWrite):
			return needs, fmt.Errorf("its operand %q has the unknown access %d", name, o.access)
		case o.size < 0:
			return needs, fmt.Errorf("its operand %q has a size of %d bytes", name, uint64(o.size))
		case o.alignment > 256 || o.alignment&(o.alignment-1) != 0:
			return needs, fmt.Errorf("its operand %q has an alignment of %d, which is not a power of two up to 256", name, o.alignment)
		}
		needs.Operands = append(needs.Operands, driver.Operand{Name: name, Access: driver.Access(o.access), Size: o.size, Alignment: int64(o.alignment)})
	}
	return needs, nil
}

// Needs returns what the library asks of each call.
func (p *Plan) Needs() driver.Needs { return p.needs }

// Capturable reports whether what one Run enqueues may be replayed many times.
func (p *Plan) Capturable() bool { return p.capturable }

// Run calls the library with a native stream or command buffer, or with 0 on a processor.
func (p *Plan) Run(stream uintptr, call *driver.Call) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.call.stream, p.call.workspace = stream, cArg{}
	if call.Workspace.Size > 0 {
		p.call.workspace = p.buffer(call.Workspace, driver.ReadWrite)
	}
	p.setArgs(call)
	p.words = [...]uintptr{p.state, addressOf(&p.call)}
	return p.check(callC(p.library.run, p.words[:]))
}

// valueAlignment suits any C type.
const valueAlignment = 16

func (p *Plan) setArgs(call *driver.Call) {
	if room := len(call.Data) + (len(call.Args)+1)*valueAlignment; len(p.values) < room {
		p.values = make([]byte, room)
	}
	free := p.values
	// take returns room for a value, and the argument that points to it.
	take := func(size int64) ([]byte, cArg) {
		free = free[-addressOf(&free[0])%valueAlignment:]
		value := free[:size]
		arg := cArg{pointer: addressOf(&free[0]), size: size}
		free = free[size:]
		return value, arg
	}
	args := p.args[:0]
	for i := range call.Args {
		switch a := &call.Args[i]; a.Type {
		case driver.ArgUnbound: // It fills no parameter.
		case driver.ArgBuffer:
			args = append(args, p.buffer(a.Range, a.Access))
		case driver.ArgNone:
			args = append(args, cArg{})
		case driver.ArgBytes:
			value, arg := take(a.Range.Size)
			copy(value, call.Bytes(a))
			args = append(args, arg)
		default:
			value, arg := take(int64(a.Type.Size()))
			for j := range value {
				value[j] = byte(a.Bits >> (8 * j))
			}
			args = append(args, arg)
		}
	}
	p.call.argCount = uint32(len(args))
}

func (p *Plan) buffer(r driver.Range, access driver.Access) cArg {
	at := p.locate(r)
	return cArg{pointer: at.Pointer, size: r.Size, buffer: at.Buffer, offset: at.Offset, access: uint32(access)}
}

// check turns a status and the library's text into an error.
func (p *Plan) check(status int32) error {
	text := p.failure.String()
	p.failure[0] = 0
	if status == 0 {
		return nil
	}
	if text == "" {
		text = fmt.Sprintf("it returned %d and no text", status)
	}
	if class := statusClasses[status]; class != nil {
		return fmt.Errorf("%w: %s: %s", class, p.label, text)
	}
	return fmt.Errorf("%s: %s", p.label, text)
}

// Close has the library destroy the plan.
func (p *Plan) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	callC(p.library.destroy, []uintptr{p.state})
	return nil
}
