package election_test

import (
	"strconv"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"pgregory.net/rapid"

	"github.com/tenure-operator/tenure/internal/election"
)

var defaults = election.Timing{}.WithDefaults()

// facing returns a machine with priority 0 that has read the lock and the candidates at instant 0.
func facing(timing election.Timing, lock *election.Lock, rivals ...*election.Candidate) *election.Machine {
	m := election.New(election.Candidate{Name: "me", Identity: "me", Instance: "me"}, timing)
	m.SawLock(0, lock)
	m.SawCandidates(0, rivals)
	return m
}

func stored(lock *election.Lock, version int) *election.Lock {
	copied := *lock
	copied.UID, copied.Version = "uid", strconv.Itoa(version)
	return &copied
}

// until steps m at the instants that it asks for, up to the first whose actions satisfy done.
func until(m *election.Machine, now election.Instant, done func(election.Actions) bool) (election.Instant, election.Actions) {
	for now != election.Never {
		actions := m.Step(now)
		if done(actions) {
			return now, actions
		}
		now = actions.Wake
	}
	return now, election.Actions{}
}

func writesLock(actions election.Actions) bool { return actions.WriteLock != nil }

func TestWhenAPeerTakesTheLock(t *testing.T) {
	better := &election.Candidate{Name: "better", Version: "1", Identity: "better", Instance: "b", Priority: 1, Duration: time.Hour}
	for name, c := range map[string]struct {
		machine *election.Machine
		at      election.Instant
	}{
		"one that was never seen":       {facing(defaults, &election.Lock{}), 0},
		"a free one":                    {facing(defaults, stored(free, 1)), 0},
		"a held one, by its duration":   {facing(defaults, stored(frozen, 1)), frozen.Duration},
		"one that a better peer leaves": {facing(defaults, stored(free, 1), better), defaults.LeaseDuration},
		"one that a better peer lost":   {facing(defaults, stored(held, 1), ready), held.Duration},
		"a free one, before the unready": {facing(defaults, stored(free, 1), &election.Candidate{
			Name: "unready", Priority: 1, NotReady: "warming up", Duration: time.Hour,
		}), 0},
	} {
		at, _ := until(c.machine, 0, writesLock)
		NewWithT(t).Expect(at).To(Equal(c.at), name)
	}
}

func TestAPeerThatIsNotReadyLeavesAFreeLockToOthersForALeaseDuration(t *testing.T) {
	m := facing(defaults, stored(free, 1))
	m.SetNotReady("warming up")
	at, _ := until(m, 0, writesLock)
	NewWithT(t).Expect(at).To(Equal(defaults.LeaseDuration))
}

func TestAHolderIsFencedAndAbandonedBeforeExpiryHoweverLateItsRepliesCome(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := NewWithT(t)
		timing := election.Timing{LeaseDuration: time.Duration(rapid.Int64Range(1, int64(time.Hour)).Draw(t, "duration"))}.WithDefaults()
		m := facing(timing, stored(free, 1))
		var now, sent election.Instant
		for version := range rapid.IntRange(1, 5).Draw(t, "writes") {
			var actions election.Actions
			sent, actions = until(m, now, writesLock)
			now = sent + time.Duration(rapid.Int64Range(0, int64(timing.AttemptTimeout())).Draw(t, "delay"))
			m.LockWritten(now, election.Written, stored(actions.WriteLock, version+2))
			g.Expect(m.Phase()).To(Equal(election.Active))
		}

		fenced, _ := until(m, now, func(election.Actions) bool { return m.Phase() == election.Fenced })
		g.Expect(fenced).To(Equal(sent + timing.RenewDeadline))
		abandoned, _ := until(m, fenced, func(actions election.Actions) bool { return actions.Abandon })
		g.Expect(abandoned).To(And(BeNumerically(">", fenced), BeNumerically("<", sent+timing.LeaseDuration)))
	})
}

func TestAReadingFromBeforeTheTermDoesNotAbortIt(t *testing.T) {
	g := NewWithT(t)
	m := facing(defaults, stored(held, 1))
	at, actions := until(m, 0, writesLock)
	m.LockWritten(at, election.Written, stored(actions.WriteLock, 2))
	m.SawLock(at, stored(held, 1))
	g.Expect(m.Phase()).To(Equal(election.Active))

	m.SawLock(at, stored(held, 1))
	g.Expect(m.Phase()).To(Equal(election.Fenced), "a second such reading is not late")
}

func TestLeavingEndsOnTimeIfNothingIsAnswered(t *testing.T) {
	g := NewWithT(t)
	m := facing(defaults, stored(free, 1))
	m.Step(0)
	m.Stop()
	at, _ := until(m, time.Second, func(actions election.Actions) bool { return actions.Done })
	g.Expect(at).To(Equal(time.Second + election.LeaveTimeout))
	g.Expect(m.Left()).To(BeFalse())
}

func TestLeavingEndsWithinAPodsGraceIfASlowServerFallsSilent(t *testing.T) {
	m := facing(defaults, stored(free, 1))
	sent, actions := until(m, 0, writesLock)
	stoppedAt := sent + 2*time.Second
	m.LockWritten(stoppedAt, election.Written, stored(actions.WriteLock, 2))
	m.Stop()
	m.Step(stoppedAt)
	m.Drained()
	at, _ := until(m, stoppedAt, func(actions election.Actions) bool { return actions.Done })
	NewWithT(t).Expect(at - stoppedAt).To(Equal(9 * time.Second))
}

func TestAHeartbeatThatTheWatchNeverShowsRestartsTheWatch(t *testing.T) {
	for echoed, reread := range map[string]bool{"1": false, "0": true} {
		m := facing(defaults, stored(frozen, 1))
		m.Step(0)
		m.CandidateWritten(0, election.Written, "1")
		m.SawCandidate(0, &election.Candidate{Name: "me", Version: echoed})
		NewWithT(t).Expect(m.Step(defaults.LeaseDuration).RereadCandidates).To(Equal(reread))
	}
}

// writeNext lets m's next write of the lock succeed at once, and returns its time and the write.
func writeNext(m *election.Machine, version int) (election.Instant, *election.Lock) {
	now, actions := until(m, 0, writesLock)
	m.LockWritten(now, election.Written, stored(actions.WriteLock, version))
	return now, actions.WriteLock
}

func TestAPeerThatResignsReleasesAndWaitsUntilItIsReadyOrALeaseDurationHasPassed(t *testing.T) {
	for reason, want := range map[string]election.Instant{"the cache is behind": defaults.LeaseDuration, "": 0} {
		g := NewWithT(t)
		m := facing(defaults, stored(free, 1))
		writeNext(m, 2)
		m.SetNotReady("the cache is behind")
		m.Resign()
		g.Expect(m.Phase()).To(Equal(election.Draining))
		m.Drained()
		_, release := writeNext(m, 3)
		g.Expect(release.Holder).To(BeEmpty())
		g.Expect(m.Step(0).WriteLock).To(BeNil())

		m.SetNotReady(reason)
		at, _ := writeNext(m, 4)
		g.Expect(at).To(Equal(want))
		g.Expect(m.Phase()).To(Equal(election.Active))
	}
}
