package main

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpuhost/gpuhost/cmd/host/internal/job"
	"github.com/gpuhost/gpuhost/core"
)

func (a *app) runCommand() *cobra.Command {
	var choices []string
	cmd := &cobra.Command{
		Use:   "run JOB.yaml",
		Short: "Run a job: tensor files through kernels on one or more devices",
		Long: `Run a job. Everything is checked before the first step starts, and a run that
fails changes no output. Paths in the job are relative to its file:

  devices:                      # the first that is present
    a: [cuda, cpu]
  buffers:
    x: {file: in.npy}
    y: {like: x}                # zeroed; or {dtype: float32, shape: [1024]}
  kernels:                      # a file for each backend
    scale: {cuda: scale.cu, cpu: {file: scale.c, defines: {T: float}}}
  steps:
    - {device: a, launch: scale, grid: [4], block: [256],
       args: [{in: x}, {out: y}, {float32: 2}, {uint32: 1024}]}
  outputs:
    y: out.npy

Set GPUHOST_KERNEL_CACHE to a folder to keep compiled kernels between runs.`,
		Example: `  gpuhost run job.yaml
  gpuhost run job.yaml --device a=vulkan:0 --device b=cuda --trace trace.json`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ids, err := parseChoices(choices)
			if err != nil {
				return err
			}
			j, err := readJob(args[0], ids)
			if err != nil {
				return err
			}
			return a.withRuntime(cmd, func(rt *core.Runtime) error {
				// Left to the run, an error would blame a line of the job.
				for _, name := range slices.Sorted(maps.Keys(ids)) {
					if _, err := chosenDevice(cmd.Context(), rt, ids[name]); err != nil {
						return err
					}
				}
				update, finish := a.progress("loading")
				report, err := j.Run(cmd.Context(), rt, update)
				finish()
				if err != nil {
					return err
				}
				a.warn(report.Warnings)
				return a.print(report, func(t *table) { printReport(t, report) })
			})
		},
	}
	cmd.Flags().StringArrayVar(&choices, "device", nil, "use a device in place of the job's list, as `NAME=ID`; may be repeated")
	return cmd
}

// parseChoices returns the device ids that --device gives for the job's names.
func parseChoices(choices []string) (map[string]string, error) {
	ids := map[string]string{}
	for _, choice := range choices {
		name, id, _ := strings.Cut(choice, "=")
		if name == "" || id == "" {
			return nil, usagef("--device %q is not NAME=ID, as in a=cuda:0", choice)
		}
		ids[name] = id
	}
	return ids, nil
}

func readJob(path string, ids map[string]string) (*job.Job, error) {
	j, err := job.Read(path)
	if err != nil {
		return nil, err
	}
	for name, id := range ids {
		if err := j.SetDevice(name, id); err != nil {
			return nil, usagef("--device: %w", err)
		}
	}
	return j, nil
}

func printReport(t *table, r *job.Report) {
	t.row("DEVICE", "ID", "PID", "NAME", "SKIPPED")
	for _, name := range slices.Sorted(maps.Keys(r.Devices)) {
		var skipped []string
		for _, s := range r.Skipped {
			if s.Name == name {
				skipped = append(skipped, s.Device+" ("+string(s.State)+")")
			}
		}
		t.row(name, r.Devices[name], r.PIDs[name], r.DeviceNames[name], cmp.Or(strings.Join(skipped, ", "), "-"))
	}
	t.row()
	if len(r.Modules) > 0 {
		t.row("MODULE", "DEVICE", "CACHED", "KERNELS")
		for _, m := range r.Modules {
			cached := "no"
			if m.Cached {
				cached = "yes"
			}
			t.row(m.File, m.Device, cached, strings.Join(m.Kernels, ", "))
		}
		t.row()
	}
	if len(r.Operations) > 0 {
		t.row("OPERATION", "DEVICE", "SERVED BY")
		for _, o := range r.Operations {
			t.row(o.Name, o.Device, o.ServedBy)
		}
		t.row()
	}
	t.row("BUFFER", "SIZE", "MEMORY", "COPIED", "ROUTES")
	for _, b := range r.Buffers {
		var routes []string
		for _, route := range b.Routes {
			routes = append(routes, route.Device+" "+string(route.Route))
		}
		t.row(b.Name, formatBytes(b.Bytes), b.Kind, formatBytes(b.Copied), strings.Join(routes, ", "), oneLine(b.Reason))
	}
	t.row()
	t.linef("%d bytes copied between devices", r.CopiedBetweenDevices)
	for _, b := range r.Buffers {
		if b.Repitched > 0 {
			t.linef("%d bytes of %s copied to and from an image with padded rows", b.Repitched, b.Name)
		}
	}
	for _, path := range r.Outputs {
		t.row("wrote " + path)
	}
}
