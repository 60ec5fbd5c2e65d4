package main

import (
	"context"
	"os"

	"golang.org/x/term"
)

// standardStream stands for the standard input or output where a file is expected.
const standardStream = "-"

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// interruptible is a Read or a Write that returns when ctx ends, which one on an
// inherited pipe does not. The call itself then goes on, so its bytes must not be used again.
type interruptible struct {
	ctx  context.Context
	call func([]byte) (int, error)
}

func (s interruptible) Write(p []byte) (int, error) { return s.do(p) }
func (s interruptible) Read(p []byte) (int, error)  { return s.do(p) }

func (s interruptible) do(p []byte) (int, error) {
	if err := s.ctx.Err(); err != nil {
		return 0, err
	}
	var n int
	done := make(chan error, 1)
	go func() {
		var err error
		n, err = s.call(p)
		done <- err
	}()
	select {
	case err := <-done:
		return n, err
	case <-s.ctx.Done():
		return 0, s.ctx.Err()
	}
}
