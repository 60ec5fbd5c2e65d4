package backend

import (
	"fmt"

	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
	"github.com/gpuhost/gpuhost/sdk/driver"
	"github.com/gpuhost/gpuhost/sdk/oplib"
)

// libraryOperation is an operation of a user's library, which writes its own commands.
type libraryOperation struct{ *oplib.Plan }

// libraryCall is a call of one. It lasts until its step is encoded.
type libraryCall struct {
	plan *oplib.Plan
	call *driver.Call
}

// planLibrary lends the library a VkQueue, which the scheduler has streams avoid meanwhile.
func (d *device) planLibrary(req driver.OperationRequest) (driver.Operation, error) {
	borrower := d.scheduler.newTenant()
	h := d.scheduler.place(&borrower, d.compute, d.compute, true)
	defer d.scheduler.finish(&borrower, h, true)
	h.mu.Lock()
	defer h.mu.Unlock()
	plan, err := oplib.Create(req, oplib.Device{Backend: "vulkan", Locate: locate, Vulkan: &oplib.Vulkan{
		Instance: uintptr(d.instance), PhysicalDevice: uintptr(d.physical), Device: uintptr(d.handle),
		Queue: uintptr(h.handle), QueueFamily: d.compute.index, GetInstanceProcAddr: d.vk.Finder(),
	}})
	if err != nil {
		return nil, err
	}
	return libraryOperation{plan}, nil
}

func locate(r driver.Range) oplib.Location {
	s := toSpan(r, false)
	at := oplib.Location{Buffer: uint64(s.memory.buffer), Offset: int64(s.start)}
	if s.memory.d.hasAddresses() {
		at.Pointer = uintptr(addressOf(r))
	}
	return at
}

// Run has the library fill a command buffer at once. If that waited for Submit,
// a refusal would end the process, and not just fail the call.
func (o libraryOperation) Run(to driver.Queue, call *driver.Call) error {
	q := to.(*queue)
	if err := q.d.validation.err(); err != nil {
		return err
	}
	var alone program
	if err := o.addCall(&alone, call); err != nil {
		return err
	}
	cb, err := q.pools[q.d.compute].get()
	if err != nil {
		return err
	}
	cb.holds.reset()
	if err := q.encoder.encode(cb, vk.CommandBufferUsageOneTimeSubmitBit, &alone, alone.steps); err != nil {
		cb.put()
		return err
	}
	q.next.addEncoded(cb)
	return nil
}

func (o libraryOperation) record(p *program, call *driver.Call) error {
	if !o.Capturable() {
		return fmt.Errorf("%w: the library's plan is not capturable", driver.ErrUnsupported)
	}
	return o.addCall(p, call)
}

func (o libraryOperation) addCall(p *program, call *driver.Call) error {
	s := step{kind: callStep, library: libraryCall{o.Plan, call}, from: len(p.spans)}
	operands, given := o.Needs().Operands, 0
	for i := range call.Args {
		a := &call.Args[i]
		if a.Type == driver.ArgBuffer || a.Type == driver.ArgUnbound {
			p.spans = append(p.spans, toSpan(a.Range, a.Access&driver.Write != 0))
		}
		if a.Type == driver.ArgBuffer && operands != nil {
			if err := checkOperand(given, a.Range, max(operands[given].Alignment, 1)); err != nil {
				return err
			}
		}
		if a.Type != driver.ArgUnbound {
			given++
		}
	}
	if call.Workspace.Size > 0 {
		p.spans = append(p.spans, toSpan(call.Workspace, true))
	}
	s.to = len(p.spans)
	p.steps, p.launches = append(p.steps, s), true
	return nil
}
