package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gpuhost/gpuhost/core/internal/conn"
	"github.com/gpuhost/gpuhost/core/internal/sched"
	"github.com/gpuhost/gpuhost/core/internal/supervise"
	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/room"
	"github.com/gpuhost/gpuhost/internal/shm"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// placement is a checked AllocOptions.
type placement struct {
	AllocOptions
	devices []*device // the one that was asked first
	scratch bool      // its contents do not matter, so a successor that cannot import it allocates anew
}

// plan is one way to satisfy a placement.
type plan struct {
	kind   MemoryKind
	owner  *device // nil for host memory
	export HandleKind
	peers  []*device
}

func (d *device) placement(opts AllocOptions) (*placement, error) {
	p := &placement{AllocOptions: opts, devices: []*device{d}}
	for _, dev := range opts.SharedWith {
		other, err := d.rt.ownDevice(dev)
		if err != nil {
			return nil, fmt.Errorf("SharedWith: %w", err)
		}
		if slices.Contains(p.devices, other) {
			return nil, check.Invalid("%s is named twice among the allocating device and SharedWith", other.id)
		}
		p.devices = append(p.devices, other)
	}
	switch {
	case !slices.Contains([]MemoryKind{"", DeviceMemory, MappedMemory, HostMemory}, p.Kind):
		return nil, check.Invalid("memory of kind %q cannot be allocated", p.Kind)
	case !slices.Contains([]HandleKind{"", OpaqueFD, DMABuf, HostPages}, p.Export):
		return nil, check.Invalid("unknown handle kind %q", p.Export)
	case p.Coherent && p.Kind == DeviceMemory:
		return nil, check.Invalid("device memory cannot be Coherent; use MappedMemory or HostMemory")
	}
	return p, nil
}

// plans lists the ways to try, best first, and why others are ruled out.
func (p *placement) plans() (plans []plan, refusals []error) {
	if kind := p.Kind; kind != HostMemory {
		if kind == "" {
			kind = DeviceMemory
			if p.Coherent {
				kind = MappedMemory
			}
		}
		for _, owner := range p.owners() {
			found, err := p.planFor(owner, kind)
			if err == nil {
				plans = append(plans, found)
			}
			refusals = append(refusals, err)
		}
	}
	if p.Kind == HostMemory || (p.Kind == "" && len(p.devices) > 1) {
		if p.Export == "" || p.Export == HostPages {
			return append(plans, plan{kind: HostMemory, export: HostPages}), refusals
		}
		refusals = append(refusals, noRoute("host memory cannot be exported as %s", p.Export))
	}
	return plans, refusals
}

func (p *placement) owners() []*device {
	if p.Export != "" {
		return p.devices[:1]
	}
	var preferred, others []*device
	for _, d := range p.devices {
		if d.caps.PreferAsOwner {
			preferred = append(preferred, d)
		} else {
			others = append(others, d)
		}
	}
	return append(preferred, others...)
}

