package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuhost/gpuhost/conformance"
	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/locate"
)

type conformResult struct {
	Passed  int           `json:"passed"`
	Failed  int           `json:"failed"`
	Skipped int           `json:"skipped"`
	Cases   []conformCase `json:"cases"`
}

type conformCase struct {
	Name    string              `json:"name"`
	Rule    string              `json:"rule"`
	Outcome conformance.Outcome `json:"outcome"`
	Detail  string              `json:"detail,omitempty"`
	Seconds float64             `json:"seconds"`
}

func (a *app) conformCommand() *cobra.Command {
	var match, kernels string
	cmd := &cobra.Command{
		Use:   "conform BACKEND",
		Short: "Run the conformance suite on a backend",
		Long: `Run the conformance suite on a backend's name or executable. Add :INDEX for a
device other than the first. The suite kills and restarts the plugin processes
that it starts, and the exit status is 1 if any case fails.`,
		Example: `  gpuhost conform cpu
  gpuhost conform vulkan:1 --run '^share/'
  gpuhost conform ./gpuhost-toy`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if a.trace != "" {
				return usagef("--trace records one runtime, and conform opens several")
			}
			cfg, err := a.conformConfig(args[0])
			if err != nil {
				return err
			}
			cfg.Match = match
			if kernels != "" {
				if _, err := os.ReadDir(kernels); err != nil {
					return usagef("--kernels: %w", err)
				}
				cfg.Kernels = os.DirFS(kernels)
			}
			return a.conform(cmd, cfg)
		},
	}
	cmd.Flags().StringVar(&match, "run", "", "run only the cases whose names match `REGEXP`")
	cmd.Flags().StringVar(&kernels, "kernels", "", "take the suite's kernels from `DIR`, in a format of the backend's own")
	return cmd
}

// conformConfig reads NAME or PATH, with an optional :INDEX.
func (a *app) conformConfig(target string) (conformance.Config, error) {
	opts, err := a.options()
	if err != nil {
		return conformance.Config{}, err
	}
	cfg := conformance.Config{Peer: opts.Plugins["cpu"], Logger: opts.Logger}
	if i := strings.LastIndexByte(target, ':'); i >= 0 {
		if index, err := strconv.ParseUint(target[i+1:], 10, 16); err == nil {
			target, cfg.Device = target[:i], int(index)
		}
	}
	if strings.Contains(target, "/") {
		switch info, err := os.Stat(target); {
		case err != nil:
			return cfg, err
		case info.IsDir():
			return cfg, usagef(`%s is a folder; name the executable that "go build" makes in it`, target)
		case filepath.Ext(target) == ".so":
			return cfg, usagef(`%s is a library and not a backend; "gpuhost run" calls a library's operations from a job`, target)
		}
		cfg.Plugin.Path, err = filepath.Abs(target)
		return cfg, err
	}
	if !locate.ValidName(target) || strings.HasPrefix(target, "gpuhost-") {
		return cfg, usagef("%q is neither a backend's name, such as cuda, nor a path, such as ./gpuhost-cuda", target)
	}
	cfg.Name, cfg.Plugin = target, opts.Plugins[target]
	if cfg.Plugin.Path == "" {
		// The suite's own search does not know --plugin-path.
		cfg.Plugin.Path, cfg.Plugin.Args = locate.Find(locate.SearchPath(opts.PluginPath), target)
	}
	return cfg, nil
}

func (a *app) conform(cmd *cobra.Command, cfg conformance.Config) error {
	var cases []conformCase
	var printErr error
	sum, err := conformance.Run(cmd.Context(), cfg, func(r conformance.Result) {
		cases = append(cases, conformCase{r.Name, r.Rule, r.Outcome, r.Detail, r.Duration.Seconds()})
		if !a.json && printErr == nil {
			printErr = a.print(nil, func(t *table) { printCase(t, r) })
		}
	})
	if len(cases) > 0 && printErr == nil {
		printErr = a.print(conformResult{sum.Passed, sum.Failed, sum.Skipped, cases}, func(t *table) {
			t.linef("\n%d passed, %d failed, %d skipped", sum.Passed, sum.Failed, sum.Skipped)
		})
	}
	switch {
	case errors.Is(err, core.ErrInvalid) && len(cases) == 0:
		return usageError{err}
	case err != nil:
		return err
	case sum.Failed > 0:
		return fmt.Errorf("%d of %d cases failed", sum.Failed, len(cases))
	default:
		return printErr
	}
}

// printCase uses fixed columns, as each case is printed when it ends.
func printCase(t *table, r conformance.Result) {
	switch r.Outcome {
	case conformance.Passed:
		t.linef("ok    %-28s  %v", r.Name, r.Duration.Round(time.Millisecond))
	case conformance.Skipped:
		t.linef("skip  %-28s  %s", r.Name, r.Detail)
	case conformance.Failed:
		t.linef("FAIL  %-28s  %s\n      %s", r.Name, r.Rule, strings.ReplaceAll(r.Detail, "\n", "\n      "))
	}
}
