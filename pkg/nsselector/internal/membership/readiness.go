package membership

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/nscache"
)

var _ nscache.Selection = (*Set)(nil)

// readiness says whether the Set knows which namespaces to watch. It is immutable.
type readiness struct {
	// missing is why the Namespaces or the record have never been read.
	missing error
	// tooMany is the limit that is exceeded.
	tooMany error
	// outdated is closed when the next readiness replaces this one.
	outdated chan struct{}
}

// publishReadinessLocked must follow each change of the selection, or of the health of its sources.
func (s *Set) publishReadinessLocked() {
	next := &readiness{missing: s.unknownErrorLocked(), tooMany: s.sizeErrorLocked(), outdated: make(chan struct{})}
	if next.missing == nil && s.record.entries == nil {
		next.missing = s.record.err
	}
	close(s.readiness.Swap(next).outdated)
}

// CheckReady says why the Set may lack namespaces, or has too many. It takes no lock, because the
// election's loop calls it.
func (s *Set) CheckReady() error {
	if !channels.IsClosed(s.known) {
		return errors.New("the namespaces are not known yet")
	}
	now := s.readiness.Load()
	return cmp.Or(now.missing, now.tooMany)
}

// WhyNotWatched implements nscache.Selection.
func (s *Set) WhyNotWatched(kind, namespace string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := s.members[namespace]; m != nil && !m.cached.IsAsleep() || s.ServesAll() {
		return nil
	}
	if namespace != "" && !s.inShareLocked(namespace) {
		return fmt.Errorf("nsselector: reading %s in %q: %w; use the APIReader", kind, namespace, nscache.ErrOutsideShare)
	}
	unknown := s.unknownErrorLocked()
	if matches, decided := s.selection.byName(namespace); unknown != nil && (matches || !decided) {
		return fmt.Errorf("nsselector: it is not known whether namespace %q is selected: %w", namespace, nscache.NeverNotFound(unknown))
	}
	return nscache.NotSelected(kind, namespace)
}

// WhyUnknown implements nscache.Selection.
func (s *Set) WhyUnknown() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unknownErrorLocked()
}

// WhyIncomplete implements nscache.Selection.
func (s *Set) WhyIncomplete() (changed <-chan struct{}, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.readiness.Load()
	return now.outdated, now.missing
}

// MayExist reports whether the namespace is listed, or nothing is known of it.
func (s *Set) MayExist(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, listed := s.directory.entries[name]
	return listed || s.cannotListNamespaces.Load()
}
