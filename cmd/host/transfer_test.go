package main

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/netutil"

	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// transferRig is a daemon, and a folder in which commands run with none of the user's environment.
type transferRig struct {
	*testing.T
	dir string
	env []string
}

func newTransferRig(t *testing.T) *transferRig {
	r := &transferRig{T: t, dir: t.TempDir()}
	r.env = []string{"GPUHOST_SOCKET=s.sock", "HOME=" + r.dir, "TMPDIR=" + r.dir}
	daemon := r.command("serve")
	r.must(daemon.Start())
	t.Cleanup(func() {
		_ = daemon.Process.Signal(syscall.SIGTERM)
		_ = daemon.Wait()
	})
	r.await("the daemon", func() bool { return r.command("ls").Run() == nil })
	return r
}

func (r *transferRig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *transferRig) await(what string, ready func() bool) {
	r.Helper()
	for ctx := testenv.Context(r); !ready(); time.Sleep(50 * time.Millisecond) {
		if ctx.Err() != nil {
			r.Fatalf("%s is not ready", what)
		}
	}
}

func (r *transferRig) command(args ...string) *exec.Cmd {
	cmd := exec.Command(testenv.Build(r, thisPackage), args...)
	cmd.Dir, cmd.Env = r.dir, r.env
	return cmd
}

// run wants an exit status, and returns stdout and stderr.
func (r *transferRig) run(status int, stdin []byte, args ...string) (stdout, stderr string) {
	r.Helper()
	var out, errs strings.Builder
	cmd := r.command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(stdin), &out, &errs
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != status {
		r.Fatalf("%v: %v, want the status %d\n%s", args, err, status, &errs)
	}
	return out.String(), errs.String()
}

func (r *transferRig) wantText(text, want string) {
	r.Helper()
	if !strings.Contains(text, want) || want == "" && text != "" || strings.Contains(text, testSecret) {
		r.Errorf("got %q, want %q and no secret", text, want)
	}
}

// wantSame compares a set, with its side files, to the one that a local path gives.
func (r *transferRig) wantSame(name, path string) {
	r.Helper()
	describe := func(name string) string {
		listing, _ := r.run(0, nil, "ls", name, "--json")
		data, _ := r.run(0, nil, "get", name, "-o", "-")
		var fields map[string]any
		r.must(json.Unmarshal([]byte(listing), &fields))
		delete(fields, "name")
		delete(fields, "generation")
		return fmt.Sprint(fields) + data
	}
	r.run(0, nil, "put", "local", path)
	if got, want := describe(name), describe("local"); got != want {
		r.Errorf("%s differs from %s:\n%.300q\n%.300q", name, path, got, want)
	}
}

const testSecret = "hunter2hunter2"

// writeModel writes a model of two shards and about 20 MiB to the folder "model".
func (r *transferRig) writeModel() map[string][]byte {
	random, shardOf := rand.NewChaCha8([32]byte{}), map[string]string{}
	files := map[string][]byte{"config.json": []byte("{}"), "tokenizer_config.json": []byte("{ }"), "added_tokens.json": {}}
	for shard := range 2 {
		file, records, end := fmt.Sprintf("model-%05d-of-00002.safetensors", shard+1), map[string]any{}, 0
		for i := range 300 {
			name, size := fmt.Sprint("t", shard, ".", i), i*7
			if i%100 == 50 {
				size += 3 << 20
			}
			records[name] = map[string]any{"dtype": "U8", "shape": []int{size}, "data_offsets": []int{end, end + size}}
			shardOf[name], end = file, end+size
		}
		header, err := json.Marshal(records)
		r.must(err)
		data := make([]byte, end)
		_, _ = random.Read(data)
		files[file] = append(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), data...)
	}
	index, err := json.Marshal(map[string]any{"weight_map": shardOf})
	r.must(err)
	files["model.safetensors.index.json"] = index
	r.must(os.Mkdir(filepath.Join(r.dir, "model"), 0o700))
	for name, content := range files {
		r.must(os.WriteFile(filepath.Join(r.dir, "model", name), content, 0o600))
	}
	return files
}

// dropper is a listener whose connections break when they have sent a drawn number of bytes.
type dropper struct {
	net.Listener
	most    int64
	dropped atomic.Int64

	mu     sync.Mutex
	random *rand.Rand
}

