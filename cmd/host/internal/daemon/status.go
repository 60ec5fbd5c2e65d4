package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/daemonwire"
)

// maxScrapers keeps HTTP clients from using up the daemon's descriptors.
const maxScrapers = 64

func (s *Server) status() daemonwire.Status {
	sets, leases := s.store.list()
	status := daemonwire.Status{
		Healthy: s.deviceError() == nil, Budget: s.cfg.Budget, Used: s.budget.Used(), Sets: len(sets), Leases: leases,
		Backends: []daemonwire.Backend{}, Keeper: s.mirror.status(), Missing: s.loader.missing(),
	}
	for _, h := range s.rt.Health() {
		b := daemonwire.Backend{Name: h.Backend, State: h.State, Reason: h.Reason, PID: h.PID, Restarts: h.Restarts}
		if h.Domain != "" {
			b.Name += "@" + h.Domain
		}
		status.Backends = append(status.Backends, b)
		status.Healthy = status.Healthy && !sick(b)
	}
	return status
}

func (s *Server) deviceError() error {
	if err := s.deviceErr.Load(); err != nil {
		return *err
	}
	return nil
}

// sick tells a broken backend from one that a client asked for and that was never there.
func sick(b daemonwire.Backend) bool {
	return b.State == core.StateRestarting || b.State == core.StateFailed || (b.State == core.StateAbsent && b.Restarts > 0)
}

func (s *Server) serveMetrics(ctx context.Context) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{s}, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", s.serveHealth)
	mux.HandleFunc("GET /readyz", s.serveReadiness)
	server := &http.Server{
		Handler: mux, ReadTimeout: s.limits.patience, WriteTimeout: s.limits.patience, MaxHeaderBytes: smallRequest,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	s.log.Info("serving metrics", "address", s.metrics.Addr().String())
	if err := server.Serve(netutil.LimitListener(s.metrics, maxScrapers)); !errors.Is(err, http.ErrServerClosed) {
		s.log.Error("metrics have stopped", "error", err)
	}
}

func (s *Server) serveHealth(w http.ResponseWriter, _ *http.Request) {
	var faults []string
	for _, b := range s.status().Backends {
		if sick(b) {
			faults = append(faults, fmt.Sprintf("%s is %s: %q", b.Name, b.State, b.Reason))
		}
	}
	if err := s.deviceError(); err != nil {
		faults = append(faults, fmt.Sprintf("the default device does not open: %q", err))
	}
	answerProbe(w, faults)
}

// serveReadiness gives no reasons, which may name paths and hosts. Status has them.
func (s *Server) serveReadiness(w http.ResponseWriter, _ *http.Request) {
	var faults []string
	for _, set := range s.loader.missing() {
		faults = append(faults, fmt.Sprintf("%q is not loaded", set.Name))
	}
	answerProbe(w, faults)
}

func answerProbe(w http.ResponseWriter, faults []string) {
	if len(faults) > 0 {
		http.Error(w, strings.Join(faults, "\n"), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintln(w, "ok")
}

var (
	usedBytes       = metric("memory_used_bytes", "Memory of all sets and drafts, with or without a name.")
	budgetBytes     = metric("memory_budget_bytes", "The limit on that memory, or 0.")
	setCount        = metric("sets", "Published sets.")
	clientCount     = metric("clients", "Connections that hold a lease.")
	setBytes        = metric("set_bytes", "Bytes of a set's tensors.", "set", "device")
	setLeases       = metric("set_leases", "Leases on a set.", "set", "device")
	setOlderLeases  = metric("set_older_leases", "Leases on a set's older generations.", "set", "device")
	setsMissing     = metric("sets_missing", "Sets of the config that are not loaded.")
	keeperUp        = metric("keeper_up", "1 if a keeper holds every set.")
	backendUp       = metric("backend_up", "1 if the backend's plugin is ready.", "backend")
	backendRestarts = metric("backend_restarts_total", "Restarts of the backend's plugin.", "backend")
)

func metric(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("gpuhost_"+name, help, labels, nil)
}

// collector reads the figures at each scrape, so none can go stale.
type collector struct{ *Server }

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		usedBytes, budgetBytes, setCount, clientCount, setBytes, setLeases, setOlderLeases, setsMissing, keeperUp,
		backendUp, backendRestarts,
	} {
		out <- desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	status := c.status()
	gauge(usedBytes, status.Used)
	gauge(budgetBytes, status.Budget)
	gauge(setCount, int64(status.Sets))
	gauge(clientCount, int64(status.Leases))
	gauge(setsMissing, int64(len(status.Missing)))
	gauge(keeperUp, oneIf(status.Keeper != nil && status.Keeper.Up))
	sets, _ := c.store.list()
	for _, s := range sets {
		gauge(setBytes, s.Bytes, s.Name, s.Device)
		gauge(setLeases, int64(s.Leases), s.Name, s.Device)
		gauge(setOlderLeases, int64(s.OlderLeases), s.Name, s.Device)
	}
	for _, b := range status.Backends {
		gauge(backendUp, oneIf(b.State == core.StateReady), b.Name)
		out <- prometheus.MustNewConstMetric(backendRestarts, prometheus.CounterValue, float64(b.Restarts), b.Name)
	}
}

func oneIf(holds bool) int64 {
	if holds {
		return 1
	}
	return 0
}
