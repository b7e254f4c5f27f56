package fanout

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
)

// View is the part of a catchup.View that a Stream can answer for.
type View struct {
	listwatch.View
	stream *Stream
	// Covers tests for the namespaces whose objects the watch kept up to date when the barrier began.
	Covers func(namespace string) bool
}

// View returns the Stream's, for a barrier that began at since.
func (s *Stream) View(since time.Time) View {
	return View{View: listwatch.View{ListWatcher: s.watcher, Since: since}, stream: s, Covers: s.coverage()}
}

// Version is one that every attached Subscription has reached, or empty.
func (v View) Version() string {
	v.stream.mu.Lock()
	defer v.stream.mu.Unlock()
	return v.stream.versionLocked()
}

// List leaves out the namespaces that are not covered.
func (v View) List(ctx context.Context, opts metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	page, err := v.View.List(ctx, opts)
	if err == nil {
		page.Items = slices.DeleteFunc(page.Items, func(obj metav1.PartialObjectMetadata) bool { return !v.Covers(obj.Namespace) })
	}
	return page, err
}

// SkipTo fails while a namespace that is not covered needs the events that would be skipped.
func (v View) SkipTo(version string, matches func() bool) bool {
	return v.View.SkipTo(version, func() bool { return v.prepareSkip(version) && matches() })
}

func (v View) prepareSkip(version string) bool {
	s := v.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	for namespace, sub := range s.subscriptions {
		if sub.state == joining || sub.state == attached && !v.Covers(namespace) {
			return false
		}
	}
	s.newest = newer(s.newest, version) // The lists of later joins include what is skipped.
	return s.phase == following
}

// Relist has the cluster listed again, for all Subscriptions.
func (v View) Relist() { v.stream.Relist() }

// Relisted is false after a fall-back, whose list fills no Subscription.
func (v View) Relisted() bool { return v.View.Relisted() && v.stream.HasListed() }

// HasListed reports whether the Stream's watch feeds any Subscription, or would feed a new one.
func (s *Stream) HasListed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.listed
}

func (s *Stream) versionLocked() string {
	if !s.listed {
		return ""
	}
	return s.watcher.Version()
}

func (s *Stream) coverage() func(namespace string) bool {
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
