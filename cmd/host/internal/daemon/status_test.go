package daemon

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	client "github.com/gpuhost/gpuhost/clients/go"
	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

func (f *fixture) get(path string) (int, string) {
	f.Helper()
	req, err := http.NewRequestWithContext(f.ctx, http.MethodGet, "http://"+f.server.metrics.Addr().String()+path, nil)
	f.check(err)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	f.check(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	f.check(err)
	return response.StatusCode, string(body)
}

func (f *fixture) exports(lines ...string) {
	f.Helper()
	_, body := f.get("/metrics")
	for _, line := range lines {
		if !strings.Contains(body, "\ngpuhost_"+line+"\n") {
			f.Errorf("no %q in\n%s", line, body)
		}
	}
}

func TestMetrics(t *testing.T) {
	if start(t, Config{}).server.metrics != nil {
		t.Error("metrics are on though no address was given")
	}
	f := start(t, Config{Metrics: "127.0.0.1:0", Budget: 500_000})
	f.put(`a"} \`, "12345")
	f.attach(`a"} \`, client.AttachOptions{})
	f.exports(
		fmt.Sprint("memory_used_bytes ", page), "memory_budget_bytes 500000", "sets 1", "clients 1",
		`set_bytes{device="cpu:0",set="a\"} \\"} 5`, `set_leases{device="cpu:0",set="a\"} \\"} 1`,
		`backend_up{backend="cpu"} 1`, `backend_restarts_total{backend="cpu"} 0`,
	)
}

func TestHealthFollowsTheBackend(t *testing.T) {
	// The plugin's successor cannot start while the gate's file exists.
	gate := filepath.Join(t.TempDir(), "gate")
	const script = `while [ -e "$0" ]; do sleep 0.01; done; exec "$1"`
	plugin := core.Plugin{Path: "/bin/sh", Args: []string{"-c", script, gate, testenv.CPU(t).Path}}
	f := startWith(t, Config{Metrics: "127.0.0.1:0"}, core.Options{Plugins: map[string]core.Plugin{"cpu": plugin}})
	answers := func(code int, text string) func() bool {
		return func() bool {
			got, body := f.get("/healthz")
			return got == code && strings.Contains(body, text)
		}
	}
	f.put("s", "resident")
	f.eventually("health", answers(http.StatusOK, "ok"))

	f.check(os.WriteFile(gate, nil, 0o600))
	f.check(syscall.Kill(f.status().Backends[0].PID, syscall.SIGKILL))
	f.eventually("sickness", answers(http.StatusServiceUnavailable, "cpu is restarting"))
	f.exports(`backend_up{backend="cpu"} 0`)
	f.holds(f.attach("s", client.AttachOptions{}), "resident")

	f.check(os.Remove(gate))
	f.eventually("recovery", answers(http.StatusOK, "ok"))
	f.exports(`backend_restarts_total{backend="cpu"} 1`)
}

func TestStatusTellsDomainsApart(t *testing.T) {
	f := startWith(t, Config{Metrics: "127.0.0.1:0", Device: "cpu:0@sets"}, core.Options{ProcessPerDevice: true})
	f.put("s", "resident")
	if _, _, err := f.server.device(f.ctx, "cpu:0"); err != nil {
		t.Error(err)
	}
	if _, _, err := f.server.device(f.ctx, "cpu:0@mine"); !errors.Is(err, core.ErrInvalid) {
		t.Errorf("a client's own domain gave %v", err)
	}
	f.exports(`backend_up{backend="cpu@sets"} 1`, `backend_up{backend="cpu@device0"} 1`, `set_bytes{device="cpu:0",set="s"} 8`)
	f.holds(f.attach("s", client.AttachOptions{}), "resident")
}
