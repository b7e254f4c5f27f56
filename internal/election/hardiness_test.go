package election_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/tenure-operator/tenure/internal/election"
)

func getsLock(actions election.Actions) bool { return actions.GetLock }

// overwritten returns what a stock replica makes of lease by writing a holder and a term.
func overwritten(lease *coordinationv1.Lease, holder string, term int32, version int) *election.Lock {
	lease = lease.DeepCopy()
	lease.Spec = coordinationv1.LeaseSpec{HolderIdentity: &holder, LeaseDurationSeconds: new(int32(1)), LeaseTransitions: &term}
	lock, _ := election.DecodeLock(lease)
	return stored(lock, version)
}

func TestWhenAPeerTakesALockThatAStockReplicaFreed(t *testing.T) {
	current, older := claimed.Encode(key, nil, renewed), held.Encode(key, nil, renewed)
	afterCurrent := current.DeepCopy()
	afterCurrent.Annotations["tenure.dev/instance"] = "an older peer's"
	for name, c := range map[string]struct {
		seen []*election.Lock
		at   election.Instant
	}{
		"in the peer's term":               {[]*election.Lock{overwritten(current, "", 7, 1)}, claimed.Duration},
		"with its own earlier term":        {[]*election.Lock{overwritten(current, "", 6, 1)}, claimed.Duration},
		"after a term of its own":          {[]*election.Lock{overwritten(current, "", 8, 1)}, 0},
		"twice, with a term between":       {[]*election.Lock{overwritten(current, "", 7, 1), overwritten(current, "stock", 8, 2), overwritten(current, "", 8, 3)}, claimed.Duration},
		"from an older peer":               {[]*election.Lock{overwritten(older, "", 7, 1)}, defaults.LeaseDuration},
		"from an older peer after a newer": {[]*election.Lock{overwritten(afterCurrent, "", 8, 1)}, defaults.LeaseDuration},
	} {
		m := facing(defaults, c.seen[0])
		for _, lock := range c.seen[1:] {
			m.SawLock(0, lock)
		}
		at, actions := until(m, 0, writesLock)
		NewWithT(t).Expect(at).To(Equal(c.at), name)
		NewWithT(t).Expect(actions.WriteLock.Term).To(BeNumerically(">", 7), name)
	}
}

func TestAReadingConfirmsOnlyTheWriteThatItShows(t *testing.T) {
	g := NewWithT(t)
	m := facing(defaults, stored(free, 1))
	_, claim := writeNext(m, 2)
	first, lost := until(m, 0, writesLock)
	m.LockWritten(first, election.Failed, nil)
	retry, _ := until(m, first, writesLock)

	m.SawLock(retry, stored(claim, 3)) // someone added a label
	g.Expect(m.Renewed()).To(BeZero())
	m.SawLock(retry, stored(lost.WriteLock, 4))
	g.Expect(m.Renewed()).To(Equal(first))
}

func TestRetriesOfARenewalGoOnUntilJustBeforeTheDeadline(t *testing.T) {
	m := facing(defaults, stored(free, 1))
	now, _ := writeNext(m, 2)
	attempts, _ := failUntilFenced(m, now)
	NewWithT(t).Expect(attempts[len(attempts)-1]).To(BeNumerically("~", defaults.RenewDeadline, 100*time.Millisecond))
}

func TestAStandbyGetsTheLockOnlyWhileItsWatchMissesRenewals(t *testing.T) {
	g := NewWithT(t)
	m := facing(defaults, stored(held, 1))
	var now election.Instant
	for version := 2; version < 10; version++ {
		now += defaults.RenewInterval + 100*time.Millisecond
		g.Expect(m.Step(now).GetLock).To(BeFalse())
		lock := stored(held, version)
		m.WatchedLock(now, lock, lock.Version)
	}

	first, _ := until(m, now, getsLock)
	g.Expect(first-now).To(BeNumerically("<=", 4400*time.Millisecond), "the longest pause between a stock replica's polls")
	m.GotLock(first, stored(held, 11))
	m.WatchedLock(first, stored(free, 10), "10")
	g.Expect(m.View(first).Lock.Version).To(Equal("11"), "a late event is dropped")
	second, _ := until(m, first, getsLock)
	g.Expect(second - first).To(Equal(defaults.PollInterval()))
	m.GotLock(second, stored(held, 11))

	m.WatchedLock(second, stored(held, 12), "12")
	g.Expect(m.Step(second + defaults.RenewInterval).GetLock).To(BeFalse())
}