func newDropper(l net.Listener, most int64) *dropper {
	return &dropper{Listener: l, most: most, random: rand.New(rand.NewPCG(1, 2))}
}

func (d *dropper) Accept() (net.Conn, error) {
	conn, err := d.Listener.Accept()
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	c := &droppingConn{Conn: conn, of: d}
	c.left.Store(d.random.Int64N(d.most))
	return c, nil
}

type droppingConn struct {
	net.Conn
	of   *dropper
	left atomic.Int64
}

func (c *droppingConn) Write(p []byte) (int, error) {
	if left := c.left.Add(-int64(len(p))); left < 0 {
		n, _ := c.Conn.Write(p[:max(int64(len(p))+left, 0)])
		c.of.dropped.Add(1)
		_ = c.Close()
		return n, net.ErrClosed
	}
	return c.Conn.Write(p)
}

// website serves the rig's folder to those who know the signature. listen may be nil.
func (r *transferRig) website(listen func(net.Listener) net.Listener, before func(http.ResponseWriter, *http.Request)) func(path string) string {
	files := http.FileServer(http.Dir(r.dir))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.RawQuery != "signature="+testSecret {
			http.Error(w, "unsigned", http.StatusForbidden)
			return
		}
		before(w, request)
		files.ServeHTTP(w, request)
	}))
	if listen != nil {
		server.Listener = listen(server.Listener)
	}
	server.Start()
	r.Cleanup(server.Close)
	return func(path string) string { return server.URL + "/" + path + "?signature=" + testSecret }
}

func TestPutFromAServerThatDropsConnections(t *testing.T) {
	r := newTransferRig(t)
	r.writeModel()
	var drops *dropper
	url := r.website(func(l net.Listener) net.Listener {
		drops = newDropper(l, 1<<20)
		return drops
	}, func(http.ResponseWriter, *http.Request) {})
	for _, path := range []string{"model/", "model/model.safetensors.index.json", "model/model-00002-of-00002.safetensors"} {
		_, stderr := r.run(0, nil, "put", "m", url(path))
		r.wantText(stderr, "")
		r.wantSame("m", path)
	}
	r.run(0, nil, "get", "m", "-o", "m.npz")
	r.run(0, nil, "put", "z", url("m.npz"))
	r.wantSame("z", "m.npz")
	if n := drops.dropped.Load(); n < 20 {
		t.Errorf("only %d connections were dropped", n)
	}
}

func TestPutFromAServerWithNoRangesAndOneConnection(t *testing.T) {
	r := newTransferRig(t)
	r.writeModel()
	url := r.website(func(l net.Listener) net.Listener { return netutil.LimitListener(l, 1) }, func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Connection", "close")
		request.Header.Del("Range")
	})
	_, stderr := r.run(0, nil, "put", "m", url("model/"))
	if r.wantText(stderr, "ignores range requests"); strings.Contains(stderr, "temporary") {
		t.Errorf("safetensors needs no copy: %s", stderr)
	}
	r.wantSame("m", "model")

	r.run(0, nil, "get", "m", "-o", "m.npz")
	_, stderr = r.run(0, nil, "put", "z", url("m.npz"))
	r.wantText(stderr, "copied to a temporary file")
	r.wantSame("z", "m.npz")
}

func TestAFailedPutFromAURLLeavesTheOldSet(t *testing.T) {
	r := newTransferRig(t)
	r.writeModel()
	r.run(0, nil, "put", "m", "model")
	before, _ := r.run(0, nil, "status", "--json")

	var changed atomic.Bool
	url := r.website(nil, func(w http.ResponseWriter, request *http.Request) {
		var first, last int
		if _, _ = fmt.Sscanf(request.Header.Get("Range"), "bytes=%d-%d", &first, &last); first > 5<<20 && last-first > 1<<20 {
			changed.Store(true)
		}
		w.Header().Set("ETag", fmt.Sprintf(`"%v"`, changed.Load()))
	})
	for from, want := range map[string]string{
		url("model/"):                    "changed while it was being read",
		url("nothing.gguf"):              "404 Not Found",
		url("model/") + "x":              "no safetensors, GGUF or PyTorch weights",
		url("model/a.gguf") + "x":        "403 Forbidden",
		url("model/config.json"):         "not a model's index",
		"gs://b/x?s=" + testSecret:       "gs:// is not one of",
		"http:/u:" + testSecret + "@x/y": "open http:/...@x/y: no such file",
		"x/y?s=" + testSecret:            "open x/y?...: no such file",
		" " + url("model/"):              "model/?...: no such file",
	} {
		_, stderr := r.run(1, nil, "put", "m", from, "--log-level", "trace")
		r.wantText(stderr, want)
	}
	_, stderr := r.run(1, nil, "inspect", url("model/"))
	r.wantText(stderr, "only put reads URLs")
	r.await("the drafts' release", func() bool {
		after, _ := r.run(0, nil, "status", "--json")
		return after == before
	})
	r.wantSame("m", "model")
}

