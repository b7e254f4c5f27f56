package task

import (
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/backoff"
)

const slotDue = time.Hour

var errBroken = errors.New("broken")

func TestWhatFollowsAFailure(t *testing.T) {
	terminal := reconcile.TerminalError(errBroken)
	for name, c := range map[string]struct {
		err            error
		times, limit   int
		daemon, edited bool
		want           time.Duration
	}{
		"a retry":                         {err: errBroken, times: 1, want: time.Second},
		"a longer backoff":                {err: errBroken, times: 3, want: 4 * time.Second},
		"the slot, if that comes first":   {err: errBroken, times: 20, want: slotDue},
		"the delay that was asked for":    {err: RetryAfter(nil, 2*slotDue), times: 1, want: 2 * slotDue},
		"the slot, after the last retry":  {err: errBroken, times: 2, limit: 1, want: slotDue},
		"parking, for such a daemon":      {err: errBroken, times: 2, limit: 1, daemon: true},
		"parking, for a terminal error":   {err: terminal, times: 1},
		"a retry, if an edit has come in": {err: terminal, times: 1, edited: true, want: time.Second},
	} {
		policy := &Policy{Backoff: backoff.Exponential{Initial: time.Second, Max: 24 * time.Hour}, RetryLimit: c.limit, Daemon: c.daemon}
		var s health
		for range c.times {
			s.runFailed(policy, Classify(c.err, 0), time.Time{}, c.edited, 0)
		}
		g := NewWithT(t)
		g.Expect(s.nextRun(slotDue, 0)).To(Equal(c.want), name)
		g.Expect(s.Parked()).To(Equal(c.want == 0), name)
		s.runSucceeded()
		g.Expect(s.nextRun(slotDue, 0)).To(Equal(slotDue), name)
	}
}

func TestOnlyChangesOfHealthAreReported(t *testing.T) {
	g := NewWithT(t)
	var s health
	s.writeErr = errBroken
	g.Expect(s.report()).To(Equal(Transition{Reason: ReasonFailing, Err: errBroken, Failing: 1}))
	g.Expect(s.report()).To(BeZero())
	s.runFailed(&Policy{}, &Failure{Err: errBroken, Terminal: true}, time.Time{}, false, 0)
	g.Expect(s.report()).To(Equal(Transition{Reason: reasonParked, Err: errBroken}))
	s.runSucceeded()
	g.Expect(s.report()).To(BeZero(), "the write still fails")
	s.writeErr = nil
	g.Expect(s.report()).To(Equal(Transition{Reason: ReasonRecovered, Failing: -1}))
}

func TestClassifyNamesATimeout(t *testing.T) {
	g := NewWithT(t)
	g.Expect(Classify(nil, time.Second)).To(BeNil())
	g.Expect(Classify(errBroken, time.Second).Err).To(And(MatchError(ErrTimeout), MatchError(errBroken)))
}
