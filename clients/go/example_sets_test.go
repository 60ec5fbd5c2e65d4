package client_test

import (
	"context"
	"fmt"

	client "github.com/gpuhost/gpuhost/clients/go"
	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/tensor"
)

func get[T any](v T, err error) T {
	check(err)
	return v
}

// Publish a model with a tie and a side file, and look at it without mapping it.
// This needs a running "gpuhost serve".
func ExampleClient_Describe() {
	ctx := context.Background()
	rt := get(core.Open(ctx, core.Options{}))
	defer rt.Close()
	var daemon client.Client

	draft := get(daemon.Create(ctx, rt, "model", []tensor.Info{
		{Name: "embedding", DType: tensor.Float16, Shape: []int64{8, 4}},
		{Name: "head", DType: tensor.Float16, Shape: []int64{8, 4}, TiedTo: "embedding"},
	}, client.CreateOptions{SideFiles: map[string][]byte{"config.json": []byte("{}")}}))
	defer draft.Close()
	check(draft.Commit(ctx))

	model := get(daemon.Describe(ctx, "model"))
	fmt.Println(model.Tensors[1].Name, "is", model.Tensors[1].TiedTo, model.SideFiles)
}

// A reader notices that its set was replaced, and moves to the new generation.
// This needs a running "gpuhost serve".
func ExampleSet_Stale() {
	ctx := context.Background()
	rt := get(core.Open(ctx, core.Options{}))
	defer rt.Close()
	var daemon client.Client
	publish := func(version string) {
		infos := []tensor.Info{{Name: "weight", DType: tensor.Float32, Shape: []int64{4}}}
		opts := client.CreateOptions{SideFiles: map[string][]byte{"version.txt": []byte(version)}}
		draft := get(daemon.Create(ctx, rt, "policy", infos, opts))
		defer draft.Close()
		check(draft.Commit(ctx))
	}

	publish("first")
	old := get(daemon.Attach(ctx, rt, "policy", client.AttachOptions{}))
	defer old.Close()
	fmt.Println("stale:", get(old.Stale(ctx)))
	publish("second")
	fmt.Println("stale:", get(old.Stale(ctx)))

	set := get(daemon.Attach(ctx, rt, "policy", client.AttachOptions{After: old.Generation, Wait: true}))
	defer set.Close()
	fmt.Printf("%s\n", get(set.SideFiles())["version.txt"])
}

// A producer goes on writing a committed set, and a semaphore tells readers when a frame is whole.
// This needs a running "gpuhost serve".
func Example_semaphores() {
	ctx := context.Background()
	rt := get(core.Open(ctx, core.Options{}))
	defer rt.Close()
	var daemon client.Client

	infos := []tensor.Info{{Name: "frame", DType: tensor.Uint8, Shape: []int64{4}}}
	draft := get(daemon.Create(ctx, rt, "camera", infos, client.CreateOptions{Semaphores: []string{"ready"}}))
	defer draft.Close()
	check(draft.Commit(ctx))
	frame := draft.Tensors[0].Buffer
	stream := get(frame.Device().NewStream(ctx, core.StreamOptions{}))
	check(stream.Fill(ctx, frame, 7))
	check(stream.SignalSemaphore(ctx, draft.Semaphores["ready"], 1))

	// Any other program can do this part.
	set := get(daemon.Attach(ctx, rt, "camera", client.AttachOptions{}))
	defer set.Close()
	check(set.Semaphores["ready"].Wait(ctx, 1))
	pixels := make([]byte, 4)
	check(set.Tensors[0].Buffer.Read(ctx, 0, pixels))
	fmt.Printf("%d\n", pixels)
}
