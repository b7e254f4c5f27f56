package election

import (
	"math"
	"time"

	"github.com/tenure-operator/tenure/internal/backoff"
)

// Instant is a reading of the peer's own monotonic clock, from any origin that is not in its future.
type Instant = time.Duration

// Never is later than every Instant.
const Never Instant = math.MaxInt64

const (
	wakingMoment = 100 * time.Millisecond
	// longestStop is within the ten seconds that a scaffolded Pod gets.
	longestStop = 9 * time.Second
)

// Phase says what the peer's work must be doing.
type Phase int

const (
	// Standby means that no work runs.
	Standby Phase = iota
	// Active means that work may start, until [Timing.Deadline] after [Machine.Renewed].
	Active
	// Draining means that no work may start, while what is under way may finish.
	Draining
	// Fenced means that work must stop at once.
	Fenced
)

// Outcome is how a write ended.
type Outcome int

const (
	// Written means that the server took the write.
	Written Outcome = iota
	// Conflicted means that its precondition did not hold.
	Conflicted
	// Forbidden means that the peer lacks the permission.
	Forbidden
	// Failed is anything else. The write may have landed, or may land later.
	Failed
)

// Actions is what the caller of [Machine.Step] must do. It answers each request exactly once,
// and gives up on one after [Timing.RequestTimeout].
type Actions struct {
	// WriteLock is created if it does not exist, else updated. Answer with [Machine.LockWritten].
	// If no reply has come after [Machine.Patience], send it again and take the first success.
	WriteLock *Lock
	// GetLock asks for a get of the lock. Answer with [Machine.GotLock].
	GetLock bool
	// Announce is stored as this peer's candidate, and Withdraw deletes that. Answer either with
	// [Machine.CandidateWritten].
	Announce *Candidate
	Withdraw bool
	// OnlyIfDeletable says to answer Announce with Forbidden if the peer could not delete it again.
	OnlyIfDeletable bool
	// Remove is deleted if it still has its Version. Answer with [Machine.Removed].
	Remove *Candidate
	// RereadLock and RereadCandidates say that a watch seems to have gone silent.
	RereadLock, RereadCandidates bool
	// Abandon says that work still runs and the lease is about to expire: the process must exit.
	Abandon bool
	// Done says that the peer has left, or has run out of time for it.
	Done bool
	// Wake is when to call Step again, if nothing happens before.
	Wake Instant
}

// Machine is one peer's side of the protocol. Tell it what happened, call [Machine.Step], and
// bring the work in line with [Machine.Phase]. It is not safe for concurrent use.
//
// Safety never depends on the order or the freshness of what it is told: every write to the lock
// has a precondition, and all that a stale view can do is fail it.
type Machine struct {
	self   *Candidate
	timing Timing
	// holdFor is the duration that this peer writes into the lock.
	holdFor time.Duration
	retry   backoff.Exponential
	actions Actions

	phase     Phase
	term      int32
	renewed   Instant
	abandonAt Instant
	stopping  bool
	// stoppedAt is when the peer began to stop, and leaving when its work had then drained. Both are Never before.
	stoppedAt, leaving Instant
	// answered is when a write last succeeded.
	answered Instant
	froze    bool
	// resigned is true from Resign until the lock has left this peer's name.
	resigned bool
	// keepsLock is true if the peer leaves without releasing the lock.
	keepsLock bool
	// dead has the instances that are known to have ended.
	dead []string

	lockState
	lockReads
	candidacy
}

// New returns the machine of a peer, which is ready unless self says otherwise.
func New(self Candidate, timing Timing) *Machine {
	// One lease duration between heartbeats, and another to retry a failed one.
	self.Duration = 2 * timing.LeaseDuration
	return &Machine{
		self:      &self,
		timing:    timing,
		holdFor:   timing.LeaseDuration,
		retry:     backoff.Exponential{Initial: 20 * time.Millisecond, Max: timing.AttemptTimeout() / 2},
		stoppedAt: Never,
		leaving:   Never,
	}
}

// NewFreeze returns a machine that outranks every peer, takes the lock for length, and then leaves
// without releasing it. It stays in [Standby].
func NewFreeze(self Candidate, timing Timing, length time.Duration) *Machine {
	self.Freeze = true
	m := New(self, timing)
	m.holdFor = length
	return m
}

// Phase returns what the work must be doing.
func (m *Machine) Phase() Phase { return m.phase }

// Term returns the number of the current term, or of the last.
func (m *Machine) Term() int32 { return m.term }

// Renewed returns when the last good write of the term was sent.
func (m *Machine) Renewed() Instant { return m.renewed }

// Stopping reports whether the peer is on its way out.
func (m *Machine) Stopping() bool { return m.stopping }

// Froze reports whether a freeze has taken the lock.
func (m *Machine) Froze() bool { return m.froze }

// Stop makes the peer drain and leave.
func (m *Machine) Stop() {
	if !m.stopping {
		m.stopping, m.ownWrites.failures, m.ownWrites.retryAt = true, 0, 0
	}
}

// KeepLock makes a peer that stops leave the lock to expire, since its process may go on working.
func (m *Machine) KeepLock() { m.keepsLock = true }

