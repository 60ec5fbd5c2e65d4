// Package conn is the host's connection to one plugin process. It checks the
// executable, starts and ends the process, makes every call to it and checks the
// replies. It is the only package of the host that sees protobuf. It knows nothing
// of restarts or of the scheduling lock, and may call the protocol's packages.
package conn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"

	"github.com/gpuhost/gpuhost/internal/fdchan"
	"github.com/gpuhost/gpuhost/internal/room"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/internal/wire/pb"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// Spec says how to run a plugin.
type Spec struct {
	Name   string
	Path   string
	Args   []string
	Env    []string
	SHA256 string
	Logger hclog.Logger
	// FreezeTimeout limits the handshake and a run of missed heartbeats.
	FreezeTimeout time.Duration
	Limits        Limits
	// Debug makes the plugin wait for a debugger, and lifts all limits.
	Debug bool
	// OnWake is told which stream's timeline has moved. It must not block.
	OnWake func(stream wire.ID)
}

// Process is a running plugin. Whatever goes wrong with it ends in Fail.
type Process struct {
	PID int

	spec    Spec
	ctx     context.Context
	cancel  context.CancelCauseFunc
	child   *child
	client  *plugin.Client
	control net.Conn // nil if the plugin listens in a folder
	rpc     pb.PluginClient
	channel *fdchan.Conn
	files   fdchan.Mailbox
	tags    atomic.Uint64
	tasks   sync.WaitGroup
	clocks  clocks
	calls   sync.RWMutex  // held for reading by every call, so that Shutdown runs alone
	threads room.Quota    // of the calls
	turns   chan struct{} // has an element for each call beyond that

	compiles atomic.Int32 // those that the plugin has not answered
	closing  atomic.Bool
}

// errGone is a cause that the exit status explains better.
var errGone = errors.New("the plugin is gone")

const (
	// heartbeats must be missed in a row. One long timeout would also fire when
	// the host itself had been suspended.
	heartbeats = 4
	// minStartTimeout allows for a large file on a slow disk.
	minStartTimeout = 10 * time.Second
	debugTimeout    = 24 * time.Hour
	// maxTurns is how many calls can run beyond their quota of threads.
	maxTurns = 8
)

// Start runs a plugin and connects to it. The process fails when ctx ends.
func Start(ctx context.Context, spec Spec) (*Process, error) {
	child, err := verified(spec.Path, spec.SHA256, spec.Args)
	if err != nil {
		return nil, wire.Classify(err)
	}
	defer child.closeInherited()
	channel, theirs, err := fdchan.Pair()
	if err != nil {
		return nil, err
	}
	child.inherit(wire.ChannelFD, theirs)

	p := &Process{spec: spec, child: child, channel: channel, turns: make(chan struct{}, maxTurns)}
	p.ctx, p.cancel = context.WithCancelCause(ctx)
	child.output, child.onExit = &output{log: spec.Logger}, func() { p.Fail(errGone) }
	folder, noFolder := socketParent()
	p.client = plugin.NewClient(p.config(folder))
	p.tasks.Go(p.receive)
	p.tasks.Go(func() {
		<-p.ctx.Done()
		p.Fail(errGone)
		_ = p.channel.Close()
	})
	if err := p.connect(); err != nil {
		p.Fail(err)
		p.Close()
		switch {
		case !p.child.started:
			return nil, wire.Classify(err)
		case p.rpc == nil && !errors.Is(err, errGone):
			// go-plugin's kill after a bad handshake may have been noticed first.
			return nil, errors.Join(p.explain(err), noFolder)
		}
		return nil, errors.Join(p.Explain(), noFolder)
	}
	if !spec.Debug {
		p.tasks.Go(p.heartbeat)
		p.tasks.Go(p.limitCalls)
	}
	return p, nil
}

func (p *Process) startTimeout() time.Duration {
	if p.spec.Debug {
		return debugTimeout
	}
	return max(p.spec.FreezeTimeout, minStartTimeout)
}

