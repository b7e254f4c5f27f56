package nsselector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// No wait in this file depends on an event handler, so handlers may read.

// readable returns the namespace's watch once it has contents, or why it has none.
func (i *informer) readable(ctx context.Context, namespace string) (*watch, error) {
	w := i.watchOf(namespace)
	if w != nil && w.synced.Load() {
		return w, nil
	}
	if w == nil && !waitFor(ctx, i.selector.known, i.stopped) {
		return nil, notKnownYet(namespace, i.whyWaitEnded(ctx))
	}
	for {
		w, err := i.lookUp(namespace)
		if err != nil || w.synced.Load() {
			return w, err
		}
		if !waitFor(ctx, w.settled, nil) {
			return nil, notSynced(namespace, i.whyWaitEnded(ctx))
		}
	}
}

// lookUp returns a watch that has synced or is still to settle.
func (i *informer) lookUp(namespace string) (*watch, error) {
	s := i.selector
	s.mu.Lock()
	defer s.mu.Unlock()
	w := i.watches[namespace]
	switch {
	case w != nil && w.synced.Load():
		return w, nil
	case i.IsStopped():
		return nil, i.stoppedError()
	case w != nil && w.failure() != nil:
		return nil, notSynced(namespace, w.failure())
	case w != nil:
		return w, nil
	default:
		return nil, s.notWatched(i.gvk.Kind, namespace)
	}
}

// awaitMember returns nil if the namespace is watched, once that is known.
func (s *Selector) awaitMember(ctx context.Context, kind, namespace string) error {
	if !s.Selected(namespace) && !waitFor(ctx, s.known, s.ctx.Done()) {
		return notKnownYet(namespace, cmp.Or(ctx.Err(), errStopped))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members[namespace] == nil && !s.stopped.Load() {
		return s.notWatched(kind, namespace)
	}
	return nil
}

// notWatched says why a namespace cannot be read. It needs mu.
func (s *Selector) notWatched(kind, namespace string) error {
	if matches, decided := s.selection.byName(namespace); s.unknownError() != nil && (matches || !decided) {
		return fmt.Errorf("nsselector: it is not known whether namespace %q is selected: %w", namespace, neverNotFound(s.unknownError()))
	}
	return fmt.Errorf("nsselector: reading %s in %q: %w", kind, namespace, ErrNotSelected)
}

// allReadable returns the watches of all namespaces or, if partial, of those that have contents.
func (i *informer) allReadable(ctx context.Context, terms []term, partial bool) ([]*watch, error) {
	s := i.selector
	if s.opts.CompleteLists && !partial {
		return i.awaitComplete(ctx, terms)
	}
	// Even a partial list waits for a new informer's first round, or it would always be empty.
	first := s.known
	if partial {
		first = i.synced.done
	}
	if !waitFor(ctx, first, i.stopped) {
		return nil, incomplete(i.whyWaitEnded(ctx))
	}
	if !partial {
		// The lock also keeps this from seeing a review that has admitted only some of its namespaces.
		s.mu.Lock()
		err := s.unknownError()
		s.mu.Unlock()
		if err != nil {
			return nil, incomplete(neverNotFound(err))
		}
	}

	// A namespace that joins from here on joined after this list, so flapping cannot prolong it.
	mustWait := func(*watch) bool { return !partial }
	for {
		watches, pending := i.watchesFor(terms, mustWait)
		if len(pending) == 0 {
			return watches, nil
		}
		for _, w := range pending {
			if err := i.awaitContents(ctx, w); err != nil {
				return nil, incomplete(notSynced(w.member.name, err))
			}
		}
		mustWait = func(w *watch) bool { return w.isReplacement }
	}
}

// watchesFor returns the watches that may have objects which meet the terms, unless some that have
// no contents yet are pending. With terms, its cost does not grow with the number of namespaces.
func (i *informer) watchesFor(terms []term, mustWait func(*watch) bool) (watches, pending []*watch) {
	for _, t := range terms {
		i.buildIndexes(t.position + 1)
	}
	i.watchesMu.RLock()
	defer i.watchesMu.RUnlock()
	for _, w := range i.unsynced {
		if mustWait(w) && !w.hasStoredList() {
			pending = append(pending, w)
		}
	}
	switch {
	case len(pending) > 0:
		return nil, pending
	case len(terms) > 0:
		return i.byValue.candidates(terms), nil
	default:
		return slices.AppendSeq(make([]*watch, 0, len(i.watches)), maps.Values(i.watches)), nil
	}
}

// hasStoredList is synced, but it also waits for a first list that is being stored just now.
func (w *watch) hasStoredList() bool {
	w.mu.RLock()
	defer w.mu.RUnlock()
	return w.synced.Load()
}

// awaitContents returns nil once w has synced or its namespace has left.
func (i *informer) awaitContents(ctx context.Context, w *watch) error {
	if w.synced.Load() {
		return nil
	}
	if !waitFor(ctx, w.settled, nil) {
		return i.whyWaitEnded(ctx)
	}
	i.selector.mu.Lock()
	defer i.selector.mu.Unlock()
	if w.synced.Load() || i.watches[w.member.name] != w {
		return nil
	}
	return cmp.Or(w.failure(), i.stoppedError())
}

func (i *informer) whyWaitEnded(ctx context.Context) error {
	return cmp.Or(ctx.Err(), i.stoppedError())
}

func notKnownYet(namespace string, cause error) error {
	return fmt.Errorf("nsselector: it is not known yet whether namespace %q is selected: %w", namespace, cause)
}

func notSynced(namespace string, cause error) error {
	return fmt.Errorf("namespace %q has not synced: %w", namespace, neverNotFound(cause))
}

func incomplete(cause error) error {
	return fmt.Errorf("nsselector: %w: %w", ErrIncomplete, cause)
}

// neverNotFound keeps the 404 of a kind that is not served from passing for that of an object.
func neverNotFound(err error) error {
	if captured(err).notFound {
		return errors.New(err.Error())
	}
	return err
}
