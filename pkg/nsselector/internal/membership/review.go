package membership

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/nscache"
)

// reviewAllLocked reviews every name that could be watched, or is.
func (s *Set) reviewAllLocked() {
	if !s.directory.answered() || s.stopped.Load() {
		return
	}
	s.cannotListNamespaces.Store(s.directory.entries == nil)
	s.publishReadinessLocked()
	for name := range s.members {
		s.reviewOneLocked(name)
	}
	for name := range s.directory.entries {
		s.reviewOneLocked(name)
	}
	for _, name := range s.selection.names {
		s.reviewOneLocked(name)
	}
	for name := range s.record.entries {
		s.reviewOneLocked(name)
	}
	for name := range s.unfinished {
		s.reviewOneLocked(name)
	}
	if s.record.answered && !channels.IsClosed(s.known) {
		close(s.known)
		s.cache.MarkKnown()
	}
	s.reportEmptyLocked()
	s.reportMissingLocked()
	channels.Signal(s.changed)
}

// reviewLocked brings one namespace in line with the selection.
func (s *Set) reviewLocked(name string) {
	s.reviewOneLocked(name)
	s.reportEmptyLocked()
}

func (s *Set) reviewOneLocked(name string) {
	if s.stopped.Load() {
		return
	}
	s.dropIfReplacedLocked(name)
	m, found := s.members[name], s.directory.entries[name]
	now, decided := s.situationLocked(name)
	if !decided {
		return
	}
	if !s.inShareLocked(name) {
		s.noteForeignLocked(name, found.uid, now)
		return
	}
	delete(s.unfinished, name)

	switch plan, why := now.plan(), now.departure(); {
	case plan == Ignore && m == nil:
		s.departures.revise(name, why)
		if !now.exists || now.handedOver {
			delete(s.dropped, name)
		}
	case plan == Ignore:
		s.dropLocked(m, why)
	case m == nil:
		s.admitLocked(name, found, plan, why)
	default:
		s.applyLocked(m, found, plan, why)
	}
}

// dropIfReplacedLocked drops a member that is now another replica's, or that a namesake has replaced.
func (s *Set) dropIfReplacedLocked(name string) {
	found, exists := s.directory.entries[name]
	switch m := s.members[name]; {
	case m == nil:
	case !s.inShareLocked(name):
		s.moveLocked(m)
	case !exists || m.uid == "" || m.uid == found.uid:
	case s.ServesAll():
		m.uid = found.uid // The watches bring the old objects' deletions and the new objects in order.
		channels.Signal(s.changed)
	default:
		s.dropLocked(m, seam.Deleted)
	}
}

// situationLocked is not decided if the namespace's labels are needed, and unknown.
func (s *Set) situationLocked(name string) (now situation, decided bool) {
	found, exists := s.directory.entries[name]
	m := s.members[name]
	now = situation{terminating: found.terminating, holds: len(s.Holds.Current()) > 0, guarded: s.Guard != ""}
	switch discovered := m != nil && m.uid == "" && s.ServesAll(); {
	case exists:
		now.matches, now.handedOver = found.matches, found.handedOver
		now.exists, decided = true, true
	case discovered || s.directory.entries == nil:
		now.matches, decided = s.selection.byName(name)
		now.exists, now.handOverUnknown = true, s.HandOver != nil
	default:
		decided = true
	}
	now.served = m != nil || now.exists && s.wasServedLocked(name, found.uid)
	now.served = now.served && (m == nil || !s.isGivenUpLocked(m))
	now.mayBeDormant = s.AllowsDormancy && (m == nil || m.dormant || len(s.Holding()) > 0 && !now.terminating)
	return now, decided
}

// isGivenUpLocked reports whether an administrator has removed the entry of a namespace that the operator may not read.
func (s *Set) isGivenUpLocked(m *Namespace) bool {
	if _, recorded := s.record.entries[m.name]; recorded || s.record.entries == nil {
		return false
	}
	return m.fromRecord && apierrors.IsForbidden(m.drain.Err) || m.dormant && apierrors.IsForbidden(m.err)
}

func (s *Set) admitLocked(name string, found entry, plan Plan, why seam.Departure) {
	m := &Namespace{set: s, name: name, departure: why, dormant: plan == Dormant, fromRecord: s.record.lists(name, found.uid)}
	m.ctx, m.cancel = context.WithCancelCause(s.ctx)
	m.drainer = s.newDrainer(m)
	s.members[name] = m
	delete(s.record.released, name)
	delete(s.dropped, name)
	if m.selectedLocked() {
		s.totals.selected++
	}
	s.addTextLocked(len(name))
	s.departures.setWatched(name, why)
	if why != seam.NotDeparted {
		s.cache.RequireFresh() // A drain announces only the held objects of its first list.
	}
	m.cached = s.cache.Open(m.ctx, name, why, s.modeOfLocked(m), owner{m})
	s.applyLocked(m, found, plan, why)
	channels.Signal(s.changed)
}

func (s *Set) applyLocked(m *Namespace, found entry, plan Plan, why seam.Departure) {
	terminating := found.terminating || plan == AwaitLastEvents
	if m.uid == "" && found.uid != "" {
		m.uid = found.uid
		s.addTextLocked(len(m.uid))
		channels.Signal(s.changed)
	}
	// A selected namespace that is gone stays selected until its last Delete events have come.
	if plan != AwaitLastEvents || !m.selectedLocked() {
		s.setDepartureLocked(m, why)
	}
	if plan == m.plan && terminating == m.terminating {
		return
	}
	m.plan, m.planAt, m.terminating = plan, time.Now(), terminating
	m.restartDrainLocked()
	leaving := terminating || !m.selectedLocked()
	switch {
	case !leaving:
		m.leavingAt, m.drain.Findings = time.Time{}, nscache.Findings{}
	case m.leavingAt.IsZero():
		m.leavingAt = time.Now()
	}
	m.cached.SetLeaving(leaving)
	s.setDormancyLocked(m)
	if leaving {
		m.drainer.Start()
	}
	s.refreshLocked(m)
}

// setDepartureLocked changes the answers of Selected and Departure first, as handlers are promised.
func (s *Set) setDepartureLocked(m *Namespace, why seam.Departure) {
	if m.departure == why {
		return
	}
	if m.selectedLocked() {
		s.totals.selected--
	}
	m.departure = why
	if m.selectedLocked() {
		s.totals.selected++
	}
	s.departures.setWatched(m.name, why)
	m.cached.SetDeparture(why)
}

func (s *Set) dropLocked(m *Namespace, why seam.Departure) {
	s.setDepartureLocked(m, why)
	s.departures.setDropped(m.name, why)
	reason := ReasonDeselected
	if why == seam.Deleted {
		reason = ReasonDeleted
	}
	if why == seam.Deselected && s.AllowsDormancy {
		s.dropped[m.name] = m.uid
	}
	s.closeLocked(m, why, reason)
}

// closeLocked stops watching the namespace. It does not change what Selected says of it.
func (s *Set) closeLocked(m *Namespace, why seam.Departure, reason Reason) {
	if m.selectedLocked() {
		s.totals.selected--
	}
	m.cached.Close(why)
	m.cancel(errLeft)
	delete(s.members, m.name)
	s.addTextLocked(-len(m.name) - len(m.uid))
	s.record.release(m.name)
	channels.Signal(s.changed)
	m.drain.Holders, m.err = nil, nil
	s.publishLocked(m, StateDropped, reason)
}
