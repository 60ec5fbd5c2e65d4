package client

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/daemonwire"
)

// openSemaphores imports a set's semaphores, whose descriptors are the last, and returns the others.
func (s *Set) openSemaphores(ctx context.Context, rt *core.Runtime, names []string, files []*os.File) (rest []*os.File, err error) {
	if err := daemonwire.CheckSemaphores(names); err != nil {
		return nil, badReply("%w", err)
	}
	first := len(files) - len(names)
	if first < 0 {
		return nil, badReply("it has %d descriptors for %d semaphores", len(files), len(names))
	}
	s.Semaphores = make(map[string]*core.Semaphore, len(names))
	for i, name := range names {
		opts := core.SemaphoreOptions{Name: fmt.Sprintf("%q of %q", name, s.name)}
		semaphore, err := rt.ImportSemaphore(ctx, core.SemaphoreHandle{Page: files[first+i]}, opts)
		if err != nil {
			return nil, err
		}
		s.Semaphores[name] = semaphore
	}
	return files[:first], nil
}

func (s *Set) closeSemaphores() (err error) {
	for _, semaphore := range s.Semaphores {
		err = errors.Join(err, semaphore.Close())
	}
	return err
}
