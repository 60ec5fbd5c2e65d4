package daemon

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	client "github.com/gpuhost/gpuhost/clients/go"
	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/tensor"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

func TestABadConfigIsRefusedWithItsCause(t *testing.T) {
	for text, want := range map[string]string{
		``:                                    "lists no sets",
		`set: {}`:                             "field set not found",
		`sets: [a]`:                           "the form is",
		`sets: {a: {form: x}}`:                "field form not found",
		`sets: {a: {device: cpu}}`:            `"a" needs a file`,
		`sets: {a: {from: "-"}}`:              `"a" needs a file`,
		`sets: {a: {from: x, device: "c:x"}}`: `set "a"`,
		`sets: {"": {from: x}}`:               "name",
		`sets: {a: {from: x}, a: {from: y}}`:  "already defined",
		"sets: {}\n---\nsets: {}":             "more than one",
		"sets: {}\n---\n---\nsets: {}":        "more than one",
		"sets: {null: {from: a}}":             "put the name in quotes",
		`sets: {a: {from: http://x/y?z}}`:     "a URL in quotes",
	} {
		if _, err := parseConfig([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestABadConfigsErrorHasNoSecret(t *testing.T) {
	for text, want := range map[string]string{
		`sets: {a: {from:http://u:hunter2@x/y}}`: "field from:http://...@x/y not found",
		`sets: {"http://x/y?s=hunter2": {}}`:     `set "http://x/y?..." needs a file`,
	} {
		_, err := readConfig(newShelf(t, map[string]string{"sets.yaml": text}).cfg.File)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestEveryPathIsRelativeToTheConfig(t *testing.T) {
	file := newShelf(t, map[string]string{"sets.yaml": `sets: {path: {from: "./a://b"}, url: {from: "s3://a/b"}}`}).cfg.File
	sets, err := readConfig(file)
	if err != nil || sets["path"].From != filepath.Dir(file)+"/a:/b" || sets["url"].From != "s3://a/b" {
		t.Errorf("got %v and %v", sets, err)
	}
}

func TestAnIndexOrAShardStandsForItsNeighbours(t *testing.T) {
	const shard = "m-2-of-2.safetensors"
	for from, want := range map[string]bool{"m.safetensors.index.json": true, "m-1-of-2.safetensors": true, "other.gguf": false} {
		s := newShelf(t, map[string]string{from: "same", shard: "old"})
		source := Source{From: filepath.Join(filepath.Dir(s.cfg.File), from)}
		loaded := originOf(source)
		s.write(shard, "newer")
		if got := originOf(source).differsFrom(loaded); got != want {
			t.Errorf("with a new %s, %s has changed: %v, want %v", shard, from, got, want)
		}
		if err := os.Remove(source.From); err != nil || originOf(source).differsFrom(loaded) {
			t.Errorf("%s has gone (%v), which is no reason to load it", from, err)
		}
	}
}

// shelf is a folder with a config, and a Put whose sets hold a file's bytes.
type shelf struct {
	*testing.T
	cfg    Config
	rt     *core.Runtime
	reload chan os.Signal

	mu     sync.Mutex
	loaded []string
}

func newShelf(t *testing.T, files map[string]string) *shelf {
	s := &shelf{T: t, cfg: withKeeper(t, 100), rt: testenv.Open(t, core.Options{}), reload: make(chan os.Signal)}
	s.cfg.File, s.cfg.Reload, s.cfg.Put = filepath.Join(t.TempDir(), "sets.yaml"), s.reload, s.put
	for name, text := range files {
		s.write(name, text)
	}
	return s
}

// write replaces a file in one step.
func (s *shelf) write(name, text string) {
	path := filepath.Join(filepath.Dir(s.cfg.File), name)
	if err := errors.Join(os.WriteFile(path+".new", []byte(text), 0o600), os.Rename(path+".new", path)); err != nil {
		s.Fatal(err)
	}
}

func (s *shelf) put(ctx context.Context, socket, name string, source Source) error {
	text, err := os.ReadFile(source.From)
	if err != nil {
		return err
	}
	infos := []tensor.Info{bytesTensor("a", int64(len(text)))}
	draft, err := client.Client{Socket: socket}.Create(ctx, s.rt, name, infos, client.CreateOptions{Device: source.Device})
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.loaded = append(s.loaded, name)
	s.mu.Unlock()
	return errors.Join(draft.Tensors[0].Buffer.Write(ctx, 0, text), draft.Commit(ctx), draft.Close())
}

// hangUp returns once the daemon has acted on a SIGHUP, as only then does it take another.
func (s *shelf) hangUp() {
	s.reload <- syscall.SIGHUP
	s.reload <- syscall.SIGHUP
}

// wantLoaded waits until the daemon is ready, and checks what it has loaded since the last call.
func (s *shelf) wantLoaded(f *fixture, names ...string) {
	s.Helper()
	f.eventually("readiness", func() bool {
		code, _ := f.get("/readyz")
		return code == http.StatusOK
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.loaded, names) {
		s.Fatalf("it loaded %q, want %q", s.loaded, names)
	}
	s.loaded = nil
}

func TestOnlyWhatIsAbsentOrChangedIsLoaded(t *testing.T) {
	s := newShelf(t, map[string]string{"sets.yaml": `sets: {a: {from: a}, b: {from: b}}`, "a": "A", "b": "B", "c": "C"})
	f := start(t, s.cfg)
	s.wantLoaded(f, "a", "b")
	s.hangUp()
	s.wantLoaded(f)

	s.write("b", "longer")
	s.write("sets.yaml", `sets: {a: {from: a}, b: {from: b}, c: {from: c}}`)
	s.hangUp()
	s.wantLoaded(f, "b", "c")

	s.write("sets.yaml", `sets: {a: `)
	s.hangUp()
	s.wantLoaded(f)
	f.put("d", "by hand")
	f.stop()

	// The next daemon knows where each set is from. One that the config drops stays.
	s.write("sets.yaml", `sets: {a: {from: c}, b: {from: b}, d: {from: a}}`)
	f = start(t, s.cfg)
	s.wantLoaded(f, "a")
	for name, text := range map[string]string{"a": "C", "b": "longer", "c": "C", "d": "by hand"} {
		f.holds(f.attach(name, client.AttachOptions{}), text)
	}
}

func TestAReloadWaitsForOnlyOneSet(t *testing.T) {
	s := newShelf(t, map[string]string{"sets.yaml": `sets: {a: {from: x}, b: {from: x}}`, "x": "x"})
	hangups := make(chan os.Signal, 1)
	s.cfg.Reload = hangups
	s.cfg.Put = func(ctx context.Context, socket, name string, source Source) error {
		if name == "a" {
			s.write("sets.yaml", `sets: {a: {from: x}, c: {from: x}}`)
			hangups <- syscall.SIGHUP
		}
		return s.put(ctx, socket, name, source)
	}
	s.wantLoaded(start(t, s.cfg), "a", "c")
}

func TestReadinessNeedsEverySet(t *testing.T) {
	s := newShelf(t, map[string]string{"sets.yaml": `sets: {late: {from: late}, there: {from: there}}`, "there": "x"})
	f := start(t, s.cfg)
	wantMissing := func(name, reason string) {
		t.Helper()
		f.eventually(reason, func() bool {
			missing := f.status().Missing
			return len(missing) == 1 && missing[0].Name == name && strings.Contains(missing[0].Reason, reason)
		})
		if code, body := f.get("/readyz"); code != http.StatusServiceUnavailable || body != `"`+name+"\" is not loaded\n" || f.status().Ready {
			t.Errorf("/readyz gives %d: %s", code, body)
		}
		if code, body := f.get("/healthz"); code != http.StatusOK {
			t.Errorf("/healthz gives %d: %s", code, body)
		}
		f.exports("sets_missing 1")
	}
	wantMissing("late", "no such file")
	s.write("late", "y") // The daemon tries again unasked.
	s.wantLoaded(f, "there", "late")

	f.check(f.client.Remove(f.ctx, "there"))
	wantMissing("there", "removed")
	s.hangUp()
	s.wantLoaded(f, "there")
}