func TestALowerVersionCountsOnlyFromAReadThatNothingOvertook(t *testing.T) {
	g := NewWithT(t)
	m := facing(defaults, stored(held, 8))
	m.WatchedLock(2*time.Second, stored(held, 9), "9")
	m.ListedLock(3*time.Second, time.Second, stored(free, 3))
	m.ListedLock(3*time.Second, time.Second, &election.Lock{})
	g.Expect(m.View(0).Lock.Version).To(Equal("9"))
	m.ListedLock(4*time.Second, 3*time.Second, stored(free, 3))
	g.Expect(m.View(0).Lock.Version).To(Equal("3"))
}

func TestADeniedCandidateIsRetriedRarelyAndDoesNotDelayTheExit(t *testing.T) {
	g := NewWithT(t)
	m := facing(defaults, stored(frozen, 1))
	var now election.Instant
	for range 10 {
		now, _ = until(m, now, func(actions election.Actions) bool { return actions.Announce != nil })
		m.CandidateWritten(now, election.Forbidden, "")
	}
	g.Expect(now).To(BeNumerically(">", 2*time.Minute))

	m.Stop()
	g.Expect(m.Step(now).Withdraw).To(BeTrue())
	m.CandidateWritten(now, election.Forbidden, "")
	g.Expect(m.Step(now).Done).To(BeTrue())
}

// failUntilFenced fails every write at once, and returns when each was sent and when the term ended.
func failUntilFenced(m *election.Machine, now election.Instant) (attempts []election.Instant, fenced election.Instant) {
	for {
		now, _ = until(m, now, func(actions election.Actions) bool { return writesLock(actions) || m.Phase() == election.Fenced })
		if m.Phase() == election.Fenced {
			return attempts, now
		}
		attempts = append(attempts, now)
		m.LockWritten(now, election.Failed, nil)
	}
}

func TestRetriesOfARenewalBackOffAndThenCloseInOnTheDeadline(t *testing.T) {
	m := facing(election.Timing{LeaseDuration: 4 * time.Second, RenewDeadline: 3 * time.Second, RenewInterval: 200 * time.Millisecond}, stored(free, 1))
	now, _ := writeNext(m, 2)
	attempts, _ := failUntilFenced(m, now)
	var milliseconds []int64
	for _, at := range attempts {
		milliseconds = append(milliseconds, at.Milliseconds())
	}
	NewWithT(t).Expect(milliseconds).To(Equal([]int64{200, 220, 260, 340, 500, 820, 1460, 2160, 2580, 2790, 2895, 2947, 2977}))
}

func TestAHolderRidesOutEveryOutageThatAStockHolderAlwaysDoes(t *testing.T) {
	for name, c := range map[string]struct{ lease, deadline, retry, outage time.Duration }{
		"the defaults":                   {0, 0, 0, 8 * time.Second},
		"the defaults, spelled out":      {15 * time.Second, 10 * time.Second, 2 * time.Second, 8 * time.Second},
		"a period that does not divide":  {15 * time.Second, 10 * time.Second, 3 * time.Second, 9 * time.Second},
		"a long deadline and no period":  {time.Minute, 40 * time.Second, 0, 38 * time.Second},
		"a lease that leaves too little": {11 * time.Second, 10 * time.Second, 0, 7 * time.Second},
		"timings for long outages":       {137 * time.Second, 107 * time.Second, 26 * time.Second, 103 * time.Second},
	} {
		g := NewWithT(t)
		timing := election.Timing{LeaseDuration: c.lease, RenewDeadline: c.deadline, RenewInterval: c.retry}.WithDefaults().AsHardyAsStock(c.deadline, c.retry)
		m := facing(timing, stored(free, 1))
		now, _ := writeNext(m, 2)
		attempts, now := failUntilFenced(m, now) // the outage begins at the worst moment, with a renewal
		g.Expect(attempts[len(attempts)-1]-attempts[0]).To(BeNumerically(">=", c.outage-timing.RenewDeadline/100), name)

		abandoned, _ := until(m, now, func(actions election.Actions) bool { return actions.Abandon })
		g.Expect(abandoned).To(And(BeNumerically(">", now), BeNumerically("<", timing.LeaseDuration)), name)
	}
}

func TestAPeerThatIsNotReadyTakesAFreeLockBeforeItsControllersTimeOut(t *testing.T) {
	m := facing(election.Timing{LeaseDuration: 137 * time.Second}.WithDefaults(), stored(free, 1))
	m.SetNotReady("warming up")
	at, _ := until(m, 0, writesLock)
	NewWithT(t).Expect(at).To(Equal(15 * time.Second))
}
