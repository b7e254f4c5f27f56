package nsselector

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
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

	uid         types.UID // empty while Namespaces cannot be listed
	verdict     verdict
	verdictAt   time.Time
	selected    bool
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

// reviewAll reviews every name that could be watched, or is.
func (s *Selector) reviewAll() {
	if !s.directory.answered() || s.stopped {
		return
	}
	s.blind.Store(s.directory.entries == nil)
	for name := range s.members {
		s.review(name)
	}
	for name := range s.directory.entries {
		s.review(name)
	}
	for _, name := range s.selection.names {
		s.review(name)
	}
	for name := range s.record.entries {
		s.review(name)
	}
	if s.record.answered && !isClosed(s.known) {
		close(s.known)
		for _, inf := range s.informers {
			inf.checkSynced()
		}
	}
	s.record.wake.send()
}

// review brings one namespace in line with the selection.
func (s *Selector) review(name string) {
	if s.stopped {
		return
	}
	found, exists := s.directory.entries[name]
	m := s.members[name]
	if m != nil && exists && m.uid != "" && m.uid != found.uid {
		s.drop(m, ReasonDeleted)
		m = nil
	}
	now := situation{
		exists:      exists,
		terminating: found.terminating,
		served:      m != nil || exists && s.record.recalls(name, found.uid),
		holds:       len(*s.holds.Load()) > 0,
		guarded:     s.opts.Guard != "",
	}
	if exists {
		now.matches = s.selection.matches(name, found.labels)
		now.handedOver = s.opts.HandOver != nil && s.opts.HandOver.Matches(found.labels)
	} else if s.directory.entries == nil {
		var decided bool
		if now.matches, decided = s.selection.byName(name); !decided {
			return
		}
		now.exists, now.served = true, m != nil || s.record.recalls(name, "")
	}
	if _, recorded := s.record.entries[name]; m != nil && m.recalled && !recorded && apierrors.IsForbidden(m.readErr) {
		now.served = false // Removing its entry is how an administrator gives up on it.
	}

	switch v := now.verdict(); {
	case v == ignore && m == nil:
	case v == ignore:
		s.drop(m, ReasonDeselected)
	case m == nil:
		s.admit(name, found, v)
	default:
		s.apply(m, found, v)
	}
}

func (s *Selector) admit(name string, found entry, v verdict) {
	m := &member{name: name, wake: newSignal(), watches: map[*informer]*watch{}, recalled: s.record.recalls(name, found.uid)}
	m.ctx, m.cancel = context.WithCancelCause(s.ctx)
	s.members[name] = m
	s.left.Remove(name)
	delete(s.record.released, name)
	s.setSelected(m, v == serve)
	for _, inf := range s.informers {
		inf.open(m)
	}
	s.apply(m, found, v)
	s.record.wake.send()
}

func (s *Selector) apply(m *member, found entry, v verdict) {
	terminating := found.terminating || v == linger
	if m.uid == "" && found.uid != "" {
		m.uid = found.uid
		s.record.wake.send()
	}
	if v == m.verdict && terminating == m.terminating {
		return
	}
	m.verdict, m.verdictAt, m.terminating, m.drained = v, time.Now(), terminating, false
	if v != linger {
		s.setSelected(m, v == serve)
	}
	switch {
	case m.selected && !m.terminating:
		m.leavingAt, m.holders = time.Time{}, nil
	case m.leavingAt.IsZero():
		m.leavingAt = time.Now()
	}
	if !m.leavingAt.IsZero() {
		s.startTending(m)
	}
	m.wake.send()
	s.refresh(m)
}

// setSelected changes the answer of Selected first, as handlers are promised.
func (s *Selector) setSelected(m *member, selected bool) {
	if m.selected == selected {
		return
	}
	if m.selected = selected; selected {
		s.selected.Store(m.name, struct{}{})
	} else {
		s.selected.Delete(m.name)
	}
	for _, w := range m.watches {
		w.setSelected(selected)
	}
}

func (s *Selector) drop(m *member, reason Reason) {
	s.setSelected(m, false)
	s.left.Add(m.name, nil)
	for inf := range m.watches {
		inf.close(m)
	}
	m.cancel(errLeft)
	delete(s.members, m.name)
	s.record.release(m.name)
	m.holders, m.err = nil, nil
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
	if s.members[m.name] != m || s.stopped {
		return
	}
	now := condition{
		selected: m.selected, terminating: m.terminating,
		failure: m.readErr, hadAccess: m.readErr != nil, guardFailure: m.guardErr,
	}
	for _, w := range m.watches {
		now.syncing = now.syncing || !w.synced.Load()
		if w.err != nil && !apierrors.IsForbidden(now.failure) {
			now.failure, now.hadAccess = w.err, w.synced.Load()
		}
	}
	state, reason := now.state()
	m.err = now.explain(reason)
	if state != m.state || reason != m.reason || m.selected != m.wasSelected {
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
	log := s.log
	switch before := m.state; {
	case state == StateDegraded:
		log.Error(m.err, "Namespace is degraded", "namespace", m.name, "reason", reason)
	case before == StateSyncing && state == StateActive, before == StateActive && state == StateSyncing:
		// Every kind that is added takes every namespace through this.
		log = log.V(1)
		fallthrough
	default:
		log.Info("Namespace changed state", "namespace", m.name, "state", state, "reason", reason, "selected", m.selected)
	}
	m.state, m.reason, m.wasSelected, m.stateAt = state, reason, m.selected, time.Now()
	for subscriber := range s.subscribers {
		subscriber.post(m.status())
	}
}
