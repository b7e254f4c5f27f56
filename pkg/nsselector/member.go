package nsselector

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/seam"
)

// errLeft is the cause with which the work of a dropped namespace ends.
var errLeft = errors.New("the namespace has left")

// member is one namespace, by UID, for as long as it is watched. Selector.mu guards it, and every
// function in this file needs that lock.
type member struct {
	name    string
	ctx     context.Context
	cancel  context.CancelCauseFunc
	wake    signal // of its tender
	tending atomic.Bool
	leaving atomic.Bool // whether leavingAt is set, for readers without the lock

	uid         types.UID // empty while Namespaces cannot be listed
	verdict     verdict
	verdictAt   time.Time
	departure   seam.Departure
	terminating bool
	recalled    bool      // the record had it first, so another process may have left finalizers in it
	leavingAt   time.Time // zero unless it is Terminating or deselected
	watches     map[*informer]*watch

	holders  []Holder
	drained  bool  // a live read found no holder, so the guard may let go
	readErr  error // of its tender's last live read
	guardErr error

	wasSelected bool // when its state was last published
	state       State
	reason      Reason
	stateAt     time.Time
	err         error
}

func (m *member) selected() bool { return m.departure == seam.NotDeparted }

// reviewAll reviews every name that could be watched, or is.
func (s *Selector) reviewAll() {
	if !s.directory.answered() || s.stopped.Load() {
		return
	}
	s.blind.Store(s.directory.entries == nil)
	s.publishKnowledgeLocked()
	for name := range s.directory.unmatched {
		s.reviewOne(name)
	}
	for name := range s.members {
		s.reviewOne(name)
	}
	for name := range s.directory.entries {
		s.reviewOne(name)
	}
	for _, name := range s.selection.names {
		s.reviewOne(name)
	}
	for name := range s.record.entries {
		s.reviewOne(name)
	}
	if s.record.answered && !isClosed(s.known) {
		close(s.known)
		for _, inf := range s.informers {
			inf.checkSynced()
		}
	}
	s.reportEmptyLocked()
	s.reportMissingLocked()
	s.record.wake.send()
}

// review brings one namespace in line with the selection.
func (s *Selector) review(name string) {
	s.reviewOne(name)
	s.reportEmptyLocked()
}

func (s *Selector) reviewOne(name string) {
	if s.stopped.Load() {
		return
	}
	found, exists := s.directory.entries[name]
	m := s.members[name]
	if m != nil && exists && m.uid != "" && m.uid != found.uid {
		s.drop(m, seam.Deleted)
		m = nil
	}
	now := situation{
		exists:      exists,
		terminating: found.terminating,
		served:      m != nil || exists && s.record.recalls(name, found.uid),
		holds:       len(*s.holds.Load()) > 0,
		guarded:     s.opts.Guard != "",
	}
	var matchErr error
	if exists {
		now.matches, now.handedOver, matchErr = found.match.result()
	}
	if s.setMatchErrorLocked(name, matchErr); matchErr != nil {
		if m != nil {
			s.apply(m, found, m.verdict, m.departure)
		}
		return
	}
	if s.directory.entries == nil {
		var decided bool
		if now.matches, decided = s.selection.byName(name); !decided {
			return
		}
		now.exists, now.served = true, m != nil || s.record.recalls(name, "")
		now.handOverUnknown = s.opts.HandOver != nil
	}
	if _, recorded := s.record.entries[name]; m != nil && m.recalled && !recorded && captured(m.readErr).forbidden {
		now.served = false // Removing its entry is how an administrator gives up on it.
	}

	switch v, why := now.verdict(), now.departure(); {
	case v == ignore && m == nil:
		s.departures.revise(name, why)
	case v == ignore:
		s.drop(m, why)
	case m == nil:
		s.admit(name, found, v, why)
	default:
		s.apply(m, found, v, why)
	}
}

func (s *Selector) admit(name string, found entry, v verdict, why seam.Departure) {
	m := &member{name: name, wake: newSignal(), watches: map[*informer]*watch{}, recalled: s.record.recalls(name, found.uid)}
	m.ctx, m.cancel = context.WithCancelCause(s.ctx)
	s.members[name], s.lastObjects = m, nil
	delete(s.record.released, name)
	if m.departure = why; m.selected() {
		s.selectedCount++
	}
	s.recordBytes += entrySize(name, "")
	s.checkLimitsLocked()
	s.departures.setWatched(name, why)
	for _, inf := range s.informers {
		inf.open(m)
	}
	s.apply(m, found, v, why)
	s.record.wake.send()
}

