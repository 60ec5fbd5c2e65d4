package bench

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/gpuhost/gpuhost/internal/room"
)

const (
	// protocol is PROTOCOL in baseline/main.c. baseline/pipe.c describes the messages.
	protocol = "4"
	// reapLimit is how long a killed baseline may stay inside its driver.
	reapLimit = 10 * time.Second
	maxReply  = 1 << 20
)

// baseline is the C program, running one row. The end of the context that it
// was started with fails every call, so its methods need none of their own.
type baseline struct {
	cmd      *exec.Cmd
	requests io.WriteCloser
	output   io.ReadCloser
	replies  *bufio.Scanner
	samples  int
	unwatch  func() bool
	stopped  bool
}

// startBaseline starts the program and asks it to set up. The caller receives that reply.
func (t *trial) startBaseline(ctx context.Context, row row, way string, inherited ...*os.File) (*baseline, error) {
	uuid := t.dev.Info().UUID
	if t.peer != nil {
		uuid = t.peer.Info().UUID
	}
	bytes := t.shape.bytes
	if row.file {
		const word = 8 // the baseline uploads whole words
		bytes = (bytes + word - 1) / word * word
	}
	api, slots := backendOf(t.dev), row.program.slots(t.shape)
	if row.operation != nil {
		api, slots = cudaBackend, probes
	}
	cmd := exec.CommandContext(ctx, t.Baseline, protocol, row.baseline, api, hex.EncodeToString(uuid[:]),
		strconv.Itoa(t.shape.count), strconv.Itoa(t.shape.samples), strconv.FormatInt(bytes, 10),
		strconv.Itoa(slots), strconv.Itoa(int((t.Timeout + reapLimit).Seconds())),
		strconv.Itoa(t.shape.workers), strconv.Itoa(t.shape.launches), strconv.FormatInt(t.shape.pause.Nanoseconds(), 10), way,
		strconv.FormatInt(t.shape.side, 10))
	cmd.Stderr, cmd.WaitDelay, cmd.ExtraFiles = t.Log, time.Second, inherited
	b, err := start(ctx, cmd, t.shape.samples)
	if err != nil {
		return nil, err
	}
	t.keep(b)
	if err := t.sendKernels(b); err != nil {
		return nil, err
	}
	if row.operation != nil {
		_, input := row.operation.input()
		if _, err := b.call("input", input, 0); err != nil {
			return nil, err
		}
	}
	b.send("open", nil)
	return b, nil
}

func start(ctx context.Context, cmd *exec.Cmd, samples int) (b *baseline, err error) {
	b = &baseline{cmd: cmd, samples: samples}
	if b.requests, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if b.output, err = cmd.StdoutPipe(); err != nil {
		return nil, errors.Join(err, b.requests.Close())
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	b.replies = bufio.NewScanner(b.output)
	b.replies.Buffer(nil, maxReply)
	// A process that is stuck in its driver does not die at once, so the pipes are closed too.
	b.unwatch = context.AfterFunc(ctx, func() { _, _ = b.requests.Close(), b.output.Close() })
	return b, nil
}

func (t *trial) sendKernels(b *baseline) error {
	send := func(verb, backend string, index int) error {
		src, err := t.kernelSource(backend, index)
		if err == nil {
			_, err = b.call(verb, src.Code, 0)
		}
		return err
	}
	for i := range kernelCount {
		if err := send("spirv", vulkanBackend, i); err != nil {
			return err
		}
	}
	return send("ptx", cudaBackend, 0)
}

// send drops its error: a baseline that has stopped reading has left a better one to receive.
func (b *baseline) send(verb string, payload []byte) {
	_, _ = b.requests.Write(append(fmt.Appendf(nil, "%s %d\n", verb, len(payload)), payload...))
}

// receive reads a reply that should hold count numbers.
func (b *baseline) receive(count int) ([]int64, error) {
	if !b.replies.Scan() {
		return nil, errors.Join(errors.New("no reply"), b.replies.Err(), b.stop())
	}
	status, text, _ := strings.Cut(b.replies.Text(), " ")
	fields := strings.Fields(text)
	switch {
	case status == "skip":
		return nil, skipError(text)
	case status == "fail":
		return nil, errors.New(text)
	case status != "ok" || len(fields) != count:
		return nil, fmt.Errorf("the reply %.80q is not ok and %d numbers", b.replies.Text(), count)
	}
	numbers := make([]int64, count)
	for i, field := range fields {
		n, err := strconv.ParseUint(field, 10, 63)
		if err != nil {
			return nil, fmt.Errorf("bad reply: %w", err)
		}
		numbers[i] = int64(n)
	}
	return numbers, nil
}

func (b *baseline) call(verb string, payload []byte, count int) ([]int64, error) {
	b.send(verb, payload)
	return b.receive(count)
}

var errUnreaped = errors.New("the baseline was killed and has not ended")

// stop kills the process, which holds nothing worth keeping, and says how it ended.
func (b *baseline) stop() error {
	if b.stopped {
		return nil
	}
	b.stopped = true
	b.unwatch()
	_ = b.cmd.Process.Kill() // it may have ended
	ended := make(chan error, 1)
	go func() { ended <- b.cmd.Wait() }()
	select {
	case err := <-ended:
		return err
	case <-time.After(reapLimit):
		return errUnreaped
	}
}

// Close ends the process.
func (b *baseline) Close() error {
	if err := b.stop(); errors.Is(err, errUnreaped) {
		return err
	}
	return nil
}

func (b *baseline) plan(_ context.Context, steps []step) error {
	payload, err := binary.Append(nil, binary.NativeEndian, steps)
	if err == nil {
		_, err = b.call("plan", payload, 0)
	}
	return err
}

func (b *baseline) run(context.Context) ([]time.Duration, error) {
	numbers, err := b.call("run", nil, b.samples)
	samples := make([]time.Duration, len(numbers))
	for i, n := range numbers {
		samples[i] = time.Duration(n)
	}
	return samples, err
}

func (b *baseline) state(_ context.Context, slots int) ([]uint32, error) {
	numbers, err := b.call("state", nil, slots)
	words := make([]uint32, len(numbers))
	for i, n := range numbers {
		words[i] = uint32(n)
	}
	return words, err
}

func (b *baseline) clear(context.Context) error {
	_, err := b.call("clear", nil, 0)
	return err
}

func (b *baseline) check(context.Context) error {
	_, err := b.call("check", nil, 0)
	return err
}

func (b *baseline) cpuTime() (time.Duration, error) { return room.ProcessorTime(b.cmd.Process.Pid) }
