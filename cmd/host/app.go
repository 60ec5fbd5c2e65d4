package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/atomicfile"
	"github.com/gpuhost/gpuhost/internal/locate"
)

// app holds what all commands share. Results go to stdout, all else to stderr.
type app struct {
	stdout, stderr io.Writer

	json       bool
	trace      string
	logLevel   string
	pluginPath []string
	perDevice  bool
}

func (a *app) addFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.BoolVar(&a.json, "json", false, "print the result as JSON")
	flags.StringVar(&a.trace, "trace", "", "write a Perfetto timeline of all plugins' work to `FILE`")
	flags.StringVar(&a.logLevel, "log-level", "", "log to stderr at `LEVEL`: trace, debug, info, warn, error or off (default $GPUHOST_LOG)")
	flags.StringArrayVar(&a.pluginPath, "plugin-path", nil, "look for plugins in `DIR` first; may be repeated")
	flags.BoolVar(&a.perDevice, "process-per-device", false, "give each device a plugin process of its own, so that its faults stay with it")
}

func (a *app) checkFlags(cmd *cobra.Command) error {
	if id, err := cmd.Flags().GetString("device"); err == nil {
		if _, err := locate.ParseID(id); err != nil {
			return usagef("--device: %w", err)
		}
	}
	if a.logLevel != "" && hclog.LevelFromString(a.logLevel) == hclog.NoLevel {
		return usagef("--log-level %q is not one of trace, debug, info, warn, error and off", a.logLevel)
	}
	for i, dir := range a.pluginPath {
		abs, err := filepath.Abs(dir)
		if err != nil {
			return usagef("--plugin-path: %w", err)
		}
		if info, err := os.Stat(abs); err != nil || !info.IsDir() {
			return usagef("--plugin-path %q is not a folder", dir)
		}
		a.pluginPath[i] = abs
	}
	return nil
}

// logger logs to stderr at the level that the user chose, or else at fallback.
func (a *app) logger(fallback hclog.Level) hclog.Logger {
	level := fallback
	for _, name := range []string{os.Getenv("GPUHOST_LOG"), a.logLevel} {
		if l := hclog.LevelFromString(name); l != hclog.NoLevel {
			level = l
		}
	}
	return hclog.New(&hclog.LoggerOptions{Name: "gpuhost", Level: level, Output: safeWriter{a.stderr}})
}

// options returns the runtime's options as the flags ask, with this executable
// as Plugins["cpu"]. The trace is left to withOptions.
func (a *app) options() (core.Options, error) {
	self, err := os.Executable()
	if err != nil {
		return core.Options{}, fmt.Errorf("find this executable, which is the cpu plugin: %w", err)
	}
	return core.Options{
		Plugins:          map[string]core.Plugin{"cpu": {Path: self, Args: []string{cpuPluginArg}}},
		PluginPath:       a.pluginPath,
		ProcessPerDevice: a.perDevice,
		Logger:           a.logger(hclog.Off),
	}, nil
}

// chosenDevice opens a device that --device names. An ill-formed id is a wrong call.
func chosenDevice(ctx context.Context, rt *core.Runtime, id string) (core.Device, error) {
	dev, err := rt.Device(ctx, id)
	switch {
	case errors.Is(err, core.ErrInvalid):
		return nil, usagef("--device: %w", err)
	case err != nil:
		return nil, fmt.Errorf("--device: %w", err)
	}
	return dev, nil
}

// withRuntime calls fn with a runtime, which it closes afterwards.
func (a *app) withRuntime(cmd *cobra.Command, fn func(*core.Runtime) error) error {
	opts, err := a.options()
	if err != nil {
		return err
	}
	return a.withOptions(cmd, opts, fn)
}

// withOptions is withRuntime for a command that changes the options first.
func (a *app) withOptions(cmd *cobra.Command, opts core.Options, fn func(*core.Runtime) error) error {
	finishTrace := func() error { return nil }
	if a.trace != "" {
		file, err := atomicfile.Create(a.trace)
		if err != nil {
			return fmt.Errorf("--trace: %w", err)
		}
		defer file.Discard()
		// The timeline of a failed run is worth keeping too.
		opts.Trace, finishTrace = file, func() error { return atomicfile.Commit(file) }
	}
	rt, err := core.Open(cmd.Context(), opts)
	if err != nil {
		return err
	}
	return errors.Join(fn(rt), rt.Close(), finishTrace())
}