// connect also removes the socket's folder, so that no kill can leave it behind.
func (p *Process) connect() error {
	defer func() { _ = os.RemoveAll(p.child.socketDir) }()
	limit := time.AfterFunc(p.startTimeout(), func() {
		p.Fail(fmt.Errorf("did not finish its handshake within %v", p.startTimeout()))
	})
	defer limit.Stop()

	conn, err := p.client.Client()
	if p.child.started {
		p.PID = p.child.cmd.Process.Pid
		p.threads = room.Quota{PID: p.PID, Parts: 4}
	}
	if err != nil {
		return p.handshakeError(err)
	}
	raw, err := conn.Dispense(wire.PluginName)
	if err != nil {
		return err
	}
	p.rpc = raw.(pb.PluginClient)
	return p.call(func(c *call) error {
		_, err := c.Ping(c, &pb.Empty{})
		return err
	})
}

func (p *Process) handshakeError(err error) error {
	switch {
	case !p.child.started:
		return err
	case !p.child.output.handshook.Load():
		return errGone
	}
	return fmt.Errorf("failed its handshake: %s", wire.CleanText(err.Error()))
}

func (p *Process) receive() {
	for {
		m, err := p.channel.Receive()
		switch {
		case errors.Is(err, fdchan.ErrMalformed):
			p.Misbehaved(err)
		case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
			p.Fail(errGone)
		case err != nil:
			p.Fail(err)
		case m.Kind == fdchan.KindFatal:
			p.Fail(fmt.Errorf("lost its driver: %s", m.Text))
		case m.Kind == fdchan.KindWake:
			p.spec.OnWake(wire.ID(m.Tag))
		default:
			if err := p.files.Put(m); err != nil {
				p.Misbehaved(err)
			}
		}
		if p.ctx.Err() != nil {
			return
		}
	}
}

func (p *Process) heartbeat() {
	interval := p.spec.FreezeTimeout / heartbeats
	for missed := 0; missed < heartbeats; {
		beat, cancel := context.WithTimeout(p.ctx, interval)
		if _, err := p.rpc.Ping(beat, &pb.Empty{}); err == nil {
			missed = 0
		} else {
			missed++
		}
		<-beat.Done()
		cancel()
	}
	p.Fail(fmt.Errorf("froze: no heartbeat for %v", p.spec.FreezeTimeout))
}

// Fail kills the process. The first cause stands; it reads as the end of a
// sentence about the plugin. It does not block.
func (p *Process) Fail(cause error) {
	p.cancel(cause)
	_ = p.child.Kill(p.ctx) // It may be dead already.
}

// Misbehaved is Fail for something that a correct plugin never does.
func (p *Process) Misbehaved(what error) { p.Fail(fmt.Errorf("broke the protocol: %s", what.Error())) }

// Failed is closed once the process is no longer to be used.
func (p *Process) Failed() <-chan struct{} { return p.ctx.Done() }

// Cause returns why the process failed, or nil.
func (p *Process) Cause() error { return context.Cause(p.ctx) }

// Reaped is closed once the process can no longer touch any memory.
func (p *Process) Reaped() <-chan struct{} { return p.child.gone }

// Crashed reports whether a reaped process ended badly by itself, without being killed.
func (p *Process) Crashed() bool {
	state := p.child.cmd.ProcessState
	return state != nil && !state.Success() && state.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL
}

// Explain describes a failure. Once the process is reaped, that includes its
// exit status and last output.
func (p *Process) Explain() error { return p.explain(p.Cause()) }

func (p *Process) explain(cause error) error {
	output := ""
	gone := errors.Is(cause, errGone)
	if gone {
		cause = errors.New("ended")
	}
	select {
	case <-p.Reaped():
		if gone {
			cause = fmt.Errorf("ended with %v", p.child.cmd.ProcessState)
		}
		output = p.child.output.report()
	default:
	}
	return fmt.Errorf("the %s plugin (process %d) %w%s", p.spec.Name, p.PID, cause, output)
}

// Lost is Explain in the class of driver.ErrDeviceLost.
func (p *Process) Lost() error { return fmt.Errorf("%w: %w", driver.ErrDeviceLost, p.Explain()) }

// Close waits for a failed process to be reaped, and releases what it held.
func (p *Process) Close() {
	if p.child.started {
		<-p.Reaped()
	}
	p.client.Kill()
	if p.control != nil {
		_ = p.control.Close() // gRPC has done so if it got that far.
	}
	p.tasks.Wait()
	p.sweepCompiles()
}
