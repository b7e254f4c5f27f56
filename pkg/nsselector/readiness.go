package nsselector

import (
	"errors"
	"fmt"
	"net/http"

	"sigs.k8s.io/controller-runtime/pkg/healthz"
)

// ReadinessCheck passes once the cache knows its namespaces and has synced. It fails while some
// kind is refused, or has never been listed, in every namespace, and while there are more
// namespaces than are supported or than the record can hold. One degraded namespace among
// working ones does not fail it, and neither does an outage of the API server after the start.
func (s *Selector) ReadinessCheck() healthz.Checker {
	return func(*http.Request) error { return s.canServe() }
}

// canServe does not take Selector.mu, because the election's loop calls it.
func (s *Selector) canServe() error {
	switch {
	case !isClosed(s.started):
		return errNotStarted
	case s.stopped.Load():
		return errStopped
	case !isClosed(s.known):
		return errors.New("nsselector: the namespaces are not known yet")
	}
	if err := s.knowledge.Load().missing; err != nil {
		return fmt.Errorf("nsselector: %w", err)
	}
	if err := s.knowledge.Load().unsafe; err != nil {
		return fmt.Errorf("nsselector: %w", err)
	}
	if !isClosed(s.fixedReady) {
		return errors.New("nsselector: the cluster-scoped kinds have not synced")
	}
	for _, inf := range *s.informerList.Load() {
		// A kind that is first read hours after the start must not make the replica unready.
		if !inf.HasSynced() && !s.wasReady.Load() {
			return fmt.Errorf("nsselector: %s has not synced", inf.gvk.Kind)
		}
		if err := inf.failsEverywhere(); err != nil {
			return fmt.Errorf("nsselector: no namespace can be served: %w", err)
		}
	}
	s.wasReady.Store(true)
	return nil
}

// failsEverywhere returns one failure if no watch is of use.
func (i *informer) failsEverywhere() (err error) {
	i.watchesMu.RLock()
	defer i.watchesMu.RUnlock()
	for _, w := range i.watches {
		failure := w.failure()
		if failure == nil || w.synced.Load() && !captured(failure).forbidden {
			return nil
		}
		if !w.member.leaving.Load() {
			err = failure
		}
	}
	return err
}

// knowledge says whether the Selector knows which namespaces to watch. It is immutable.
type knowledge struct {
	// missing is why the Namespaces or the record have never been read.
	missing error
	// unsafe is a limit that is exceeded, or a record that the server rejects.
	unsafe error
	// outdated is closed when the next knowledge replaces this one.
	outdated chan struct{}
}

// publishKnowledgeLocked must follow each change of the selection, or of the health of its sources.
func (s *Selector) publishKnowledgeLocked() {
	next := &knowledge{missing: s.unknownError(), outdated: make(chan struct{})}
	if next.missing == nil && s.opts.hasRecord() && s.record.entries == nil {
		next.missing = s.recordError()
	}
	if next.unsafe = s.limitErrorLocked(); next.unsafe == nil && s.record.rejected {
		next.unsafe = s.recordError()
	}
	close(s.knowledge.Swap(next).outdated)
}
