package conn

import (
	"errors"
	"os"
	"testing"
)

func TestAFolderThatHasBecomeALinkIsNotTrusted(t *testing.T) {
	dir := t.TempDir()
	if err := errors.Join(os.Mkdir(dir+"/safe", 0o700), os.Symlink("safe", dir+"/link")); err != nil {
		t.Fatal(err)
	}
	if err := checkWriters("plugin", dir+"/safe"); err != nil {
		t.Fatal(err)
	}
	if checkWriters("plugin", dir+"/link") == nil {
		t.Error("the link passed for the folder that it points to just now")
	}
}