func TestAServerThatHasEveryNameGivesNoSideFiles(t *testing.T) {
	r := newTransferRig(t)
	r.writeModel()
	const shard = "model/model-00001-of-00002.safetensors"
	url := r.website(nil, func(_ http.ResponseWriter, request *http.Request) { request.URL.Path = "/" + shard })
	_, stderr := r.run(0, nil, "put", "m", url("model.safetensors"))
	r.wantText(stderr, "side files are left out")
	r.must(os.Link(filepath.Join(r.dir, shard), filepath.Join(r.dir, "alone")))
	r.wantSame("m", "alone")
}

func TestPipes(t *testing.T) {
	r := newTransferRig(t)
	r.writeModel()
	r.run(0, nil, "put", "m", "model")
	r.run(0, nil, "get", "m", "-o", "m.safetensors")
	file, err := os.ReadFile(filepath.Join(r.dir, "m.safetensors"))
	r.must(err)
	stdout, stderr := r.run(0, nil, "get", "m", "-o", "-", "--json")
	if r.wantText(stderr, `"tensors":600`); stdout != string(file) {
		t.Error("the standard output differs from the file")
	}
	r.run(0, file, "put", "p", "-")

	archive, _ := r.run(0, nil, "get", "m", "-o", "-", "--format", "npz")
	for want, input := range map[string][]byte{"truncated": file[:len(file)-1], "empty": nil, "cannot be read in order": []byte(archive)} {
		_, stderr := r.run(1, input, "put", "p", "-")
		r.wantText(stderr, want)
	}
	for want, args := range map[string][]string{
		"needs a folder":       {"put", "p", "-", "--variant", "fp16"},
		"is not one of":        {"get", "p", "-o", "-", "--format", "gguf"},
		"is for -o -":          {"get", "p", "-o", "p.npz", "--format", "npz"},
		"cannot be written to": {"get", "p", "-o", "https://127.0.0.1/p.npz?" + testSecret},
		"name an object":       {"get", "p", "-o", "s3://bucket/"},
		"must end in":          {"get", "p", "-o", "s3://bucket/p.txt"},
	} {
		_, stderr := r.run(2, nil, args...)
		r.wantText(stderr, want)
	}

	// Once the write returns, put has read most of it, and so has set up its signals.
	put := r.command("put", "p", "-")
	stdin, err := put.StdinPipe()
	r.must(err)
	var messages strings.Builder
	put.Stderr = &messages
	r.must(put.Start())
	_, err = stdin.Write(file[:len(file)/2])
	r.must(err)
	r.must(put.Process.Signal(os.Interrupt))
	_ = put.Wait()
	r.wantText(messages.String(), "interrupted")
	r.wantSame("p", "m.safetensors")
}

func TestProgressWithNoTerminalIsALineNowAndThen(t *testing.T) {
	var log strings.Builder
	var now time.Time
	update := progressLines(&log, "m", func() time.Time { return now })
	write := countingWriter{w: io.Discard, total: 5, update: update}
	for range 6 {
		now = now.Add(progressInterval / 2)
		_, _ = write.Write([]byte{0})
	}
	if want := "gpuhost: m: 2 B of 5 B\ngpuhost: m: 4 B of 5 B\ngpuhost: m: 5 B of 5 B\n"; log.String() != want {
		t.Errorf("got %q, want %q", &log, want)
	}
}
