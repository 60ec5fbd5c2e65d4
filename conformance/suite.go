package conformance

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/gpuhost/gpuhost/core"
)

// The limits only have to tell a hang from a slow machine.
const (
	caseLimit  = 2 * time.Minute
	closeLimit = time.Minute
)

// testCase checks one rule.
type testCase struct {
	name, rule string
	run        func(*check)
}

// allCases lists the cases in running order. A killed plugin cannot report
// what it leaked, so the first session is torn down before anything is killed.
func allCases() []testCase {
	return slices.Concat(
		deviceCases(), memoryCases(), transferCases(), regionCases(), mappedCases(), streamCases(), orderCases(),
		semaphoreCases(), shareCases(), exportCases(), importCases(), poolCases(), kernelCases(), argumentCases(), moduleCases(),
		backlogCases(), sequenceCases(), shaderCases(), imageCases(),
		cudaCases(), operationCases(), leakCases(), faultCases(),
	)
}

// suite runs cases. They share a session until one fails or ends it, because a
// driver can take a second to start.
type suite struct {
	cfg     Config
	cases   []testCase
	limit   time.Duration // for each case; 0 is none
	session *session
}

func newSuite(ctx context.Context, cfg Config) (*suite, error) {
	match, err := regexp.Compile(cfg.Match)
	if err != nil {
		return nil, fmt.Errorf("%w: the pattern for cases: %w", core.ErrInvalid, err)
	}
	s := &suite{limit: caseLimit}
	s.cases = slices.DeleteFunc(allCases(), func(tc testCase) bool { return !match.MatchString(tc.name) })
	if len(s.cases) == 0 {
		return nil, fmt.Errorf("%w: no case matches %q", core.ErrInvalid, cfg.Match)
	}
	if os.Getenv("GPUHOST_DEBUG") != "" {
		s.limit = 0
	}
	if s.cfg, err = resolve(cfg); err != nil {
		return nil, err
	}
	if s.session, err = openSession(ctx, s.cfg, core.Options{}); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *suite) run(ctx context.Context, tc testCase) Result {
	start := time.Now()
	result := Result{Name: tc.name, Rule: tc.rule, Outcome: Passed}
	if v := s.attempt(ctx, tc); v != nil {
		result.Outcome, result.Detail = v.outcome, v.detail
	}
	if result.Outcome == Failed {
		// What the case left behind must not fail the next one.
		if err := s.endSession(); err != nil {
			result.Detail += "\n" + err.Error()
		}
	}
	result.Duration = time.Since(start)
	return result
}

func (s *suite) attempt(parent context.Context, tc testCase) *verdict {
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	if s.limit > 0 {
		defer time.AfterFunc(s.limit, cancel).Stop()
	}
	if s.session == nil {
		var err error
		if s.session, err = openSession(ctx, s.cfg, core.Options{}); err != nil {
			return &verdict{Failed, err.Error()}
		}
	}
	v := newCheck(ctx, s).perform(tc.run)
	if ctx.Err() != nil && parent.Err() == nil && v != nil {
		return &verdict{Failed, fmt.Sprintf("not finished after %v: %s", s.limit, v.detail)}
	}
	return v
}

// endSession closes the session, if there is one. The next case opens another.
func (s *suite) endSession() error {
	if s.session == nil {
		return nil
	}
	closed := make(chan error, 1)
	go func(ending *session) { closed <- ending.close() }(s.session)
	s.session = nil
	var expired <-chan time.Time
	if s.limit > 0 {
		expired = time.After(closeLimit)
	}
	select {
	case err := <-closed:
		if err != nil {
			return fmt.Errorf("the plugins did not shut down cleanly: %w", err)
		}
		return nil
	case <-expired:
		return fmt.Errorf("closing the runtime has not finished after %v", closeLimit)
	}
}
