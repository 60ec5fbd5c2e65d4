package sdk

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuhost/gpuhost/internal/fdchan"
	"github.com/gpuhost/gpuhost/internal/ring"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// worker is a stream: it feeds the ring's commands to a queue. It is a cursor and
// no thread. Whichever thread holds it calls ready, which is quick, and then advance.
//
// Its points always satisfy published ≤ finished ≤ submitted ≤ point.
type worker struct {
	resolver
	id       uint64
	channel  *fdchan.Conn
	ring     *ring.Reader
	timeline *ring.Timeline
	seat     seat // zero if the stream has a thread for life
	closing  atomic.Bool
	closed   chan error

	queue    driver.Queue
	async    driver.AsyncQueue     // nil if commands finish at once
	batch    driver.BatchQueue     // or nil
	follower driver.FollowingQueue // or nil

	point     uint64 // the last command given to the queue
	submitted uint64
	finished  uint64 // what the driver has finished
	published uint64
	ceiling   uint64 // no later point can succeed
	failure   error  // the first; once set, no more commands are issued
	settled   bool   // the work has stopped, and any failure is published

	buffer  *[readSize]byte // nil while the stream is idle
	unread  []byte          // the part of buffer that is still to be decoded
	partial bool            // unread ends inside its first command
	decoded wire.Command
	called  driver.Call

	backlog     backlog
	dirty       bool         // the queue has commands that are not submitted
	ticket      uint64       // names submissions to the driver
	submissions []submission // those that are unfinished
	behind      uint64       // the device's submissions when the next one began
	awaited     gate         // the wait that holds later commands up, if it has a producer
	gates       []gate
	leads       leads
	stamps      []stamp
	raises      []raise
	signal      driver.Semaphore
	staging     *memory
}

// readSize holds several full batches of typical launches.
const readSize = 128 << 10

var readBuffers = sync.Pool{New: func() any { return new([readSize]byte) }}

var (
	errUpstream = errors.New("work that this stream waited for has failed")
	errAborted  = errors.New("the host stopped this stream")
)

func (w *worker) setQueue(q driver.Queue) {
	w.queue = q
	if w.async, _ = q.(driver.AsyncQueue); w.async != nil {
		w.batch, _ = q.(driver.BatchQueue)
		w.follower, _ = q.(driver.FollowingQueue)
	}
}

func (w *worker) close() error {
	w.closing.Store(true)
	w.ring.Kick()
	w.seat.ring()
	err := <-w.closed
	w.seat.vacate()
	return errors.Join(err, w.ring.Close(), w.timeline.Close())
}

// stopping reports whether the worker should issue no more commands.
func (w *worker) stopping() bool {
	if w.ring.Has(ring.Abort) {
		w.fail(errAborted)
	}
	return w.failure != nil || w.closing.Load()
}

// fail ends the stream after the last command that the queue accepted.
func (w *worker) fail(err error) {
	if errors.Is(err, driver.ErrDeviceLost) {
		w.lose(err)
	}
	if w.failure == nil {
		w.failure = err
		w.ceiling = min(w.ceiling, w.point)
	}
}

// lose asks the host to end this process. The timeline is left alone: only the
// host can know when the work has stopped.
func (w *worker) lose(err error) {
	_ = w.channel.Send(fdchan.Message{Kind: fdchan.KindFatal, Text: err.Error()}) // If it fails, the host is gone.
	select {}
}

// ready publishes what has finished, and reports whether that was anything and
// whether advance has something to do.
func (w *worker) ready() (progressed, runnable bool) {
	progressed = w.pending() && w.poll()
	switch stopping := w.stopping(); {
	case len(w.submissions) == driver.MaxSubmissions:
	case stopping:
		runnable = w.unsubmitted() || (!w.pending() && (!w.settled || w.closing.Load()))
	case w.awaited.producer != nil:
		runnable = w.awaited.passable()
	default:
		runnable = w.hasCommand() || w.ring.Ready() || (w.unsubmitted() && !w.backlog.lingering())
	}
	return progressed, runnable
}

// waiting reports whether the worker can become ready without a word from the host.
func (w *worker) waiting() bool {
	return w.pending() || w.unsubmitted() || (w.awaited.producer != nil && !w.settled)
}

func (w *worker) hasCommand() bool { return len(w.unread) > 0 && !w.partial }

