// Package client talks to the daemon that "gpuhost serve" starts, which keeps
// named sets of tensors resident. An attached set's tensors are core buffers
// over the daemon's own memory, so any number of programs share one copy.
//
// Each commit under a name makes a new generation, which [Set.Stale] and
// [AttachOptions.After] let a reader follow. A set that is written while others
// read it carries [Set.Semaphores].
//
// The daemon's refusals wrap core's classes of error, [fs.ErrPermission],
// [ErrNotFound] or [ErrLimit].
package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/tensor"
	"github.com/gpuhost/gpuhost/internal/daemonwire"
)

var (
	// ErrNotFound means that no set has the name.
	ErrNotFound = daemonwire.ErrNotFound
	// ErrLimit means that a request is past one of the daemon's fixed limits,
	// such as the number of tensors or of leases.
	ErrLimit = daemonwire.ErrLimit
)

// waitInterval is how often an attach that waits asks again.
const waitInterval = 25 * time.Millisecond

var errNoSet = badReply("it describes no set")

// Client says where a daemon is. It holds no connection and is safe for
// concurrent use.
type Client struct {
	// Socket is the daemon's path. If empty, it is $GPUHOST_SOCKET, else
	// $XDG_RUNTIME_DIR/gpuhost.sock, else /run/gpuhost/gpuhost.sock.
	Socket string
}

// SetInfo describes a published set.
type SetInfo struct {
	Name    string `json:"name"`
	Device  string `json:"device"`  // the daemon's name for it
	Bytes   int64  `json:"bytes"`   // of the tensors, without padding; tied ones count once
	Tensors int    `json:"tensors"` // how many
	Leases  int    `json:"leases"`  // how many clients hold it
	// Generation is [Set.Generation].
	Generation int64 `json:"generation"`
	// OlderLeases is how many clients hold a set that had the name before.
	OlderLeases int `json:"older_leases"`
}

// Status is the state of a daemon.
type Status struct {
	Healthy bool  `json:"healthy"` // no backend is restarting or has failed
	Budget  int64 `json:"budget"`  // bytes; 0 means no limit
	// Used is the bytes allocated for sets, for drafts, and for sets that have
	// lost their name but not their last reader.
	Used     int64     `json:"used"`
	Sets     int       `json:"sets"`
	Leases   int       `json:"leases"`
	Backends []Backend `json:"backends"` // those that the daemon has used
	// Keeper is nil if the daemon was started without one.
	Keeper *Keeper `json:"keeper,omitempty"`
	// Ready means that every set of the daemon's config is loaded. Missing are the others.
	Ready   bool         `json:"ready"`
	Missing []MissingSet `json:"missing,omitempty"`
}

// Keeper is the state of the process through which sets outlive the daemon.
type Keeper struct {
	Name   string `json:"name"`   // "systemd", or the socket of "gpuhost keep"
	Up     bool   `json:"up"`     // it holds every set
	Reason string `json:"reason"` // why it is not up
}

// MissingSet is a set of the daemon's config that is not loaded.
type MissingSet struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// Backend is the state of one of the daemon's plugins.
type Backend struct {
	Name     string     `json:"name"`
	State    core.State `json:"state"`
	Reason   string     `json:"reason"` // why it is not ready
	PID      int        `json:"pid"`    // as the daemon sees it
	Restarts int        `json:"restarts"`
}

// List returns the published sets, sorted by name.
func (c Client) List(ctx context.Context) ([]SetInfo, error) {
	reply, err := c.ask(ctx, daemonwire.Request{Op: daemonwire.OpList})
	if err != nil {
		return nil, err
	}
	sets := make([]SetInfo, len(reply.Sets))
	for i, s := range reply.Sets {
		sets[i] = SetInfo(s)
	}
	return sets, nil
}

// Description is what a set holds.
type Description struct {
	Device   string // the daemon's name for it
	Tensors  []tensor.Info
	Metadata map[string]string
	// SideFiles gives the size of each in bytes.
	SideFiles map[string]int64
	// Generation is [Set.Generation].
	Generation int64
}

// Describe returns what a set holds. It maps nothing, and so needs no driver,
// but it holds a lease for a moment.
func (c Client) Describe(ctx context.Context, name string) (Description, error) {
	if err := daemonwire.CheckName(name); err != nil {
		return Description{}, err
	}
	reply, err := c.ask(ctx, daemonwire.Request{Op: daemonwire.OpAttach, Name: name})
	if err != nil {
		return Description{}, err
	}
	if reply.Set == nil {
		return Description{}, errNoSet
	}
	d := Description{Device: reply.Set.Device, Metadata: reply.Set.Metadata, SideFiles: map[string]int64{}, Generation: reply.Generation}
	for _, t := range reply.Set.Tensors {
		d.Tensors = append(d.Tensors, t.Info())
	}
	for _, f := range reply.Set.SideFiles {
		d.SideFiles[f.Name] = f.Size
	}
	return d, nil
}

