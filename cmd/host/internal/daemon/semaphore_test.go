package daemon

import (
	"fmt"
	"slices"
	"testing"

	client "github.com/gpuhost/gpuhost/clients/go"
	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/tensor"
	"github.com/gpuhost/gpuhost/internal/daemonwire"
)

func (f *fixture) putWithSemaphores(name string) *client.Draft {
	f.Helper()
	opts := client.CreateOptions{Semaphores: []string{"ready", "free"}, SideFiles: map[string][]byte{"a": []byte("side")}}
	draft, err := f.client.Create(f.ctx, f.rt, name, []tensor.Info{bytesTensor("frame", 2)}, opts)
	f.check(err)
	f.check(draft.Commit(f.ctx))
	return draft
}

func TestSemaphoresPassToTheNextDaemon(t *testing.T) {
	cfg := withKeeper(t, 100)
	first := start(t, cfg)
	producer := first.putWithSemaphores("camera")
	first.check(producer.Semaphores["ready"].Signal(1))
	first.stop()
	if held, want := heldBy(t, cfg.Keeper), fmt.Sprintf("v2.semaphore.%d.1", producer.Generation); !slices.Contains(held, want) {
		t.Errorf("the keeper holds %q, and no %s", held, want)
	}

	f := start(t, cfg)
	reader := f.attach("camera", client.AttachOptions{})
	if value, err := reader.Semaphores["ready"].Value(); value != 1 || err != nil {
		t.Errorf("ready is at %d: %v", value, err)
	}
	frame := producer.Tensors[0].Buffer
	s, err := frame.Device().NewStream(f.ctx, core.StreamOptions{})
	f.check(err)
	f.check(s.WaitSemaphore(f.ctx, producer.Semaphores["free"], 7))
	f.check(s.Fill(f.ctx, frame, 'x'))
	f.check(s.SignalSemaphore(f.ctx, producer.Semaphores["ready"], 2))
	f.check(reader.Semaphores["free"].Signal(7))
	f.check(reader.Semaphores["ready"].Wait(f.ctx, 2))
	f.holds(reader, "xx")
	if files, err := reader.SideFiles(); err != nil || string(files["a"]) != "side" {
		t.Errorf("the side files are %q: %v", files, err)
	}

	f.check(reader.Close())
	f.want(core.ErrClosed, reader.Semaphores["free"].Signal(8))
	f.check(producer.Close())
	f.check(f.client.Remove(f.ctx, "camera"))
	f.stop()
	if held := heldBy(t, cfg.Keeper); len(held) != 1 {
		t.Errorf("beside its listener the keeper still holds some of %q", held)
	}
}

func TestOnlyAClientThatAsksGetsSemaphores(t *testing.T) {
	f := start(t, Config{})
	f.putWithSemaphores("camera")
	for fields, want := range map[string]int{``: 1, `,"want_semaphores":true`: 3, `,"want_semaphores":true,"want_side_files":true`: 4} {
		if _, modes := f.readBare(f.dial(frame(`{"version":1,"op":"attach","name":"camera"` + fields + `}`))); len(modes) != want {
			t.Errorf("an attach with %q got %d descriptors, want %d", fields, len(modes), want)
		}
	}
}

func TestBadSemaphoresAreRefused(t *testing.T) {
	f := start(t, Config{})
	many := `"0"`
	for i := range daemonwire.MaxSemaphores {
		many += fmt.Sprintf(`,"%d"`, i+1)
	}
	for names, class := range map[string]error{`"a","a"`: core.ErrInvalid, `""`: core.ErrInvalid, `"\n"`: core.ErrInvalid, many: client.ErrLimit} {
		f.want(class, receive(f.dial(frame(`{"version":1,"op":"create","name":"x","semaphores":[`+names+`]}`))))
	}
}
