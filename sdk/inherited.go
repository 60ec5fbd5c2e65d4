package sdk

import (
	"fmt"
	"net"
	"os"
	"strconv"

	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/internal/wire/pb"
)

// serveInherited serves a host that has no folder for a socket, and has passed
// a connected one. It returns only an error.
func (s *service) serveInherited(hostVersion string) error {
	if hostVersion != strconv.Itoa(wire.Version) {
		return fmt.Errorf("the host speaks version %s of the protocol, and this plugin %d", hostVersion, wire.Version)
	}
	f := os.NewFile(wire.ControlFD, "control socket")
	conn, err := net.FileConn(f)
	_ = f.Close() // The connection has a descriptor of its own.
	if err != nil {
		return err
	}
	only := make(listener, 1)
	only <- conn
	server := s.newServer(nil)
	pb.RegisterPluginServer(server, s)
	return server.Serve(only)
}

// listener accepts the connections that it holds, and then waits for ever.
type listener chan net.Conn

func (l listener) Accept() (net.Conn, error) { return <-l, nil }
func (listener) Close() error                { return nil }
func (listener) Addr() net.Addr              { return &net.UnixAddr{Net: "unix"} }
