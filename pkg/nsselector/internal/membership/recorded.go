package membership

import (
	"cmp"
	"maps"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenure-operator/tenure/internal/channels"
)

// Entries maps the name of each recorded namespace to its UID, which is empty if it was not known.
type Entries map[string]types.UID

// recordView is what the Set has been told of the record.
type recordView struct {
	answered bool
	entries  Entries // nil until read; never changed in place
	err      error
	// released are entries that this replica has seen drain, and that only await their removal.
	released sets.Set[string]
	// owed are namespaces that left this replica's share before they were recorded.
	owed Entries
	// dormant are the sorted names of its notes.
	dormant []string
}

// lists reports whether the record says that this very namespace may have work left.
func (r *recordView) lists(name string, uid types.UID) bool {
	return r.entries.lists(name, uid) && !r.released.Has(name)
}

func (e Entries) lists(name string, uid types.UID) bool {
	listed, ok := e[name]
	return ok && (listed == uid || listed == "" || uid == "")
}

func (r *recordView) release(name string) {
	if _, ok := r.entries[name]; ok {
		r.released.Insert(name)
	}
}

// SetRecordError says what now fails with the record, if anything. While the record has never been
// read, that is why the Set is not ready.
func (s *Set) SetRecordError(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record.err = err
	s.publishReadinessLocked()
}

// OnRecordFailed lets the Set start without the record.
func (s *Set) OnRecordFailed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.record.answered {
		s.record.answered = true
		s.reviewAllLocked()
	}
}

// SetRecord takes each version of the record. entries must not be nil, and the Set keeps it.
func (s *Set) SetRecord(entries Entries) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.record.entries
	s.record.entries, s.record.answered = entries, true
	maps.DeleteFunc(s.record.released, func(name string, _ sets.Empty) bool {
		_, listed := entries[name]
		return !listed
	})
	maps.DeleteFunc(s.record.owed, entries.lists)
	if before == nil {
		s.inheritLocked()
		return
	}
	if channels.IsClosed(s.known) {
		for _, name := range before.differences(entries) {
			if _, listed := entries[name]; !listed {
				delete(s.unfinished, name) // Its owner has drained it.
			}
			s.reviewLocked(name)
		}
		channels.Signal(s.changed)
	}
}

// Inherit assumes that other processes have left finalizers in the namespaces that the record lists.
func (s *Set) Inherit() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inheritLocked()
}

func (s *Set) inheritLocked() {
	clear(s.record.released)
	for name, m := range s.members {
		m.fromRecord = s.record.lists(name, m.uid)
		m.cached.RevealHeld()
	}
	s.reviewAllLocked()
}

// Changed has a value when [Set.ToRecord] may have a new answer. Only one goroutine may receive.
func (s *Set) Changed() <-chan struct{} { return s.changed }

// ToRecord returns what the record should hold, and the entries that were considered for that.
// Neither has the namespaces of other replicas' shares. The caller may change only want.
func (s *Set) ToRecord() (want, considered Entries) {
	s.mu.Lock()
	defer s.mu.Unlock()
	want, considered = make(Entries, len(s.members)), s.record.entries
	if s.share != nil {
		considered = maps.Clone(considered)
		maps.DeleteFunc(considered, func(name string, _ types.UID) bool { return !s.share(name) })
		maps.Copy(want, s.record.owed)
	}
	if s.directoryErrorLocked() != nil {
		maps.Copy(want, considered) // These may be namespaces that this replica has yet to see.
	}
	for name, m := range s.members {
		want[name] = cmp.Or(m.uid, considered[name])
	}
	return want, considered
}

// differences returns the names whose entries differ between e and other.
func (e Entries) differences(other Entries) (names []string) {
	for name, uid := range e {
		if otherUID, listed := other[name]; !listed || otherUID != uid {
			names = append(names, name)
		}
	}
	for name := range other {
		if _, listed := e[name]; !listed {
			names = append(names, name)
		}
	}
	return names
}
