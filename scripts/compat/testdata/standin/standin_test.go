// Package standin_test runs a command on the stand-in libraries of the tree in
// which it is built. It is a test because only tests can build those.
package standin_test

import (
	"flag"
	"os"
	"os/exec"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/standin"
)

var backend = flag.String("backend", "", "stand in for the driver of this backend, if it has a stand-in")

// TestCommand runs the arguments, and also fails if they break a rule of the driver's API.
func TestCommand(t *testing.T) {
	var env []string
	switch *backend {
	case "cuda":
		env = standin.CUDA(t)
	case "hip":
		env = standin.HIP(t, "7.1")
	case "amdf":
		env, _ = standin.ControlledAMDF(t)
	}
	cmd := exec.CommandContext(t.Context(), flag.Arg(0), flag.Args()[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), env...), os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		t.Error(err)
	}
}
