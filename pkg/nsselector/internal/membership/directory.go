package membership

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/nsselector/internal/captured"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
)

// directory is what is known of the cluster's Namespaces. It has all of them: the server reports one
// that leaves a label selector as deleted, and telling those two apart is the point.
type directory struct {
	watcher *listwatch.ListWatcher // nil until the cache starts
	entries map[string]entry       // nil until listed
	err     error
	// unmatched are the namespaces for which a label selector has panicked or not returned.
	unmatched map[string]error
}

type entry struct {
	uid         types.UID
	version     string
	labels      labelList
	terminating bool
	match       *labelMatch // for the present selection
}

func entryOf(namespace client.Object) entry {
	return entry{
		uid: namespace.GetUID(), version: namespace.GetResourceVersion(),
		labels: newLabelList(namespace.GetLabels()), terminating: namespace.GetDeletionTimestamp() != nil,
	}
}

func (d directory) answered() bool { return d.entries != nil || d.err != nil }

// EmptyNamespace returns a Namespace to read metadata into.
func EmptyNamespace() *metav1.PartialObjectMetadata {
	namespace := &metav1.PartialObjectMetadata{}
	namespace.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Namespace"))
	return namespace
}

func (s *Set) isDirectoryOptional() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.needsDirectoryLocked() && s.directory.entries == nil
}

// directoryErrorLocked says why the selection cannot be followed now.
func (s *Set) directoryErrorLocked() error {
	switch err := s.directory.err; {
	case err == nil, !s.needsDirectoryLocked() && s.directory.entries == nil:
		return nil
	case captured.IsForbidden(err):
		return fmt.Errorf("globs and labels need list and watch on namespaces; grant both in a ClusterRole, or select by name alone: %w", err)
	default:
		return fmt.Errorf("watching namespaces: %w", err)
	}
}

// unknownErrorLocked says why there may be selected namespaces that were never seen.
func (s *Set) unknownErrorLocked() error {
	if s.directory.entries != nil {
		return nil
	}
	return s.directoryErrorLocked()
}

type directorySink struct{ *Set }

func (s directorySink) Replace(namespaces []client.Object, _ bool) (err error) {
	entries := make(map[string]entry, len(namespaces))
	for _, namespace := range namespaces {
		entries[namespace.GetName()] = entryOf(namespace)
	}
	// A namespace that has no result yet is missing from the first reads, so a list is more patient.
	s.commit(entries, max(s.config.SyncTimeout, matchPatience), func() {
		if err = s.directory.watcher.CheckList(); err == nil {
			s.directory.entries = entries
			s.reviewAllLocked()
		}
	})
	return err
}

func (s directorySink) Put(namespace client.Object) error {
	name := namespace.GetName()
	changed := map[string]entry{name: entryOf(namespace)}
	s.commit(changed, matchPatience, func() {
		s.directory.entries[name] = changed[name]
		s.reviewLocked(name)
	})
	s.config.Group.RetryRefused(name)
	return nil
}

// commit matches the entries' labels with no lock held, and then calls store under the lock. It
// starts again if the selection was replaced in between.
func (s directorySink) commit(entries map[string]entry, patience time.Duration, store func()) {
	for stored := false; !stored; {
		s.mu.Lock()
		chosen := s.selection
		for name, e := range entries {
			e.match = s.directory.entries[name].match
			entries[name] = e
		}
		s.mu.Unlock()

		s.matchLabels(chosen, entries, patience)

		s.mu.Lock()
		if stored = s.selection == chosen; stored {
			store()
		}
		s.mu.Unlock()
	}
}

func (s directorySink) Remove(namespace client.Object) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.directory.entries, namespace.GetName())
	s.reviewLocked(namespace.GetName())
	return nil
}

func (s directorySink) Report(err error) {
	err = captured.From(err)
	s.mu.Lock()
	defer s.mu.Unlock()
	first, before := !s.directory.answered(), s.directory.err
	s.directory.err = err
	s.publishKnowledgeLocked()
	if problem := s.directoryErrorLocked(); problem != nil {
		s.config.OnNamespacesError()
		if before == nil || captured.Reason(before) != captured.Reason(err) {
			s.config.Group.Log.Error(problem, "Cannot follow the selection of namespaces")
		}
	} else if first {
		s.config.Group.Log.Info("Cannot list namespaces, so their names are taken on trust", "reason", err.Error())
	}
	if first || before != nil && err == nil {
		s.reviewAllLocked()
	}
}
