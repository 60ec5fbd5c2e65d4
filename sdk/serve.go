// Package sdk turns a [driver.Backend] into a gpuhost plugin. A plugin is an
// executable named gpuhost-NAME whose main function calls [Serve].
package sdk

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"

	"github.com/gpuhost/gpuhost/internal/fdchan"
	"github.com/gpuhost/gpuhost/internal/scratch"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

var logger = hclog.New(&hclog.LoggerOptions{
	Level:      hclog.LevelFromString(os.Getenv(wire.LogEnv)),
	Output:     os.Stderr,
	JSONFormat: true,
})

// Logger returns the plugin's log, which goes to the host's logger. So does
// whatever else the process prints.
func Logger() hclog.Logger { return logger }

// extraProcs is added to GOMAXPROCS. A stream's thread keeps its P for a while
// when it sleeps or is inside the driver, which would hold up the control calls.
const extraProcs = 16

// Serve runs the backend for the host that started this process, and exits
// when that host is done or dead.
func Serve(backend driver.Backend) {
	if os.Getenv(wire.Handshake.MagicCookieKey) != wire.Handshake.MagicCookieValue {
		fmt.Fprintf(os.Stderr, "%s is a gpuhost plugin, which a host starts. Try: gpuhost conform %s\n",
			filepath.Base(os.Args[0]), os.Args[0])
		os.Exit(2)
	}
	channel, err := fdchan.Open(os.NewFile(wire.ChannelFD, "fd channel"))
	if err != nil {
		logger.Error("opening the fd channel", "error", err)
		os.Exit(1)
	}
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + extraProcs)
	// A service manager signals every process at once, and the host needs its
	// plugins to shut down cleanly. A log line must not kill one that is leaving.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM, syscall.SIGPIPE)
	// A plugin that is run through /proc would be listed as "exe", or as a number.
	_ = os.WriteFile("/proc/self/comm", []byte(filepath.Base(os.Args[0])), 0)

	s := &service{backend: backend, channel: channel}
	go s.receive()
	if os.Getenv(wire.DebugEnv) != "" {
		waitForDebugger()
	}
	if version := os.Getenv(wire.ControlEnv); version != "" {
		logger.Error("serving the inherited socket", "error", s.serveInherited(version))
		exit(1)
	}
	plugin.Serve(&plugin.ServeConfig{HandshakeConfig: wire.Handshake, Plugins: wire.Plugins(s), Logger: logger, GRPCServer: s.newServer})
	exit(0) // Serve also returns when receive has removed a file under it, and is not done yet.
}

func (s *service) newServer(opts []grpc.ServerOption) *grpc.Server {
	return grpc.NewServer(append(opts,
		grpc.MaxRecvMsgSize(wire.MaxMessage), grpc.UnaryInterceptor(s.intercept),
		grpc.StaticStreamWindowSize(wire.MaxMessage), grpc.StaticConnWindowSize(wire.MaxMessage),
		grpc.NumStreamWorkers(1), // Its stack has grown already. Calls that find it busy get a goroutine each.
	)...)
}

// exit leaves nothing behind, as the host may be dead.
func exit(status int) {
	removeSocket()
	_ = unix.Kill(-os.Getpid(), unix.SIGTERM) // The compilers are in its group.
	scratch.Abandon()
	os.Exit(status)
}

// InTempFolder calls work with a new, private folder in $TMPDIR, for a compiler
// that needs files. The folder is removed when work returns, and also if the
// plugin or its host is killed. If it cannot be written, the error names TMPDIR.
func InTempFolder(work func(dir string) error) error { return scratch.With(work) }

// receive takes descriptors off the channel, and ends the process with it.
func (s *service) receive() {
	for {
		m, err := s.channel.Receive()
		if err == nil && m.Kind == fdchan.KindFile {
			s.files.Expect(m.Tag) // The request that names it follows.
			err = s.files.Put(m)
		}
		if err == nil {
			continue
		}
		if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
			exit(0)
		}
		logger.Error("reading the fd channel", "error", err)
		exit(1)
	}
}

// removeSocket cleans up after a host that died before it had connected.
func removeSocket() {
	dir := os.Getenv(plugin.EnvUnixSocketDir)
	if dir == "" {
		return
	}
	// go-plugin may meanwhile make a file there, and then the socket.
	for range 3 {
		entries, _ := os.ReadDir(dir)
		for _, e := range entries {
			if !e.IsDir() && strings.HasPrefix(e.Name(), "plugin") {
				_ = os.Remove(filepath.Join(dir, e.Name()))
			}
		}
		if !errors.Is(os.Remove(dir), syscall.ENOTEMPTY) {
			return
		}
	}
}

func waitForDebugger() {
	_ = unix.Prctl(unix.PR_SET_PTRACER, unix.PR_SET_PTRACER_ANY, 0, 0, 0) // Only Yama needs this.
	for {
		status, err := os.ReadFile("/proc/self/status")
		if err != nil || !strings.Contains(string(status), "TracerPid:\t0\n") {
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
}
