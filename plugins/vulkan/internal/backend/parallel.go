package backend

import (
	"errors"
	"runtime"
	"sync"

	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// A driver can take longer to record a small launch than its device takes to run
// it. So where there are cores to spare, several threads encode a long backlog.

const (
	maxParts = 4
	// leastPart gives all threads a share of the SDK's longest submission. It is enough
	// steps to be worth waking a thread, and the barriers around a command buffer.
	leastPart = driver.MaxLaunches / maxParts
	// coresPerPart leaves most cores to the host and to other streams.
	coresPerPart = 4
)

// spareEncoders is worked out before sdk.Serve raises GOMAXPROCS for its own threads.
var spareEncoders = min(runtime.GOMAXPROCS(0)/coresPerPart, maxParts)

// assistant encodes a part of a queue's run. Vulkan lets one thread at a time use a pool, so it has its own.
type assistant struct {
	pools   commandPools
	encoder *encoder
}

// partsOf returns how many threads should encode a run. Stamps stay on the queue's.
func (q *queue) partsOf(steps []step) int {
	parts := min(len(steps)/leastPart, q.d.encoders)
	if parts < 2 || q.next.stamps {
		return 1
	}
	return parts
}

// encodeInParts gives the batch a buffer for each part, in order.
func (q *queue) encodeInParts(f *family, steps []step, parts int) error {
	for len(q.assistants) < parts {
		q.assistants = append(q.assistants, assistant{q.d.newCommandPools(), newEncoder(q.d)})
	}
	errs := make([]error, parts)
	encode := func(i int, cb *commandBuffer) {
		part := steps[i*len(steps)/parts : (i+1)*len(steps)/parts]
		errs[i] = q.assistants[i].encoder.encode(cb, vk.CommandBufferUsageOneTimeSubmitBit, &q.next, part)
	}
	var others sync.WaitGroup
	for i := range parts {
		cb, err := q.assistants[i].pools[f].get()
		if err != nil {
			others.Wait()
			return err
		}
		q.addToBatch(cb)
		if i < parts-1 {
			others.Go(func() { encode(i, cb) })
		} else {
			encode(i, cb)
		}
	}
	others.Wait()
	return errors.Join(errs...)
}