// planFor picks the first kind of export by which every other device can reach an owner's memory.
func (p *placement) planFor(owner *device, kind MemoryKind) (plan, error) {
	exports := owner.caps.DeviceExports
	if kind == MappedMemory {
		exports = owner.caps.MappedExports
	}
	if p.Export != "" && !slices.Contains(exports, p.Export) {
		return plan{}, noRoute("%s does not export %s memory as %s", owner.id, kind, p.Export)
	}
	if p.Export != "" || len(exports) == 0 {
		exports = []HandleKind{p.Export}
	}
	var firstErr error
	for _, export := range exports {
		found := plan{kind: kind, owner: owner, export: export}
		var err error
		for _, d := range p.devices {
			switch {
			case d == owner || err != nil:
			case d.backend == owner.backend && d.caps.AdmitsPeers && owner.caps.AdmitsPeers:
				found.peers = append(found.peers, d)
			default:
				_, err = routeOf(&Handle{Kind: export, DeviceUUID: owner.info.UUID}, owner, d)
			}
		}
		if err == nil {
			return found, nil
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return plan{}, firstErr
}

func (d *device) Alloc(ctx context.Context, size int64, opts AllocOptions) (Buffer, error) {
	p, err := d.placement(opts)
	if err := cmp.Or(check.Size(size), err); err != nil {
		return nil, err
	}
	return handOut(sched.Detach(ctx, d.rt.mu, func() (*buffer, error) {
		att, err := p.allocateOrReclaim(size, true)
		if err != nil {
			return nil, err
		}
		return att.wholeBuffer(size), nil
	}, (*buffer).drop))
}

func isExhaustion(err error) bool {
	return errors.Is(err, ErrOverBudget) || errors.Is(err, ErrOutOfMemory) || errors.Is(err, ErrOutOfFDs)
}

// allocateOrReclaim tries again after releasing what is only cached or already on its way out.
func (p *placement) allocateOrReclaim(size int64, zero bool) (*attachment, error) {
	att, err := p.allocate(size, zero)
	if isExhaustion(err) {
		rt := p.devices[0].rt
		rt.mu.Do(func() {
			for pool := range rt.pools {
				if pool.placement.Budget == p.Budget || !errors.Is(err, ErrOverBudget) {
					pool.trimLocked(0)
				}
			}
			if !errors.Is(err, ErrOverBudget) {
				rt.trimArenasLocked()
			}
			rt.settleLocked(rt.mu.Context)
		})
		att, err = p.allocate(size, zero)
	}
	if err != nil {
		return nil, fmt.Errorf("allocating %d bytes on %s: %w", size, p.devices[0].id, err)
	}
	return att, nil
}

// allocate returns the first device's attachment of memory that all can reach.
// Only a driver can tell for sure that it takes another's handle, so it tries.
func (p *placement) allocate(size int64, zero bool) (*attachment, error) {
	for _, d := range p.devices {
		// No other owner would help, as every device takes an allocation whole.
		if limit := d.caps.MaxAllocation; len(p.devices) > 1 && limit > 0 && limit < size && size <= d.info.TotalMemory {
			return nil, noRoute("%s takes at most %d bytes in one allocation", d.id, limit)
		}
	}
	plans, refusals := p.plans()
	for _, plan := range plans {
		att, err := p.carryOut(plan, size, zero)
		if !errors.Is(err, ErrNoRoute) {
			return att, err
		}
		refusals = append(refusals, err)
	}
	refusals = slices.DeleteFunc(refusals, func(err error) bool { return err == nil })
	return nil, errors.Join(slices.CompactFunc(refusals, func(a, b error) bool { return a.Error() == b.Error() })...)
}

func (p *placement) carryOut(plan plan, size int64, zero bool) (*attachment, error) {
	unit := int64(1)
	if plan.owner != nil {
		unit = plan.owner.caps.Granularity
	}
	if plan.export == HostPages {
		unit = check.RoundUp(pageUnit(p.devices...), unit)
	}
	a := &allocation{
		rt: p.devices[0].rt, kind: plan.kind, size: check.RoundUp(size, unit),
		owner: plan.owner, peers: plan.peers, budget: p.Budget,
	}
	if err := a.budget.charge(a.size); err != nil {
		return nil, err
	}
	err := a.claimRoom()
	if err == nil && plan.owner == nil {
		err = a.makeHostPages()
	} else if err == nil {
		err = a.makeOnOwner(conn.AllocRequest{Size: a.size, Kind: a.kind, Coherent: p.Coherent, Zero: zero, Export: plan.export}, p.scratch)
	}
	a.claim.Made(a.handle.File)
	var first *attachment
	for _, d := range slices.Backward(p.devices) {
		if err == nil {
			first, err = a.attach(d, false)
		}
	}
	return first, a.publish(err)
}

// claimRoom refuses memory of the host that would take this process's control group over its limit.
func (a *allocation) claimRoom() (err error) {
	if a.kind != DeviceMemory || a.owner.info.Type == driver.CPU {
		a.claim, err = room.ClaimMemory(a.size)
	}
	return err
}

// pageUnit is what host pages must be a multiple of for all the devices.
func pageUnit(devices ...*device) int64 {
	unit := shm.PageSize
	for _, d := range devices {
		unit = max(unit, d.caps.HostAlignment)
	}
	return unit
}

func (a *allocation) makeHostPages() (err error) {
	if total := shm.TotalMemory(); a.size > total {
		return check.Errorf(ErrOutOfMemory, "the machine has %d bytes of memory", total)
	}
	a.handle = Handle{Kind: HostPages, AllocationSize: a.size, Size: a.size, Mappable: true}
	if a.handle.File, err = shm.New("gpuhost-memory", a.size); err != nil {
		return err
	}
	return a.mapForHost()
}

func (a *allocation) makeOnOwner(req conn.AllocRequest, scratch bool) error {
	for _, peer := range a.peers {
		req.Peers = append(req.Peers, peer.object.Device)
	}
	att := &attachment{alloc: a, dev: a.owner, route: RouteLocal}
	_, err := routeOf(&Handle{Kind: req.Export, DeviceUUID: a.owner.info.UUID}, a.owner, a.owner)
	att.recoverable = err == nil
	att.object.Create = func(p *supervise.Process, oldAddress uint64) (uint64, error) {
		var returned bool
		a.rt.mu.Do(func() { returned = att.object.ProcessLocked() != nil })
		switch {
		case att.described && att.recoverable:
			return att.importIn(p, oldAddress)
		case returned:
			return 0, att.lostError()
		}
		return att.allocIn(p, req)
	}
	if scratch && !att.recoverable {
		req.Export, att.recoverable = "", true
		att.object.Create = func(p *supervise.Process, _ uint64) (uint64, error) {
			m, _, err := p.Alloc(att.object.Ref, req)
			return att.adopt(m, err)
		}
	}
	if err := att.open(); err != nil {
		return err
	}
	if a.kind == MappedMemory {
		a.mapIfPossible(att)
	}
	return nil
}

func (att *attachment) allocIn(p *supervise.Process, req conn.AllocRequest) (uint64, error) {
	a := att.alloc
	m, h, err := p.Alloc(att.object.Ref, req)
	if err != nil {
		return 0, err
	}
	a.bornIn, a.bornAs = p, att.object.ID
	if req.Export != "" {
		h.DeviceUUID, h.Mappable = att.dev.info.UUID, h.Mappable || req.Export == HostPages
		err = closeFile(a.handle.File) // A process may have died before its allocation was returned.
		a.handle = h
	}
	return att.adopt(m, err)
}
