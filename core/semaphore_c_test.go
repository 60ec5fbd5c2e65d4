package core_test

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/gpuhost/gpuhost/core"
)

// echo answers each odd value with the next, and prints the failure that ends that.
const echo = `
int main(void) {
    struct semaphore s;
    if (!semaphore_open(&s, 3)) return 1;
    semaphore_take_seat(&s);
    for (uint64_t n = 1; semaphore_wait(&s, n); n += 2) semaphore_raise(s.page, &s.page->value, n + 1);
    printf("%.*s\n", (int)s.page->length, s.page->reason);
    semaphore_close(&s);
}`

func TestTheRenderersCCodeSharesASemaphore(t *testing.T) {
	w := newWorld(t, core.Options{})
	header := must(os.ReadFile("../examples/frames/renderer/page.h"))(w)
	source, program := filepath.Join(w.dir, "echo.c"), filepath.Join(w.dir, "echo")
	w.ok(os.WriteFile(source, append(header, echo...), 0o600))
	if log, err := exec.CommandContext(w.ctx, "cc", "-Wall", "-Werror", "-o", program, source).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, log)
	}
	start := func(sem *core.Semaphore) (*os.Process, *bufio.Scanner) {
		h := must(sem.Export())(w)
		defer h.Close()
		cmd := exec.CommandContext(w.ctx, program)
		cmd.ExtraFiles = []*os.File{h.Page}
		output := must(cmd.StdoutPipe())(w)
		w.ok(cmd.Start())
		t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
		return cmd.Process, bufio.NewScanner(output)
	}
	says := func(output *bufio.Scanner, want string) {
		if output.Scan(); output.Text() != want {
			t.Errorf("the C program says %q, not %q", output.Text(), want)
		}
	}
	const died = "a program that signals it has ended without closing it"

	s, turn := w.stream(w.device("a")), w.semaphore(nil)
	partner, _ := start(turn.Semaphore)
	for n := uint64(1); n < 1000; n += 2 {
		w.ok(s.SignalSemaphore(w.ctx, turn.Semaphore, n))
		w.ok(s.WaitSemaphore(w.ctx, turn.Semaphore, n+1))
	}
	w.ok(s.Sync(w.ctx))
	w.ok(s.WaitSemaphore(w.ctx, turn.Semaphore, 1001))
	w.blocked(s.Sync)
	w.ok(partner.Kill())
	w.is(s.Sync(w.ctx), core.ErrSemaphoreFailed, "stopped at 1000", died)
	w.neverRestarted()

	failing := w.semaphore(nil)
	_, output := start(failing.Semaphore)
	w.ok(failing.Fail(errors.New("no more frames")))
	says(output, "no more frames")

	// With nobody here waiting, only another C program can notice the death.
	abandoned := w.semaphore(nil)
	partner, _ = start(abandoned.Semaphore)
	w.ok(abandoned.Signal(1))
	w.ok(abandoned.Wait(w.ctx, 2))
	_, output = start(abandoned.Semaphore)
	w.ok(partner.Kill())
	says(output, died)
}
