package bench

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// row is one line of the results.
type row struct {
	name   string
	unit   unit
	target float64 // of gpuhost's value over the baseline's, on CUDA
	sample func(shape) string
	// These are 0 where there is none. On two cores, twoCoreTarget takes the place of CUDA's others.
	p99Target, twoCoreTarget, vulkanTarget float64

	baseline  string // the baseline's name for the work
	ways      ways
	open      func(context.Context, *trial) (work, error)
	program   *program   // nil if the row launches no kernel
	operation *operation // nil if the row calls none
	handoff   bool       // the row needs a Vulkan peer
	file      bool       // the row can take the caller's file
	polling   bool       // the row has a runtime of its own, with Options.Poll

	// The work for a GPU, for a device that is the processor, and for Config.Quick.
	gpu, cpu, quick shape
}

// shape is an amount of work, which is the same for both sides.
type shape struct {
	rounds  int   // that count; one more warms up
	samples int   // in each round
	count   int   // operations in each sample
	bytes   int64 // of each operation
	side    int64 // of a square matrix, or the length of a transform

	// These are for requests.
	workers  int           // that share a sample's operations
	launches int           // in each request
	pause    time.Duration // before each sample
}

// ways names, for a backend, the ways in which the baseline does a row. Each
// is a process of its own, and the best counts. baseline/main.c has the names.
type ways map[string][]string

var (
	waits            = ways{vulkanBackend: {"sleeping", "polling"}}
	memoriesAndWaits = ways{cudaBackend: {"pinned", "ordinary"}, vulkanBackend: waits[vulkanBackend]}
)

// on returns one way with no name where there is no choice.
func (w ways) on(backend string) []string {
	if names, ok := w[backend]; ok {
		return names
	}
	return []string{""}
}

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30

	sequenceLength = 256
)

func counted(format string) func(shape) string {
	return func(s shape) string { return fmt.Sprintf(format, s.count) }
}

func sized(format string) func(shape) string {
	return func(s shape) string { return fmt.Sprintf(format, s.bytes) }
}

var (
	rateOnGPU = shape{rounds: 9, samples: 1, count: 200 * sequenceLength}
	rateOnCPU = shape{rounds: 9, samples: 1, count: 32 * sequenceLength}
	rateQuick = shape{rounds: 2, samples: 1, count: 2 * sequenceLength}

	copyOnGPU = shape{rounds: 5, samples: 3, count: 1, bytes: gib}
	copyOnCPU = shape{rounds: 5, samples: 3, count: 1, bytes: 128 * mib}
	copyQuick = shape{rounds: 2, samples: 1, count: 1, bytes: 9 * mib}

	tripsOnCPU = shape{rounds: 5, samples: 4, count: 64}
	fewSamples = shape{rounds: 2, samples: 3, count: 8}
)

var rows = slices.Concat(backlogRows, serviceRows, operationRows)

