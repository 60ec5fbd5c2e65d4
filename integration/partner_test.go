package integration

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/kernels"
	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

//go:embed testdata/partner.c
var partnerSource string

// partner is a plain C program on the CUDA driver API; its source says what it does.
type partner struct {
	path string
	env  []string // of the stand-in, or nil for the real driver
}

func buildPartner(t *testing.T, env []string) partner {
	t.Helper()
	p := partner{filepath.Join(t.TempDir(), "partner"), env}
	cc := exec.CommandContext(testenv.Context(t), "cc", "-O1", "-o", p.path, "-x", "c", "-", "-ldl")
	cc.Stdin = strings.NewReader(partnerSource)
	if log, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cc, err, log)
	}
	return p
}

// run returns the program's output. Meanwhile talk has the other end of its socket.
func (p partner) run(t *testing.T, input []byte, talk func(socket int) error, args ...any) []byte {
	t.Helper()
	fds := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)).in(t)
	ours, theirs := os.NewFile(uintptr(fds[0]), "ours"), os.NewFile(uintptr(fds[1]), "theirs")
	var output, log bytes.Buffer
	cmd := exec.CommandContext(testenv.Context(t), p.path)
	for _, arg := range args {
		cmd.Args = append(cmd.Args, fmt.Sprint(arg))
	}
	cmd.Env, cmd.ExtraFiles = append(os.Environ(), p.env...), []*os.File{theirs}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(input), &output, &log
	check(t, errors.Join(cmd.Start(), theirs.Close()))
	if err := errors.Join(talk(fds[0]), ours.Close(), cmd.Wait()); err != nil {
		t.Fatalf("partner %v: %v\n%s", args[0], err, &log)
	}
	return output.Bytes()
}

// bareStart returns how long a program takes from loading the driver to the end of its first kernel.
func (p partner) bareStart(t *testing.T) time.Duration {
	t.Helper()
	format, form := driver.FormatPTX, "ptx"
	if p.env != nil { // The stand-in runs no PTX.
		format, form = driver.FormatCUDA, "source"
	}
	src, _ := kernels.InFormat(format, kernels.Affine)
	return p.time(t, "start", form, string(src.Code))
}

// bareReport returns how long the real driver takes to tell of an illegal address.
func (p partner) bareReport(t *testing.T, how string) time.Duration {
	t.Helper()
	src, _ := kernels.InFormat(driver.FormatPTX, kernels.Affine)
	return p.time(t, "fault", how, string(src.Code))
}

func (p partner) time(t *testing.T, args ...any) time.Duration {
	t.Helper()
	output := p.run(t, nil, func(int) error { return nil }, args...)
	return time.Duration(must(strconv.Atoi(string(output))).in(t)) * time.Microsecond
}

func noise(seed byte, size int) []byte {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(p) // It cannot fail.
	return p
}

func wantBytes(t *testing.T, what string, got, want []byte) {
	t.Helper()
	if bytes.Equal(got, want) {
		return
	}
	if len(got) != len(want) {
		t.Fatalf("%s has %d bytes, want %d", what, len(got), len(want))
	}
	for i := range want {
		if got[i] != want[i] {
			t.Fatalf("byte %d of %s is %#02x, want %#02x", i, what, got[i], want[i])
		}
	}
}

func wantContent(t *testing.T, b core.Buffer, want []byte) {
	t.Helper()
	got := make([]byte, b.Size())
	check(t, b.Read(testenv.Context(t), 0, got))
	wantBytes(t, "the buffer on "+b.Device().ID(), got, want)
}

// The handles mean a range in the middle of an allocation.
const handleSize, handleOffset, handleLength = 4 << 20, 1<<20 + 4096, 2 << 20

func (p partner) importsFrom(t *testing.T, dev core.Device, how string) {
	ctx, want := testenv.Context(t), noise(1, handleSize)
	b := must(dev.Alloc(ctx, handleSize, core.AllocOptions{Export: core.OpaqueFD})).in(t)
	check(t, b.Write(ctx, 0, want))
	h := must(must(b.View(handleOffset, handleLength)).in(t).Export(core.ReadWrite)).in(t)
	defer h.File.Close()

	seen := p.run(t, nil, func(socket int) error {
		return unix.Sendmsg(socket, h.DeviceUUID[:], unix.UnixRights(int(h.File.Fd())), nil, 0)
	}, "import", how, h.AllocationSize, h.Offset, h.Size, h.Dedicated)
	wantBytes(t, "what the C program saw", seen, want[handleOffset:][:handleLength])
	for i := range handleLength {
		want[handleOffset+i]++
	}
	wantContent(t, b, want)
}

func receiveHandle(socket int) (h core.Handle, err error) {
	h = core.Handle{Kind: core.OpaqueFD, AllocationSize: handleSize, Offset: handleOffset, Size: handleLength, API: "cuda"}
	oob := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(socket, h.DeviceUUID[:], oob, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return h, err
	}
	messages, err := unix.ParseSocketControlMessage(oob[:n])
	if err != nil || len(messages) != 1 {
		return h, errors.Join(errors.New("no descriptor came"), err)
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err == nil {
		h.File = os.NewFile(uintptr(fds[0]), "the partner's memory")
	}
	return h, err
}

func (p partner) exportsTo(t *testing.T, dev core.Device) {
	ctx, original := testenv.Context(t), noise(2, handleSize)
	seen, reply := make([]byte, handleLength), noise(3, handleLength)
	var b core.Buffer
	final := p.run(t, original, func(socket int) error {
		h, err := receiveHandle(socket)
		if err != nil {
			return err
		}
		memory, err := dev.Import(ctx, h, core.ReadWrite)
		if err := errors.Join(err, h.File.Close()); err != nil {
			return err
		}
		if b, err = memory.Map(0, handleLength, core.ReadWrite); err != nil {
			return err
		}
		return errors.Join(b.Read(ctx, 0, seen), b.Write(ctx, 0, reply))
	}, "export", handleSize)

	wantBytes(t, "what we saw", seen, original[handleOffset:][:handleLength])
	wantBytes(t, "what the C program saw", final, bytes.Join([][]byte{original[:handleOffset], reply, original[handleOffset+handleLength:]}, nil))
	wantContent(t, b, reply) // The memory outlives its maker.
}

func exchangeHandles(t *testing.T, p partner, dev core.Device, imports ...string) {
	t.Helper()
	for _, how := range imports {
		t.Run("from "+backendOf(dev)+" as "+how, func(t *testing.T) { p.importsFrom(t, dev, how) })
	}
	t.Run("to "+backendOf(dev), func(t *testing.T) { p.exportsTo(t, dev) })
}

func TestHandlesCrossToPlainCOnTheStandIn(t *testing.T) {
	t.Parallel()
	env := standin.CUDA(t)
	rt := testenv.Open(t, core.Options{Plugins: map[string]core.Plugin{"cuda": built(t, "cuda", env...)}})
	exchangeHandles(t, buildPartner(t, env), testenv.Device(t, rt, "cuda"), "virtual", "external")
}

func TestGPUHandlesCrossToPlainC(t *testing.T) {
	rt := testenv.Open(t, core.Options{Plugins: gpuPlugins(t)})
	gpu, p := testenv.Device(t, rt, "cuda"), buildPartner(t, nil)
	exchangeHandles(t, p, gpu, "virtual")
	exchangeHandles(t, p, testenv.Device(t, rt, nvidia(t, rt)[1]), "external")
}
