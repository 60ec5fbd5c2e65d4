package oplib_test

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/gpuhost/gpuhost/sdk/driver"
	"github.com/gpuhost/gpuhost/sdk/oplib"
)

const source = `GPUHOST_OPERATION_LIBRARY("toy");
int gpuhost_create(gpuhost_plan *plan) { gpuhost_add_buffer(plan, "x", GPUHOST_READ, 16, 4); return GPUHOST_OK; }
int gpuhost_run(void *state, const gpuhost_call *call) { return GPUHOST_OK; }
void gpuhost_destroy(void *state) {}`

// operation makes a plan a driver.Operation. A GPU's backend would pass its queue's stream in place of 0.
type operation struct{ *oplib.Plan }

func (o operation) Run(_ driver.Queue, call *driver.Call) error { return o.Plan.Run(0, call) }

// plan is the Plan method of a backend "toy" that claims OperationLibraries.
func plan(r driver.OperationRequest) (driver.Operation, error) {
	p, err := oplib.Create(r, oplib.Device{Backend: "toy", Locate: func(r driver.Range) oplib.Location {
		return oplib.Location{Pointer: uintptr(r.Memory.Info().Address) + uintptr(r.Offset)}
	}})
	if err != nil {
		return nil, err
	}
	return operation{p}, nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleCreate() {
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)
	library := filepath.Join(dir, "libidle.so")
	cc := exec.Command("cc", "-shared", "-fPIC", "-o", library, "-x", "c", "-")
	cc.Stdin = strings.NewReader(oplib.Header + source)
	check(cc.Run())

	idle, err := plan(driver.OperationRequest{Name: "idle", Library: library})
	check(err)
	defer idle.Close()
	x := idle.Needs().Operands[0]
	fmt.Println(x.Name, x.Size)
	// Output: x 16
}
