package integration

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/kernels"
)

// lane is a place for a stream, which is replaced when it has failed.
type lane struct {
	*member
	stream core.Stream // nil if none is open
	last   *fate       // of the stream's work so far, or nil

	semaphore  *core.Semaphore // which the stream signals, or nil
	lastSignal *signal
	waited     bool // the stream has waited for a semaphore
}

// recording is a sequence and its model.
type recording struct {
	*core.Sequence
	on       *member
	commands []command
}

func (a *actor) withLane(do func(*lane)) {
	l, ok := a.lanes.take(a.rand.Int())
	if !ok {
		return
	}
	defer a.lanes.put(l)
	if l.stream == nil {
		s, err := l.NewStream(a.hasty(), core.StreamOptions{})
		if !a.ok(err, "NewStream on "+l.ID()) {
			return
		}
		l.stream = s
	}
	do(l)
	if (l.last != nil && l.last.event == nil) || a.rand.IntN(30) == 0 {
		a.retire(l)
	}
}

// retire closes a stream, whose work still runs.
func (a *actor) retire(l *lane) {
	if l.waited {
		a.resolve(a.ctx, l.last) // Close would fail a wait for a semaphore.
	}
	a.closed(l.stream.Close())
	if l.last != nil {
		a.resolve(a.ctx, l.last)
	}
	a.closeSemaphore(l)
	l.stream, l.last = nil, nil
}

func (a *actor) sync(l *lane) {
	err := l.stream.Sync(a.ctx)
	if failed := l.last != nil && a.resolve(a.ctx, l.last); failed != (err != nil) {
		a.failf("Sync on %s gave %v, but its last event says failed=%v", l.ID(), err, failed)
	}
}

// burst is some commands on one stream, with one event after the last.
type burst struct {
	*actor
	lane *lane
	fate *fate
	held []*memory
	tail *write // the last command, if the event will tell its outcome
	// afterwards judges a refusal. It runs once the event is there.
	afterwards func()
}

func (a *actor) enqueue(l *lane) {
	b := &burst{actor: a, lane: l}
	for range 3 {
		if m, ok := a.memories.take(a.rand.Int()); ok {
			b.held = append(b.held, m)
			_ = a.share(m, l.member) // Copy also takes what cannot be shared.
		}
	}
	// Short bursts make the model exact, and long ones let the plugin batch.
	length := pick(a.rand, []int{1, 1, 1, 3, 10})
	for range 1 + a.rand.IntN(4) {
		b.run(length)
		if a.rand.IntN(4) == 0 {
			a.signalAfter(l)
		}
	}
	for _, m := range b.held {
		a.giveBack(m)
	}
}

func (b *burst) run(length int) {
	b.fate = &fate{name: fmt.Sprintf("work %d on %v", b.serial.Add(1), b.lane.stream), began: time.Now()}
	b.tail, b.afterwards = nil, nil
	if b.lane.last != nil {
		b.fate.needs = []*write{{b.lane.last, true}}
	}
	if b.rand.IntN(8) == 0 {
		b.waitForEvent()
	}
	if b.rand.IntN(8) == 0 {
		b.waitForSignal()
	}
	for i := 0; i < length && b.afterwards == nil; i++ {
		b.step()
	}
	b.fate.event, b.fate.err = b.lane.stream.Record(b.ctx)
	if b.tail != nil {
		b.tail.exact = true
	}
	b.lane.last = b.fate
	b.newest.Store(b.fate)
	if b.afterwards != nil {
		b.afterwards()
	}
}

func (b *burst) waitForEvent() {
	other := b.newest.Load()
	if other == nil || other.event == nil {
		return
	}
	err := b.lane.stream.Wait(b.ctx, other.event)
	b.note("%s: wait for %s: %v", b.fate.name, other.name, err)
	if b.ok(err, "Wait for "+other.name) {
		b.accepted([]*write{{other, true}})
	}
}

// accepted notes that the stream has taken a command, and returns that.
func (b *burst) accepted(needs []*write) *write {
	b.fate.backends = append(b.fate.backends, b.lane.backend)
	for _, w := range needs {
		if w.fate != b.fate {
			b.fate.needs = append(b.fate.needs, w)
		}
	}
	b.counts.commands.Add(1)
	return &write{fate: b.fate}
}

func (b *burst) step() {
	local := slices.DeleteFunc(slices.Clone(b.held), func(m *memory) bool { return m.aliases[b.lane.member] == nil })
	switch n := b.rand.IntN(100); {
	case n < 3 || len(b.held) == 0:
		b.allocPooled()
	case n < 15 || len(local) == 0:
		b.copyAcross()
	case n < 25:
		b.replay(local)
	case n < 37:
		b.upload(b.someOf(pick(b.rand, local)))
	case n < 45:
		b.download(b.someOf(pick(b.rand, local)))
	case n < 60:
		b.copyPitched(local)
	default:
		c := b.randomCommand(local)
		_ = b.submit([]command{c}, func() error {
			views := b.bind(c)
			defer b.closeAll(views)
			switch c.op {
			case opFill:
				return b.lane.stream.Fill(b.hasty(), views[0], byte(c.a))
			case opCopy:
				return b.lane.stream.Copy(b.hasty(), views[0], views[1])
			}
			return b.lane.stream.Launch(b.hasty(), b.lane.kernels[c.op], kernels.Over(c.dst.size()/4), c.args(views)...)
		})
	}
}

