package core

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"

	"github.com/gpuhost/gpuhost/core/internal/conn"
	"github.com/gpuhost/gpuhost/core/internal/sched"
	"github.com/gpuhost/gpuhost/core/internal/supervise"
	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// OperationSource names an operation for [Device.NewOperation]. Package ops is
// the typed way to "matmul" and "fft".
type OperationSource struct {
	// Name is one of the device's Capabilities.Operations, or one that Library has.
	Name string
	// Attributes are all that is fixed before the first call, such as sizes.
	Attributes map[string]string
	// Library is the path of a shared library that is built against gpuhost_operation.h,
	// as "gpuhost new --library" writes one. It runs inside the plugin, so each time
	// that it is loaded it is refused if others can write to it or its folder.
	Library string
	// SHA256 pins the library's contents, in hexadecimal.
	SHA256 string
	// Budget is charged for the workspace.
	Budget *Budget
}

// Operation is a kernel with no grid, such as a call of a vendor's library,
// planned for one device. If it has a workspace, its calls run one after another.
type Operation struct {
	code
	request driver.OperationRequest
	pinned  string

	// These are set by the object's first creation.
	needs   driver.Needs
	planned bool
}

func (d *device) NewOperation(ctx context.Context, src OperationSource) (o *Operation, err error) {
	o = &Operation{code: code{dev: d, name: src.Name, refs: 1}, pinned: src.SHA256}
	o.request = driver.OperationRequest{Name: src.Name, Attributes: maps.Clone(src.Attributes)}
	o.object.Create, o.object.Name, o.object.Code = o.planIn, fmt.Sprintf("the operation %.80s", src.Name), true
	if src.Library != "" {
		o.request.Library, err = absolute(src.Library)
	} else if src.SHA256 != "" {
		err = check.Invalid("SHA256 is set, but there is no Library")
	}
	if err == nil {
		err = check.OperationRequest(&o.request, &d.caps)
	}
	if err == nil {
		fresh := o
		o, err = sched.Detach(ctx, d.rt.mu, func() (*Operation, error) { return fresh, fresh.open(src.Budget) },
			func(o *Operation) { _ = o.Close() })
	}
	if err != nil {
		return nil, fmt.Errorf("planning %.80s on %s: %w", src.Name, d.id, err)
	}
	return o, nil
}

func (o *Operation) open(budget *Budget) error {
	if err := o.object.Open(&o.dev.object); err != nil {
		return err
	}
	if size := o.needs.Workspace; size > 0 {
		scratch := placement{AllocOptions: AllocOptions{Budget: budget}, devices: []*device{o.dev}, scratch: true}
		att, err := scratch.allocateOrReclaim(size, false)
		if err != nil {
			return errors.Join(fmt.Errorf("its workspace: %w", err), o.object.Destroy())
		}
		o.workspace = att.wholeBuffer(size)
	}
	o.object.RestoreEagerly()
	return nil
}

func (o *Operation) planIn(p *supervise.Process, _ uint64) (_ uint64, err error) {
	request := o.request
	if request.Library != "" {
		if request.Library, err = conn.VerifyLibrary(request.Library, o.pinned); err != nil {
			return 0, check.Invalid("%w", err)
		}
	}
	needs, err := p.Plan(o.object.Ref, &request)
	switch {
	case err != nil:
		return 0, err
	case !o.planned:
		o.needs, o.planned = needs, true
	case !o.serves(needs):
		changed := check.Invalid("%s now needs other operands or more workspace than before, so it must be planned anew", o.name)
		return 0, errors.Join(changed, p.Destroy(o.object.ID))
	}
	return 0, nil
}

// serves reports whether calls that suit the first plan also suit one with other needs.
func (o *Operation) serves(needs driver.Needs) bool {
	sameArguments := (needs.Workspace > 0) == (o.needs.Workspace > 0) && reflect.DeepEqual(needs.Operands, o.needs.Operands)
	return sameArguments && needs.Workspace <= o.needs.Workspace
}

func (s *stream) Call(ctx context.Context, o *Operation, args ...Arg) error {
	return s.enqueue(ctx, func(d *draft) error {
		err := d.callLocked(s.dev, o, args)
		if err == nil {
			d.keepNamedPins()
		}
		return err
	})
}

func (d *draft) callLocked(dev *device, o *Operation, args []Arg) error {
	if o == nil {
		return check.Invalid("the operation is nil")
	}
	if err := o.draftLocked(d, dev, "operation"); err != nil {
		return err
	}
	d.command.Op, d.command.Grid = wire.OpCall, Grid{}
	if err := d.bindCallLocked(o, args); err != nil {
		return fmt.Errorf("calling %s: %w", o.name, err)
	}
	return nil
}

func (d *draft) bindCallLocked(o *Operation, args []Arg) error {
	if len(args) >= driver.MaxArgs {
		return check.Invalid("%d arguments are above the limit of %d", len(args), driver.MaxArgs-1)
	}
	c := &d.command
	named, err := d.putArgsLocked(o.dev, args)
	if err != nil {
		return err
	}
	if named {
		return check.Invalid("an operation's arguments name no Binding")
	}
	if err := check.Call(c.Args, o.needs.Operands, &o.dev.caps); err != nil || o.workspace == nil {
		return err
	}
	c.Args = append(c.Args, wire.Arg{Type: driver.ArgBuffer, Access: Write})
	return d.touchLocked(o.dev, o.workspace, Write, &c.Args[len(args)].Range)
}

// Device returns the device that the operation runs on.
func (o *Operation) Device() Device {
	if o == nil || o.dev == nil {
		return nil
	}
	return o.dev
}

// Close releases the operation and its workspace behind its last call.
func (o *Operation) Close() error {
	if o == nil || o.dev == nil {
		return nil
	}
	rt := o.dev.rt
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if o.closed {
		return nil
	}
	o.closed = true
	return rt.finishLocked(context.Background(), o.unrefLocked())
}
