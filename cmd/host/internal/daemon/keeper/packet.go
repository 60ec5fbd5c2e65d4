package keeper

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/internal/rights"
)

// Network is the kind of socket at which "gpuhost keep" listens.
const Network = "unixpacket"

// The verbs of "gpuhost keep". A packet is a verb, a space and an argument, and
// docs/restarts.md says what each means.
const (
	verbHeld    = "held"
	verbReady   = "ready"
	verbStore   = "store"
	verbRemove  = "remove"
	verbClear   = "clear"
	verbOK      = "ok"
	verbFull    = "full"
	verbRefused = "refused"
)

const (
	protocolVersion = "1"
	maxPacket       = 1024
)

type packet struct {
	verb, argument string
	file           *os.File // the receiver's; nil if none came, or if there was no room for it
}

func receive(c *net.UnixConn) (p packet, err error) {
	text, control := make([]byte, maxPacket), make([]byte, unix.CmsgSpace(4))
	n, controlSize, _, _, err := c.ReadMsgUnix(text, control) // Package net sets close-on-exec.
	if err != nil {
		return p, err
	}
	p.verb, p.argument, _ = strings.Cut(string(text[:n]), " ")
	for _, file := range rights.Files(control[:controlSize], p.argument) {
		p.discard()
		p.file = file
	}
	if n == 0 {
		p.discard()
		return packet{}, io.EOF
	}
	return p, nil
}

func (p packet) discard() {
	if p.file != nil {
		_ = p.file.Close()
	}
}

// checkUser accepts a peer that runs as this process's user, and not even root besides.
func checkUser(c *net.UnixConn) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	var peer *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := cmp.Or(controlErr, err); err != nil {
		return err
	}
	if int(peer.Uid) != os.Geteuid() {
		return fmt.Errorf("a daemon and its keeper must be one user, not %d and %d", peer.Uid, os.Geteuid())
	}
	return nil
}
