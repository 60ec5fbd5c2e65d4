package sdk

import (
	"errors"

	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/shm"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// ProbeHostPages is for a device that is being opened, whose driver says that it
// takes host pages. Some take only anonymous memory, and the host's are memfds.
// If the device refuses one as [driver.ErrUnsupported], caps loses its
// HostAlignment and gains a fallback. A lack of memory shows nothing, and changes nothing.
func ProbeHostPages(device driver.Registrar, caps *driver.Capabilities) error {
	if caps.HostAlignment == 0 {
		return nil
	}
	size := check.RoundUp(caps.HostAlignment, shm.PageSize)
	f, err := shm.New("gpuhost-probe", size)
	if err != nil {
		return err
	}
	defer f.Close()
	pages, err := shm.Map(f, 0, size, shm.MapOptions{Alignment: size})
	if err != nil {
		return err
	}
	m, err := device.Register(pages, driver.ImportOptions{})
	switch {
	case err == nil:
		return errors.Join(m.Free(), shm.Unmap(pages))
	case errors.Is(err, driver.ErrUnsupported):
		caps.HostAlignment = 0
		caps.Fallbacks = append(caps.Fallbacks, driver.Fallback{Lost: "host pages", Instead: "copies through mapped memory", Reason: err.Error()})
	case !errors.Is(err, driver.ErrOutOfMemory):
		return errors.Join(err, shm.Unmap(pages))
	}
	return shm.Unmap(pages)
}
