package scratch

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSweepTakesOnlyWhatTheDeadLeft(t *testing.T) {
	temp, elsewhere := t.TempDir(), t.TempDir()
	t.Setenv("TMPDIR", temp)
	err := With(func(dir string) error {
		left, other, link := filepath.Join(temp, prefix()+"1"), filepath.Join(temp, "other"), filepath.Join(temp, prefix()+"2")
		for _, err := range []error{os.MkdirAll(left+"/deep", 0o700), os.Mkdir(other, 0o700), os.Symlink(elsewhere, link)} {
			if err != nil {
				return err
			}
		}
		Sweep(temp)
		for path, stays := range map[string]bool{dir: true, other: true, link: true, left: false} {
			if _, err := os.Stat(path); (err == nil) != stays {
				t.Errorf("after the sweep %s gives %v", path, err)
			}
		}
		return nil
	})
	if entries, _ := os.ReadDir(temp); err != nil || len(entries) != 2 {
		t.Errorf("got %v, and %v are left", err, entries)
	}
}

func TestAFailedWriteNamesTMPDIR(t *testing.T) {
	write := func(dir string) error { return os.WriteFile(dir+"/no/such", nil, 0o600) }
	for _, temp := range []string{t.TempDir(), filepath.Join(t.TempDir(), "gone")} {
		t.Setenv("TMPDIR", temp)
		if err := With(write); err == nil || !strings.Contains(err.Error(), "set TMPDIR") || !strings.Contains(err.Error(), temp) {
			t.Errorf("got %v", err)
		}
	}
}
