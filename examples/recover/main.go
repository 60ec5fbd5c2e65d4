// Command recover loads data onto a device, crashes the driver with a bad
// pointer, and carries on with the same data and the same kernels.
//
//	recover               on the processor
//	recover -device cuda  on an NVIDIA GPU
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/kernels"
)

const words = 16 << 20

func main() {
	id := flag.String("device", "cpu", "crash the plugin of the device `ID`: cpu, cuda or hip")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(context.Background(), *id); err != nil {
		fmt.Fprintln(os.Stderr, "recover:", err)
		os.Exit(1)
	}
}

// show is what is made once, before the crash.
type show struct {
	rt          *core.Runtime
	dev         core.Device
	wild, scale *core.Kernel
	input, out  core.Buffer
	data        []byte
	crashed     time.Time // when the wild kernel was launched
}

func run(ctx context.Context, id string) (err error) {
	s := &show{data: bytes.Repeat([]byte("gpuhost!"), words/2)}
	if s.rt, err = core.Open(ctx, core.Options{}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.rt.Close()) }()
	if s.dev, err = s.rt.Device(ctx, id); err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{s.load, s.crash, s.lookAtOutput, s.carryOn} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *show) load(ctx context.Context) (err error) {
	if s.wild, err = kernels.Load(ctx, s.dev, kernels.Wild); err != nil {
		return err
	}
	if s.scale, err = kernels.Load(ctx, s.dev, kernels.AXPB); err != nil {
		return err
	}
	if s.input, err = s.dev.Alloc(ctx, 4*words, core.AllocOptions{}); err != nil {
		return err
	}
	if s.out, err = s.dev.Alloc(ctx, 4*words, core.AllocOptions{}); err != nil {
		return err
	}
	fmt.Printf("1. Loading %d MiB onto %s (%s), whose plugin is process %d.\n",
		len(s.data)>>20, s.dev.ID(), s.dev.Info().Name, s.dev.Status().PID)
	return s.input.Write(ctx, 0, s.data)
}

// launch runs one kernel on a new stream, as a stream that has failed stays failed.
func (s *show) launch(ctx context.Context, k *core.Kernel, grid core.Grid, args ...core.Arg) error {
	stream, err := s.dev.NewStream(ctx, core.StreamOptions{})
	if err != nil {
		return err
	}
	if err = stream.Launch(ctx, k, grid, args...); err == nil {
		err = stream.Sync(ctx)
	}
	return errors.Join(err, stream.Close())
}

func (s *show) crash(ctx context.Context) error {
	fmt.Printf("2. Launching a kernel that writes to address %#x.\n", kernels.BadAddress)
	s.crashed = time.Now()
	return expect(s.launch(ctx, s.wild, kernels.Single(), core.Out(s.out), core.Uint64(kernels.BadAddress)), core.ErrDeviceLost, 2)
}

func (s *show) lookAtOutput(ctx context.Context) error {
	fmt.Println("3. Reading what that kernel was to write.")
	return expect(s.out.Read(ctx, 0, make([]byte, 4)), core.ErrTainted, 1)
}

// expect prints the first lines of an error that is of a class.
func expect(err, class error, lines int) error {
	if !errors.Is(err, class) {
		return errors.Join(fmt.Errorf("the error %q did not come", class.Error()), err)
	}
	all := strings.Split(err.Error(), "\n")
	fmt.Printf("   error: %s\n", strings.Join(all[:min(lines, len(all))], "\n   "))
	return nil
}

func (s *show) carryOn(ctx context.Context) error {
	fmt.Println("4. Doubling the same input into the same output, with nothing loaded again.")
	err := s.launch(ctx, s.scale, kernels.Over(words), core.In(s.input), core.Out(s.out), core.Uint32(2), core.Uint32(0), core.Uint32(words))
	if err != nil {
		return err
	}
	pause := time.Since(s.crashed)
	got := make([]byte, len(s.data))
	if err := s.out.Read(ctx, 0, got); err != nil {
		return err
	}
	for i, b := range s.data { // The text is ASCII, so no bit carries into the next byte.
		if got[i] != 2*b {
			return fmt.Errorf("byte %d of the result is %d, not %d", i, got[i], 2*b)
		}
	}
	fmt.Printf("OK: all %d results are right. Process %d had them ready %v after the wild kernel's launch.\n",
		words, s.dev.Status().PID, pause.Round(100*time.Microsecond))
	return nil
}
