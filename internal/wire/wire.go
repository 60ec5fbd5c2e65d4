// Package wire is what the host and a plugin agree on: the handshake, object
// ids, error codes, the encoding of commands and the conversions to protobuf.
package wire

import (
	"context"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"github.com/gpuhost/gpuhost/internal/wire/pb"
)

const (
	// Version is the protocol's major version. Additions do not change it.
	Version = 1
	// ChannelFD is where a plugin finds its end of the fd channel.
	ChannelFD = 3
	// ControlFD is where it finds a connected socket for gRPC, if ControlEnv is set.
	ControlFD = 4
	// ControlEnv holds the host's Version in a plugin that has no folder to listen in.
	ControlEnv = "GPUHOST_PLUGIN_CONTROL"
	// MaxMessage limits a gRPC message in either direction.
	MaxMessage = 1 << 20
	// MaxBlob limits a kernel's code or image, and a sequence's commands.
	MaxBlob = 256 << 20
	// MaxDevices limits the devices of one backend.
	MaxDevices = 256
	// PluginName is the one entry of go-plugin's plugin set.
	PluginName = "backend"
	// DebugEnv is set in a plugin that must wait for a debugger.
	DebugEnv = "GPUHOST_PLUGIN_WAIT_FOR_DEBUGGER"
	// PollEnv is set in a plugin that should poll its streams and not sleep.
	PollEnv = "GPUHOST_PLUGIN_POLL"
	// LogEnv names the least level that a plugin should log.
	LogEnv = "GPUHOST_PLUGIN_LOG"
)

// Handshake is go-plugin's check that both sides mean the same protocol.
var Handshake = plugin.HandshakeConfig{
	ProtocolVersion:  Version,
	MagicCookieKey:   "GPUHOST_PLUGIN",
	MagicCookieValue: "backend",
}

// Plugins returns the plugin set of a server, or of a client if it is nil.
func Plugins(server pb.PluginServer) plugin.PluginSet {
	return plugin.PluginSet{PluginName: &grpcPlugin{server: server}}
}

type grpcPlugin struct {
	plugin.NetRPCUnsupportedPlugin
	server pb.PluginServer
}

func (p *grpcPlugin) GRPCServer(_ *plugin.GRPCBroker, s *grpc.Server) error {
	pb.RegisterPluginServer(s, p.server)
	return nil
}

func (*grpcPlugin) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, c *grpc.ClientConn) (any, error) {
	return pb.NewPluginClient(c), nil
}

// ID names an object in a plugin: a slot in the low 32 bits and the slot's
// generation, from 1, in the high ones. It is the same in every restart.
type ID uint64

// MaxObjects limits the slots of one backend.
const MaxObjects = 1 << 20

// Slot returns the id's place in a table.
func (id ID) Slot() uint32 { return uint32(id) }

// IDs hands out ids. It is not safe for concurrent use.
type IDs struct {
	next uint32
	free []ID
}

// New returns an unused id, or false if all slots are taken.
func (t *IDs) New() (ID, bool) {
	if n := len(t.free); n > 0 {
		id := t.free[n-1]
		t.free = t.free[:n-1]
		return id, true
	}
	if t.next == MaxObjects {
		return 0, false
	}
	t.next++
	return 1<<32 | ID(t.next-1), true
}

// Free lets a later generation have the id's slot.
func (t *IDs) Free(id ID) {
	if next := id + 1<<32; next > id {
		t.free = append(t.free, next)
	}
}
