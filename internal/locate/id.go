package locate

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var domainPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

// ID names a device, as "cuda:1@tenant" does.
type ID struct {
	Backend string
	Index   int
	Domain  string // empty for the backend's default process
}

// ParseID reads a device's id, in which the index and the domain are optional.
func ParseID(id string) (ID, error) {
	device, domain, hasDomain := strings.Cut(cmp.Or(id, "cpu"), "@")
	backend, number, hasIndex := strings.Cut(device, ":")
	n, err := strconv.ParseUint(number, 10, 31)
	switch {
	case !ValidName(backend) || (hasIndex && err != nil):
		return ID{}, fmt.Errorf("device id %q is not of the form cuda, cuda:0 or cuda:0@domain", id)
	case hasDomain && !domainPattern.MatchString(domain):
		return ID{}, fmt.Errorf("the domain in %q is not up to 64 letters, digits, '.', '-' and '_', starting with a letter or a digit", id)
	}
	return ID{backend, int(n), domain}, nil
}

// String returns the id in full.
func (id ID) String() string {
	device := id.Backend + ":" + strconv.Itoa(id.Index)
	if id.Domain == "" {
		return device
	}
	return device + "@" + id.Domain
}