// Resign ends the current term, if there is one. The work drains, and then the lock is released even
// if nobody outranks this peer. Unless it is also not ready, the peer may take the lock again at once.
func (m *Machine) Resign() {
	m.resigned = m.resigned || m.phase != Standby
	if m.phase == Active {
		m.phase = Draining
	}
}

// Drained says that the last work of a term that is Draining or Fenced has returned.
func (m *Machine) Drained() { m.phase = Standby }

// Fence ends the term as if its deadline had passed.
func (m *Machine) Fence(now Instant) {
	if !m.inTerm() {
		return
	}
	m.phase = Fenced
	m.abandonAt = m.renewed + m.timing.LeaseDuration - m.timing.margin()
	if now > m.abandonAt {
		// The process has woken from a suspension. Work that returns when its context is cancelled does so
		// about as soon as the process could exit, so it gets a moment.
		m.abandonAt = now + wakingMoment
	}
}

// Step decides what to do now.
func (m *Machine) Step(now Instant) Actions {
	m.actions.Wake = Never
	m.expireDead(now)
	m.stepPhase(now)
	m.stepLock(now)
	m.stepReads(now)
	m.stepCandidacy(now)
	m.stepLeave(now)
	actions := m.actions
	m.actions = Actions{}
	return actions
}

func (m *Machine) stepPhase(now Instant) {
	if m.inTerm() && m.due(now, m.renewed+m.timing.Deadline()) {
		m.Fence(now)
	}
	if m.phase == Active && m.mustYield(now) {
		m.phase = Draining
	}
	if m.phase == Fenced {
		m.actions.Abandon = m.due(now, m.abandonAt)
	}
}

func (m *Machine) stepLeave(now Instant) {
	if !m.stopping {
		return
	}
	m.stoppedAt = min(m.stoppedAt, now)
	if m.phase == Standby {
		m.leaving = min(m.leaving, now)
		m.actions.Done = m.Left() || m.due(now, min(m.leaveBy(), max(m.leaving+LeaveTimeout, m.stoppedAt+longestStop)))
	}
}

// leaveBy is when to give up leaving. A server that is slow but answers gets time for two writes:
// one that was under way, and the release.
func (m *Machine) leaveBy() Instant {
	perWrite := max(stockRequestTimeout, m.latency*5/4)
	switch {
	case m.latency > LeaveTimeout/4:
		return m.leaving + 2*perWrite
	case m.answered > m.leaving:
		return min(m.answered, m.leaving+perWrite) + perWrite
	default:
		return m.leaving + LeaveTimeout
	}
}

// Left reports whether the peer has nothing in the cluster that it should take back.
func (m *Machine) Left() bool {
	if m.keepsLock {
		return !m.announced
	}
	// Once the lock has changed, a write has landed or never will, so its reply need not be awaited.
	writing := m.lockWrites.busy && m.lock == m.write.over
	return !m.announced && !writing && (m.froze || !m.owns())
}

func (m *Machine) inTerm() bool { return m.phase == Active || m.phase == Draining }

func (m *Machine) mustYield(now Instant) bool {
	return m.stopping || m.resigned || m.best(now) != nil
}

// due reports whether at has come, and otherwise asks to be woken then.
func (m *Machine) due(now, at Instant) bool {
	if now < at {
		m.actions.Wake = min(m.actions.Wake, at)
	}
	return now >= at
}

// requestSeries is requests of one kind, sent one at a time, with a backoff after a failure.
type requestSeries struct {
	busy     bool
	failures int
	retryAt  Instant
}

func (m *Machine) maySend(l *requestSeries, now Instant) bool {
	return !l.busy && m.due(now, l.retryAt)
}

func (m *Machine) settle(l *requestSeries, now Instant, ok bool) {
	if ok {
		*l = requestSeries{}
		return
	}
	*l = requestSeries{failures: l.failures + 1, retryAt: now + m.retry.Delay(l.failures+1)}
}

// settleOptional is settle for writes that the election can do without, which wait longer when denied.
func (m *Machine) settleOptional(l *requestSeries, now Instant, outcome Outcome) {
	m.settle(l, now, outcome == Written)
	if outcome == Forbidden {
		l.retryAt = now + m.timing.Refused().Delay(l.failures)
	}
}

// View is what a peer knows of its election.
type View struct {
	// Lock is nil until it has been read.
	Lock *Lock
	// Best is the best live candidate that outranks this peer, if any.
	Best *Candidate
	// Why says why the peer waits, if it does.
	Why string
}

// View returns what the peer knows.
func (m *Machine) View(now Instant) View {
	view := View{Lock: m.lock, Best: m.best(now)}
	switch {
	case m.lock == nil:
		view.Why = "the lock has not been read yet"
	case m.phase != Standby:
	case m.owns():
		view.Why = "the lock is in this peer's name, but no write of it is confirmed yet"
	default:
		var holder *Candidate
		if r := m.holder(); r != nil {
			holder = r.Candidate
		}
		view.Why = why(m.self, m.lock, view.Best, holder)
	}
	return view
}
