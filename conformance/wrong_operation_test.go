package conformance_test

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gpuhost/gpuhost/conformance"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

const carelessArg = "serve-careless"

// careless is the cpu backend, but it overlooks one thing that a plan asks for.
type careless struct {
	driver.Backend
	overlooks string
}

type planningDevice interface {
	driver.Device
	driver.Planner
	driver.Registrar
	driver.ModuleLoader
	driver.MemoryReporter
}

type carelessDevice struct {
	planningDevice
	overlooks string
}

func (b careless) Open(index int) (driver.Device, error) {
	d, err := b.Backend.Open(index)
	if err != nil {
		return nil, err
	}
	return carelessDevice{d.(planningDevice), b.overlooks}, nil
}

func (d carelessDevice) Plan(r driver.OperationRequest) (driver.Operation, error) {
	switch m, f := r.Matmul, r.FFT; {
	case m != nil && d.overlooks == "beta":
		m.Beta = 0
	case m != nil && d.overlooks == "last-term":
		m.K = max(m.K-1, 1)
	case f != nil && d.overlooks == "direction" && !f.Real:
		f.Inverse = false
	case f != nil && d.overlooks == "batch":
		f.Batch = 1
	case d.overlooks == "attributes":
		delete(r.Attributes, "colour")
	}
	o, err := d.planningDevice.Plan(r)
	if err == nil && d.overlooks == "late-calls" {
		o = &tiring{Operation: o}
	}
	return o, err
}

// tiring is an operation that does nothing after its 40th call.
type tiring struct {
	driver.Operation
	calls atomic.Int32
}

func (o *tiring) Run(q driver.Queue, call *driver.Call) error {
	if o.calls.Add(1) > 40 {
		return nil
	}
	return o.Operation.Run(q, call)
}

func TestWrongOperations(t *testing.T) {
	for overlooks, broken := range map[string]string{
		"beta": "matmul/float16", "last-term": "matmul/bfloat16", "late-calls": "matmul/float32", "direction": "fft/complex", "batch": "fft/real",
	} {
		t.Run(overlooks, func(t *testing.T) {
			if overlooks == "late-calls" { // It shows only after every product.
				testenv.Long(t)
			}
			t.Parallel()
			cfg := toyConfig(t)
			cfg.Name, cfg.Plugin.Args, cfg.Match = "careless", []string{carelessArg, overlooks}, "^operation/"+broken+"$"
			if r := results(t, cfg)["operation/"+broken]; r.Outcome != conformance.Failed || !strings.Contains(r.Detail, "want") {
				t.Errorf("got %+v; want a failure for a wrong value", r)
			}
		})
	}
}

func TestABackendThatHidesAnAttributeFromALibrary(t *testing.T) {
	cfg := toyConfig(t)
	cfg.Name, cfg.Plugin.Args, cfg.Match = "careless", []string{carelessArg, "attributes"}, "^operation/library$"
	if r := results(t, cfg)["operation/library"]; r.Outcome != conformance.Failed || !strings.Contains(r.Detail, "does not read") {
		t.Errorf("got %+v", r)
	}
}
