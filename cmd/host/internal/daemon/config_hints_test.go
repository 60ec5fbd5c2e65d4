package daemon

import (
	"strings"
	"testing"
)

func TestAPastedConfigIsExplained(t *testing.T) {
	for text, want := range map[string]string{
		"```yaml\nsets: {}\n```\n":     "line 1 is a Markdown fence, which is no part of the config",
		"sets:\n\ta: {from: x}\n":      "indent with spaces",
		"sets:\n  a:\u00a0{from: x}\n": "line 2 has a no-break space",
	} {
		if _, err := parseConfig([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}
