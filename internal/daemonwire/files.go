package daemonwire

import (
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/rights"
)

// maxRights is how many descriptors one sendmsg can carry.
const maxRights = 253

// Send writes a frame, with descriptors on its first bytes. The files stay the
// caller's, who keeps them open meanwhile.
func Send(c *net.UnixConn, frame []byte, files []*os.File) error {
	defer runtime.KeepAlive(files)
	for batch := range slices.Chunk(files, maxRights) {
		fds := make([]int, len(batch))
		for i, f := range batch {
			fds[i] = int(f.Fd())
		}
		if _, _, err := c.WriteMsgUnix(frame[:1], unix.UnixRights(fds...), nil); err != nil {
			return err
		}
		frame = frame[1:]
	}
	_, err := c.Write(frame)
	return err
}

// Receive reads a reply and gives the caller its descriptors. A refusal comes
// back as an [*Error].
func Receive(c *net.UnixConn) (Reply, []*os.File, error) {
	r := &fileReader{c: c, control: make([]byte, unix.CmsgSpace(4*maxRights))}
	var reply Reply
	body, err := ReadFrame(r)
	if err == nil {
		err = Decode(body, &reply)
	}
	if err == nil && reply.Error != nil {
		err = reply.Error
	}
	if err != nil {
		return Reply{}, nil, errors.Join(err, CloseFiles(r.files))
	}
	return reply, r.files, nil
}

// CloseFiles closes every file.
func CloseFiles(files []*os.File) (err error) {
	for _, f := range files {
		err = errors.Join(err, f.Close())
	}
	return err
}

// fileReader reads a socket and keeps the descriptors that arrive.
type fileReader struct {
	c       *net.UnixConn
	control []byte
	files   []*os.File
}

func (r *fileReader) Read(p []byte) (int, error) {
	n, controlSize, flags, _, err := r.c.ReadMsgUnix(p, r.control) // Package net sets close-on-exec.
	if errors.Is(err, io.EOF) {
		return 0, io.EOF
	}
	if err != nil {
		return 0, err
	}
	r.files = append(r.files, rights.Files(r.control[:controlSize], "memory of a set")...)
	if flags&unix.MSG_CTRUNC != 0 {
		return 0, Errorf(core.ErrOutOfFDs, "this process has no room for the set's descriptors")
	}
	return n, nil
}
