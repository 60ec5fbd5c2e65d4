// Package rights takes over the descriptors that arrive on a Unix socket.
package rights

import (
	"os"

	"golang.org/x/sys/unix"
)

// Files returns the descriptors in the control messages that a read has given,
// in their order and all under one name. The caller closes them.
func Files(control []byte, name string) (files []*os.File) {
	messages, _ := unix.ParseSocketControlMessage(control) // The kernel wrote these.
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i]) // A message of another kind has none.
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), name))
		}
	}
	return files
}
