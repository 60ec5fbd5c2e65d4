package conn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"

	"github.com/gpuhost/gpuhost/internal/wire"
)

// maxSocketParent keeps the socket's path within sun_path.
const maxSocketParent = 60

// socketParent returns a folder in which the plugin can listen. If there is none, only
// a plugin that takes an inherited socket will start, and the error explains that.
func socketParent() (string, error) {
	for _, dir := range []string{filepath.Clean(os.TempDir()), "/tmp", "/dev/shm"} {
		// The path is a field of the handshake's line.
		if !filepath.IsAbs(dir) || len(dir) > maxSocketParent || strings.ContainsAny(dir, "|\r\n") {
			continue
		}
		if trial, err := os.MkdirTemp(dir, "plugin-dir"); err == nil && os.Remove(trial) == nil {
			return dir, nil
		}
	}
	return "", errors.New("none of TMPDIR, /tmp and /dev/shm can hold a socket, which a plugin that was built with an older SDK needs")
}

// config has the plugin listen in a folder, or with none inherit its end of the connection.
func (p *Process) config(folder string) *plugin.ClientConfig {
	config := &plugin.ClientConfig{
		HandshakeConfig:  wire.Handshake,
		Plugins:          wire.Plugins(nil),
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		Logger:           hclog.NewNullLogger(),
		SyncStdout:       p.child.output,
		SyncStderr:       p.child.output,
		SkipHostEnv:      true,
		StartTimeout:     2 * p.startTimeout(), // connect has its own limit, with a better message.
		GRPCDialOptions: []grpc.DialOption{
			grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(wire.MaxMessage)),
			grpc.WithIdleTimeout(0),
			// A window that adapts is measured by a ping after each message, which wakes both processes once more.
			grpc.WithStaticStreamWindowSize(wire.MaxMessage), grpc.WithStaticConnWindowSize(wire.MaxMessage),
			grpc.WithChainUnaryInterceptor(nameCall, p.countCompiles),
		},
	}
	if folder == "" {
		config.Reattach = &plugin.ReattachConfig{Protocol: plugin.ProtocolGRPC, Addr: &net.UnixAddr{}, ReattachFunc: p.startConnected}
		config.GRPCDialOptions = append(config.GRPCDialOptions,
			grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return p.control, nil }))
		return config
	}
	config.UnixSocketConfig = &plugin.UnixSocketConfig{TempDir: folder}
	config.RunnerFunc = func(_ hclog.Logger, template *exec.Cmd, dir string) (runner.Runner, error) {
		p.setEnvironment(template.Env...)
		p.child.socketDir = dir
		return p.child, nil
	}
	return config
}

func (p *Process) setEnvironment(handshake ...string) {
	// The host may itself be a plugin, of gpuhost or of some other program.
	env := slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "PLUGIN_") || strings.HasPrefix(v, wire.ControlEnv+"=")
	})
	env = append(env, wire.LogEnv+"="+p.spec.Logger.GetLevel().String())
	if p.spec.Debug {
		env = append(env, wire.DebugEnv+"=1")
		p.child.announce = true
	}
	p.child.cmd.Env = slices.Concat(env, p.spec.Env, handshake)
}

// startConnected starts the plugin with one end of a pair of sockets, and keeps the other.
func (p *Process) startConnected() (runner.AttachedRunner, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	p.child.inherit(wire.ControlFD, os.NewFile(uintptr(fds[1]), "control socket"))
	ours := os.NewFile(uintptr(fds[0]), "control socket")
	defer ours.Close()
	if p.control, err = net.FileConn(ours); err != nil {
		return nil, err
	}
	p.setEnvironment(wire.Handshake.MagicCookieKey+"="+wire.Handshake.MagicCookieValue, fmt.Sprint(wire.ControlEnv, "=", wire.Version))
	if err := p.child.Start(p.ctx); err != nil {
		return nil, err
	}
	return p.child, p.child.handshake.Close() // Nobody reads that line.
}
