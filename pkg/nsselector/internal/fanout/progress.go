package fanout

import (
	"context"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
)

// This file tells a new leader how far a Stream has come.

// HasListed reports whether the Stream's watch feeds any Subscription, or would feed a new one.
func (s *Stream) HasListed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.listed
}

// Version is one that every attached Subscription has reached, or empty.
func (s *Stream) Version() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.versionLocked()
}

func (s *Stream) versionLocked() string {
	if !s.listed {
		return ""
	}
	return s.watcher.Version()
}

// NewestVersion is one that no Subscription has passed. A list may be ahead of the watch.
func (s *Stream) NewestVersion() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.newest
}

// Coverage returns a test for the namespaces whose objects the watch keeps up to date at this moment.
func (s *Stream) Coverage() func(namespace string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unstored != nil {
		unstored := s.unstored.Clone()
		return func(namespace string) bool { return !unstored.Has(namespace) }
	}
	if rest := s.subscriptions[Rest]; rest != nil && rest.state == attached {
		return func(string) bool { return true } // The list that is under way is for all.
	}
	covered := make(sets.Set[string], len(s.subscriptions))
	for namespace, sub := range s.subscriptions {
		if sub.state == attached {
			covered.Insert(namespace)
		}
	}
	return covered.Has
}

// List makes a consistent list of the namespaces that pass the test. No sink gets it.
func (s *Stream) List(ctx context.Context, keep func(namespace string) bool) (listwatch.Listing, error) {
	return s.watcher.ListKeeping(ctx, keep)
}
