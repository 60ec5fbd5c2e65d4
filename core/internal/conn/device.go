package conn

import (
	"errors"
	"fmt"
	"os"

	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/ring"
	"github.com/gpuhost/gpuhost/internal/shm"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/internal/wire/pb"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// Ref names an object that is to be made: its device's index, and the id that the host has chosen.
type Ref struct {
	Device uint32
	ID     wire.ID
}

// Devices lists the plugin's devices.
func (p *Process) Devices() ([]driver.DeviceInfo, error) {
	return ask(p, func(c *call) (infos []driver.DeviceInfo, err error) {
		reply, err := c.Describe(c, &pb.Empty{})
		if n := len(reply.GetDevices()); err == nil && (n == 0 || n > wire.MaxDevices) {
			return nil, c.reject(fmt.Errorf("it lists %d devices", n))
		}
		for _, d := range reply.GetDevices() {
			infos = append(infos, wire.InfoFromPB(d))
		}
		return infos, err
	})
}

// OpenDevice opens a device.
func (p *Process) OpenDevice(device uint32) (driver.Capabilities, error) {
	return ask(p, func(c *call) (driver.Capabilities, error) {
		reply, err := c.OpenDevice(c, &pb.DeviceRequest{Device: device})
		caps := wire.CapabilitiesFromPB(reply)
		if err := check.Capabilities(&caps); err != nil {
			return caps, c.reject(err)
		}
		return caps, err
	})
}

// FreeMemory returns the driver's figure for a device's free memory.
func (p *Process) FreeMemory(device uint32) (int64, error) {
	reply, err := ask(p, func(c *call) (*pb.Number, error) { return c.FreeMemory(c, &pb.DeviceRequest{Device: device}) })
	return int64(min(reply.GetValue(), check.MaxSize)), err
}

// OpenStream starts a stream whose last completed command is at a point. It returns
// the plugin's doorbell if the stream has a bell there. Of w it reads only the terms.
func (p *Process) OpenStream(at Ref, w *ring.Writer, ringFile, timeline *os.File, point uint64) (*ring.Doorbell, error) {
	return askWithFile(p, ringFile, func(c *call, ringTag uint64) (*ring.Doorbell, error) {
		req := &pb.StreamRequest{Id: uint64(at.ID), Device: at.Device, RingFd: ringTag, Point: point, DoorbellFd: c.expect()}
		var err error
		if req.TimelineFd, err = c.send(timeline); err != nil {
			return nil, err
		}
		if _, err := c.OpenStream(c, req); err != nil || !w.Terms().HasBell {
			return nil, err
		}
		doorbell, err := c.takeDoorbell(req.GetDoorbellFd())
		if err != nil {
			return nil, errors.Join(err, errorOf(c.Destroy(c, &pb.DestroyRequest{Id: req.GetId()})))
		}
		return doorbell, nil
	})
}

func (c *call) takeDoorbell(tag uint64) (*ring.Doorbell, error) {
	f, err := c.take(tag)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return ring.OpenDoorbell(f)
}

func (at Ref) open(tag uint64) *pb.OpenRequest {
	return &pb.OpenRequest{Id: uint64(at.ID), Device: at.Device, ObjectFd: tag}
}

// WatchTimeline lets a device's streams wait for a timeline, which its plugin can only read.
// The id is that of its stream if that is on the same device, or 0.
func (p *Process) WatchTimeline(at Ref, timeline *os.File, stream wire.ID) error {
	readOnly, err := shm.ReopenReadOnly(timeline)
	if err != nil {
		return err
	}
	defer readOnly.Close()
	return errorOf(askWithFile(p, readOnly, func(c *call, tag uint64) (*pb.Empty, error) {
		req := at.open(tag)
		req.Stream = uint64(stream)
		return c.WatchTimeline(c, req)
	}))
}

// NewSemaphore returns the descriptor of a new timeline semaphore.
func (p *Process) NewSemaphore(device uint32) (*os.File, error) {
	return ask(p, func(c *call) (*os.File, error) {
		tag := c.expect()
		if _, err := c.NewSemaphore(c, Ref{Device: device}.open(tag)); err != nil {
			return nil, err
		}
		return c.take(tag)
	})
}

// ImportSemaphore opens such a descriptor on a device.
func (p *Process) ImportSemaphore(at Ref, f *os.File) error {
	return errorOf(askWithFile(p, f, func(c *call, tag uint64) (*pb.Empty, error) { return c.ImportSemaphore(c, at.open(tag)) }))
}

// Destroy closes an object whose work has stopped. Even an error consumes the id.
func (p *Process) Destroy(id wire.ID) error {
	return p.call(func(c *call) error { return errorOf(c.Destroy(c, &pb.DestroyRequest{Id: uint64(id)})) })
}

// Shutdown waits for the calls in progress, and has the plugin close all that it holds.
// One that is compiling is killed instead.
func (p *Process) Shutdown() error {
	p.endCompiles()
	p.calls.Lock()
	defer p.calls.Unlock()
	return p.callLocked(func(c *call) error { return errorOf(c.Shutdown(c, &pb.Empty{})) })
}
