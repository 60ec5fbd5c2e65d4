package main

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"github.com/gpuhost/gpuhost/core"
)

// victim is the device's plugin, for -kill-every.
type victim struct {
	rt          *core.Runtime
	dev         core.Device
	due         bool
	last, kills int
}

// killIfDue leaves the kill for later if the last process has not been replaced yet.
func (v *victim) killIfDue() error {
	if !v.due {
		return nil
	}
	pid := v.dev.Status().PID
	if pid == 0 || pid == v.last {
		return nil
	}
	v.due, v.last = false, pid
	v.kills++
	return syscall.Kill(pid, syscall.SIGKILL)
}

// awaitSpare returns once a spare is ready to take over.
func (v *victim) awaitSpare(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for changes := v.rt.Watch(ctx); v.dev.Status().SparePID == 0; {
		if _, open := <-changes; !open {
			return fmt.Errorf("waiting for the spare: %w", context.Cause(ctx))
		}
	}
	return nil
}
