package daemonwire

import (
	"slices"

	"github.com/gpuhost/gpuhost/core"
)

// MaxSemaphores is how many semaphores a set can have.
const MaxSemaphores = 64

// CheckSemaphores accepts the names of one set's semaphores.
func CheckSemaphores(names []string) error {
	if len(names) > MaxSemaphores {
		return Errorf(ErrLimit, "a set has at most %d semaphores, not %d", MaxSemaphores, len(names))
	}
	for i, name := range names {
		if err := checkName("semaphore", name); err != nil {
			return err
		}
		if slices.Contains(names[:i], name) {
			return Errorf(core.ErrInvalid, "two semaphores are named %q", name)
		}
	}
	return nil
}
