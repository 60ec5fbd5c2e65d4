package rights

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestEveryDescriptorIsTakenInOrder(t *testing.T) {
	want := make([]int, 3)
	for i := range want {
		var err error
		if want[i], err = unix.Eventfd(0, unix.EFD_CLOEXEC); err != nil {
			t.Fatal(err)
		}
	}
	control := slices.Concat(unix.UnixRights(want[:2]...), unix.UnixCredentials(new(unix.Ucred)), unix.UnixRights(want[2]))
	var got []int
	for _, f := range Files(control, "event") {
		got = append(got, int(f.Fd()))
		if err := f.Close(); err != nil {
			t.Error(err)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("got the descriptors %v, want %v", got, want)
	}
}
