package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"syscall"

	"github.com/gpuhost/gpuhost/cmd/host/internal/daemon/keeper"
	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/daemonwire"
	"github.com/gpuhost/gpuhost/internal/ring"
	"github.com/gpuhost/gpuhost/internal/shm"
)

// keptLease is a lease that an earlier daemon gave.
type keptLease struct {
	set  *set
	conn *net.UnixConn
	name string
}

// restore takes over the sets and leases, and has the keeper drop all else: what
// a daemon died in the middle of storing or removing.
func (s *Server) restore(in *inheritance) error {
	sets, err := s.takeSets(in)
	if err != nil {
		return err
	}
	s.takeLeases(in, sets)
	var rest []keeper.Entry
	for name, f := range in.held {
		rest = append(rest, keeper.Entry{Name: name, File: f})
	}
	s.mirror.adopt(rest...)
	err = errors.Join(s.mirror.remove(rest...), s.store.restore(slices.SortedFunc(maps.Values(sets), byGeneration), s.budget))
	if len(sets) > 0 {
		status := s.status()
		s.log.Info("restored", "sets", status.Sets, "leases", status.Leases, "bytes", status.Used)
	}
	return err
}

// takeSets returns the sets by generation, and leaves behind those that are
// damaged. A shortage in this process is no damage, and so is an error.
func (s *Server) takeSets(in *inheritance) (map[int64]*set, error) {
	sets := map[int64]*set{}
	for name := range in.held {
		var generation int64
		if !scan(name, recordName, &generation) {
			continue
		}
		kept, err := in.takeSet(generation)
		if err == nil {
			sets[generation] = kept
			continue
		}
		_ = kept.free()
		if isShortage(err) {
			for _, taken := range sets {
				_ = taken.free()
			}
			return nil, fmt.Errorf("take over the set %q, which the keeper still holds: %w", kept.Name, err)
		}
		s.log.Error("dropped a set that the keeper held damaged", "set", kept.Name, "generation", generation, "error", err)
	}
	return sets, nil
}

func isShortage(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM)
}

func (s *Server) takeLeases(in *inheritance, sets map[int64]*set) {
	for name := range in.held {
		var generation, serial int64
		if !scan(name, leaseName, &generation, &serial) || sets[generation] == nil {
			continue
		}
		conn, err := reopenLease(in.held[name])
		if err != nil {
			s.log.Warn("dropped a lease", "set", sets[generation].Name, "error", err)
			continue
		}
		_ = in.take(name).Close()
		sets[generation].leases++
		s.leaseSerial.Store(max(serial, s.leaseSerial.Load()))
		s.keptLeases = append(s.keptLeases, keptLease{sets[generation], conn, name})
		s.mirror.adopt(keeper.Entry{Name: name, File: conn})
	}
}

func byGeneration(a, b *set) int { return cmp.Compare(a.Generation, b.Generation) }

// takeSet returns a set with its memory, or one that has lost its name and has
// only its record. After an error it has taken nothing, and the caller frees the set.
func (in *inheritance) takeSet(generation int64) (*set, error) {
	s := new(set)
	record, layout := fmt.Sprintf(recordName, generation), fmt.Sprintf(layoutName, generation)
	if in.held[record] == nil {
		return s, errors.New("its record is misnamed")
	}
	if err := readJSONFile(in.held[record], &s.record); err != nil {
		return s, err
	}
	if err := s.check(generation); err != nil {
		return s, err
	}
	if in.held[layout] != nil {
		if err := in.takeMemory(s, in.held[layout]); err != nil {
			return s, err
		}
	}
	s.recordFile, s.layoutFile = in.take(record), in.take(layout)
	return s, nil
}

func (in *inheritance) takeMemory(s *set, layout *os.File) (err error) {
	if s.reply, err = shm.ReadBlob(layout); err != nil {
		return err
	}
	if !daemonwire.IsFrame(s.reply) {
		return errors.New("its layout is not whole")
	}
	for i, kind := range s.Kinds {
		f := in.held[fmt.Sprintf(memoryName, s.Generation, i)]
		if f == nil {
			return fmt.Errorf("allocation %d is missing", i)
		}
		if kind == core.HostPages {
			if _, err := shm.SealedSize(f); err != nil {
				return fmt.Errorf("allocation %d: %w", i, err)
			}
		}
		if err := s.addReaders(f, kind); err != nil {
			return err
		}
	}
	for i := range s.Semaphores {
		page := in.held[fmt.Sprintf(semaphoreName, s.Generation, i)]
		if page == nil {
			return fmt.Errorf("semaphore %d is missing", i)
		}
		if err := ring.CheckSemaphoreFile(page); err != nil {
			return err
		}
	}
	for i := range s.Semaphores {
		s.semaphores = append(s.semaphores, in.take(fmt.Sprintf(semaphoreName, s.Generation, i)))
	}
	for i := range s.Kinds {
		s.writable = append(s.writable, in.take(fmt.Sprintf(memoryName, s.Generation, i)))
	}
	return nil
}

// reopenLease makes a connection of a copy of f.
func reopenLease(f *os.File) (*net.UnixConn, error) {
	c, err := net.FileConn(f)
	if err != nil {
		return nil, err
	}
	conn, ok := c.(*net.UnixConn)
	if !ok {
		return nil, errors.Join(errors.New("it is not a Unix socket"), c.Close())
	}
	if err := endUnanswered(conn); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return conn, nil
}
