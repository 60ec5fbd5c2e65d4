package daemon

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/gpuhost/gpuhost/internal/daemonwire"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// workerEnv names a socket, and makes the test's executable a client of it.
const workerEnv = "GPUHOST_TEST_WORKER"

// runWorker attaches, starts drafts and leaves, until it is killed or refused.
// It prints a byte for each lease.
func runWorker(socket string) {
	for {
		if err := leaseOnce(socket); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
}

func leaseOnce(socket string) error {
	c, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return err
	}
	defer c.Close()
	request, want := frame(`{"version":1,"op":"attach","name":"s"}`), byte('x')
	if rand.N(4) == 0 {
		request, want = oneTensor(`"dtype":"int8"`), 0
	}
	_, _ = c.Write(request) // Receive tells why this failed.
	_, files, err := daemonwire.Receive(c)
	if err != nil {
		return err
	}
	defer files[0].Close() // The set has one allocation.
	var got [1]byte
	if _, err := files[0].ReadAt(got[:], 0); err != nil || got[0] != want {
		return fmt.Errorf("read %q, want %q: %w", got, want, err)
	}
	fmt.Print(".")
	time.Sleep(rand.N(500 * time.Millisecond))
	return nil
}

func (f *fixture) worker() *exec.Cmd {
	self, err := os.Executable()
	f.check(err)
	cmd := exec.CommandContext(f.ctx, self)
	cmd.Env = append(os.Environ(), workerEnv+"="+f.client.Socket)
	return cmd
}

func TestKilledClientsLeaveNoLeaseAndNoDescriptor(t *testing.T) {
	f := start(t, limited(func(*limits) {}))
	f.put("s", "x")
	plugin := f.server.status().Backends[0].PID
	countFDs := func() int { return testenv.CountFDs(os.Getpid()) + testenv.CountFDs(plugin) }
	fds := countFDs()

	progress, w, err := os.Pipe()
	f.check(err)
	defer progress.Close()
	workers := make([]*exec.Cmd, testenv.ShortOr(20, 100))
	for i := range workers {
		workers[i] = f.worker()
		workers[i].Stdout, workers[i].Stderr = w, os.Stderr
		f.check(workers[i].Start())
	}
	f.check(w.Close())
	for _, i := range rand.Perm(len(workers)) {
		for range 2 {
			_, err := progress.Read(make([]byte, 1))
			f.check(err)
		}
		f.check(workers[i].Process.Kill())
		if _ = workers[i].Wait(); workers[i].ProcessState.Exited() {
			t.Errorf("worker %d failed", i)
		}
	}
	f.check(progress.Close())

	killed := time.Now()
	f.eventually("all back", func() bool {
		status := f.server.status()
		return status.Leases == 0 && status.Used == page && countFDs() <= fds
	})
	t.Logf("every lease and descriptor was back %v after the last kill", time.Since(killed))
}
