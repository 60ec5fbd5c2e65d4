package driver_test

import (
	"fmt"
	"log"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// device and memory stand for a backend's own types.
type (
	device struct{}
	memory []byte
)

func (m memory) Info() driver.MemoryInfo { return driver.MemoryInfo{Bytes: m} }
func (m memory) Free() error             { return nil }

func (*device) Capabilities() driver.Capabilities {
	return driver.Capabilities{CopiesOnCPU: true, Operations: []driver.OperationInfo{{Name: "invert", ServedBy: "a loop"}}}
}

func (*device) Plan(r driver.OperationRequest) (driver.Operation, error) {
	if len(r.Attributes) > 0 {
		return nil, fmt.Errorf("%w: invert has no attributes", driver.ErrInvalid)
	}
	return invert{}, nil
}

type invert struct{}

func (invert) Needs() driver.Needs {
	return driver.Needs{Operands: []driver.Operand{{Name: "x", Access: driver.ReadWrite}}}
}

func (invert) Run(_ driver.Queue, call *driver.Call) error {
	x := call.Args[0].Range
	bytes := x.Memory.Info().Bytes[x.Offset:][:x.Size]
	for i := range bytes {
		bytes[i] = ^bytes[i]
	}
	return nil
}

func (invert) Close() error { return nil }

// A device with one operation of its own, called as the SDK calls it.
func ExamplePlanner() {
	var planner driver.Planner = &device{}
	op, err := planner.Plan(driver.OperationRequest{Name: "invert"})
	if err != nil {
		log.Fatal(err)
	}
	defer op.Close()
	m := memory{0, 1, 2, 3}
	x := driver.Arg{Type: driver.ArgBuffer, Access: driver.ReadWrite, Range: driver.Range{Memory: m, Offset: 1, Size: 2}}
	err = op.Run(nil, &driver.Call{Operation: op, Args: []driver.Arg{x}})
	fmt.Printf("%d %v\n", m, err)
	// Output: [0 254 253 3] <nil>
}
