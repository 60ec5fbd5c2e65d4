package core

import (
	"cmp"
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
// It refuses an index that is known to be wrong, so that none costs a process.
func (rt *host) domainOfDevice(backend string, index int) (domain, error) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	known := 0
	for d, b := range rt.backends {
		if d.backend == backend {
			known = max(known, len(b.StatusLocked().Devices))
		}
	}
	if known > 0 && index >= known {
		return domain{}, check.Errorf(ErrAbsent, "there is no device %s:%d; the backend has %d", backend, index, known)
	}
	return domain{backend, "device" + strconv.Itoa(index)}, nil
}
