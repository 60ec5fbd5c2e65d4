package integration

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/internal/fdchan"
	"github.com/gpuhost/gpuhost/internal/ring"
	"github.com/gpuhost/gpuhost/internal/shm"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/internal/wire/pb"
	"github.com/gpuhost/gpuhost/plugins/cpu"
	"github.com/gpuhost/gpuhost/sdk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

const (
	lastWords  = "libimaginary.so: the licence has expired"
	floodLines = 20_000
)

// startBadly takes a misdeed, and does that in place of a plugin's start or before it.
func startBadly(args []string) error {
	switch args[0] {
	case "crash":
		return errors.New(lastWords)
	case "panic":
		panic(lastWords)
	case "chatter":
		fmt.Printf("Driver 1.0\n%s\nno line feed", strings.Repeat("x", 1<<20))
	case "flood":
		for i := range floodLines {
			fmt.Fprintf(os.Stderr, "flood \x1b[2J%d\n", i)
		}
	case "version":
		handshake := wire.Handshake
		handshake.ProtocolVersion++
		plugin.Serve(&plugin.ServeConfig{HandshakeConfig: handshake, Plugins: wire.Plugins(&rogue{}), GRPCServer: plugin.DefaultGRPCServer})
	case "older": // Like the plugins of the first release, it can only listen.
		plugin.Serve(&plugin.ServeConfig{HandshakeConfig: wire.Handshake, Plugins: wire.Plugins(&rogue{}), GRPCServer: plugin.DefaultGRPCServer})
		return nil
	case "link":
		link := filepath.Join(os.Getenv(plugin.EnvUnixSocketDir), "plugin")
		if err := os.Symlink(args[1], link); err != nil {
			return err
		}
		return startBadly([]string{"socket", link})
	case "socket":
		fmt.Printf("%d|%d|unix|%s|grpc|\n", plugin.CoreProtocolVersion, wire.Version, args[1])
		return awaitHostsEnd()
	case "silence":
		return awaitHostsEnd()
	case "late": // It starts to serve once its host has died.
		if err := errors.Join(os.WriteFile(args[1], nil, 0o600), awaitHostsEnd()); err != nil {
			return err
		}
	}
	sdk.Serve(cpu.New())
	return nil
}

func awaitHostsEnd() error {
	for {
		if _, err := unix.Poll([]unix.PollFd{{Fd: wire.ChannelFD, Events: unix.POLLRDHUP}}, -1); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// rogue speaks the protocol without the SDK, which would not let it misbehave.
// Its misdeed comes with Alloc or with a stream's commands.
type rogue struct {
	pb.UnimplementedPluginServer
	misdeed string
	channel *fdchan.Conn
	files   fdchan.Mailbox
}

func serveRogue(args []string) (err error) {
	r := &rogue{misdeed: args[0]}
	if r.channel, err = fdchan.Open(os.NewFile(wire.ChannelFD, "fd channel")); err != nil {
		return err
	}
	go plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: wire.Handshake, Plugins: wire.Plugins(r), GRPCServer: plugin.DefaultGRPCServer, Logger: hclog.NewNullLogger(),
	})
	for err == nil {
		var m fdchan.Message
		if m, err = r.channel.Receive(); err == nil {
			r.files.Expect(m.Tag)
			err = r.files.Put(m)
		}
	}
	return err
}

func (*rogue) Ping(context.Context, *pb.Empty) (*pb.Empty, error)     { return &pb.Empty{}, nil }
func (*rogue) Shutdown(context.Context, *pb.Empty) (*pb.Empty, error) { return &pb.Empty{}, nil }

func (*rogue) Destroy(context.Context, *pb.DestroyRequest) (*pb.Empty, error) {
	return &pb.Empty{}, nil
}

func (*rogue) Import(context.Context, *pb.ImportRequest) (*pb.MemoryReply, error) {
	return &pb.MemoryReply{}, nil
}

func (r *rogue) Describe(context.Context, *pb.Empty) (*pb.DescribeReply, error) {
	devices := make([]*pb.DeviceInfo, 1)
	if r.misdeed == "many devices" {
		devices = make([]*pb.DeviceInfo, wire.MaxDevices+1)
	}
	return &pb.DescribeReply{Devices: devices}, nil
}

func (r *rogue) OpenDevice(context.Context, *pb.DeviceRequest) (*pb.Capabilities, error) {
	caps := driver.Capabilities{Granularity: shm.PageSize, HostAlignment: shm.PageSize, MappedExports: []driver.HandleKind{driver.HostPages}}
	if r.misdeed == "bad alignment" {
		caps.BindAlignment = 24
	}
	return wire.CapabilitiesToPB(caps), nil
}

