package conn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gpuhost/gpuhost/internal/fdchan"
	"github.com/gpuhost/gpuhost/internal/shm"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/internal/wire/pb"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// call is one exchange with a plugin. It is the client, and also the context to
// pass to it, which ends when the process fails.
type call struct {
	context.Context
	pb.PluginClient
	process  *Process
	expected []uint64
}

// call runs an exchange. If the process fails meanwhile, or answers that its
// driver is lost, the error wraps driver.ErrDeviceLost. Each is a thread in the
// plugin, so near a limit on those it may wait for its turn.
func (p *Process) call(exchange func(*call) error) error {
	if p.threads.Take() {
		defer p.threads.GiveBack()
	} else {
		select {
		case p.turns <- struct{}{}:
			defer func() { <-p.turns }()
		case <-p.Failed():
			return p.Lost()
		}
	}
	p.calls.RLock()
	defer p.calls.RUnlock()
	return p.callLocked(exchange)
}

func (p *Process) callLocked(exchange func(*call) error) error {
	c := &call{Context: p.ctx, PluginClient: p.rpc, process: p}
	p.clocks.start(c)
	err := exchange(c)
	hung := p.clocks.stop(c)
	for _, tag := range c.expected {
		p.files.Drop(tag)
	}
	if err == nil {
		return nil
	}
	if hung {
		<-p.Failed() // The error may be quicker than the end that the limit has brought about.
		return fmt.Errorf("%w: %w", ErrHung, p.Lost())
	}
	if s, fromRPC := status.FromError(err); fromRPC {
		err = wire.FromStatus(err)
		switch {
		case errors.Is(err, driver.ErrDeviceLost):
			p.Fail(fmt.Errorf("lost its driver: %s", err.Error()))
		case err != nil:
			return err
		case s.Code() == codes.Unavailable || s.Code() == codes.Canceled:
			p.Fail(errGone)
		default:
			p.Misbehaved(errors.New(wire.CleanText(s.Message())))
		}
	}
	if p.Cause() != nil {
		return p.Lost()
	}
	return err
}

// ask is call for an exchange with a result.
func ask[T any](p *Process, exchange func(*call) (T, error)) (result T, err error) {
	err = p.call(func(c *call) (err error) {
		result, err = exchange(c)
		return err
	})
	return result, err
}

// askWithFile first hands the plugin a descriptor, which stays the caller's.
func askWithFile[T any](p *Process, f *os.File, exchange func(c *call, tag uint64) (T, error)) (T, error) {
	return ask(p, func(c *call) (none T, err error) {
		tag, err := c.send(f)
		if err != nil {
			return none, err
		}
		return exchange(c, tag)
	})
}

// askWithBlob first hands the plugin bytes that are too many for a message.
func askWithBlob[T any](p *Process, data []byte, exchange func(c *call, tag uint64) (T, error)) (none T, err error) {
	f, err := shm.NewBlob("gpuhost-blob", data)
	if err != nil {
		return none, err
	}
	defer f.Close()
	return askWithFile(p, f, exchange)
}

func errorOf[T any](_ T, err error) error { return err }

func (c *call) send(f *os.File) (uint64, error) {
	tag := c.process.tags.Add(1)
	err := c.process.channel.Send(fdchan.Message{Kind: fdchan.KindFile, Tag: tag, File: f})
	if errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, net.ErrClosed) {
		c.process.Fail(errGone)
	}
	return tag, err
}

// expect returns a tag with which the plugin may send one descriptor.
func (c *call) expect() uint64 {
	tag := c.process.tags.Add(1)
	c.process.files.Expect(tag)
	c.expected = append(c.expected, tag)
	return tag
}

// take returns the descriptor that the plugin sent before it replied.
func (c *call) take(tag uint64) (*os.File, error) {
	ctx, cancel := context.WithTimeout(c, c.process.startTimeout())
	defer cancel()
	f, err := c.process.files.Take(ctx, tag)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, c.reject(errors.New("it replied without sending the descriptor"))
	}
	return f, err
}

// takeBlob returns the bytes that the plugin sent before it replied.
func (c *call) takeBlob(tag uint64, what string) ([]byte, error) {
	f, err := c.take(tag)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := shm.ReadBlob(f)
	if err != nil {
		return nil, c.reject(fmt.Errorf("%s: %w", what, err))
	}
	return data, nil
}

// reject fails the process for an answer that no correct plugin gives.
func (c *call) reject(what error) error {
	c.process.Fail(fmt.Errorf("%w: %s", ErrRejected, what.Error()))
	return what
}

// ErrRejected is in the cause of a process that gave such an answer. Asking its
// successor the same is pointless.
var ErrRejected = errors.New("broke the protocol in a reply")
