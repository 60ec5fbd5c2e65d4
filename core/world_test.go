package core_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// world is a runtime with these backends: a and b, which are plain, though b's
// queues need their own thread; spare, which has one; x and y, which are isolated;
// p and q, which share semaphores, and importer, which makes none; shaped, whose kernels depend on their block;
// shared, whose queues share threads and follow each other.
type world struct {
	testing.TB
	ctx context.Context
	rt  *core.Runtime
	dir string
}

func newWorld(t testing.TB, opts core.Options) *world {
	w := &world{TB: t, ctx: testenv.Context(t), dir: t.TempDir()}
	self, err := os.Executable()
	w.ok(err)
	if opts.Plugins == nil {
		opts.Plugins = map[string]core.Plugin{}
	}
	for name, mode := range map[string]string{
		"a": "", "b": "bound", "spare": "", "x": "isolated", "y": "isolated", "p": "semaphores", "q": "semaphores", "shaped": "shaped",
		"shared": "shared", "importer": "importer",
	} {
		opts.Plugins[name] = core.Plugin{Path: self, Spare: name == "spare", Env: []string{
			"TEST_PLUGIN_DIR=" + w.dir, "TEST_PLUGIN_MODE=" + mode, "GORACE=halt_on_error=1 atexit_sleep_ms=0",
		}}
	}
	w.rt = testenv.Open(t, opts)
	return w
}

func (w *world) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// must returns a function that unwraps a result: must(f())(w).
func must[T any](v T, err error) func(*world) T {
	return func(w *world) T {
		w.Helper()
		w.ok(err)
		return v
	}
}

func errOf[T any](_ T, err error) error { return err }

// is checks an error's class, and that its text names the cause.
func (w *world) is(err, class error, words ...string) {
	w.Helper()
	if !errors.Is(err, class) {
		w.Fatalf("got %v, want %v", err, class)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			w.Errorf("%q does not say %q", err, word)
		}
	}
}

func (w *world) device(id string) core.Device {
	w.Helper()
	return must(w.rt.Device(w.ctx, id))(w)
}

func (w *world) stream(d core.Device) core.Stream {
	w.Helper()
	return must(d.NewStream(w.ctx, core.StreamOptions{}))(w)
}

// filled allocates size bytes of a value, on d and for others.
func (w *world) filled(d core.Device, size int64, value byte, others ...core.Device) core.Buffer {
	w.Helper()
	b := must(d.Alloc(w.ctx, size, core.AllocOptions{SharedWith: others}))(w)
	w.ok(b.Write(w.ctx, 0, bytes.Repeat([]byte{value}, int(size))))
	return b
}

func (w *world) view(b core.Buffer, offset, size int64) core.Buffer {
	w.Helper()
	return must(b.View(offset, size))(w)
}

func (w *world) share(b core.Buffer, d core.Device) core.Buffer {
	w.Helper()
	return must(b.Share(w.ctx, d))(w)
}

func (w *world) read(b core.Buffer) error { return b.Read(w.ctx, 0, make([]byte, b.Size())) }

func (w *world) holds(b core.Buffer, value byte) {
	w.Helper()
	got := make([]byte, b.Size())
	w.ok(b.Read(w.ctx, 0, got))
	if bytes.Count(got, []byte{value}) != len(got) {
		w.Fatalf("the buffer holds %x..., want all %#x", got[:min(len(got), 16)], value)
	}
}

func (w *world) set(name string) { w.ok(os.WriteFile(filepath.Join(w.dir, name), nil, 0o600)) }

func (w *world) unset(name string) { w.ok(os.Remove(filepath.Join(w.dir, name))) }

// status takes a backend's name, with "@domain" after it for a domain.
func (w *world) status(name string) core.Status {
	backend, domain, _ := strings.Cut(name, "@")
	for _, s := range w.rt.Health() {
		if s.Backend == backend && s.Domain == domain {
			return s
		}
	}
	return core.Status{}
}

func (w *world) eventually(what string, cond func() bool) {
	w.Helper()
	for !cond() {
		if w.ctx.Err() != nil {
			w.Fatalf("never saw: %s", what)
		}
		time.Sleep(2 * time.Millisecond)
	}
}

func (w *world) signal(backend string, sig syscall.Signal) {
	w.Helper()
	pid := w.status(backend).PID
	if pid <= 0 {
		w.Fatalf("%s has no process", backend)
	}
	w.ok(syscall.Kill(pid, sig))
	if sig == syscall.SIGSTOP {
		w.eventually("a stopped process", func() bool { return testenv.Stopped(pid) })
	}
}

// kill ends a backend's process and waits for its successor.
func (w *world) kill(backend string) {
	w.Helper()
	before := w.status(backend).Restarts
	w.signal(backend, syscall.SIGKILL)
	w.eventually("a restart", func() bool { return w.status(backend).Restarts > before })
}

// blocked checks that a wait is still on when its context ends.
func (w *world) blocked(wait func(context.Context) error) {
	w.Helper()
	ctx, cancel := context.WithTimeout(w.ctx, 50*time.Millisecond)
	defer cancel()
	w.is(wait(ctx), context.DeadlineExceeded)
}
