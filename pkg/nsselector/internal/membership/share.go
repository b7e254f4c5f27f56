package membership

import (
	"context"
	"errors"
	"maps"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/nscache"
)

// errMoved is the cause with which the work of a namespace ends when another replica takes it on.
var errMoved = errors.New("the namespace's shard has moved")

// SetShare limits the members to the namespaces of this replica's shards. includes is called under
// the lock. It needs Config.FollowShards.
func (s *Set) SetShare(includes func(name string) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.share = includes
	// Another replica may serve these, so what this one has seen of them no longer counts.
	maps.DeleteFunc(s.record.released, func(name string, _ sets.Empty) bool { return !includes(name) })
	s.reviewAllLocked()
}

// AwaitShare returns nil once each member that matches has synced or failed.
func (s *Set) AwaitShare(ctx context.Context, matches func(name string) bool) error {
	if !channels.WaitFor(ctx, s.known, nil) {
		return context.Cause(ctx)
	}
	for _, name := range s.Names() {
		if m := s.Get(name); m != nil && matches(name) && !m.cached.WaitUntilSettled(ctx) {
			return context.Cause(ctx)
		}
	}
	if s.Stopped() {
		return nscache.ErrStopped
	}
	return nil
}

// HasMoved reports whether the namespace was dropped because its shard moved.
func (m *Namespace) HasMoved() bool { return errors.Is(context.Cause(m.ctx), errMoved) }

func (s *Set) inShareLocked(name string) bool { return s.share == nil || s.share(name) }

// moveLocked drops a namespace without deselecting it.
func (s *Set) moveLocked(m *Namespace) {
	s.unfinished[m.name] = m.uid
	if _, recorded := s.record.entries[m.name]; (s.HasRecord() || s.record.entries != nil) && !recorded {
		s.record.owed[m.name] = m.uid
	}
	m.cancel(errMoved)
	s.closeLocked(m, seam.HandedOver, ReasonMoved)
	s.record.released.Delete(m.name)
}

// noteForeignLocked follows a namespace of another replica's share. That one may leave finalizers in
// it, so it must drain here if it is deselected before its shard arrives.
func (s *Set) noteForeignLocked(name string, uid types.UID, now situation) {
	switch {
	case now.exists && now.matches:
		s.unfinished[name] = uid
		s.departures.setWatched(name, seam.NotDeparted)
		return
	case !now.exists, now.handedOver:
		delete(s.unfinished, name)
	}
	if s.departures.knows(name) {
		s.departures.setDropped(name, seam.HandedOver)
	}
}
