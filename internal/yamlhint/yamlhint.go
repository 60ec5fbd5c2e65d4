// Package yamlhint explains the errors in YAML whose cause is hard to see in an editor.
package yamlhint

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
)

var fence = regexp.MustCompile("(?m)^\ufeff?[ \t]*(```|~~~)")

// For returns what to add to a parser's error about a source: nothing, or clauses
// that each start with a semicolon. what names the document, as in "job".
func For(err error, source []byte, what string) (hint string) {
	if at := fence.FindIndex(source); at != nil {
		hint = fmt.Sprintf("; line %d is a Markdown fence, which is no part of the %s", lineAfter(source[:at[0]]), what)
	} else if strings.Contains(err.Error(), "cannot start any token") && bytes.ContainsRune(source, '\t') {
		hint = "; if it is a tab, indent with spaces"
	}
	if before, _, found := bytes.Cut(source, []byte("\u00a0")); found {
		hint += fmt.Sprintf("; line %d has a no-break space, which is not a space", lineAfter(before))
	}
	return hint
}

func lineAfter(text []byte) int { return 1 + bytes.Count(text, []byte("\n")) }
