package nscache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/fanout"
)

// No wait in this file depends on an event handler, so handlers may read.

// WaitForSync reports whether the informer synced before it stopped or ctx ended.
func (i *Informer) WaitForSync(ctx context.Context) bool {
	return channels.WaitFor(ctx, i.synced.done, i.stopped)
}

// CanRead reports whether a read would have an answer at once. namespace is empty for a List across them.
func (i *Informer) CanRead(namespace string) bool {
	if namespace != "" {
		s := i.storeFor(namespace)
		return s != nil && s.synced.Load() && !s.namespace.IsAsleep()
	}
	_, pending := i.storesFor(nil, func(s *namespaceStore) bool { return !s.namespace.dormant.Load() })
	return len(pending) == 0 && channels.IsClosed(i.cache.known) && i.cache.config.Selection.WhyUnknown() == nil
}

// awaitStore returns the namespace's store once it has contents, or why it has none. The Get of a request
// may learn that its object is gone even while the namespace is asleep.
func (i *Informer) awaitStore(ctx context.Context, namespace string, isRequest bool) (*namespaceStore, error) {
	for {
		s := i.storeFor(namespace)
		switch {
		case s != nil && (!isRequest || !s.synced.Load()) && s.namespace.IsAsleep():
			return nil, NotSelected(i.kind.GVK.Kind, namespace)
		case s != nil && s.synced.Load():
			return s, nil
		case s == nil && !channels.WaitFor(ctx, i.cache.known, i.stopped):
			return nil, NotKnownYet(namespace, i.whyWaitEnded(ctx))
		case i.IsStopped():
			return nil, i.StoppedError()
		case s == nil:
			if err := i.cache.config.Selection.WhyNotWatched(i.kind.GVK.Kind, namespace); err != nil {
				return nil, err
			}
		default:
			if err := i.awaitContents(ctx, s); err != nil {
				if errors.Is(err, i.errStopped) {
					return nil, err
				}
				return nil, notSynced(namespace, err)
			}
		}
	}
}

// storeFor returns the store that answers for the namespace, if one does yet.
func (i *Informer) storeFor(namespace string) *namespaceStore {
	i.storesMu.RLock()
	defer i.storesMu.RUnlock()
	if s := i.stores[namespace]; s != nil {
		return s
	}
	return i.stores[fanout.Rest]
}

// awaitContents returns nil once s has synced or has left the informer.
func (i *Informer) awaitContents(ctx context.Context, s *namespaceStore) error {
	if !channels.WaitFor(ctx, s.settled.done(), nil) && !s.synced.Load() {
		return i.whyWaitEnded(ctx)
	}
	failure := s.failure() // It is cleared only after the store has synced, so it must be read first.
	if s.synced.Load() || i.storeOf(s.namespace.name) != s {
		return nil
	}
	return cmp.Or(failure, i.StoppedError())
}

// awaitSettled returns the stores for a List across namespaces. Unless partial, it fails if one has no contents.
func (i *Informer) awaitSettled(ctx context.Context, terms []term, partial bool, matters func(*namespaceStore) bool) ([]*namespaceStore, error) {
	// Even a partial list waits for a new informer's first round, or it would always be empty.
	first := i.cache.known
	if partial {
		first = i.synced.done
	}
	if !channels.WaitFor(ctx, first, i.stopped) {
		return nil, i.whyWaitEnded(ctx)
	}
	if !partial {
		if err := i.cache.config.Selection.WhyUnknown(); err != nil {
			return nil, NeverNotFound(err)
		}
	}

	// A namespace that joins from here on joined after this list, so flapping cannot prolong it.
	mustWait := func(s *namespaceStore) bool { return !partial && matters(s) }
	for {
		stores, pending := i.storesFor(terms, mustWait)
		if len(pending) == 0 {
			return stores, nil
		}
		for _, s := range pending {
			if err := i.awaitContents(ctx, s); err != nil {
				return nil, notSynced(s.namespace.name, err)
			}
		}
		// The wait for the rest of the cluster ends after the namespaces that it has found were opened.
		if !slices.ContainsFunc(pending, func(s *namespaceStore) bool { return s.namespace.name == fanout.Rest }) {
			mustWait = func(s *namespaceStore) bool { return s.isReplacement && matters(s) }
		}
	}
}

// awaitComplete returns the stores for a List across namespaces once each has contents. The wait may
// be long, so it starts again until one look finds nothing missing.
func (i *Informer) awaitComplete(ctx context.Context, terms []term, matters func(*namespaceStore) bool) ([]*namespaceStore, error) {
	if !channels.WaitFor(ctx, i.cache.known, i.stopped) {
		return nil, i.whyWaitEnded(ctx)
	}
	for {
		if changed, missing := i.cache.config.Selection.WhyIncomplete(); missing != nil {
			if !channels.WaitFor(ctx, changed, i.stopped) {
				return nil, withCause(i.whyWaitEnded(ctx), missing)
			}
			continue
		}
		stores, pending := i.storesFor(terms, matters)
		if len(pending) == 0 {
			return stores, nil
		}
		for _, s := range pending {
			if !channels.WaitFor(ctx, s.filled.done(), i.stopped) || i.IsStopped() {
				return nil, notSynced(s.namespace.name, withCause(i.whyWaitEnded(ctx), s.failure()))
			}
		}
	}
}

// storesFor returns the stores that may have objects which meet the terms, unless some that have
// no contents yet are pending. With terms, its cost does not grow with the number of namespaces.
func (i *Informer) storesFor(terms []term, mustWait func(*namespaceStore) bool) (stores, pending []*namespaceStore) {
	for _, t := range terms {
		i.buildIndexes(t.position + 1)
	}
	i.storesMu.RLock()
	defer i.storesMu.RUnlock()
	for _, s := range i.unsynced {
		if mustWait(s) && !s.hasStoredList() {
			pending = append(pending, s)
		}
	}
	switch {
	case len(pending) > 0:
		return nil, pending
	case len(terms) > 0:
		return i.byValue.candidates(terms), nil
	default:
		return slices.AppendSeq(make([]*namespaceStore, 0, len(i.stores)), maps.Values(i.stores)), nil
	}
}

// hasStoredList is synced, but it also waits for a first list that is being stored just now.
func (s *namespaceStore) hasStoredList() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.synced.Load()
}

func (i *Informer) whyWaitEnded(ctx context.Context) error {
	return cmp.Or(ctx.Err(), i.StoppedError())
}

// NotKnownYet is the error of a read that ended before the namespaces were known.
func NotKnownYet(namespace string, cause error) error {
	return fmt.Errorf("nsselector: it is not known yet whether namespace %q is selected: %w", namespace, cause)
}

func notSynced(namespace string, cause error) error {
	if namespace == fanout.Rest {
		return fmt.Errorf("the cluster has not been listed: %w", NeverNotFound(cause))
	}
	return fmt.Errorf("namespace %q has not synced: %w", namespace, NeverNotFound(cause))
}

// withCause adds to the end of a wait what was failing, if anything.
func withCause(ended, failure error) error {
	if failure == nil {
		return ended
	}
	return fmt.Errorf("%w, after: %w", ended, NeverNotFound(failure))
}

// NeverNotFound keeps the 404 of a kind that is not served from passing for that of an object.
func NeverNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return errors.New(err.Error())
	}
	return err
}
