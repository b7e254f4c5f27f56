package membership

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/serial"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/nscache"
)

// State is nsselector.State, which documents the values.
type State string

// These are the states of a namespace.
const (
	StateSyncing  State = "Syncing"
	StateActive   State = "Active"
	StateDraining State = "Draining"
	StateDormant  State = "Dormant"
	StateDegraded State = "Degraded"
	StateDropped  State = "Dropped"
)

// Reason is nsselector.Reason, which documents the values.
type Reason string

// These say why a namespace is in its state.
const (
	ReasonSelected    Reason = "Selected"
	ReasonTerminating Reason = "Terminating"
	ReasonDeselected  Reason = "Deselected"
	ReasonDeleted     Reason = "Deleted"
	ReasonMoved       Reason = "Moved"
	ReasonEmpty       Reason = "Empty"
	ReasonForbidden   Reason = "Forbidden"
	ReasonAccessLost  Reason = "AccessLost"
	ReasonUnavailable Reason = "Unavailable"
	ReasonUnguarded   Reason = "Unguarded"
)

// maxHolders keeps a status and its log line small, whatever a namespace holds.
const maxHolders = 20

// Status is nsselector.NamespaceStatus, which documents the fields. Holders is shared: do not change it.
type Status struct {
	Name                 string
	UID                  types.UID
	State                State
	Reason               Reason
	Since, DrainingSince time.Time
	Selected             bool
	Holders              []nscache.Holder
	HolderCount          int
	Err                  error
}

// Status returns the namespace's.
func (m *Namespace) Status() Status {
	m.set.mu.Lock()
	defer m.set.mu.Unlock()
	return m.statusLocked()
}

func (m *Namespace) statusLocked() Status {
	holders := m.drain.Holders
	status := Status{
		Name: m.name, UID: m.uid, State: m.state, Reason: m.reason, Since: m.stateAt,
		Selected: m.selectedLocked(), DrainingSince: m.leavingAt, Err: m.err,
		Holders: holders[:min(len(holders), maxHolders)], HolderCount: len(holders),
	}
	if m.isOnlyDormantLocked() {
		status.DrainingSince = time.Time{} // It may stay for good, so its age is no cause for an alert.
	}
	return status
}

// Statuses returns that of each watched namespace, in no order, and what fails beyond any one of them.
func (s *Set) Statuses() (statuses []Status, failures []error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	statuses = make([]Status, 0, len(s.members))
	for _, m := range s.members {
		if m.state != StateDropped {
			statuses = append(statuses, m.statusLocked())
		}
	}
	return statuses, []error{s.directoryErrorLocked(), s.record.err, s.sizeErrorLocked()}
}

// Subscribe delivers the status of every namespace, and then each change, until ctx ends. The calls
// come in order, one at a time, with no lock held.
func (s *Set) Subscribe(ctx context.Context, deliver func(Status)) {
	subscriber := &serial.Queue[Status]{Deliver: func(status Status) {
		if ctx.Err() == nil {
			deliver(status)
		}
	}}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscribers[subscriber] = struct{}{}
	for _, m := range s.members {
		if m.state != StateDropped {
			subscriber.Post(m.statusLocked())
		}
	}
	context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.subscribers, subscriber)
	})
}

// refreshLocked derives the namespace's state, and announces a change.
func (s *Set) refreshLocked(m *Namespace) {
	if s.members[m.name] != m || s.stopped.Load() {
		return
	}
	health := m.cached.Health()
	now := condition{
		selected: m.selectedLocked(), terminating: m.terminating, syncing: health.Syncing,
		failure: m.drain.Err, hadAccess: m.drain.Err != nil, guardFailure: m.guardErr,
		dormant: m.isOnlyDormantLocked(), held: len(m.drain.Holders) > 0 || m.drain.Err != nil || s.Guard != "",
	}
	if health.Failure != nil && !apierrors.IsForbidden(now.failure) {
		now.failure, now.hadAccess = health.Failure, health.HadSynced
	}
	state, reason := now.state()
	m.err = now.explain(reason)
	s.publishLocked(m, state, reason)
}

func (s *Set) publishLocked(m *Namespace, state State, reason Reason) {
	if state == m.state && reason == m.reason && m.selectedLocked() == m.wasSelected {
		return
	}
	before := m.state
	m.state, m.reason, m.wasSelected, m.stateAt = state, reason, m.selectedLocked(), time.Now()
	if before == "" && state == StateDropped {
		return // Nobody has heard of it.
	}
	if m.dormant {
		channels.Signal(s.changed)
	}
	status := m.statusLocked()
	s.logChange(before, status)
	for subscriber := range s.subscribers {
		subscriber.Post(status)
	}
}

func (s *Set) logChange(before State, now Status) {
	log := s.Group.Log.Info
	switch {
	case now.State == StateDegraded:
		s.Group.Log.Error(now.Err, "Namespace is degraded", "namespace", now.Name, "reason", now.Reason)
		return
	case before == StateSyncing && now.State == StateActive, before == StateActive && now.State == StateSyncing:
		log = s.Group.Log.Debug // Every kind that is added takes every namespace through this.
	}
	log("Namespace changed state", "namespace", now.Name, "state", now.State, "reason", now.Reason, "selected", now.Selected)
}
