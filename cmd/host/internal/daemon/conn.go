package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/gpuhost/gpuhost/cmd/host/internal/daemon/keeper"
	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/daemonwire"
)

// smallRequest is the size up to which a request is always taken in.
const smallRequest = 64 << 10

// conn is one client's connection. It has a goroutine of its own and shares no
// lock with another while it reads or writes.
type conn struct {
	*Server
	c *net.UnixConn
	// answered ends the connection's count in Server.answering, the first time.
	answered func()
}

// oweReply counts a connection in answering, until the first call of answered.
func (s *Server) oweReply() (answered func()) {
	s.answering.Add(1)
	return sync.OnceFunc(func() { s.answering.Add(-1) })
}

// converse serves a connection to its end.
func (s *Server) converse(ctx context.Context, uc *net.UnixConn, unlist, answered func()) {
	c := conn{s, uc, answered}
	defer c.answered()
	defer unlist()
	defer uc.Close()
	defer context.AfterFunc(ctx, func() { _ = uc.Close() })()

	who, req, err := c.open()
	if err == nil {
		if req.Op == daemonwire.OpAttach || req.Op == daemonwire.OpCreate {
			unlist() // The limit on leases takes over.
		}
		err = c.dispatch(ctx, req)
	}
	c.refuse(err, "pid", who.pid, "uid", who.uid)
}

// resume serves a lease that an earlier daemon gave, to its end.
func (s *Server) resume(ctx context.Context, l keptLease) {
	c := conn{s, l.conn, func() {}}
	defer l.conn.Close()
	defer context.AfterFunc(ctx, func() { _ = l.conn.Close() })()
	err := c.hold()
	s.mirror.discard(keeper.Entry{Name: l.name})
	s.store.release(l.set)
	c.refuse(err, "set", l.set.Name)
}

// refuse tells the client of the error that ends its connection, if any.
func (c conn) refuse(err error, about ...any) {
	if err != nil && !errors.Is(err, io.EOF) {
		refusal := daemonwire.ErrorOf(err)
		c.log.Debug("refused", append(about, "error", refusal)...)
		_ = c.reply(daemonwire.Reply{Error: refusal}) // The client may have gone.
	}
}

// open checks who has connected and reads their request.
func (c conn) open() (who peer, req daemonwire.Request, err error) {
	if who, err = peerOf(c.c); err != nil {
		return who, req, err
	}
	if err := c.socket.admit(who); err != nil {
		return who, req, err
	}
	if err := c.c.SetReadDeadline(time.Now().Add(c.limits.patience)); err != nil {
		return who, req, err
	}
	req, err = c.read(c.c)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = daemonwire.Errorf(daemonwire.ErrLimit, "no whole request within %v", c.limits.patience)
	}
	return who, req, err
}

// read returns the next request. A plain read has the kernel discard any
// descriptors that came with it.
func (c conn) read(r io.Reader) (req daemonwire.Request, err error) {
	m := &meter{Server: c.Server, r: r}
	defer m.refund()
	body, err := daemonwire.ReadFrame(m)
	if err != nil {
		return req, err
	}
	if len(body) > smallRequest {
		c.decoding.Lock()
		defer c.decoding.Unlock()
		if err := daemonwire.CheckCount(body); err != nil {
			return req, err
		}
	}
	// Another version's fields may have other types, so its number goes first.
	if err = daemonwire.Decode(body, &req); req.Version != daemonwire.Version && (err == nil || req.Version != 0) {
		err = daemonwire.Errorf(daemonwire.ErrVersion, "the client speaks %d, the daemon %d", req.Version, daemonwire.Version)
	}
	return req, err
}