func (r *rogue) Alloc(_ context.Context, req *pb.AllocRequest) (*pb.MemoryReply, error) {
	size, tag := req.GetSize(), req.GetReplyFd()
	f, err := r.memory(size)
	if err != nil {
		return nil, err
	}
	h := &pb.Handle{Kind: string(driver.HostPages), AllocationSize: size, Size: size, Mappable: true}
	send := []fdchan.Message{{Kind: fdchan.KindFile, Tag: tag, File: f}}
	switch r.misdeed {
	case "no fd":
		send = nil
	case "unasked fd":
		send[0].Tag += 1000
	case "fd with a wake":
		send[0].Kind = fdchan.KindWake
	case "unknown message":
		send[0].Kind = 99
	case "fd flood":
		for range 100 {
			send = append(send, send[0])
		}
	case "range outside":
		h.Offset = size
	case "oversized reply":
		h.Api = strings.Repeat("x", 2*wire.MaxMessage)
	}
	for _, m := range send {
		err = errors.Join(err, r.channel.Send(m))
	}
	if len(send) > 1 {
		select {} // A reply could overtake the descriptors.
	}
	return &pb.MemoryReply{Handle: h}, err
}

func (r *rogue) memory(size int64) (*os.File, error) {
	switch r.misdeed {
	case "short fd":
		return shm.New("rogue", size/2)
	case "pipe":
		f, _, err := os.Pipe()
		return f, err
	case "shrinkable fd":
		fd, err := unix.MemfdCreate("rogue", 0)
		if err != nil {
			return nil, err
		}
		return os.NewFile(uintptr(fd), "rogue"), unix.Ftruncate(fd, size)
	}
	return shm.New("rogue", size)
}

// rogueStream runs no command, but says that it has.
type rogueStream struct {
	*rogue
	id                     uint64
	ringFile, timelineFile *os.File
	commands               *ring.Reader
	timeline               *ring.Timeline
}

func (r *rogue) OpenStream(ctx context.Context, req *pb.StreamRequest) (_ *pb.Empty, err error) {
	s := &rogueStream{rogue: r, id: req.GetId()}
	if s.ringFile, err = r.files.Take(ctx, req.GetRingFd()); err != nil {
		return nil, err
	}
	if s.timelineFile, err = r.files.Take(ctx, req.GetTimelineFd()); err != nil {
		return nil, err
	}
	if s.commands, err = ring.NewReader(s.ringFile); err != nil {
		return nil, err
	}
	if s.timeline, err = ring.OpenTimeline(s.timelineFile, false); err != nil {
		return nil, err
	}
	go func() {
		if err := s.run(); err != nil {
			panic(err)
		}
	}()
	return &pb.Empty{}, nil
}

// Where the protocol puts the words that package ring keeps to itself.
const (
	ringTailOffset         = 256
	timelineFailureOffset  = 8
	timelineTextSizeOffset = 256
)

// run completes the first command, and misbehaves on the second.
func (s *rogueStream) run() error {
	if err := s.awaitCommand(); err != nil {
		return err
	}
	s.timeline.Completed.Store(1)
	if err := errors.Join(s.wake(), s.awaitCommand()); err != nil {
		return err
	}
	var err error
	switch s.misdeed {
	case "counter ahead":
		s.timeline.Completed.Store(1 << 60)
	case "counter backward":
		s.timeline.Completed.Store(0)
	case "tail ahead":
		_, err = s.ringFile.WriteAt(binary.LittleEndian.AppendUint64(nil, 1<<60), ringTailOffset)
	case "shrunk ring":
		s.timeline.Fail(wire.CodeOther, fmt.Sprint("ring: ", errors.Unwrap(s.ringFile.Truncate(0)), ", timeline: ", errors.Unwrap(s.timelineFile.Truncate(0))))
	case "garbage failure":
		s.timeline.Fail(wire.CodeOK, "gar\x1b\xffbage")
		if _, err = s.timelineFile.WriteAt([]byte{0xFF, 0xFF, 0xFF, 0xFF}, timelineTextSizeOffset); err == nil {
			_, err = s.timelineFile.WriteAt([]byte{0xFF, 0xFF}, timelineFailureOffset)
		}
	}
	return errors.Join(err, s.wake())
}

func (s *rogueStream) awaitCommand() error {
	for !s.commands.Ready() {
		s.commands.Sleep(time.Second, s.commands.Ready)
	}
	_, err := s.commands.Read(make([]byte, wire.MaxCommand))
	return err
}

func (s *rogueStream) wake() error {
	return s.channel.Send(fdchan.Message{Kind: fdchan.KindWake, Tag: s.id})
}