// advance does the work of at most one submission. It blocks only in the driver,
// and for commands that need the queue to run dry. Once it has reported that the
// queue is closed, the worker must not be touched.
func (w *worker) advance() (closed bool) {
	if w.stopping() {
		return w.stop()
	}
	w.beginWork()
	if w.awaited.producer != nil {
		w.pass()
	}
	for submitted, ticket := w.submitted, w.ticket; w.failure == nil && w.awaited.producer == nil; {
		if !w.hasCommand() && !w.read() {
			if !w.backlog.lingering() {
				w.submit()
			}
			break
		}
		w.step()
		// A library's call is slow, and a submission's worth of them would look like a stuck thread.
		if w.submitted != submitted || w.ticket != ticket || w.decoded.Op == wire.OpCall {
			break
		}
	}
	return false
}

// read takes what the ring has, and reports whether that was anything.
func (w *worker) read() bool {
	if !w.ring.Ready() {
		return false
	}
	if w.buffer == nil {
		w.buffer = readBuffers.Get().(*[readSize]byte)
	}
	held := copy(w.buffer[:], w.unread)
	n, err := w.ring.Read(w.buffer[held:])
	if err != nil {
		w.lose(err)
	}
	w.unread, w.partial = w.buffer[:held+n], false
	return n > 0
}

// rest gives back what an idle stream does not need.
func (w *worker) rest() {
	if w.buffer != nil && len(w.unread) == 0 {
		readBuffers.Put(w.buffer)
		w.buffer, w.unread = nil, nil
	}
}

// step decodes and executes one command.
func (w *worker) step() {
	next, err := w.decoded.Decode(w.unread)
	if errors.Is(err, wire.ErrShort) {
		w.partial = true
		return
	}
	if err == nil {
		err = w.execute(&w.decoded)
	}
	if err != nil {
		w.flush()
		w.fail(err)
	}
	if w.unread = next; len(next) == 0 && w.backlog.request {
		w.backlog.lastRead = time.Now()
	}
}

// stop lets issued work end, only then publishes a failure, and closes the queue when asked to.
func (w *worker) stop() (closed bool) {
	if w.submit(); w.pending() {
		return false
	}
	if !w.settled && w.failure != nil {
		code := wire.CodeOf(w.failure)
		if errors.Is(w.failure, errUpstream) {
			code = wire.CodeUpstream
		}
		w.timeline.Fail(code, w.failure.Error())
		w.wakeHost()
	}
	if w.settled = true; !w.closing.Load() {
		return false
	}
	err := w.queue.Close()
	if w.staging != nil {
		err = errors.Join(err, w.staging.close())
	}
	w.closed <- err
	return true
}

func (w *worker) execute(c *wire.Command) error {
	gathered, err := w.gather(c)
	switch {
	case err != nil:
		return err
	case gathered:
		if w.async == nil || w.backlog.len() == driver.MaxLaunches {
			w.submit()
		}
		return nil
	}

	if w.flush(); w.failure != nil {
		return nil
	}
	if c.Op == wire.OpWait || c.Op == wire.OpFollow {
		return w.beginWait(c)
	}
	if c.Op == wire.OpRaise {
		return w.beginRaise(c)
	}
	if err := w.issue(c); err != nil || w.failure != nil {
		return err
	}
	if c.Op.TakesPoint() {
		w.point++
	}
	if w.async == nil || c.Op == wire.OpMark || w.point-w.submitted >= driver.MaxLaunches {
		w.submit()
	}
	return nil
}

// issue starts a command that is neither gathered nor a wait.
func (w *worker) issue(c *wire.Command) error {
	switch c.Op {
	case wire.OpCopy:
		dst, src, err := w.copy(c)
		if err != nil {
			return err
		}
		if dst.impl == nil || src.impl == nil {
			return w.copyStaged(dst, src)
		}
		command := copyCommand(dst, src)
		w.backlog.request = w.async != nil && startsRequest(src)
		return w.start(&command)
	case wire.OpCopyRegion:
		return w.issueRegion(c)
	case wire.OpFill:
		fill, err := w.command(c)
		if err != nil {
			return err
		}
		return w.start(&fill)
	case wire.OpCall:
		if err := w.call(c, &w.called); err != nil {
			return err
		}
		return w.run(&w.called)
	case wire.OpReplay:
		return w.replay(c.Object)
	case wire.OpStamp:
		return w.stamp(c.Value)
	case wire.OpSignal:
		s, err := lookup[*semaphore](w.objects, c.Object, w.device)
		if err == nil {
			w.signal = s.impl
		}
		return err
	default:
		return nil
	}
}
