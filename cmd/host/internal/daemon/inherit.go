package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gpuhost/gpuhost/cmd/host/internal/daemon/keeper"
	"github.com/gpuhost/gpuhost/internal/daemonwire"
)

// keeperStart is how long a daemon waits for a keeper that was started with it.
const keeperStart = 2 * time.Second

// inheritance is what a daemon is given at its start. What nobody takes is closed.
type inheritance struct {
	held      keeper.Held
	activated []*os.File // by a socket unit
}

func (in *inheritance) take(name string) *os.File {
	f := in.held[name]
	delete(in.held, name)
	return f
}

func (in *inheritance) close() {
	in.held.Close()
	_ = daemonwire.CloseFiles(in.activated)
}

// hasSets says whether there is a set to restore.
func (in *inheritance) hasSets() bool {
	for name := range in.held {
		if scan(name, layoutName, new(int64)) {
			return true
		}
	}
	return false
}

func scan(name, format string, numbers ...any) bool {
	_, err := fmt.Sscanf(name+"\n", format+"\n", numbers...)
	return err == nil
}

// inherit finds the keeper, if there is one, and fetches what it holds.
func (s *Server) inherit(ctx context.Context, in *inheritance) error {
	in.held = keeper.Held{}
	for _, f := range s.cfg.FromSystemd {
		if keptName.MatchString(f.Name()) && in.held[f.Name()] == nil {
			in.held[f.Name()] = f
		} else {
			in.activated = append(in.activated, f)
		}
	}
	var err error
	switch {
	case s.cfg.Keeper == "":
		err = s.useSystemd(in)
	case len(in.held) > 0:
		err = errors.New("systemd holds an earlier daemon's sets; leave out --keeper, or stop the service first to drop them")
	default:
		in.held, err = s.dialKeeper(ctx)
	}
	if err != nil {
		return err
	}
	for name := range in.held {
		if !strings.HasPrefix(name, keptVersion) && !scan(name, semaphoreName, new(int64), new(int)) {
			return fmt.Errorf("the keeper holds %q, which only a newer gpuhost can read; run that, or end the keeper to drop its sets", name)
		}
	}
	return nil
}

func (s *Server) useSystemd(in *inheritance) error {
	k, err := keeper.Systemd(slices.Collect(maps.Keys(in.held)), probeName)
	switch {
	case k != nil:
		s.mirror = newMirror("systemd", k, s.log)
	case len(in.held) > 0:
		return errors.Join(errors.New("systemd holds sets, but this daemon could not tell it of their removal; set Type=notify"), err)
	case err != nil:
		s.log.Warn("the sets will not outlive this daemon", "error", err)
	}
	return nil
}

// dialKeeper goes on without a keeper that is not running, but not past one
// that refuses or is stuck, as that may hold sets.
func (s *Server) dialKeeper(ctx context.Context) (keeper.Held, error) {
	if err := daemonwire.CheckSocket(s.cfg.Keeper); err != nil {
		return nil, fmt.Errorf("the keeper: %w", err)
	}
	k, held, err := keeper.Dial(ctx, s.cfg.Keeper)
	for end := time.Now().Add(keeperStart); errors.Is(err, keeper.ErrGone) && time.Now().Before(end); {
		sleep(ctx, redial/5)
		k, held, err = keeper.Dial(ctx, s.cfg.Keeper)
	}
	if err != nil && !errors.Is(err, keeper.ErrGone) {
		return nil, err
	}
	s.mirror = newMirror(s.cfg.Keeper, k, s.log)
	if err != nil {
		s.mirror.reportLost(err)
	}
	return held, nil
}
