package cudalike

import (
	_ "embed"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

//go:embed fft.cu
var fftSource []byte

const (
	helperThreads = 256
	helperBlocks  = 1 << 14
)

// fftHelpers is the kernels of fft.cu for one type of number. They are compiled when a plan first needs them.
type fftHelpers struct {
	module       *module
	move, mirror *kernel
}

func (d *device) compilesC() bool {
	return d.dialect.hasModules() &&
		(slices.Contains(d.dialect.Formats, driver.FormatCUDA) || slices.Contains(d.dialect.Formats, driver.FormatHIP))
}

func (d *device) fftHelpersLocked(number string) (*fftHelpers, error) {
	set := &d.operations
	if h := set.helpers[number]; h != nil {
		return h, nil
	}
	image, err := d.CompileModule(driver.ModuleSource{Code: fftSource, Filename: "fft.cu", Defines: map[string]string{"NUMBER": number}})
	if err != nil {
		return nil, fmt.Errorf("compiling the transform's own kernels: %w", err)
	}
	h := &fftHelpers{}
	if h.module, err = d.loadImage(image.Code); err != nil {
		return nil, err
	}
	h.move, err = h.module.newKernel(driver.KernelRequest{Entry: "gpuhost_move"})
	if err == nil {
		h.mirror, err = h.module.newKernel(driver.KernelRequest{Entry: "gpuhost_mirror"})
	}
	if err != nil {
		return nil, errors.Join(err, h.module.Close())
	}
	set.helpers[number] = h
	return h, nil
}

// helperLaunch is the parameters of one launch at a time. It lives on the heap.
type helperLaunch struct {
	frame
	values   [6]uint64
	pointers [6]uintptr
}

// start launches a kernel over some items. Each of its parameters has 64 bits.
func (l *helperLaunch) start(k *kernel, stream uintptr, items int64, values ...uint64) error {
	defer runtime.KeepAlive(l)
	for i := range copy(l.values[:], values) {
		l.pointers[i] = word(&l.values[i])
	}
	blocks := uintptr(min((items-1)/helperThreads+1, helperBlocks))
	return l.call(&k.module.device.api.Launch, k.function, blocks, 1, 1, helperThreads, 1, 1, 0, stream, word(&l.pointers), 0)
}

// numbers is where some numbers are, step numbers apart.
type numbers struct {
	address uintptr
	step    int64
}

func (t *transform) move(stream uintptr, dst, src numbers, count int64, factor float64) error {
	return t.start(t.helpers.move, stream, count,
		uint64(dst.address), uint64(dst.step), uint64(src.address), uint64(src.step), uint64(count), math.Float64bits(factor))
}

// mirror makes a column of a spectrum Hermitian over the axes before the last, of which there are at most two.
func (t *transform) mirror(stream, spectrum uintptr, column int64, axes []int64) error {
	n := [2]int64{1, 1}
	copy(n[:], axes)
	return t.start(t.helpers.mirror, stream, t.rows,
		uint64(spectrum)+uint64(2*column*t.numberSize), uint64(2*t.width), uint64(t.rows), uint64(n[0]), uint64(n[1]))
}
