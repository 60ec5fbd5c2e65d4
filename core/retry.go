package core

import (
	"context"
	"errors"
	"fmt"
)

// retryAttempts ends work that brings its plugin down every time.
const retryAttempts = 3

// Retrier keeps a stream for one goroutine, and repeats work that a fault has cut short.
// Set its fields before the first Do, and close it after the last.
type Retrier struct {
	// Device and Options are those of each stream that it opens.
	Device  Device
	Options StreamOptions
	// Accept lists the buffers that the work updates in part, such as a cache that it
	// adds to. A fault taints all of such a buffer, so each is accepted before the work
	// is repeated. That is right only if the work then writes the same parts again.
	Accept []Buffer

	stream Stream // nil until the first Do, and after any error
}

// Do calls work, which enqueues on the stream and waits for the results that it needs.
// If it returns [ErrDeviceLost], Do calls it with a new stream and again set, up to three
// times in all. Any other error is returned as it is, and the stream is then given up too.
//
// Calls get the same stream until one fails, so work may enqueue ahead for the next call.
// When again is set, all that was enqueued earlier and has not been waited for may be lost.
func (r *Retrier) Do(ctx context.Context, work func(s Stream, again bool) error) error {
	if r.Device == nil || work == nil {
		return fmt.Errorf("%w: a Retrier needs a device and work to do", ErrInvalid)
	}
	for attempt := 1; ; attempt++ {
		err := r.try(ctx, work, attempt > 1)
		if err == nil {
			return nil
		}
		_ = r.Close() // A stream that has failed stays failed, and err says why.
		if !errors.Is(err, ErrDeviceLost) {
			return err
		}
		if attempt == retryAttempts {
			return fmt.Errorf("the work failed %d times: %w", attempt, err)
		}
	}
}

func (r *Retrier) try(ctx context.Context, work func(Stream, bool) error, again bool) error {
	if again {
		for i, b := range r.Accept {
			if b == nil {
				return fmt.Errorf("%w: buffer %d of the Retrier's Accept is nil", ErrInvalid, i)
			}
			if err := b.Accept(ctx); err != nil {
				return err
			}
		}
	}
	if r.stream == nil {
		stream, err := r.Device.NewStream(ctx, r.Options)
		if err != nil {
			return err
		}
		r.stream = stream
	}
	return work(r.stream, again)
}

// Close gives the stream up. A later Do opens another.
func (r *Retrier) Close() error {
	stream := r.stream
	if stream == nil {
		return nil
	}
	r.stream = nil
	return stream.Close()
}
