package conn

import (
	"context"
	"errors"
	"fmt"
	"path"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/gpuhost/gpuhost/internal/room"
	"github.com/gpuhost/gpuhost/internal/wire/pb"
)

// Limits bound the calls to a process. The heartbeat does not notice one that hangs.
type Limits struct {
	// Start is for listing and opening devices, and Call for all else.
	Start, Call time.Duration
	// Backlog returns a function that reports whether the work that a process's
	// driver has now has stopped. A driver may finish that before it answers.
	Backlog func(*Process) (stopped func() bool)
}

const (
	// limitChecks is how often calls are looked at within their limit.
	limitChecks = 8
	// workingPatience is how many times its limit a call gets while the plugin works.
	workingPatience = 20
	// workingShare is the part of a core, as a divisor, from which a plugin counts as working.
	workingShare = 20
	// lateness is how late a look may be on a machine that is merely busy.
	lateness = 50 * time.Millisecond
)

// ErrHung is in the error of a call that ran out of time, if no other call can have held it up.
var ErrHung = errors.New("the call hung")

// clocks has the calls that are in progress.
type clocks struct {
	mu      sync.Mutex
	running map[*call]*clock
}

type clock struct {
	method string
	seen   bool          // it was running at the last look
	spent  time.Duration // of its limit
	ran    time.Duration // in which it could have been answered
	hung   bool
}

func (all *clocks) start(c *call) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.running == nil {
		all.running = map[*call]*clock{}
	}
	all.running[c] = &clock{method: "a call"}
}

func (all *clocks) stop(c *call) (hung bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	hung = all.running[c].hung
	delete(all.running, c)
	return hung
}

func (all *clocks) idle() bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	return len(all.running) == 0
}

// nameCall is the interceptor that tells a call's clock which method it is in.
func nameCall(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	if c, ok := ctx.(*call); ok {
		all := &c.process.clocks
		all.mu.Lock()
		all.running[c].method = method
		all.mu.Unlock()
	}
	return invoke(ctx, method, req, reply, cc, opts...)
}

// limitCalls fails the process when a call has used its time up. An interval does
// not count if either process was suspended in it, or if the driver still has work
// that it had at the last one that counted.
func (p *Process) limitCalls() {
	interval := max(p.spec.Limits.Call/limitChecks, time.Millisecond)
	timer := time.NewTimer(interval)
	defer timer.Stop()
	var backlogStopped func() bool
	var before room.Effort
	for {
		due := time.Now().Add(interval)
		timer.Reset(interval)
		select {
		case <-timer.C:
		case <-p.Failed():
			return
		}
		if p.clocks.idle() {
			backlogStopped = nil
			continue
		}
		now := room.EffortOf(p.PID)
		working := now.Waits > before.Waits || now.Time-before.Time > interval/workingShare
		before = now
		if backlogStopped != nil && !backlogStopped() {
			continue
		}
		backlogStopped = p.spec.Limits.Backlog(p)
		if awake := p.ConfirmAwake(due, interval); !awake {
			continue
		}
		if err := p.clocks.charge(interval, working, &p.spec.Limits); err != nil {
			p.Fail(err)
		}
	}
}

// charge counts an interval against each call that lasted all of it, and returns an error if one is overdue.
func (all *clocks) charge(interval time.Duration, working bool, limits *Limits) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	var overdue *clock
	for _, c := range all.running {
		if !c.seen {
			c.seen = true
			continue
		}
		limit, cost := limits.Call, interval
		switch c.method {
		case pb.Plugin_Describe_FullMethodName, pb.Plugin_OpenDevice_FullMethodName:
			limit = limits.Start
		}
		// A compiler may wait for a server, or for its turn, and so show no effort.
		if working || c.method == pb.Plugin_Compile_FullMethodName || c.method == pb.Plugin_CompileModule_FullMethodName {
			cost /= workingPatience
		}
		c.spent, c.ran = c.spent+cost, c.ran+interval
		if c.spent >= limit && (overdue == nil || c.ran > overdue.ran) {
			overdue = c
		}
	}
	if overdue == nil {
		return nil
	}
	// A call that began at about the same time, or earlier, may hold a lock that this one waits for.
	overdue.hung = true
	for _, c := range all.running {
		if c != overdue && c.ran >= overdue.ran-interval {
			overdue.hung = false
		}
	}
	return fmt.Errorf("did not answer %s within %v", path.Base(overdue.method), overdue.ran.Round(time.Millisecond))
}

// ConfirmAwake reports whether the host and the plugin were both running during an
// interval that was due to end at some time. It waits for as long as the plugin is suspended.
func (p *Process) ConfirmAwake(due time.Time, interval time.Duration) bool {
	_, err := p.rpc.Ping(p.ctx, &pb.Empty{})
	return err == nil && time.Since(due) < interval+lateness
}
