package membership

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/nsrecord"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/nscache"
)

// Unless the adopter lists its finalizers, nobody knows which are this operator's. Any finalizer on any kind that
// it caches then keeps a deselected namespace dormant.

// Holding returns the finalizers that keep a deselected namespace watched.
func (s *Set) Holding() nscache.Holds {
	if s.AllowsDormancy {
		return s.kinds.Current()
	}
	return s.Holds.Current()
}

// AddKind takes a kind that follows the selection.
func (s *Set) AddKind(gvk schema.GroupVersionKind) {
	if s.AllowsDormancy && s.kinds.Add(gvk, nscache.AnyFinalizer) {
		s.onHoldAdded()
	}
}

// AddFinalizedKind is AddKind for one whose objects are known to get finalizers.
func (s *Set) AddFinalizedKind(gvk schema.GroupVersionKind) {
	if s.AllowsDormancy && s.finalized.Add(gvk, nscache.AnyFinalizer) {
		s.AddKind(gvk)
		channels.Signal(s.changed)
	}
}

// AddHold takes a finalizer that the adopter or a timer has named.
func (s *Set) AddHold(gvk schema.GroupVersionKind, finalizer string) {
	if !s.Holds.Add(gvk, finalizer) {
		return
	}
	if s.AllowsDormancy {
		s.kinds.Add(gvk, finalizer)
		s.AddFinalizedKind(gvk)
	}
	s.onHoldAdded()
}

// IsFinalized reports whether AddFinalizedKind has had the kind.
func (s *Set) IsFinalized(kind schema.GroupKind) bool {
	_, found := s.finalized.Current()[kind]
	return found
}

// SelectionID identifies the present selection. It is empty if that is all namespaces.
func (s *Set) SelectionID() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.selection.id
}

// UpdateNotes returns the record's notes as they should be, and whether that is news. A namespace stays marked
// as dormant until it is selected, since the replica that marked it may know more.
func (s *Set) UpdateNotes(stored nsrecord.Notes) (notes nsrecord.Notes, changed bool) {
	if !s.AllowsDormancy {
		return stored, false
	}
	notes.Kinds = slices.Clone(stored.Kinds)
	for kind, held := range s.finalized.Current() {
		if !slices.ContainsFunc(stored.Kinds, func(k metav1.GroupVersionKind) bool { return k.Group == kind.Group && k.Kind == kind.Kind }) {
			notes.Kinds = append(notes.Kinds, metav1.GroupVersionKind(held.GVK))
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	dormant := sets.New(stored.Dormant...)
	for name, m := range s.members {
		switch {
		case m.selectedLocked():
			dormant.Delete(name)
		case m.isOnlyDormantLocked() && m.state != StateDropped:
			dormant.Insert(name)
		}
	}
	notes.Selection, notes.Dormant = s.selection.id, slices.Sorted(maps.Keys(dormant))
	return notes, len(notes.Kinds) != len(stored.Kinds) || !slices.Equal(notes.Dormant, stored.Dormant)
}

// SetRecordedDormant takes the names in the record's notes. Call it before SetRecord.
func (s *Set) SetRecordedDormant(names []string) {
	sorted := slices.Sorted(slices.Values(names))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record.dormant = sorted
}

func (s *Set) modeOfLocked(m *Namespace) nscache.Mode {
	switch _, noted := slices.BinarySearch(s.record.dormant, m.name); {
	case !m.dormant:
		return nscache.Awake
	case noted && m.fromRecord:
		return nscache.StillDormant
	default:
		return nscache.Dormant
	}
}

// isOnlyDormantLocked is false while timers take their finalizers off, which is a drain.
func (m *Namespace) isOnlyDormantLocked() bool { return m.dormant && !m.drain.Drains }

// setDormancyLocked follows the plan. A dormant namespace that is handed over or deleted stays dormant to its end.
func (s *Set) setDormancyLocked(m *Namespace) {
	switch {
	case m.plan == Dormant && !m.dormant:
		m.dormant = true
		m.cached.SetDormant(true)
		m.drain.Findings = m.cached.Survey(s.Holding()).Findings
	case m.plan == Serve && m.dormant:
		m.dormant = false
		m.cached.SetDormant(false)
	default:
		return
	}
	channels.Signal(s.changed)
}
