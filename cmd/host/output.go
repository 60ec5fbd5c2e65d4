package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
)

// print writes a command's result: as JSON with --json, else as what text
// puts into a table.
func (a *app) print(result any, text func(*table)) error {
	out := bufio.NewWriter(a.stdout)
	if a.json {
		var text bytes.Buffer
		encoder := json.NewEncoder(&text)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(result); err != nil {
			return err
		}
		_, _ = out.Write(safeJSON(text.Bytes())) // Flush reports a failure.
		return out.Flush()
	}
	t := &table{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)}
	text(t)
	if err := t.w.Flush(); err != nil {
		return err
	}
	return out.Flush()
}

// warn writes a line to stderr for each warning.
func (a *app) warn(warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintln(a.stderr, "gpuhost: warning:", safe(warning))
	}
}

// table lines up consecutive rows. All that goes into it is made safe for a terminal.
type table struct{ w *tabwriter.Writer }

// row adds one row; a row with no cells is an empty line.
func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = safe(fmt.Sprint(cell))
	}
	fmt.Fprintln(t.w, strings.TrimRight(strings.Join(texts, "\t"), "\t"))
}

// linef adds text outside the columns, which may have several lines.
func (t *table) linef(format string, args ...any) {
	fmt.Fprintln(t.w, strings.ReplaceAll(safeLines(fmt.Sprintf(format, args...)), "\t", "    "))
}

// safe turns whatever a terminal would act on or hide into Go escapes. Text
// from a file, a plugin or a peer passes through it before it is shown.
func safe(s string) string { return escape(s, "") }

// safeLines is safe for text whose line breaks and tabs are meant.
func safeLines(s string) string { return escape(s, "\n\t") }

func escape(s, keep string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		broken := r == utf8.RuneError && size == 1
		if !broken && (unicode.IsGraphic(r) || strings.ContainsRune(keep, r)) {
			b.WriteString(s[:size])
		} else {
			quoted := strconv.Quote(s[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return b.String()
}

// safeJSON escapes in encoded JSON all that safe does in text. Package json leaves
// DEL, the C1 controls and the marks that change the direction of writing.
func safeJSON(encoded []byte) []byte {
	escaped := make([]byte, 0, len(encoded))
	for _, r := range string(encoded) {
		if unicode.IsGraphic(r) || r == '\n' { // A line feed within a string is escaped already.
			escaped = utf8.AppendRune(escaped, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}

// oneLine fits an error of several lines into a cell.
func oneLine(s string) string { return strings.ReplaceAll(strings.TrimSpace(s), "\n", "; ") }

// safeWriter applies safeLines to each write.
type safeWriter struct{ w io.Writer }

func (s safeWriter) Write(p []byte) (int, error) {
	if _, err := io.WriteString(s.w, safeLines(string(p))); err != nil {
		return 0, err
	}
	return len(p), nil
}

// formatBytes gives a size for people, as in "1.5 KiB" or "32 MiB".
func formatBytes(n int64) string { return humanize.IBytes(uint64(n)) }

// progress returns a callback that draws a bar of bytes on stderr, if that is a
// terminal, and a function that removes the bar.
func (a *app) progress(label string) (update func(done, total int64), finish func()) {
	if !isTerminal(a.stderr) {
		return func(int64, int64) {}, func() {}
	}
	// A bar that cannot be drawn is no reason to fail, so its errors are dropped.
	var bar *progressbar.ProgressBar
	update = func(done, total int64) {
		if bar == nil {
			bar = progressbar.NewOptions64(total,
				progressbar.OptionSetWriter(a.stderr),
				progressbar.OptionSetDescription(safe(label)),
				progressbar.OptionShowBytes(true),
				progressbar.OptionUseIECUnits(true),
				progressbar.OptionThrottle(100*time.Millisecond),
				progressbar.OptionClearOnFinish())
		}
		_ = bar.Set64(done)
	}
	finish = func() {
		if bar != nil {
			_ = bar.Clear()
			bar = nil
		}
	}
	return update, finish
}

// progressInterval is the time between two lines of progress in a log.
const progressInterval = 10 * time.Second

// slowProgress is progress for what may take minutes: with no terminal, it writes a line now and then.
func (a *app) slowProgress(label string) (update func(done, total int64), finish func()) {
	if isTerminal(a.stderr) {
		return a.progress(label)
	}
	return progressLines(a.stderr, label, time.Now), func() {}
}

func progressLines(w io.Writer, label string, now func() time.Time) func(done, total int64) {
	last := now()
	return func(done, total int64) {
		if t := now(); t.Sub(last) >= progressInterval {
			last = t
			fmt.Fprintf(w, "gpuhost: %s: %s of %s\n", safe(label), formatBytes(done), formatBytes(total))
		}
	}
}
