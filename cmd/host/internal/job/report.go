package job

import (
	"errors"
	"slices"

	"github.com/gpuhost/gpuhost/core"
)

// Report says where a job ran and how its bytes moved. It is the JSON of "gpuhost run".
type Report struct {
	// Devices, DeviceNames and PIDs are keyed by the job's names for its devices.
	Devices     map[string]string `json:"devices"`
	DeviceNames map[string]string `json:"device_names"`
	PIDs        map[string]int    `json:"pids"`
	Skipped     []Skipped         `json:"skipped"`

	Modules              []ModuleReport    `json:"modules"`
	Operations           []OperationReport `json:"operations"`
	Buffers              []BufferReport    `json:"buffers"`
	CopiedBetweenDevices int64             `json:"copied_between_devices"`
	Outputs              []string          `json:"outputs"`
	// Warnings say what was left out of the input files, or passed over in their folders.
	Warnings []string `json:"warnings,omitempty"`
}

// Skipped is a device that the job preferred but could not have.
type Skipped struct {
	Name   string     `json:"name"`
	Device string     `json:"device"`
	State  core.State `json:"state"`
	Reason string     `json:"reason"`
}

// ModuleReport is code that was loaded once, and the job's kernels that came from it.
type ModuleReport struct {
	File    string   `json:"file"`
	Device  string   `json:"device"`
	Kernels []string `json:"kernels"`
	// Cached says that its image came from the cache, so that nothing was compiled.
	Cached bool `json:"cached"`
}

// OperationReport says what did the work of an operation: the device's own choice, or a library's path.
type OperationReport struct {
	Name     string `json:"name"`
	Device   string `json:"device"`
	ServedBy string `json:"served_by"`
}

// BufferReport says how each device reached a buffer.
type BufferReport struct {
	Name   string          `json:"name"`
	Bytes  int64           `json:"bytes"`
	Kind   core.MemoryKind `json:"kind,omitempty"`
	Routes []DeviceRoute   `json:"routes"`
	Copied int64           `json:"copied"`
	// Repitched counts the bytes that were copied to and from an image with padded rows.
	Repitched int64 `json:"repitched,omitempty"`
	// Reason says why the devices could not share the buffer.
	Reason string `json:"reason,omitempty"`
}

// DeviceRoute is one device's route to a buffer.
type DeviceRoute struct {
	Device string     `json:"device"`
	Route  core.Route `json:"route"`
}

func newReport() *Report {
	return &Report{
		Devices: map[string]string{}, DeviceNames: map[string]string{}, PIDs: map[string]int{},
		Skipped: []Skipped{}, Modules: []ModuleReport{}, Operations: []OperationReport{},
		Buffers: []BufferReport{}, Outputs: []string{},
	}
}

func (r *Report) skip(name, id string, err error) {
	state := core.StateFailed
	if errors.Is(err, core.ErrAbsent) {
		state = core.StateAbsent
	}
	r.Skipped = append(r.Skipped, Skipped{name, id, state, err.Error()})
}

func (r *Report) noteOperation(o OperationReport) {
	if !slices.Contains(r.Operations, o) {
		r.Operations = append(r.Operations, o)
	}
}

func (r *runner) finishReport(before core.Stats) {
	for role, dev := range r.devices {
		r.report.Devices[role.name] = dev.ID()
		r.report.DeviceNames[role.name] = dev.Info().Name
		r.report.PIDs[role.name] = dev.Status().PID
	}
	for _, m := range r.modules {
		r.report.Modules = append(r.report.Modules, m.report())
	}
	for _, b := range r.job.buffers {
		r.report.Buffers = append(r.report.Buffers, r.memories[b].report(b.info.Name))
	}
	r.report.CopiedBetweenDevices = r.rt.Stats().CopiedBetweenDevices - before.CopiedBetweenDevices
}

func (m *module) report() ModuleReport {
	report := ModuleReport{File: m.file.path, Device: m.device.ID(), Cached: m.loaded.Cached()}
	for _, k := range m.kernels {
		report.Kernels = append(report.Kernels, k.name)
	}
	return report
}

func (m *memory) report(name string) BufferReport {
	b := BufferReport{Name: name, Bytes: m.info.Size(), Routes: []DeviceRoute{}, Copied: m.copied, Repitched: m.repitched}
	for _, dev := range m.users {
		info := m.buffers[dev].Info()
		if m.noRoute != nil {
			info.Route, b.Reason = core.RouteStaged, m.noRoute.Error()
		}
		b.Kind, b.Routes = info.Kind, append(b.Routes, DeviceRoute{dev.ID(), info.Route})
	}
	return b
}
