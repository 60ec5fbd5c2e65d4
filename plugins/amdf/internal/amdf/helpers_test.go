package amdf

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

var page = int64(os.Getpagesize())

// useStandIn makes this process's next backend load the stand-in.
func useStandIn(t *testing.T) *standin.AMDFControl {
	env, control := standin.ControlledAMDF(t)
	testenv.Setenv(t, env)
	return control
}

// rig drives the backend in this process. After the first error its methods do
// nothing, and close releases what was made until then, newest first.
type rig struct {
	err      error
	closers  []func() error
	infos    []driver.DeviceInfo
	gpu, npu driver.Device
}

func newRig() *rig {
	r, b := new(rig), New()
	r.closers = append(r.closers, b.(io.Closer).Close)
	r.infos, r.err = b.Devices()
	for i, d := range []*driver.Device{&r.gpu, &r.npu} {
		if r.err == nil {
			if *d, r.err = b.Open(i); r.err == nil {
				r.closers = append(r.closers, (*d).Close)
			}
		}
	}
	return r
}

// openRig is for tests in which nothing may fail or stay open.
func openRig(t *testing.T) (*rig, *standin.AMDFControl) {
	control := useStandIn(t)
	r := newRig()
	t.Cleanup(func() {
		if err := r.close(); err != nil || control.Open.Load() != 0 {
			t.Errorf("the run ended with error %v and %d objects open", err, control.Open.Load())
		}
	})
	r.check(t)
	return r, control
}

func (r *rig) check(t *testing.T) {
	t.Helper()
	if r.err != nil {
		t.Fatal(r.err)
	}
}

func (r *rig) close() error {
	for _, release := range slices.Backward(r.closers) {
		r.err = errors.Join(r.err, release())
	}
	return r.err
}

func (r *rig) do(step func() error) {
	if r.err == nil {
		r.err = step()
	}
}

func (r *rig) keep(step func() (driver.Memory, error)) (m driver.Memory) {
	r.do(func() (err error) {
		if m, err = step(); err == nil {
			r.closers = append(r.closers, m.Free)
		}
		return err
	})
	return m
}

func (r *rig) alloc(d driver.Device, req driver.AllocRequest) driver.Memory {
	return r.keep(func() (driver.Memory, error) { return d.Alloc(req) })
}

func (r *rig) export(m driver.Memory) (h driver.Handle) {
	r.do(func() (err error) {
		if h, err = m.(driver.Exporter).Export(); err == nil {
			r.closers = append(r.closers, h.File.Close)
		}
		return err
	})
	return h
}

func (r *rig) alias(h driver.Handle, opts driver.ImportOptions) driver.Memory {
	return r.keep(func() (driver.Memory, error) { return r.npu.(driver.Importer).Import(h, opts) })
}

func (r *rig) onQueue(d driver.Device, command func(driver.Queue) error) {
	r.do(func() error {
		q, err := d.NewQueue()
		if err != nil {
			return err
		}
		return errors.Join(command(q), q.Close())
	})
}

func (r *rig) fill(d driver.Device, dst driver.Range, value byte) {
	r.onQueue(d, func(q driver.Queue) error { return q.Fill(dst, value) })
}

func (r *rig) copy(d driver.Device, dst, src driver.Range) {
	r.onQueue(d, func(q driver.Queue) error { return q.Copy(dst, src) })
}

// contents reads through the descriptor, so it sees what a device would.
func (r *rig) contents(h driver.Handle, offset, size int64) []byte {
	p := make([]byte, size)
	r.do(func() error {
		_, err := h.File.ReadAt(p, h.Offset+offset)
		return err
	})
	return p
}

func part(m driver.Memory, offset, size int64) driver.Range {
	return driver.Range{Memory: m, Offset: offset, Size: size}
}

func exportable(size int64) driver.AllocRequest {
	return driver.AllocRequest{Size: size, Kind: driver.MappedMemory, Export: driver.DMABuf}
}

func wantError(t *testing.T, err, class error, texts ...string) {
	t.Helper()
	if !errors.Is(err, class) {
		t.Fatalf("got error %v, want %v", err, class)
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("error %q lacks %q", err, text)
		}
	}
}
