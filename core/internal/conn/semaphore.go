package conn

import (
	"os"

	"github.com/gpuhost/gpuhost/internal/wire/pb"
)

// OpenSemaphore lets a device's streams wait for and signal a semaphore that other programs share.
// timeline is the driver's, or nil. A mirror serves no stream, and keeps the two equal.
func (p *Process) OpenSemaphore(at Ref, page, timeline *os.File, mirror bool) error {
	return errorOf(askWithFile(p, page, func(c *call, tag uint64) (_ *pb.Empty, err error) {
		req := &pb.SemaphoreRequest{Id: uint64(at.ID), Device: at.Device, PageFd: tag, Mirror: mirror}
		if timeline != nil {
			if req.TimelineFd, err = c.send(timeline); err != nil {
				return nil, err
			}
		}
		return c.OpenSemaphore(c, req)
	}))
}
