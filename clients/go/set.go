package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/tensor"
	"github.com/gpuhost/gpuhost/internal/daemonwire"
)

// farewell is how long closing a set waits for the daemon.
const farewell = 5 * time.Second

var errNoGeneration = daemonwire.Errorf(core.ErrUnsupported, "the set has no generation: it is a draft, or the daemon is too old")

// Set is a lease on a set, and its tensors in the caller's runtime. They keep
// their bytes if the name is removed or replaced, or if the daemon dies.
type Set struct {
	tensor.Set
	// Device is the daemon's name for the device that holds the memory.
	Device string
	// Metadata is the text that came with the set.
	Metadata map[string]string
	// Generation rises with each commit under the set's name. It is 0 for a draft
	// that is not committed, and from a daemon of the first release.
	Generation int64
	// Semaphores are the set's own, by name. Any holder may signal them, even one that only reads the tensors.
	Semaphores map[string]*core.Semaphore

	client  Client
	name    string
	side    sideFiles
	conn    *net.UnixConn
	closing sync.Once
}

// Close closes the set's buffers and semaphores, and ends the lease. Views and aliases
// stay valid, but the daemon's budget no longer counts their memory.
func (s *Set) Close() (err error) {
	s.closing.Do(func() { err = errors.Join(s.closeSemaphores(), s.Set.Close(), s.side.close(), endLease(s.conn)) })
	return err
}

// Stale reports whether the set has lost its name: to a newer generation, which
// [AttachOptions.After] waits for, or to none.
func (s *Set) Stale(ctx context.Context) (bool, error) {
	if s.Generation == 0 {
		return false, errNoGeneration
	}
	sets, err := s.client.List(ctx)
	if err != nil {
		return false, err
	}
	return !slices.ContainsFunc(sets, func(info SetInfo) bool { return info.Name == s.name && info.Generation == s.Generation }), nil
}

// endLease hangs up and gives the daemon a moment to do the same, which it does
// once it has freed what the lease kept. The next request then finds that room.
func endLease(conn *net.UnixConn) error {
	if conn.CloseWrite() == nil && conn.SetReadDeadline(time.Now().Add(farewell)) == nil {
		_, _ = io.Copy(io.Discard, conn)
	}
	return conn.Close()
}

// AttachOptions configure [Client.Attach].
type AttachOptions struct {
	// Device is the device of the caller's runtime that the buffers belong to.
	// It must reach the memory without a copy. The default is the device that
	// holds the memory, found by its UUID.
	Device core.Device
	// Writable makes the buffers writable. Nothing orders the writes with other
	// programs' reads.
	Writable bool
	// After passes over the generations up to this one, as if no set had the name.
	After int64
	// Wait has Attach wait for a daemon and for the name, until its context ends.
	Wait bool
}

// Attach opens the set that has a name now, with no copy.
func (c Client) Attach(ctx context.Context, rt *core.Runtime, name string, opts AttachOptions) (*Set, error) {
	req := daemonwire.Request{Op: daemonwire.OpAttach, Name: name, Writable: opts.Writable, WantSideFiles: true, WantSemaphores: true, After: opts.After}
	return c.lease(ctx, rt, opts.Device, req, opts.Wait)
}

// Draft is a zeroed, writable set that nobody else sees until it is committed.
// Closing it before that, or dying, leaves no trace in the daemon.
type Draft struct {
	*Set
	committed atomic.Bool
}

// CreateOptions configure [Client.Create].
type CreateOptions struct {
	// Device is the daemon's name for the device that is to hold the set, such
	// as "cuda:0". By default the daemon chooses.
	Device string
	// Metadata is text to keep with the set.
	Metadata map[string]string
	// SideFiles are small files to keep with the set, by relative paths such as
	// "config.json": see [tensor.File.SideFiles].
	SideFiles map[string][]byte
	// Semaphores names counters that start at 0, with which the set's holders order their uses of it.
	Semaphores []string
}

