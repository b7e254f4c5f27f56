package membership

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/nscache"
)

// errLeft is the cause with which the work of a dropped namespace ends.
var errLeft = errors.New("the namespace has left")

// Namespace is one namespace, by UID, for as long as it is watched. Its methods take Set.mu.
type Namespace struct {
	set     *Set
	name    string
	ctx     context.Context
	cancel  context.CancelCauseFunc
	cached  *nscache.Namespace
	drainer Drainer

	// Set.mu guards the rest.
	uid         types.UID // empty while Namespaces cannot be listed
	plan        Plan
	planAt      time.Time
	round       int
	departure   seam.Departure
	terminating bool
	dormant     bool
	fromRecord  bool      // the record had it first, so another process may have left finalizers in it
	leavingAt   time.Time // zero unless it is Terminating or deselected

	drain    DrainReport
	guardErr error

	wasSelected bool // when its state was last published
	state       State
	reason      Reason
	stateAt     time.Time
	err         error
}

// Name is the namespace's.
func (m *Namespace) Name() string { return m.name }

// Context ends when the namespace is dropped, or the cache stops.
func (m *Namespace) Context() context.Context { return m.ctx }

// Cached returns the namespace's part of the cache.
func (m *Namespace) Cached() *nscache.Namespace { return m.cached }

// Snapshot is what the drain and the guard work from.
type Snapshot struct {
	Plan   Plan
	PlanAt time.Time
	// Round changes with the plan and with the holds. What was found in an earlier round no longer counts.
	Round                          int
	Selected, Terminating, Leaving bool
	// Drained is the last [DrainReport]'s.
	Drained bool
	// Inherited is whether the record says that another process may have left finalizers here.
	Inherited bool
}

// Snapshot returns the present one.
func (m *Namespace) Snapshot() Snapshot {
	m.set.mu.Lock()
	defer m.set.mu.Unlock()
	return Snapshot{
		Plan: m.plan, PlanAt: m.planAt, Round: m.round,
		Selected: m.selectedLocked(), Terminating: m.terminating, Leaving: !m.leavingAt.IsZero(),
		Drained: m.drain.Drained, Inherited: m.fromRecord && m.set.record.lists(m.name, m.uid),
	}
}

// DrainReport is what the drain has found.
type DrainReport struct {
	nscache.Findings
	// Drained is whether a live read found no holder, so that the guard may let go.
	Drained bool
	// Err is the failure of the last live read.
	Err error
}

// ReportDrain replaces the report, unless the round is over. It returns whether it did.
func (m *Namespace) ReportDrain(round int, report DrainReport) bool {
	m.set.mu.Lock()
	defer m.set.mu.Unlock()
	if !m.isInRoundLocked(round) {
		return false
	}
	m.drain = report
	m.set.refreshLocked(m)
	return true
}

// DrainReport returns the last report. Its Drained is false if a new round has begun since.
func (m *Namespace) DrainReport() DrainReport {
	m.set.mu.Lock()
	defer m.set.mu.Unlock()
	return m.drain
}

// Drop stops watching the namespace, unless the round is over.
func (m *Namespace) Drop(round int) {
	m.set.mu.Lock()
	defer m.set.mu.Unlock()
	if !m.isInRoundLocked(round) {
		return
	}
	why := m.departure
	if m.plan == AwaitLastEvents {
		why = seam.Deleted
	}
	m.set.dropLocked(m, why)
	m.set.reportEmptyLocked()
}

// ReportGuard takes the guard's present failure, or nil.
func (m *Namespace) ReportGuard(err error) {
	m.set.mu.Lock()
	defer m.set.mu.Unlock()
	m.guardErr = err
	m.set.refreshLocked(m)
}

func (m *Namespace) selectedLocked() bool { return m.departure == seam.NotDeparted }

func (m *Namespace) isInRoundLocked(round int) bool { return m.ctx.Err() == nil && m.round == round }

func (m *Namespace) restartDrainLocked() {
	m.round++
	m.drain.Drained = false
	m.drainer.Wake()
}

// owner is a Namespace as the cache sees it.
type owner struct{ *Namespace }

func (m owner) OnHealthChanged() {
	m.set.mu.Lock()
	defer m.set.mu.Unlock()
	m.set.refreshLocked(m.Namespace)
}

// OnObjectsChanged takes no lock, since it follows every event.
func (m owner) OnObjectsChanged(finalizing bool) {
	// Without a list of Namespaces, an object that waits for a finalizer is the only sign of a deletion.
	if finalizing && m.set.cannotListNamespaces.Load() {
		m.drainer.Start()
	} else {
		m.drainer.Wake()
	}
}

// OnDiscarding treats the namespace as after a restart: the cache will no longer show its finalizers, so
// only the record says that there may be some.
func (m owner) OnDiscarding() {
	m.set.mu.Lock()
	defer m.set.mu.Unlock()
	m.fromRecord = m.set.record.lists(m.name, m.uid)
}
