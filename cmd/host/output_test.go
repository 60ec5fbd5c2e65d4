package main

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestJSONEscapesWhatTablesDo(t *testing.T) {
	const name = "é<\x1b\x7f\u009b\u202e\u2066\u200b\U000e0041\n\\>"
	var printed, inspected strings.Builder
	if err := (&app{stdout: &printed, json: true}).print(map[string]any{"metadata": map[string]string{name: name}}, nil); err != nil {
		t.Fatal(err)
	}
	if err := (&inspectResult{Metadata: map[string]string{name: name}}).writeJSON(&inspected); err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{printed.String(), inspected.String()} {
		if line := strings.TrimSuffix(text, "\n"); safe(line) != line || !strings.Contains(line, "é<") {
			t.Errorf("the output is %q", text)
		}
		var back struct{ Metadata map[string]string }
		if err := json.Unmarshal([]byte(text), &back); err != nil || back.Metadata[name] != name {
			t.Errorf("%q reads back as %q, %v", text, back.Metadata, err)
		}
	}
}