// backlogRows are the work of one goroutine that keeps a device busy.
var backlogRows = []row{
	{
		name: "launch-enqueue", unit: nanoseconds, target: 0.1,
		sample:   counted("the calls that enqueue %d launches on an idle stream, without the wait"),
		baseline: "enqueue", open: openEnqueue, program: repeatingMix,
		gpu:   shape{rounds: 5, samples: 100, count: 128},
		cpu:   shape{rounds: 5, samples: 40, count: 128},
		quick: fewSamples,
	},
	{
		name: "launch-rate", unit: launchesPerSecond, target: 3, vulkanTarget: 1,
		sample:   counted("%d launches of 8 kernels in turn, to the end of the last"),
		baseline: "launch", open: openLaunches, program: repeatingMix,
		gpu: rateOnGPU, cpu: rateOnCPU, quick: rateQuick,
	},
	{
		name: "launch-rate-random", unit: launchesPerSecond, target: 0.95,
		sample:   counted("%d launches of 8 kernels in a new random order, to the end of the last"),
		baseline: "launch", open: openLaunches, program: randomMix,
		gpu: rateOnGPU, cpu: rateOnCPU, quick: rateQuick,
	},
	{
		name: "replay-rate", unit: launchesPerSecond, target: 0.95,
		sample: func(s shape) string {
			return fmt.Sprintf("%d replays of %d recorded launches on %d addresses, to the end of the last",
				s.count/sequenceLength, sequenceLength, replayedMix.slots(s))
		},
		baseline: "replay", open: openReplay, program: replayedMix,
		gpu: rateOnGPU, cpu: rateOnCPU, quick: rateQuick,
	},
	{
		name: "launch-wait", unit: microseconds, target: 1.2,
		sample:   counted("%d launch and the wait for it"),
		baseline: "launch", ways: waits, open: openLaunches, program: repeatingMix,
		gpu:   shape{rounds: 5, samples: 2000, count: 1},
		cpu:   shape{rounds: 5, samples: 500, count: 1},
		quick: shape{rounds: 2, samples: 8, count: 1},
	},
	{
		name: "pool-alloc", unit: nanoseconds, target: 0.25,
		sample: func(s shape) string {
			return fmt.Sprintf("%d times, allocate %d bytes on a stream and free them", s.count, s.bytes)
		},
		baseline: "pool", open: openPool,
		gpu:   shape{rounds: 5, samples: 100, count: 256, bytes: 64 * kib},
		cpu:   shape{rounds: 5, samples: 100, count: 256, bytes: 64 * kib},
		quick: shape{rounds: 2, samples: 3, count: 8, bytes: 64 * kib},
	},
	{
		name: "upload-pinned", unit: gigabytesPerSecond, target: 0.97, vulkanTarget: 0.97,
		sample:   sized("a copy of %d bytes from pinned memory to the device, and the wait"),
		baseline: "upload", open: openUpload,
		gpu: copyOnGPU, cpu: copyOnCPU, quick: copyQuick,
	},
	{
		name: "download-pinned", unit: gigabytesPerSecond, target: 0.97,
		sample:   sized("a copy of %d bytes from the device to pinned memory, and the wait"),
		baseline: "download", open: openDownload,
		gpu: copyOnGPU, cpu: copyOnCPU, quick: copyQuick,
	},
	{
		name: "upload-slice", unit: gigabytesPerSecond, target: 3,
		sample:   sized("a write of %d bytes from ordinary memory, until they are on the device"),
		baseline: "pageable", open: openSlice,
		gpu: shape{rounds: 5, samples: 1, count: 1, bytes: gib}, cpu: copyOnCPU, quick: copyQuick,
	},
	{
		name: "handoff", unit: microseconds, target: 1.05,
		sample:   counted("%d round trips of a Vulkan kernel and a kernel of the device, enqueued ahead, and one wait"),
		baseline: "handoff", open: openHandoff, program: kernelTrips, handoff: true,
		gpu: shape{rounds: 5, samples: 4, count: 64}, cpu: tripsOnCPU, quick: fewSamples,
	},
	{
		name: "handoff-transfer", unit: microseconds, target: 1.5,
		sample:   counted("%d round trips of a Vulkan copy and a kernel of the device, enqueued ahead, and one wait"),
		baseline: "handoff-transfer", open: openHandoffTransfer, program: transferTrips, handoff: true,
		gpu: shape{rounds: 5, samples: 20, count: 64}, cpu: tripsOnCPU, quick: fewSamples,
	},
	{
		name: "frame", unit: microseconds, target: 1.1,
		sample:   counted("%d round trips of another program's Vulkan kernel and a kernel of the device, enqueued ahead, and one wait"),
		baseline: "frame", open: openFrame, program: kernelTrips, handoff: true,
		gpu: shape{rounds: 5, samples: 4, count: 64}, cpu: tripsOnCPU, quick: fewSamples,
	},
	{
		name: "file-load", unit: gigabytesPerSecond, target: 0.6, vulkanTarget: 0.65,
		sample:   sized("open a warm safetensors file, allocate and load its %d bytes; the baseline uploads as many from pinned memory"),
		baseline: "upload", open: openFileLoad, file: true,
		gpu:   shape{rounds: 5, samples: 1, count: 1, bytes: 2 * gib},
		cpu:   shape{rounds: 5, samples: 1, count: 1, bytes: 128 * mib},
		quick: copyQuick,
	},
}

// Names lists the rows in the order in which they run.
func Names() []string {
	names := make([]string, len(rows))
	for i, row := range rows {
		names[i] = row.name
	}
	return names
}

func (r *runner) shapeOf(row row) shape {
	s := row.gpu
	if r.Quick {
		s = row.quick
	} else if r.dev.Info().Type == driver.CPU {
		s = row.cpu
	}
	if row.file && r.File != "" {
		s.bytes = r.fileBytes
	}
	return s
}
