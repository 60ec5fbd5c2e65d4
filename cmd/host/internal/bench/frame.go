package bench

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/rights"
)

// rendererRow has the baseline be only the Vulkan process of a frame, as baseline/frame.c describes.
var rendererRow = row{baseline: "renderer", program: kernelTrips}

// openFrame is the partner of a renderer in C, with which it shares only memory and a semaphore.
func openFrame(ctx context.Context, t *trial) (work, error) {
	renderer, memory, handle, err := t.startRenderer(ctx)
	if err != nil {
		return work{}, err
	}
	imported, err := t.dev.Import(ctx, memory, core.ReadWrite)
	if err != nil {
		return work{}, err
	}
	t.keep(imported)
	state, err := imported.Map(0, slotBytes, core.ReadWrite)
	if err != nil {
		return work{}, err
	}
	t.keep(state)
	turn, err := t.rt.ImportSemaphore(ctx, handle, core.SemaphoreOptions{Name: "turn", Device: t.dev})
	if err != nil {
		return work{}, err
	}
	t.keep(turn)
	l, err := t.newLauncher(ctx, state)
	if err != nil {
		return work{}, err
	}
	if err := state.Write(ctx, 0, make([]byte, slotBytes)); err != nil {
		return work{}, err
	}

	var value uint64
	trip := func(ctx context.Context, index int) error {
		if err := l.stream.WaitSemaphore(ctx, turn, value+1); err != nil {
			return err
		}
		if err := l.launch(ctx, index, 1); err != nil {
			return err
		}
		value += 2
		return l.stream.SignalSemaphore(ctx, turn, value)
	}
	sample := timed(func(ctx context.Context, index int) error {
		if index == 0 {
			renderer.send("run", nil)
		}
		for i := range t.shape.count {
			if err := trip(ctx, i); err != nil {
				return err
			}
		}
		return l.stream.Sync(ctx)
	})
	plan := func(ctx context.Context, steps []step) error {
		l.steps = steps
		return renderer.plan(ctx, steps)
	}
	readState := func(ctx context.Context, slots int) ([]uint32, error) {
		if _, err := renderer.receive(t.shape.samples); err != nil { // the reply to "run"
			return nil, fmt.Errorf("the renderer: %w", err)
		}
		return l.readState(ctx, slots)
	}
	return work{plan: plan, sample: sample, state: readState}, nil
}

// startRenderer returns that process and what it shares, whose descriptors the trial closes.
func (t *trial) startRenderer(ctx context.Context) (renderer *baseline, memory core.Handle, turn core.SemaphoreHandle, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, memory, turn, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "renderer"), os.NewFile(uintptr(pair[1]), "renderer")
	defer ours.Close()
	defer theirs.Close()
	if renderer, err = t.startBaseline(ctx, rendererRow, "", theirs); err == nil {
		_, err = renderer.receive(0)
	}
	if err != nil {
		return nil, memory, turn, fmt.Errorf("the renderer: %w", err)
	}
	greeting, files, err := t.receiveGreeting(pair[0])
	if err != nil {
		return nil, memory, turn, err
	}
	memory = core.Handle{File: files[0], Kind: core.HostPages, AllocationSize: int64(binary.NativeEndian.Uint64(greeting))}
	turn.Page = files[1]
	if len(files) > 2 {
		memory.Kind, memory.API, memory.MemoryType = core.OpaqueFD, vulkanBackend, uint32(binary.NativeEndian.Uint64(greeting[8:]))
		memory.DeviceUUID = t.peer.Info().UUID
		turn.Timeline, turn.DeviceUUID = files[2], memory.DeviceUUID
	}
	return renderer, memory, turn, nil
}

// receiveGreeting reads the message that the renderer sent before it replied.
func (t *trial) receiveGreeting(socket int) (greeting []byte, files []*os.File, err error) {
	greeting, control := make([]byte, 16), make([]byte, unix.CmsgSpace(3*4))
	n, controlSize, _, _, err := unix.Recvmsg(socket, greeting, control, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return nil, nil, os.NewSyscallError("recvmsg", err)
	}
	files = rights.Files(control[:controlSize], "the renderer's descriptor")
	for _, f := range files {
		t.keep(f)
	}
	if n != len(greeting) || len(files) < 2 {
		return nil, nil, errors.New("the renderer's greeting is cut short")
	}
	return greeting, files, nil
}
