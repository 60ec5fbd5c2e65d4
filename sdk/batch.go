package sdk

import (
	"slices"
	"time"

	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

const (
	// smallUpload is the most that a copy can move and still be taken for the start of a request.
	smallUpload = 64 << 10
	// lingerTime is how long a batch that holds one waits for its next command.
	// A host writes one in a fraction of that, unless it is interrupted.
	lingerTime = 30 * time.Microsecond
)

// backlog is the commands that follow a worker's point: read and checked, but not yet with the queue.
type backlog struct {
	commands []driver.Command // for a BatchQueue
	launches []driver.Launch  // for any other
	request  bool             // it holds a small upload, or the queue has one that is not submitted
	lastRead time.Time        // kept only for a request
}

func (b *backlog) len() int { return len(b.commands) + len(b.launches) }

// lingering reports whether the rest of a request may still be on its way.
func (b *backlog) lingering() bool { return b.request && time.Since(b.lastRead) < lingerTime }

func startsRequest(src span) bool { return src.pages != nil && src.size <= smallUpload }

// gather adds a command to the backlog, and reports false if it is not one that can be.
func (w *worker) gather(c *wire.Command) (bool, error) {
	switch {
	case w.batch == nil && c.Op == wire.OpLaunch:
		launch, err := w.launch(c)
		if err != nil {
			return false, err
		}
		w.backlog.launches = append(w.backlog.launches, launch)
	case w.batch != nil && (c.Op == wire.OpLaunch || c.Op == wire.OpFill):
		command, err := w.command(c)
		if err != nil {
			return false, err
		}
		w.backlog.commands = append(w.backlog.commands, command)
	case w.batch != nil && c.Op == wire.OpCopy:
		dst, src, err := w.copy(c)
		if err != nil || dst.impl == nil || src.impl == nil {
			return false, err
		}
		w.backlog.commands = append(w.backlog.commands, copyCommand(dst, src))
		w.backlog.request = w.backlog.request || startsRequest(src)
	default:
		return false, nil
	}
	return true, nil
}

// flush gives the queue the backlog.
func (w *worker) flush() {
	b := &w.backlog
	if b.len() > 0 && w.failure == nil {
		var n int
		var err error
		if w.batch != nil {
			n, err = w.startBatch(b.commands)
		} else {
			n, err = w.startLaunches(b.launches)
		}
		w.point += uint64(n)
		if err != nil {
			w.fail(err)
		}
	}
	b.commands, b.launches, b.request = b.commands[:0], b.launches[:0], false
	w.recycle()
}

func (w *worker) startBatch(commands []driver.Command) (int, error) {
	w.dirty = true
	n, err := w.batch.Run(commands)
	return started(n, len(commands), err), err
}

func (w *worker) startLaunches(launches []driver.Launch) (int, error) {
	w.dirty = true
	n, err := w.queue.(driver.LaunchQueue).Launch(launches)
	return started(n, len(launches), err), err
}

// started makes sense of how many commands a queue says that it started.
func started(n, given int, err error) int {
	if err == nil {
		return given
	}
	return min(max(n, 0), given-1)
}

// start gives the queue one copy, fill or call.
func (w *worker) start(c *driver.Command) error {
	w.dirty = true
	switch c.Op {
	case driver.OpCopy:
		return w.queue.Copy(c.Dst, c.Src)
	case driver.OpCopyRegion:
		return w.startRegion(c)
	case driver.OpCall:
		return w.run(c.Call)
	default:
		return w.queue.Fill(c.Dst, c.Value)
	}
}

// replay runs a sequence. The backlog is empty.
func (w *worker) replay(id wire.ID) error {
	q, err := lookup[*sequence](w.objects, id, w.device)
	switch {
	case err != nil:
		return err
	case q.native != nil:
		w.dirty = true
		return w.queue.(driver.ReplayQueue).Replay(q.native)
	case w.batch != nil:
		return w.replayInBatches(q.commands)
	}
	run := w.backlog.launches
	for i := 0; i < len(q.commands) && err == nil; i++ {
		c := &q.commands[i]
		if c.Op != driver.OpLaunch {
			err = w.start(c)
			continue
		}
		run = append(run, c.Launch)
		last := i+1 == len(q.commands) || q.commands[i+1].Op != driver.OpLaunch
		if last || w.async == nil || len(run) == driver.MaxLaunches {
			_, err = w.startLaunches(run)
			run = run[:0]
		}
	}
	w.backlog.launches = run[:0]
	return err
}

func (w *worker) replayInBatches(commands []driver.Command) (err error) {
	for len(commands) > 0 && err == nil {
		batch := commands[:min(len(commands), driver.MaxLaunches)]
		switch alone := slices.IndexFunc(batch, func(c driver.Command) bool { return c.Op == driver.OpCall || isRegion(c) }); {
		case alone == 0:
			batch, err = batch[:1], w.start(&batch[0])
		case alone > 0:
			batch = batch[:alone]
			fallthrough
		default:
			_, err = w.startBatch(batch)
		}
		commands = commands[len(batch):]
	}
	return err
}
