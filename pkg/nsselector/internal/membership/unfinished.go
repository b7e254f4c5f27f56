package membership

import (
	"k8s.io/apimachinery/pkg/types"
)

// AddUnfinished takes namespaces in which another process has left finalizers. Those that are not
// selected drain, as if the record listed them.
func (s *Set) AddUnfinished(names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range names {
		if m := s.members[name]; m != nil {
			m.cached.RevealHeld()
			continue
		}
		s.unfinished[name] = s.directory.entries[name].uid
		s.reviewLocked(name)
	}
}

// Unwatched returns the namespaces of this replica's share that exist and are not watched.
func (s *Set) Unwatched() (names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name := range s.directory.entries {
		if s.members[name] == nil && s.inShareLocked(name) {
			names = append(names, name)
		}
	}
	return names
}

// wasServedLocked reports whether this very namespace may have work left from another process.
func (s *Set) wasServedLocked(name string, uid types.UID) bool {
	return s.record.lists(name, uid) || s.unfinished.lists(name, uid)
}
