package daemon

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	client "github.com/gpuhost/gpuhost/clients/go"
	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/tensor"
	"github.com/gpuhost/gpuhost/internal/daemonwire"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	if socket := os.Getenv(workerEnv); socket != "" {
		runWorker(socket)
	}
	testenv.Main(m)
}

// fixture is a running daemon, and a client with a runtime of its own.
type fixture struct {
	*testing.T
	ctx    context.Context
	server *Server
	stop   func()
	client client.Client
	rt     *core.Runtime
}

func start(t *testing.T, cfg Config) *fixture {
	return startWith(t, cfg, core.Options{})
}

func startWith(t *testing.T, cfg Config, opts core.Options) *fixture {
	t.Helper()
	f := &fixture{T: t, ctx: testenv.Context(t), rt: testenv.Open(t, core.Options{})}
	if cfg.Socket == "" {
		cfg.Socket = socketPath(t)
	}
	f.client.Socket = cfg.Socket
	var err error
	f.server, err = Listen(f.ctx, testenv.Open(t, opts), cfg)
	f.check(err)
	// It serves on through the cleanups, as a lease that ends with no daemon waits seconds for one.
	ctx, cancel := context.WithCancel(context.WithoutCancel(f.ctx))
	done := make(chan error)
	go func() { done <- f.server.Serve(ctx) }()
	f.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
		if status := f.server.status(); status.Used != 0 || status.Leases != 0 || f.server.buffered.Load() != 0 {
			t.Errorf("left after shutdown: %+v and %d buffered bytes", status, f.server.buffered.Load())
		}
	})
	t.Cleanup(f.stop)
	return f
}

// socketPath avoids t.TempDir, whose names can be too long for a socket.
func socketPath(t *testing.T) string {
	dir, err := os.MkdirTemp("", "gpuhost")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "socket")
}

// limited returns a configuration whose limits differ from the default. It is
// patient enough for a loaded machine.
func limited(change func(*limits)) Config {
	l := defaultLimits
	l.patience = time.Hour
	change(&l)
	return Config{limits: l}
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) want(class, err error) {
	f.Helper()
	if !errors.Is(err, class) {
		f.Fatalf("got %v, want %v", err, class)
	}
}

func (f *fixture) eventually(what string, holds func() bool) {
	f.Helper()
	for !holds() {
		if f.ctx.Err() != nil {
			f.Fatalf("never saw %s; status %+v", what, f.server.status())
		}
		time.Sleep(time.Millisecond)
	}
}

func bytesTensor(name string, size int64) tensor.Info {
	return tensor.Info{Name: name, DType: tensor.Uint8, Shape: []int64{size}}
}

func (f *fixture) tryCreate(name string, infos ...tensor.Info) (*client.Draft, error) {
	draft, err := f.client.Create(f.ctx, f.rt, name, infos, client.CreateOptions{})
	if err == nil {
		f.Cleanup(func() { _ = draft.Close() })
	}
	return draft, err
}

func (f *fixture) create(name string, infos ...tensor.Info) *client.Draft {
	f.Helper()
	draft, err := f.tryCreate(name, infos...)
	f.check(err)
	return draft
}

// put publishes a set with a tensor for each text.
func (f *fixture) put(name string, texts ...string) {
	f.Helper()
	infos := make([]tensor.Info, len(texts))
	for i, text := range texts {
		infos[i] = bytesTensor(string(rune('a'+i)), int64(len(text)))
	}
	draft := f.create(name, infos...)
	for i, text := range texts {
		f.check(draft.Tensors[i].Buffer.Write(f.ctx, 0, []byte(text)))
	}
	f.check(draft.Commit(f.ctx))
	f.check(draft.Close())
}

func (f *fixture) attach(name string, opts client.AttachOptions) *client.Set {
	f.Helper()
	set, err := f.client.Attach(f.ctx, f.rt, name, opts)
	f.check(err)
	f.Cleanup(func() { _ = set.Close() })
	return set
}

func (f *fixture) holds(set *client.Set, texts ...string) {
	f.Helper()
	for i, text := range texts {
		got := make([]byte, set.Tensors[i].Size())
		f.check(set.Tensors[i].Buffer.Read(f.ctx, 0, got))
		if string(got) != text {
			f.Fatalf("tensor %d holds %.40q, want %.40q", i, got, text)
		}
	}
}

func (f *fixture) status() client.Status {
	f.Helper()
	status, err := f.client.Status(f.ctx)
	f.check(err)
	return status
}

// dial returns a bare connection that has sent some bytes.
func (f *fixture) dial(sent []byte) *net.UnixConn {
	f.Helper()
	c, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: f.client.Socket})
	f.check(err)
	stop := context.AfterFunc(f.ctx, func() { _ = c.Close() })
	f.Cleanup(func() { stop(); _ = c.Close() })
	_, _ = c.Write(sent) // The daemon may refuse before it has read all.
	return c
}

// receive reads a reply and closes its descriptors.
func receive(c *net.UnixConn) error {
	_, files, err := daemonwire.Receive(c)
	return errors.Join(err, daemonwire.CloseFiles(files))
}

func frame(body string) []byte {
	n := len(body)
	return append([]byte{byte(n), byte(n >> 8), byte(n >> 16), byte(n >> 24)}, body...)
}