func (s *Selector) apply(m *member, found entry, v verdict, why seam.Departure) {
	terminating := found.terminating || v == linger
	if m.uid == "" && found.uid != "" {
		m.uid = found.uid
		s.recordBytes += len(m.uid)
		s.checkLimitsLocked()
		s.record.wake.send()
	}
	// A selected namespace that is gone stays selected until its last Delete events have come.
	if v != linger || !m.selected() {
		s.setDepartureLocked(m, why)
	}
	if v == m.verdict && terminating == m.terminating {
		return
	}
	m.verdict, m.verdictAt, m.terminating, m.drained = v, time.Now(), terminating, false
	switch {
	case m.selected() && !m.terminating:
		m.leavingAt, m.holders = time.Time{}, nil
	case m.leavingAt.IsZero():
		m.leavingAt = time.Now()
	}
	m.leaving.Store(!m.leavingAt.IsZero())
	if m.leaving.Load() {
		s.startTending(m)
	}
	m.wake.send()
	s.refresh(m)
}

// setDepartureLocked changes the answers of Selected and Departure first, as handlers are promised.
func (s *Selector) setDepartureLocked(m *member, why seam.Departure) {
	if m.departure == why {
		return
	}
	if m.selected() {
		s.selectedCount--
	}
	if m.departure = why; m.selected() {
		s.selectedCount++
	}
	s.departures.setWatched(m.name, why)
	for _, w := range m.watches {
		w.setDeparture(why)
	}
}

func (s *Selector) drop(m *member, why seam.Departure) {
	s.setDepartureLocked(m, why)
	s.departures.setDropped(m.name, why)
	s.noteLastObjectsLocked(m)
	for inf := range m.watches {
		inf.close(m)
	}
	m.cancel(errLeft)
	delete(s.members, m.name)
	s.recordBytes -= entrySize(m.name, m.uid)
	s.checkLimitsLocked()
	s.record.release(m.name)
	m.holders, m.err = nil, nil
	reason := ReasonDeselected
	if why == seam.Deleted {
		reason = ReasonDeleted
	}
	s.publish(m, StateDropped, reason)
}

// hasCached reports whether the cache has had the objects of this kind.
func (m *member) hasCached(kind schema.GroupKind) bool {
	for inf, w := range m.watches {
		if inf.gvk.GroupKind() == kind && w.synced.Load() {
			return true
		}
	}
	return false
}

// refresh derives the member's state, and announces a change.
func (s *Selector) refresh(m *member) {
	if s.members[m.name] != m || s.stopped.Load() {
		return
	}
	now := condition{
		selected: m.selected(), terminating: m.terminating,
		failure: m.readErr, hadAccess: m.readErr != nil, guardFailure: m.guardErr,
	}
	for _, w := range m.watches {
		now.syncing = now.syncing || !w.synced.Load()
		if err := w.failure(); err != nil && !captured(now.failure).forbidden {
			now.failure, now.hadAccess = err, w.synced.Load()
		}
	}
	state, reason := now.state()
	m.err = now.explain(reason)
	if state != m.state || reason != m.reason || m.selected() != m.wasSelected {
		s.publish(m, state, reason)
	}
}

// explain adds to a failure what to do about it.
func (c condition) explain(reason Reason) error {
	switch {
	case reason == ReasonAccessLost && c.terminating:
		return fmt.Errorf("access was lost, since deleting a namespace deletes its RoleBindings; to finish, grant the rights "+
			"with a ClusterRoleBinding or remove the finalizers by hand, and to prevent it set Options.Guard: %w", c.failure)
	case reason == ReasonAccessLost:
		return fmt.Errorf("access was lost; restore the operator's RoleBinding, and if the namespace is being deleted "+
			"use a ClusterRoleBinding, which Options.Guard makes unnecessary: %w", c.failure)
	case reason == ReasonForbidden:
		return fmt.Errorf("grant list and watch in this namespace, or deselect it: %w", c.failure)
	case reason == ReasonUnguarded:
		return c.guardFailure
	default:
		return c.failure
	}
}

func (s *Selector) publish(m *member, state State, reason Reason) {
	before := m.state
	m.state, m.reason, m.wasSelected, m.stateAt = state, reason, m.selected(), time.Now()
	status := m.status()
	s.logChange(before, status)
	for subscriber := range s.subscribers {
		subscriber.Post(m.status())
	}
}