func (b *burst) upload(r region) {
	p := b.randomBytes(r.size())
	_ = b.submit([]command{{op: opWrite, dst: r, bytes: slices.Clone(p)}}, func() error {
		defer clear(p)
		return b.lane.stream.Write(b.hasty(), r.aliases[b.lane.member], int64(r.lo), p)
	})
}

// download reads in the middle of a burst, and ends it. A blocking read may put its
// copy on the stream too. Either copy can fail after the burst's last command has not.
func (b *burst) download(r region) {
	got, writers, alias := make([]byte, r.size()), r.writers(), r.aliases[b.lane.member]
	var err error
	if b.rand.IntN(2) == 0 {
		err = alias.Read(b.hasty(), int64(r.lo), got)
		b.note("%s: a blocking read of %v: %v", b.fate.name, r, err)
		b.tail, b.afterwards = nil, func() { b.judgeRead(r, writers, got, err) }
		return
	}
	err = b.lane.stream.Read(b.hasty(), alias, int64(r.lo), got)
	b.note("%s: read %v: %v", b.fate.name, r, err)
	if err == nil {
		b.accepted(writers)
		b.tail, b.afterwards = nil, func() { b.judgeRead(r, writers, got, nil) }
		return
	}
	// It may have been enqueued or refused, so the stream may fail with its input, but need not.
	b.accepted([]*write{unsure})
	b.tail, b.afterwards = nil, func() { b.judgeRefusal([]command{{op: "read", dst: r}}, writers, err) }
}

// submit makes one call that enqueues some commands. It applies them to the model,
// or sees to it that the refusal is judged.
func (b *burst) submit(commands []command, call func() error) error {
	needs := inputsOf(commands)
	doomed := slices.ContainsFunc(needs, (*write).knownToHaveFailed)
	err := call()
	b.note("%s: %v: %v", b.fate.name, commands, err)
	if err != nil {
		b.afterwards = func() { b.judgeRefusal(commands, needs, err) }
		return err
	}
	if doomed {
		b.failf("%s took %v, whose input is not tainted though its writer failed", b.fate.name, commands)
	}
	b.tail = b.accepted(needs)
	for _, c := range commands {
		c.apply(b.tail)
	}
	return nil
}

func (b *burst) judgeRefusal(commands []command, needs []*write, err error) {
	if errors.Is(err, core.ErrTainted) {
		if may, _ := b.judge(b.ctx, needs); !may {
			b.failf("%v was refused, but all that wrote its input succeeded: %v", commands, err)
		}
	}
	b.ok(err, fmt.Sprint(b.fate.name, ": ", commands), b.held...)
}

// place returns a region of a size in one of the memories, if the one that it draws is large enough.
func (b *burst) place(in []*memory, size, align int) (region, bool) {
	m := pick(b.rand, in)
	if len(m.cells) < size {
		return region{}, false
	}
	lo := b.rand.IntN(len(m.cells)-size+1) / align * align
	return region{m, lo, lo + size}, true
}

func (b *burst) randomCommand(in []*memory) command {
	ops := []string{opFill, opCopy}
	if b.lane.kernels != nil {
		ops = append(ops, kernels.Affine, kernels.AXPB, kernels.Add)
	}
	return b.randomOf(ops, in)
}

// randomOf draws a command whose inputs do not overlap its output, or else a fill.
func (b *burst) randomOf(ops []string, in []*memory) command {
	for range 8 {
		c := command{op: pick(b.rand, ops), a: b.rand.Uint32() | 1, b: b.rand.Uint32()}
		size, align := 1+b.rand.IntN(len(pick(b.rand, in).cells)), 1
		if c.op != opFill && c.op != opCopy {
			size, align = (size+3)&^3, max(b.lane.alignment, 4)
		}
		var fits bool
		c.dst, fits = b.place(in, size, align)
		for range map[string]int{opCopy: 1, kernels.AXPB: 1, kernels.Add: 2}[c.op] {
			src, ok := b.place(in, size, align)
			c.src, fits = append(c.src, src), fits && ok && !src.overlaps(c.dst)
		}
		if c.op == kernels.Affine {
			c.src = []region{c.dst}
		}
		if fits {
			return c
		}
	}
	return command{op: opFill, dst: b.someOf(in[0]), a: b.rand.Uint32()}
}

