package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpuhost/gpuhost/core"
)

type devicesResult struct {
	Backends []foundBackend `json:"backends"`
	Devices  []foundDevice  `json:"devices"`
}

type foundBackend struct {
	Name   string     `json:"name"`
	State  core.State `json:"state"`
	Reason string     `json:"reason"`
	Path   string     `json:"path,omitempty"`
}

type foundDevice struct {
	ID     string    `json:"id"`
	Name   string    `json:"name"`
	Type   string    `json:"type"`
	Memory int64     `json:"memory"`
	UUID   core.UUID `json:"uuid,omitzero"`
	PCI    string    `json:"pci,omitempty"`
	Driver string    `json:"driver,omitempty"`

	Operations []foundOperation `json:"operations"`
	Fallbacks  []foundFallback  `json:"fallbacks,omitempty"`
	// MaxAllocation is 0 if only the memory limits an allocation.
	MaxAllocation int64 `json:"max_allocation,omitempty"`
	// Reason says why the device could not be opened to ask for them.
	Reason string `json:"reason,omitempty"`
}

type foundOperation struct {
	Name     string `json:"name"`
	ServedBy string `json:"served_by"`
	Missing  string `json:"missing,omitempty"`
}

type foundFallback struct {
	Lost    string `json:"lost"`
	Instead string `json:"instead"`
	Reason  string `json:"reason"`
}

func (a *app) devicesCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "devices",
		Short: "List backends and their devices",
		Example: `  gpuhost devices
  gpuhost devices --json --plugin-path /opt/gpuhost/bin`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withRuntime(cmd, func(rt *core.Runtime) error {
				statuses, err := rt.Probe(cmd.Context())
				if err != nil {
					return err
				}
				result := listDevices(statuses)
				if a.json { // The table leaves the devices unopened, which is quicker.
					result.listCapabilities(cmd.Context(), rt)
				}
				return a.print(result, result.print)
			})
		},
	}
}

func listDevices(statuses []core.Status) devicesResult {
	r := devicesResult{Backends: []foundBackend{}, Devices: []foundDevice{}}
	for _, s := range statuses {
		r.Backends = append(r.Backends, foundBackend{s.Backend, s.State, s.Reason, s.Path})
		for i, d := range s.Devices {
			id := fmt.Sprintf("%s:%d", s.Backend, i)
			r.Devices = append(r.Devices, foundDevice{
				ID: id, Name: d.Name, Type: string(d.Type), Memory: d.TotalMemory, UUID: d.UUID, PCI: d.PCI, Driver: d.Driver,
				Operations: []foundOperation{},
			})
		}
	}
	return r
}

func (r devicesResult) listCapabilities(ctx context.Context, rt *core.Runtime) {
	for i := range r.Devices {
		found := &r.Devices[i]
		dev, err := rt.Device(ctx, found.ID)
		if err != nil {
			found.Reason = err.Error()
			continue
		}
		caps := dev.Capabilities()
		found.MaxAllocation = caps.MaxAllocation
		for _, o := range caps.Operations {
			found.Operations = append(found.Operations, foundOperation(o))
		}
		for _, f := range caps.Fallbacks {
			found.Fallbacks = append(found.Fallbacks, foundFallback(f))
		}
	}
}

func (r devicesResult) print(t *table) {
	t.row("DEVICE", "TYPE", "MEMORY", "NAME", "DRIVER")
	for _, d := range r.Devices {
		memory := "-"
		if d.Memory > 0 {
			memory = formatBytes(d.Memory)
		}
		t.row(d.ID, d.Type, memory, d.Name, cmp.Or(d.Driver, "-"))
	}
	t.row()
	t.row("BACKEND", "STATE", "REASON")
	var details []string
	for _, b := range r.Backends {
		first, rest, more := strings.Cut(strings.TrimSpace(b.Reason), "\n")
		t.row(b.Name, b.State, first)
		if more {
			details = append(details, "\nMore from "+b.Name+":\n"+rest)
		}
	}
	for _, text := range details {
		t.linef("%s", text)
	}
}
