package main

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/gpuhost/gpuhost/core"
)

// decoder extends a text by one token after another, whatever becomes of the plugin.
type decoder struct {
	*step
	vocab   int   // how many different tokens there are
	tokens  []int // the prompt, and all that has been chosen
	length  int   // how many there will be
	repeats int   // how often a fault has sent it back

	// mail is host memory to which the cursor is copied, by even and odd positions.
	mail [2]core.Buffer

	onToken func(token int) error // is given each new token, once
	midStep func() error          // is called whenever a step has just been enqueued
}

func (d *decoder) run(ctx context.Context, dev core.Device) (err error) {
	kind := core.HostMemory
	if dev.Capabilities().HostAlignment == 0 { // The driver cannot use the host's pages, so it lends its own.
		kind = core.MappedMemory
	}
	for i := range d.mail {
		if d.mail[i], err = dev.Alloc(ctx, d.cursor.Size(), core.AllocOptions{Kind: kind}); err != nil {
			return err
		}
	}
	// This is all that a crash asks of a program. The weights, the caches, the kernels and the sequence are still there.
	// A failed step taints the caches, since the runtime cannot know how much of them it wrote.
	// We do know: only the entry of its own position, which it writes again when it is repeated.
	retrier := core.Retrier{Device: dev, Accept: d.caches}
	defer retrier.Close()
	next, steps := 0, d.length-1
	for position := range steps {
		err := retrier.Do(ctx, func(stream core.Stream, again bool) error {
			if again {
				next = position
				d.repeats++
			}
			// The device always has the next step waiting, and so never idles while the host wakes up.
			for ; next < min(position+2, steps); next++ {
				if err := d.enqueue(ctx, stream, next); err != nil {
					return err
				}
			}
			return d.collect(ctx, position)
		})
		if err != nil {
			return fmt.Errorf("position %d: %w", position, err)
		}
	}
	return nil
}

func (d *decoder) enqueue(ctx context.Context, stream core.Stream, position int) error {
	// In the prompt and after a fault, the host knows the token. Otherwise the step before leaves it in the cursor.
	if position < len(d.tokens) {
		cursor := binary.LittleEndian.AppendUint32(nil, uint32(position))
		cursor = binary.LittleEndian.AppendUint32(cursor, uint32(d.tokens[position]))
		if err := stream.Write(ctx, d.cursor, 0, cursor); err != nil {
			return err
		}
	}
	if err := stream.Replay(ctx, d.sequence); err != nil {
		return err
	}
	if err := stream.Copy(ctx, d.mail[position%2], d.cursor); err != nil {
		return err
	}
	// Without an event between them, two steps could go to the driver together and finish together.
	if _, err := stream.Record(ctx); err != nil {
		return err
	}
	return d.midStep()
}

// collect waits for a position's step, and takes its token unless the prompt has one there.
func (d *decoder) collect(ctx context.Context, position int) error {
	var word [4]byte
	if err := d.mail[position%2].Read(ctx, 4, word[:]); err != nil {
		return err
	}
	if position+1 < len(d.tokens) {
		return nil
	}
	token := int(binary.LittleEndian.Uint32(word[:]))
	if token >= d.vocab {
		return fmt.Errorf("the device has chosen the token %d, and the model's go from 0 to %d", token, d.vocab-1)
	}
	d.tokens = append(d.tokens, token)
	return d.onToken(token)
}
