package client_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// These examples have no Output comment, as go test would then run them without a daemon.
func TestWhatTheExamplesPrint(t *testing.T) {
	serve(t)
	t.Setenv("GPUHOST_PLUGIN_PATH", filepath.Dir(testenv.CPU(t).Path))
	for want, example := range map[string]func(){
		"head is embedding map[config.json:2]\n": ExampleClient_Describe,
		"stale: false\nstale: true\nsecond\n":    ExampleSet_Stale,
		"[7 7 7 7]\n":                            Example_semaphores,
	} {
		if got := printedBy(t, example); got != want {
			t.Errorf("an example printed %q, want %q", got, want)
		}
	}
}

func printedBy(t *testing.T, example func()) string {
	file, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	must(t, err)
	defer file.Close()
	stdout := os.Stdout
	defer func() { os.Stdout = stdout }()
	os.Stdout = file
	example()
	printed, err := os.ReadFile(file.Name())
	must(t, err)
	return string(printed)
}
