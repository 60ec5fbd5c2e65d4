package core

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/locate"
)

// domain names one of a backend's plugin processes, and those that succeed it.
type domain struct {
	backend string
	name    string // empty for the backend's default process
}

func (d domain) String() string {
	if d.name == "" {
		return d.backend
	}
	return d.backend + "@" + d.name
}

func (d domain) deviceID(index int) string {
	return locate.ID{Backend: d.backend, Index: index, Domain: d.name}.String()
}

func (d domain) compare(other domain) int {
	return cmp.Or(cmp.Compare(d.backend, other.backend), cmp.Compare(d.name, other.name))
}

// domainsLocked returns the domains used so far, in order.
func (rt *host) domainsLocked() []domain {
	return slices.SortedFunc(maps.Keys(rt.backends), domain.compare)
}

// domainOfDevice returns the domain that Options.ProcessPerDevice gives a device.
// A domain that the backend has already answers for it, so that wrong indexes do not each cost a process.
func (rt *host) domainOfDevice(ctx context.Context, backend string, index int) (domain, error) {
	known, asked := rt.countDevices(backend)
	if known == 0 && asked != nil {
		err := rt.mu.Run(ctx, func() error {
			_, err := asked.Start()
			return err
		})
		if err != nil {
			return domain{}, err
		}
		known, _ = rt.countDevices(backend)
	}
	if asked != nil && index >= known {
		return domain{}, check.Errorf(ErrAbsent, "there is no device %s:%d; the backend has %d", backend, index, known)
	}
	return domain{backend, "device" + strconv.Itoa(index)}, nil
}

// countDevices returns how many devices a backend's processes have listed, and one of its domains if it has any.
func (rt *host) countDevices(name string) (known int, first *backend) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	for _, in := range rt.domainsLocked() {
		if b := rt.backends[in]; in.backend == name {
			known, first = max(known, len(b.StatusLocked().Devices)), cmp.Or(first, b)
		}
	}
	return known, first
}