// bind returns views of a command's output and inputs on the stream's device.
func (b *burst) bind(c command) (views []core.Buffer) {
	for _, r := range append([]region{c.dst}, c.src...) {
		view, err := r.aliases[b.lane.member].View(int64(r.lo), int64(r.size()))
		if err != nil {
			b.failf("View of %v: %v", r, err)
		}
		views = append(views, view)
	}
	return views
}

func (b *burst) closeAll(views []core.Buffer) {
	for _, view := range views {
		if view != nil {
			b.closed(view.Close())
		}
	}
}

func (c command) args(views []core.Buffer) []core.Arg {
	a, b, n := core.Uint32(c.a), core.Uint32(c.b), core.Uint32(uint32(c.dst.size()/4))
	switch c.op {
	case kernels.Affine:
		return []core.Arg{core.InOut(views[0]), a, b, n}
	case kernels.AXPB:
		return []core.Arg{core.In(views[1]), core.Out(views[0]), a, b, n}
	}
	return []core.Arg{core.In(views[1]), core.In(views[2]), core.Out(views[0]), n}
}

// copyAcross copies between buffers of any devices. Another stream may do the
// writing, so the event does not tell whether the bytes are good if it fails.
func (b *burst) copyAcross() {
	c := b.randomOf([]string{opCopy}, b.held)
	if c.op != opCopy {
		return
	}
	to, dst := b.alias(c.dst.memory)
	from, src := b.alias(c.src[0].memory)
	err := b.submit([]command{c}, func() error {
		return b.withView(c.dst, dst, func(dst core.Buffer) error {
			return b.withView(c.src[0], src, func(src core.Buffer) error { return b.lane.stream.Copy(b.hasty(), dst, src) })
		})
	})
	if to == b.lane.member && from == b.lane.member {
		return
	}
	b.note("%s: that was from %s to %s", b.fate.name, from.ID(), to.ID())
	b.fate.backends, b.tail = append(b.fate.backends, to.backend, from.backend), nil
	if err == nil {
		return
	}
	// The pinned piece in between can be what is tainted.
	b.afterwards = func() { b.ok(err, fmt.Sprint(b.fate.name, ": ", c), b.held...) }
	c.dst.spoil() // Some of its pieces may run.
	b.accepted([]*write{unsure})
}

// replay runs a sequence. One that uses a single memory is kept, to outlive restarts.
func (b *burst) replay(local []*memory) {
	m := local[0]
	q := m.kept
	if q == nil || q.on != b.lane.member {
		keep := q == nil && b.rand.IntN(2) == 0
		if keep {
			local = local[:1]
		}
		if q = b.record(local); q == nil {
			return
		}
		if keep {
			m.kept = q
		} else {
			defer func() { b.closed(q.Close()) }()
		}
	}
	for i := b.rand.IntN(3); i >= 0 && b.afterwards == nil; i-- {
		_ = b.submit(q.commands, func() error { return b.lane.stream.Replay(b.hasty(), q.Sequence) })
	}
}

func (b *burst) record(in []*memory) *recording {
	q := &recording{on: b.lane.member}
	var steps []core.Step
	for range 1 + b.rand.IntN(5) {
		if c, ok := b.randomPitched(in); ok && b.rand.IntN(3) == 0 {
			q.commands, steps = append(q.commands, c.rows...), append(steps, core.CopyRegionStep(c.dst, c.src, c.size))
		}
		c := b.randomCommand(in)
		views := b.bind(c)
		defer b.closeAll(views)
		switch q.commands = append(q.commands, c); c.op {
		case opFill:
			steps = append(steps, core.FillStep(views[0], byte(c.a)))
		case opCopy:
			steps = append(steps, core.CopyStep(views[0], views[1]))
		default:
			steps = append(steps, core.LaunchStep(b.lane.kernels[c.op], kernels.Over(c.dst.size()/4), c.args(views)...))
		}
	}
	var err error
	if q.Sequence, err = b.lane.NewSequence(b.hasty(), steps...); !b.ok(err, fmt.Sprint("NewSequence of ", q.commands), in...) {
		return nil
	}
	return q
}

// allocPooled frees a memory with its work in flight, and takes a block that may be the same bytes.
func (b *burst) allocPooled() {
	if last := len(b.held) - 1; last >= 0 && b.alive.Load() >= maxMemories/2 {
		b.discard(b.held[last])
		b.held = b.held[:last]
	}
	pool, zeroed := pick(b.rand, b.lane.pools), b.rand.IntN(2) == 0
	alloc := pool.Alloc
	if zeroed {
		alloc = pool.AllocZeroed
	}
	buf, err := alloc(b.hasty(), b.lane.stream, b.randomSize())
	if !b.ok(err, "a pooled Alloc on "+b.lane.ID(), &memory{fragile: b.lane.fragile}) {
		return
	}
	m := b.newMemory(b.lane.member, buf, "pooled", false)
	if b.held = append(b.held, m); zeroed {
		_ = b.submit([]command{{op: opFill, dst: region{m, 0, len(m.cells)}}}, func() error { return nil })
	}
}
