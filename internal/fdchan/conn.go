// Package fdchan is the SEQPACKET socket between the host and a plugin. It
// carries descriptors, each tagged with its request, and the plugin's two
// notices. Its end of file tells either side that the other is gone.
package fdchan

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/internal/rights"
	"github.com/gpuhost/gpuhost/internal/shm"
	"github.com/gpuhost/gpuhost/internal/wire"
)

// Kind says what a message is.
type Kind uint64

// The kinds of message.
const (
	// KindFile carries one descriptor; Tag names its request.
	KindFile Kind = iota + 1
	// KindWake says that the timeline of stream Tag has moved.
	KindWake
	// KindFatal says that the plugin's driver is lost; Text says why.
	KindFatal
)

// A message is its kind and its tag, as little-endian u64, and then its text.
const (
	headerSize = 16
	maxText    = 4096
)

// ErrMalformed means that the peer broke the protocol.
var ErrMalformed = errors.New("malformed message on the fd channel")

// Message is one packet.
type Message struct {
	Kind Kind
	Tag  uint64
	Text string
	// File belongs to the receiver. In a received KindFile message it is nil if
	// this process had no descriptor free.
	File *os.File
}

// Conn is one end of the channel. Any goroutine may send; one receives.
type Conn struct {
	c        *net.UnixConn
	buf, oob []byte
}

// Pair returns the host's end, and the plugin's as a file to inherit.
func Pair() (*Conn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, wire.Classify(os.NewSyscallError("socketpair", err))
	}
	theirs := os.NewFile(uintptr(fds[1]), "fd channel")
	c, err := Open(os.NewFile(uintptr(fds[0]), "fd channel"))
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return c, theirs, nil
}

// Open makes a Conn of a socket, which it consumes.
func Open(f *os.File) (*Conn, error) {
	defer f.Close()
	c, err := net.FileConn(f)
	if err != nil {
		return nil, wire.Classify(err)
	}
	uc, ok := c.(*net.UnixConn)
	if !ok {
		return nil, errors.Join(errors.New("the fd channel is not a Unix socket"), c.Close())
	}
	// There is room for a second descriptor, to tell "too many" from "none free".
	return &Conn{c: uc, buf: make([]byte, headerSize+maxText), oob: make([]byte, unix.CmsgSpace(2*4))}, nil
}

// Close closes this end and interrupts Send and Receive.
func (c *Conn) Close() error { return c.c.Close() }

// Send sends a message. m.File stays the caller's.
func (c *Conn) Send(m Message) error {
	b := binary.LittleEndian.AppendUint64(make([]byte, 0, headerSize), uint64(m.Kind))
	b = binary.LittleEndian.AppendUint64(b, m.Tag)
	b = append(b, m.Text[:min(len(m.Text), maxText)]...)
	if m.File == nil {
		_, err := c.c.Write(b)
		return err
	}
	return shm.Control(m.File, "sending a descriptor", func(fd int) error {
		_, _, err := c.c.WriteMsgUnix(b, unix.UnixRights(fd), nil)
		return err
	})
}

// Receive returns the next message, or io.EOF. It closes whatever descriptors
// come with a message that it rejects.
func (c *Conn) Receive() (Message, error) {
	n, oobn, flags, _, err := c.c.ReadMsgUnix(c.buf, c.oob) // Package net sets close-on-exec.
	if err != nil && !errors.Is(err, io.EOF) {
		return Message{}, err
	}
	files := rights.Files(c.oob[:oobn], "received descriptor")
	if n == 0 && len(files) == 0 {
		return Message{}, io.EOF
	}
	m, err := parse(c.buf[:n], len(files), flags)
	if err != nil {
		for _, f := range files {
			_ = f.Close()
		}
		return Message{}, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	if len(files) == 1 {
		m.File = files[0]
	}
	return m, nil
}

func parse(b []byte, files, flags int) (Message, error) {
	if len(b) < headerSize || flags&unix.MSG_TRUNC != 0 {
		return Message{}, errors.New("it is too short or too long")
	}
	m := Message{
		Kind: Kind(binary.LittleEndian.Uint64(b)),
		Tag:  binary.LittleEndian.Uint64(b[8:]),
		Text: wire.CleanText(string(b[headerSize:])),
	}
	if flags&unix.MSG_CTRUNC != 0 {
		files++ // At least one was dropped.
	}
	want := 0
	switch m.Kind {
	case KindFile:
		want = 1
	case KindWake, KindFatal:
	default:
		return Message{}, fmt.Errorf("unknown kind %d", m.Kind)
	}
	if files != want {
		return Message{}, fmt.Errorf("kind %d came with %d descriptors", m.Kind, files)
	}
	return m, nil
}