func (c conn) dispatch(ctx context.Context, req daemonwire.Request) error {
	switch req.Op {
	case daemonwire.OpAttach:
		return c.attach(req)
	case daemonwire.OpCreate:
		return c.create(ctx, req)
	case daemonwire.OpRemove:
		if err := c.store.remove(req.Name); err != nil {
			return err
		}
		return c.reply(daemonwire.Reply{})
	case daemonwire.OpList:
		sets, _ := c.store.list()
		return c.reply(daemonwire.Reply{Sets: sets})
	case daemonwire.OpStatus:
		return c.reply(daemonwire.Reply{Status: new(c.status())})
	case daemonwire.OpCommit:
		return daemonwire.Errorf(core.ErrInvalid, "this connection has created nothing to commit")
	default:
		return daemonwire.Errorf(core.ErrUnsupported, "the operation %.40q", req.Op)
	}
}

func (c conn) attach(req daemonwire.Request) error {
	s, err := c.store.attach(req.Name, req.After)
	if err != nil {
		return err
	}
	defer c.store.release(s)
	return c.grant(s, func() error { return c.send(s.reply, s.files(req)) })
}

func (c conn) create(ctx context.Context, req daemonwire.Request) error {
	if err := daemonwire.CheckName(req.Name); err != nil {
		return err
	}
	draft, err := c.store.draft(req.Name)
	if err != nil {
		return err
	}
	defer c.store.release(draft)
	if err := c.allocate(ctx, draft, req); err != nil {
		return err
	}
	if err := c.send(draft.reply, slices.Concat(draft.writable, draft.semaphores)); err != nil {
		return err
	}

	if req, err = c.next(); err != nil {
		return err
	}
	if req.Op != daemonwire.OpCommit {
		return daemonwire.Errorf(core.ErrInvalid, "only commit can follow create, not %.40q", req.Op)
	}
	c.answered = c.oweReply()
	defer c.answered()
	if err := c.store.publish(draft); err != nil {
		return err
	}
	return c.grant(draft, func() error { return c.reply(daemonwire.Reply{Generation: draft.Generation}) })
}

// grant gives the keeper a lease on a published set, answers the client and waits
// for the lease's end. A lease for which the keeper has no room is still granted.
func (c conn) grant(s *set, answer func() error) error {
	entry := keeper.Entry{Name: fmt.Sprintf(leaseName, s.Generation, c.leaseSerial.Add(1)), File: c.c}
	if err := c.mirror.add(entry); err != nil {
		c.log.Warn("a lease will not outlive this daemon", "set", s.Name, "error", err)
	}
	defer c.mirror.discard(entry)
	if err := answer(); err != nil {
		return err
	}
	_ = markAnswered(c.c) // Unmarked, the lease is kept all the same.
	return c.hold()
}

// next waits for the holder of a lease, who may take any time but say little.
func (c conn) next() (daemonwire.Request, error) {
	c.answered()
	if err := c.c.SetReadDeadline(time.Time{}); err != nil {
		return daemonwire.Request{}, err
	}
	return c.read(io.LimitReader(c.c, smallRequest))
}

// hold waits for the end of a lease.
func (c conn) hold() error {
	if _, err := c.next(); err != nil {
		return err
	}
	return daemonwire.Errorf(core.ErrInvalid, "a connection that holds a published set takes no request")
}

func (c conn) reply(reply daemonwire.Reply) error {
	frame, err := daemonwire.Encode(reply)
	if err != nil {
		return err
	}
	return c.send(frame, nil)
}

// send ends the connection if it fails, as nothing can follow half a frame.
func (c conn) send(frame []byte, files []*os.File) error {
	err := c.c.SetWriteDeadline(time.Now().Add(c.limits.patience))
	if err == nil {
		err = daemonwire.Send(c.c, frame, files)
	}
	if err != nil {
		_ = c.c.Close()
	}
	return err
}

// meter charges what a large request has sent so far to the daemon's allowance.
type meter struct {
	*Server
	r             io.Reader
	seen, charged int64
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.r.Read(p)
	if m.seen += int64(n); m.seen > smallRequest {
		total := m.buffered.Add(m.seen - m.charged)
		if m.charged = m.seen; total > m.limits.buffered {
			return 0, daemonwire.Errorf(daemonwire.ErrLimit, "too many large requests are arriving; try again")
		}
	}
	return n, err
}

func (m *meter) refund() { m.buffered.Add(-m.charged) }
