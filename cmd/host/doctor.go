package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuhost/gpuhost/core"
)

// routeTimeout keeps one stuck device from hiding the results of the others.
const routeTimeout = time.Minute

// backendNeeds says what each backend that comes with gpuhost needs installed.
var backendNeeds = map[string]string{
	"cuda":   "gpuhost-cuda, an NVIDIA GPU and its driver (libcuda.so.1); NVRTC for kernels in CUDA C",
	"hip":    "gpuhost-hip, an AMD GPU and ROCm 5, 6 or 7 (libamdhip64); hiprtc for kernels in HIP C",
	"vulkan": "gpuhost-vulkan, the Vulkan loader and a driver (Debian: libvulkan1, and mesa-vulkan-drivers, which works with no GPU)",
	"amdf":   "gpuhost-amdf, an AMD GPU or NPU and libamdf with ABI 5",
}

type doctorResult struct {
	devicesResult
	Needs  map[string]string `json:"needs"` // of the backends that are absent
	Routes []triedRoute      `json:"routes"`
}

type triedRoute struct {
	From  string     `json:"from"`
	To    string     `json:"to"`
	Route core.Route `json:"route"`
	OK    bool       `json:"ok"`
	// Reason says why the route failed or is staged.
	Reason string `json:"reason,omitempty"`
}

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Say why a backend is absent, and try each pair of devices with real bytes",
		Long: `Say why a backend is absent and what to install, list what each device does
without, and send real bytes both ways between each pair of devices. The exit
status is 1 if a backend has failed or bytes did not arrive. A backend that is
only absent is no failure.`,
		Example: `  gpuhost doctor
  gpuhost doctor --log-level debug`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withRuntime(cmd, func(rt *core.Runtime) error {
				result, err := examine(cmd.Context(), rt)
				if err != nil {
					return err
				}
				if err := a.print(result, result.print); err != nil {
					return err
				}
				return result.verdict()
			})
		},
	}
}

func examine(ctx context.Context, rt *core.Runtime) (doctorResult, error) {
	statuses, err := rt.Probe(ctx)
	if err != nil {
		return doctorResult{}, err
	}
	r := doctorResult{listDevices(statuses), map[string]string{}, []triedRoute{}}
	r.listCapabilities(ctx, rt)
	for _, b := range r.Backends {
		if needs, ok := backendNeeds[b.Name]; ok && b.State == core.StateAbsent {
			r.Needs[b.Name] = needs
		}
	}
	for _, from := range r.Devices {
		for _, to := range r.Devices {
			r.Routes = append(r.Routes, tryRoute(ctx, rt, from.ID, to.ID))
		}
	}
	return r, ctx.Err()
}

func (r doctorResult) print(t *table) {
	r.devicesResult.print(t)
	if len(r.Needs) > 0 {
		t.row()
		t.row("BACKEND", "NEEDS")
	}
	for _, b := range r.Backends {
		if needs, ok := r.Needs[b.Name]; ok {
			t.row(b.Name, needs)
		}
	}
	r.printFallbacks(t)
	t.row()
	t.row("DEVICE", "OPERATION", "SERVED BY")
	for _, d := range r.Devices {
		for _, o := range d.Operations {
			if o.Missing != "" {
				o.ServedBy = "nothing: " + oneLine(o.Missing)
			}
			t.row(d.ID, o.Name, o.ServedBy)
		}
	}
	t.row()
	t.row("FROM", "TO", "ROUTE", "RESULT")
	for _, route := range r.Routes {
		result := "FAILED"
		if route.OK {
			result = "ok"
		}
		t.row(route.From, route.To, route.Route, result, oneLine(route.Reason))
	}
}

func (r doctorResult) printFallbacks(t *table) {
	if !slices.ContainsFunc(r.Devices, func(d foundDevice) bool { return len(d.Fallbacks) > 0 }) {
		return
	}
	t.row()
	t.row("DEVICE", "LOST", "INSTEAD", "REASON")
	for _, d := range r.Devices {
		for _, f := range d.Fallbacks {
			t.row(d.ID, f.Lost, f.Instead, oneLine(f.Reason))
		}
	}
}

func (r doctorResult) verdict() error {
	var problems []string
	for _, b := range r.Backends {
		if b.State == core.StateFailed {
			problems = append(problems, "the backend "+b.Name)
		}
	}
	for _, route := range r.Routes {
		if !route.OK {
			problems = append(problems, "the route from "+route.From+" to "+route.To)
		}
	}
	if len(problems) > 0 {
		return fmt.Errorf("these failed: %s", strings.Join(problems, ", "))
	}
	return nil
}
