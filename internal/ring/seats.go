package ring

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/internal/shm"
)

const maxSeats = 64

// Seats tells whether those who signal a semaphore are alive. Each locks one byte of the
// page's file, and then sets that bit of a word. The kernel drops the lock of a
// program that dies, and leaves its bit. Calls must not overlap.
type Seats struct {
	file  *os.File // an open file of its own, as locks belong to that
	taken *atomic.Uint64
	own   uint64 // the caller's bit, or 0
}

// OpenSeats opens the seats of a semaphore, which must stay mapped until Close.
func OpenSeats(s *Semaphore, page *os.File) (*Seats, error) {
	seats := &Seats{taken: shm.Uint64(s.mem, seatsOffset)}
	err := shm.Control(page, "reopening a semaphore's page", func(fd int) (err error) {
		seats.file, err = os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", fd), os.O_RDWR|unix.O_NONBLOCK, 0)
		return err
	})
	if err != nil {
		return nil, err
	}
	return seats, nil
}

func (s *Seats) setLock(seat int, kind int16) (done bool) {
	return shm.Control(s.file, "locking a seat", func(fd int) error {
		return unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: int64(seat), Len: 1})
	}) == nil
}

// Take gives the caller a seat, if it has none.
func (s *Seats) Take() error {
	for seat := 0; s.own == 0; seat++ {
		if seat == maxSeats {
			return errors.New("all 64 seats for those who signal it are taken")
		}
		if locked := s.setLock(seat, unix.F_WRLCK); !locked {
			continue
		}
		if bit := uint64(1) << seat; s.taken.Or(bit)&bit == 0 {
			s.own = bit
		} else {
			s.setLock(seat, unix.F_UNLCK) // Its holder has died, which the waiters must still find.
		}
	}
	return nil
}

// Abandoned reports whether a program has ended without leaving its seat.
func (s *Seats) Abandoned() (abandoned bool) {
	others := s.taken.Load() &^ s.own
	for seat := 0; others>>seat != 0 && !abandoned; seat++ {
		if bit := uint64(1) << seat; others&bit != 0 && s.setLock(seat, unix.F_RDLCK) {
			abandoned = s.taken.Load()&bit != 0 // Nobody can take the seat during the lock.
			s.setLock(seat, unix.F_UNLCK)
		}
	}
	return abandoned
}

// Close leaves the caller's seat.
func (s *Seats) Close() error {
	s.taken.And(^s.own)
	return s.file.Close()
}
