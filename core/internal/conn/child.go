package conn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/internal/wire"
)

// child is the operating-system process, as go-plugin's runner. With the default
// runner a grandchild that holds a pipe could put off the reaping for ever.
type child struct {
	cmd       *exec.Cmd
	socketDir string
	output    *output
	onExit    func()
	announce  bool // tell the user which process to attach a debugger to

	handshake *io.PipeReader
	gone      chan struct{} // closed once it is reaped and its output is read

	mu      sync.Mutex
	started bool
	reaping bool
	killed  bool
}

// outputGrace bounds the wait for a dead plugin's last output.
const outputGrace = 200 * time.Millisecond

// closeStrayFDs pads the inherited files with nil, which closes that descriptor
// in the child. Go opens all its own close-on-exec; the program may still have
// others from its parent or from C code.
func closeStrayFDs(cmd *exec.Cmd) {
	entries, _ := os.ReadDir("/proc/self/fd")
	limit := unix.Rlimit{Cur: unix.RLIM_INFINITY}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	for _, e := range entries {
		fd, _ := strconv.Atoi(e.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			// Go's fork needs a few numbers beyond the padding, which a lowered limit may not leave.
			const beyond = 16
			if uint64(fd+beyond) > limit.Cur {
				unix.CloseOnExec(fd)
				continue
			}
			for len(cmd.ExtraFiles) <= fd-wire.ChannelFD {
				cmd.ExtraFiles = append(cmd.ExtraFiles, nil)
			}
		}
	}
}

// inherit gives the process a file as a descriptor of some number. The child owns the file.
func (c *child) inherit(fd int, f *os.File) {
	for len(c.cmd.ExtraFiles) <= fd-wire.ChannelFD {
		c.cmd.ExtraFiles = append(c.cmd.ExtraFiles, nil)
	}
	c.cmd.ExtraFiles[fd-wire.ChannelFD] = f
}

// closeInherited may be called again.
func (c *child) closeInherited() {
	for _, f := range c.cmd.ExtraFiles {
		_ = f.Close() // Some are nil.
	}
}

func (c *child) Start(context.Context) error {
	stdout, stdoutEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer stdoutEnd.Close()
	stderr, stderrEnd, err := os.Pipe()
	if err != nil {
		return errors.Join(err, stdout.Close())
	}
	defer stderrEnd.Close()
	defer c.closeInherited()

	c.cmd.Stdout, c.cmd.Stderr = stdoutEnd, stderrEnd
	// In a group of its own, it misses the terminal's ^C and dies with its compilers.
	c.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	closeStrayFDs(c.cmd)

	c.mu.Lock()
	defer c.mu.Unlock()
	if err = errGone; !c.killed {
		err = c.cmd.Start()
	}
	if failure, ok := errors.AsType[*os.PathError](err); ok {
		failure.Path = c.Name() // It may have been run through /proc.
	}
	if err != nil {
		return errors.Join(err, stdout.Close(), stderr.Close())
	}
	c.started = true
	if c.announce {
		fmt.Fprintf(os.Stderr, "gpuhost: %s waits for a debugger to attach to process %d\n", c.Name(), c.cmd.Process.Pid)
	}
	var handshake *io.PipeWriter
	c.handshake, handshake = io.Pipe()
	var readers sync.WaitGroup
	readers.Go(func() { c.output.read(stdout, handshake) })
	readers.Go(func() { c.output.read(stderr, nil) })
	go func() {
		c.reap()
		for _, pipe := range []*os.File{stdout, stderr} {
			_ = pipe.SetReadDeadline(time.Now().Add(outputGrace)) // The reader may have closed it.
		}
		readers.Wait()
		close(c.gone)
	}()
	return nil
}

// reap ends the rest of the group while the zombie still reserves its id.
func (c *child) reap() {
	var info unix.Siginfo
	for errors.Is(unix.Waitid(unix.P_PID, c.cmd.Process.Pid, &info, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		continue
	}
	c.onExit()
	c.mu.Lock()
	c.reaping = true
	c.mu.Unlock()
	_ = c.cmd.Wait() // The outcome is in ProcessState.
}

func (c *child) Kill(context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.killed = true
	if !c.started || c.reaping {
		return nil
	}
	_ = unix.Kill(-c.cmd.Process.Pid, unix.SIGKILL) // It may have left the group.
	return c.cmd.Process.Kill()
}

func (c *child) Wait(context.Context) error {
	<-c.gone
	return nil
}

func (c *child) ID() string {
	if !c.started {
		return ""
	}
	return strconv.Itoa(c.cmd.Process.Pid)
}

func (c *child) Name() string                  { return c.cmd.Args[0] }
func (c *child) Stdout() io.ReadCloser         { return c.handshake }
func (*child) Stderr() io.ReadCloser           { return io.NopCloser(strings.NewReader("")) }
func (*child) Diagnose(context.Context) string { return "" }

// PluginToHost lets a plugin send the host only to its own socket.
func (c *child) PluginToHost(network, address string) (string, string, error) {
	info, err := os.Lstat(address)
	if network != "unix" || filepath.Dir(address) != c.socketDir || err != nil || info.Mode()&os.ModeSocket == 0 {
		return "", "", fmt.Errorf("the plugin names %s address %q, which is no socket in its private folder", network, address)
	}
	return network, address, nil
}

func (*child) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}
