package membership

import (
	"github.com/tenure-operator/tenure/internal/seam"
)

// If everything is selected and the watches are shared, the objects themselves tell which namespaces
// there are. The cache then serves what a stock cache would, with or without the list of Namespaces.

// minSweep is how many namespaces may be discovered before the empty ones are looked for.
const minSweep = 1024

// ServesAll reports whether namespaces are discovered from their objects. It takes no lock.
func (s *Set) ServesAll() bool { return s.servesAll.Load() }

// needsDirectoryLocked reports whether the selection cannot be followed without the list of Namespaces.
func (s *Set) needsDirectoryLocked() bool { return !s.selection.onlyNames && !s.ServesAll() }

// setSelectionLocked must be followed by a review, once the Set has started.
func (s *Set) setSelectionLocked(chosen *Selection) {
	s.selection, s.totals.reportedEmpty = chosen, false
	s.servesAll.Store(chosen.everything && s.SharedWatches && s.share == nil)
	if s.cache != nil && !s.stopped.Load() {
		s.cache.SetServesAll(s.ServesAll())
	}
}

// Discover implements fanout.Directory.
func (s *Set) Discover(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ServesAll() || s.members[name] != nil || s.stopped.Load() {
		return
	}
	// Nothing says when such a namespace is deleted, so memory is bounded by dropping the empty ones.
	if len(s.members) >= max(minSweep, 2*s.totals.afterSweep) {
		for _, m := range s.members {
			if m.uid == "" && m.cached.IsEmpty() {
				s.departures.forget(m.name)
				s.closeLocked(m, seam.CacheStopped, ReasonEmpty)
			}
		}
		s.totals.afterSweep = len(s.members)
	}
	s.admitLocked(name, s.directory.entries[name], Serve, seam.NotDeparted)
}