// Create has the daemon allocate a set. Its buffers belong to the same device
// in the caller's runtime; [core.Buffer.Share] takes them to others. Tied
// tensors get one piece of memory. A daemon that is too old for the set's ties,
// side files or semaphores gives [core.ErrUnsupported].
func (c Client) Create(ctx context.Context, rt *core.Runtime, name string, infos []tensor.Info, opts CreateOptions) (*Draft, error) {
	req := daemonwire.Request{Op: daemonwire.OpCreate, Name: name, Writable: true, Device: opts.Device, Metadata: opts.Metadata}
	for _, info := range infos {
		req.Tensors = append(req.Tensors, daemonwire.ShapeOf(info))
	}
	if _, err := daemonwire.Measure(req.Tensors); err != nil {
		return nil, err
	}
	req.SideFiles = describeSideFiles(opts.SideFiles)
	if _, err := daemonwire.MeasureSideFiles(req.SideFiles); err != nil {
		return nil, err
	}
	req.Semaphores = opts.Semaphores
	if err := daemonwire.CheckSemaphores(req.Semaphores); err != nil {
		return nil, err
	}
	for key, value := range opts.Metadata {
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return nil, daemonwire.Errorf(core.ErrInvalid, "the metadata %.200q is not UTF-8", key)
		}
	}
	set, err := c.lease(ctx, rt, nil, req, false)
	if err != nil {
		return nil, err
	}
	if err = set.checkKept(req); err == nil {
		err = set.side.write(opts.SideFiles)
	}
	if err != nil {
		return nil, errors.Join(err, set.Close())
	}
	return &Draft{Set: set}, nil
}

// checkKept notices a daemon that has ignored fields which it does not know.
func (s *Set) checkKept(req daemonwire.Request) error {
	sameTie := func(t tensor.Tensor, asked daemonwire.Shape) bool { return t.TiedTo == asked.TiedTo }
	switch {
	case !slices.EqualFunc(s.Tensors, req.Tensors, sameTie):
		return daemonwire.Errorf(core.ErrUnsupported, "the daemon is too old to keep tied tensors as one")
	case !slices.Equal(s.side.list, req.SideFiles):
		return daemonwire.Errorf(core.ErrUnsupported, "the daemon is too old to keep side files")
	case len(s.Semaphores) != len(req.Semaphores):
		return daemonwire.Errorf(core.ErrUnsupported, "the daemon is too old to keep semaphores")
	}
	return nil
}

// Commit waits for the work that writes the draft and, unless any of it failed,
// publishes it. An older set of that name is replaced in the same step.
//
// The draft stays open and writable, and readers would see later writes. If ctx
// ends or the connection breaks after the request has gone, the set may have
// been published, whole.
func (d *Draft) Commit(ctx context.Context) error {
	for _, b := range d.Allocations {
		if err := b.Sync(ctx); err != nil {
			return fmt.Errorf("the set is not published: %w", err)
		}
	}
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("the set is not published: %w", err)
	}
	if d.committed.Swap(true) {
		return daemonwire.Errorf(core.ErrInvalid, "a draft can be committed only once")
	}
	reply, files, err := exchange(ctx, d.conn, daemonwire.Request{Op: daemonwire.OpCommit})
	d.Generation = reply.Generation
	if errors.Is(err, net.ErrClosed) {
		err = fmt.Errorf("the draft is %w", core.ErrClosed)
	}
	return errors.Join(err, daemonwire.CloseFiles(files))
}

// lease makes a request that is answered with a set, and opens that on dev, which may be nil.
func (c Client) lease(ctx context.Context, rt *core.Runtime, dev core.Device, req daemonwire.Request, wait bool) (*Set, error) {
	if rt == nil {
		return nil, daemonwire.Errorf(core.ErrInvalid, "no runtime")
	}
	if err := daemonwire.CheckName(req.Name); err != nil {
		return nil, err
	}
	request := c.request
	if wait {
		request = c.await
	}
	conn, reply, files, err := request(ctx, req)
	if err != nil {
		return nil, err
	}
	if req.After != 0 && reply.Generation == 0 {
		return nil, errors.Join(errNoGeneration, daemonwire.CloseFiles(files), endLease(conn))
	}
	im := importer{rt: rt, dev: dev, access: core.Read}
	if req.Writable {
		im.access = core.ReadWrite
	}
	set := &Set{Generation: reply.Generation, client: c, name: req.Name, conn: conn}
	err = im.open(ctx, set, reply.Set, files)
	files = slices.DeleteFunc(files, func(f *os.File) bool { return f == set.side.memory })
	if err := errors.Join(err, daemonwire.CloseFiles(files)); err != nil {
		return nil, errors.Join(err, set.Close())
	}
	return set, nil
}
