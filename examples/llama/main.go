// Command llama generates text with a Llama model, and can kill its own GPU
// plugin meanwhile without losing a word.
//
//	llama -model stories.gguf -device cuda -prompt "Once upon a time" -kill-every 20
//
// To see how, read step.go and then decode.go. docs/llama.md is the manual.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/tensor"
)

type options struct {
	model, set, device, prompt, logits, trace string
	tokens, killEvery                         uint
	spare                                     bool
}

func main() {
	var o options
	flag.StringVar(&o.model, "model", "", "the `PATH` of a GGUF file or of a transformers folder")
	flag.StringVar(&o.set, "set", "", "take the model from the daemon's set of this `NAME` instead")
	flag.StringVar(&o.device, "device", "cpu", "the `ID` of a device of cuda, hip, vulkan or cpu")
	flag.StringVar(&o.prompt, "prompt", "", "the `TEXT` to continue, or token ids if the model has no SentencePiece vocabulary")
	flag.UintVar(&o.tokens, "tokens", 100, "generate `N` tokens")
	flag.UintVar(&o.killEvery, "kill-every", 0, "kill the plugin after every `K` tokens, in the middle of a step")
	flag.BoolVar(&o.spare, "spare", false, "keep a second plugin ready to take over")
	flag.StringVar(&o.logits, "logits", "", "save the logits that chose the last token in `FILE`, such as logits.npy")
	flag.StringVar(&o.trace, "trace", "", "write a Perfetto timeline of the device's work to `FILE`")
	flag.Parse()
	if flag.NArg() > 0 || (o.model == "") == (o.set == "") || o.tokens == 0 || o.device == "" {
		fmt.Fprintln(os.Stderr, "llama: give either -model or -set, a device, at least one token to generate, and the prompt in quotes")
		flag.Usage()
		os.Exit(2)
	}
	if err := run(context.Background(), o, os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "llama:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, stdout, stderr io.Writer) (err error) {
	start := time.Now()
	if _, err := tensor.FormatOf(o.logits); o.logits != "" && err != nil {
		return fmt.Errorf("-logits: %w", err)
	}
	backend, _, _ := strings.Cut(o.device, "@") // An id is backend:index@domain.
	backend, _, _ = strings.Cut(backend, ":")
	opts := core.Options{Plugins: map[string]core.Plugin{backend: {Spare: o.spare}}}
	if o.trace != "" {
		file, createErr := os.Create(o.trace)
		if createErr != nil {
			return createErr
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		opts.Trace = file
	}
	rt, err := core.Open(ctx, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }() // This frees all that is made below.
	dev, err := rt.Device(ctx, o.device)
	if err != nil {
		return err
	}
	var src *source
	if o.set != "" {
		src, err = attachSet(ctx, rt, dev, o.set)
	} else {
		src, err = openFile(ctx, dev, o.model)
	}
	if err != nil {
		return err
	}
	defer src.Close()
	for _, warning := range src.warnings {
		fmt.Fprintln(stderr, "llama:", warning)
	}

	m, words, prompt, err := prepare(ctx, src, o)
	if err != nil {
		return fmt.Errorf("%s: %w", o.model+o.set, err)
	}
	defer m.set.Close()
	d := &decoder{vocab: m.Vocab, tokens: prompt, length: len(prompt) + int(o.tokens)}
	if d.step, err = newStep(ctx, dev, m, d.length); err != nil {
		return err
	}
	plugin := &victim{rt: rt, dev: dev}
	if o.spare {
		if err := plugin.awaitSpare(ctx); err != nil {
			return err
		}
	}
	fmt.Fprintf(stderr, "%s (%s): %d layers, ready after %.2f s\n", dev.ID(), dev.Info().Name, m.Layers, time.Since(start).Seconds())

	watch := &stopwatch{}
	d.midStep = plugin.killIfDue
	d.onToken = func(token int) error {
		watch.tick()
		if o.killEvery > 0 && uint(watch.tokens)%o.killEvery == 0 {
			plugin.due = true
		}
		_, err := io.WriteString(stdout, words.spell(token))
		return err
	}
	for _, token := range prompt {
		fmt.Fprint(stdout, words.spell(token))
	}
	err = d.run(ctx, dev)
	fmt.Fprintln(stdout)
	if err != nil {
		return err
	}
	fmt.Fprintf(stderr, "%v; %d kills, %d steps repeated\n", watch, plugin.kills, d.repeats)
	if o.logits == "" {
		return nil
	}
	info := tensor.Info{Name: "logits", DType: tensor.Float32, Shape: []int64{int64(m.Vocab)}}
	return tensor.Save(ctx, o.logits, []tensor.Tensor{{Info: info, Buffer: d.logits}}, nil)
}

// prepare checks the configuration and the prompt, and then loads the weights.
func prepare(ctx context.Context, src *source, o options) (m *model, words vocabulary, prompt []int, err error) {
	c, err := readConfig(src)
	if err == nil {
		words, err = newVocabulary(src, c)
	}
	if err == nil {
		prompt, err = words.encode(o.prompt)
	}
	if err != nil {
		return nil, nil, nil, err
	}
	for _, token := range prompt {
		if token < 0 || token >= c.Vocab {
			return nil, nil, nil, fmt.Errorf("the prompt has the token %d, and the model's go from 0 to %d", token, c.Vocab-1)
		}
	}
	if o.tokens > uint(max(c.Context-len(prompt), 0)) {
		return nil, nil, nil, fmt.Errorf("the text is too long: a prompt of %d tokens and %d more do not fit the context of %d", len(prompt), o.tokens, c.Context)
	}
	set, err := src.load()
	if err == nil {
		m, err = newModel(ctx, c, set)
	}
	return m, words, prompt, err
}