// Status returns the daemon's state.
func (c Client) Status(ctx context.Context) (Status, error) {
	reply, err := c.ask(ctx, daemonwire.Request{Op: daemonwire.OpStatus})
	if err != nil {
		return Status{}, err
	}
	s := reply.Status
	if s == nil {
		return Status{}, badReply("it has no status")
	}
	status := Status{
		Healthy: s.Healthy, Budget: s.Budget, Used: s.Used, Sets: s.Sets, Leases: s.Leases,
		Backends: make([]Backend, len(s.Backends)), Keeper: (*Keeper)(s.Keeper), Ready: len(s.Missing) == 0,
	}
	for _, set := range s.Missing {
		status.Missing = append(status.Missing, MissingSet(set))
	}
	for i, b := range s.Backends {
		status.Backends[i] = Backend(b)
	}
	return status, nil
}

// Remove takes a name away. The set's memory is freed once its last reader has left.
func (c Client) Remove(ctx context.Context, name string) error {
	if err := daemonwire.CheckName(name); err != nil {
		return err
	}
	_, err := c.ask(ctx, daemonwire.Request{Op: daemonwire.OpRemove, Name: name})
	return err
}

// ask makes a request and keeps no lease.
func (c Client) ask(ctx context.Context, req daemonwire.Request) (daemonwire.Reply, error) {
	conn, reply, files, err := c.request(ctx, req)
	if err != nil {
		return reply, err
	}
	return reply, errors.Join(daemonwire.CloseFiles(files), endLease(conn))
}

// request makes a request on a new connection. The caller closes that, and the files.
func (c Client) request(ctx context.Context, req daemonwire.Request) (*net.UnixConn, daemonwire.Reply, []*os.File, error) {
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, daemonwire.Reply{}, nil, err
	}
	reply, files, err := exchange(ctx, conn, req)
	if err != nil {
		return nil, reply, nil, errors.Join(err, conn.Close())
	}
	return conn, reply, files, nil
}

// await repeats a request for as long as there is no daemon, or no such set.
func (c Client) await(ctx context.Context, req daemonwire.Request) (*net.UnixConn, daemonwire.Reply, []*os.File, error) {
	var lacking error
	for {
		conn, reply, files, err := c.request(ctx, req)
		queueFull := errors.Is(err, syscall.EAGAIN)
		switch {
		case errors.Is(err, ErrNotFound), notListening(err), hungUp(err), queueFull:
			lacking = err
		case err == nil, lacking == nil, ctx.Err() == nil:
			return conn, reply, files, err
		}
		select {
		case <-ctx.Done():
			return nil, reply, nil, fmt.Errorf("stopped waiting (%w): %w", ctx.Err(), lacking)
		case <-time.After(waitInterval):
		}
	}
}

func (c Client) dial(ctx context.Context) (*net.UnixConn, error) {
	path := c.Socket
	if path == "" {
		path = daemonwire.DefaultSocket()
	}
	if err := daemonwire.CheckSocket(path); err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if notListening(err) {
		return nil, fmt.Errorf("no daemon is listening; start one with \"gpuhost serve\": %w", err)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot reach the daemon: %w", err)
	}
	return conn.(*net.UnixConn), nil
}

// exchange sends a request and reads its reply. The caller closes the files.
func exchange(ctx context.Context, conn *net.UnixConn, req daemonwire.Request) (daemonwire.Reply, []*os.File, error) {
	req.Version = daemonwire.Version
	frame, err := daemonwire.Encode(req)
	if err != nil {
		return daemonwire.Reply{}, nil, err
	}
	defer interruptWhenDone(ctx, conn)()

	// A daemon that hangs up early has left its reason to be read.
	if _, err = conn.Write(frame); err == nil || hungUp(err) {
		var reply daemonwire.Reply
		var files []*os.File
		if reply, files, err = daemonwire.Receive(conn); err == nil {
			return reply, files, nil
		}
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("no reply from the daemon: %w", ctx.Err())
	case hungUp(err):
		err = fmt.Errorf("the daemon closed the connection: %w", err)
	}
	return daemonwire.Reply{}, nil, err
}

// interruptWhenDone makes calls on conn fail if ctx ends before undo is called.
// After that, ctx has left no mark on a connection that goes on as a lease.
func interruptWhenDone(ctx context.Context, conn *net.UnixConn) (undo func()) {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = conn.SetDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	return func() {
		if !stop() {
			<-interrupted
			_ = conn.SetDeadline(time.Time{})
		}
	}
}

func notListening(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED)
}

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET)
}

func badReply(format string, args ...any) error {
	return fmt.Errorf("the daemon's reply is malformed: %w", fmt.Errorf(format, args...))
}
