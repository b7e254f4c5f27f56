package nsselector

import (
	"cmp"
	"context"
	"fmt"
)

// awaitComplete returns the watches of all namespaces once each has contents, for [Options.CompleteLists].
// The wait may be long, so it starts again until one look finds nothing missing.
func (i *informer) awaitComplete(ctx context.Context, terms []term) ([]*watch, error) {
	if !waitFor(ctx, i.selector.known, i.stopped) {
		return nil, incomplete(i.whyWaitEnded(ctx))
	}
	for {
		if err := i.awaitSelection(ctx); err != nil {
			return nil, incomplete(err)
		}
		watches, pending := i.watchesFor(terms, func(*watch) bool { return true })
		for _, w := range pending {
			if !waitFor(ctx, w.filled, i.stopped) || i.IsStopped() {
				return nil, incomplete(notSynced(w.member.name, withCause(i.whyWaitEnded(ctx), w.failure())))
			}
		}
		if len(pending) == 0 {
			return watches, nil
		}
	}
}

// awaitSelection returns nil once no namespace can be missing from those that are watched.
func (i *informer) awaitSelection(ctx context.Context) error {
	s := i.selector
	for {
		// The lock keeps this from seeing a review that has admitted only some of its namespaces.
		s.mu.Lock()
		now := s.knowledge.Load()
		missing := cmp.Or(now.missing, s.matchErrorLocked())
		s.mu.Unlock()
		if missing == nil {
			return nil
		}
		if !waitFor(ctx, now.outdated, i.stopped) {
			return withCause(i.whyWaitEnded(ctx), missing)
		}
	}
}

// withCause adds to the end of a wait what was failing, if anything.
func withCause(ended, failure error) error {
	if failure == nil {
		return ended
	}
	return fmt.Errorf("%w, after: %w", ended, neverNotFound(failure))
}
