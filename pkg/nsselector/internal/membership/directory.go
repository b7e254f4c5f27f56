package membership

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
)

// directory is what is known of the cluster's Namespaces. It has all of them: the server reports one
// that leaves a label selector as deleted, and telling those two apart is the point.
type directory struct {
	watcher *listwatch.ListWatcher // nil until the cache starts
	entries map[string]entry       // nil until listed
	err     error
}

type entry struct {
	uid         types.UID
	version     string
	labels      labels.Set
	terminating bool
	// matches and handedOver are the answers of the present selection and of HandOver.
	matches, handedOver bool
}

func entryOf(namespace client.Object) entry {
	return entry{
		uid: namespace.GetUID(), version: namespace.GetResourceVersion(),
		labels: namespace.GetLabels(), terminating: namespace.GetDeletionTimestamp() != nil,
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
	case apierrors.IsForbidden(err):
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

// match calls the adopter's selectors, so it needs Set.matching and must not have Set.mu.
func (s *Set) match(chosen *Selection, name string, e entry) entry {
	e.matches = chosen.matches(name, e.labels)
	e.handedOver = !e.matches && s.HandOver != nil && s.HandOver.Matches(e.labels)
	return e
}

// directorySink is a Set as the watch of Namespaces sees it.
type directorySink struct{ *Set }

func (s directorySink) Replace(namespaces []client.Object, _ bool) error {
	s.matching.Lock()
	defer s.matching.Unlock()
	entries := make(map[string]entry, len(namespaces))
	for _, namespace := range namespaces {
		entries[namespace.GetName()] = s.match(s.selection, namespace.GetName(), entryOf(namespace))
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.directory.watcher.CheckList(); err != nil {
		return err
	}
	s.directory.entries = entries
	s.reviewAllLocked()
	return nil
}

func (s directorySink) Put(namespace client.Object) error {
	s.matching.Lock()
	defer s.matching.Unlock()
	name := namespace.GetName()
	changed := s.match(s.selection, name, entryOf(namespace))

	s.mu.Lock()
	defer s.mu.Unlock()
	s.directory.entries[name] = changed
	s.reviewLocked(name)
	s.Group.RetryRefused(name)
	return nil
}

func (s directorySink) Remove(namespace client.Object) error {
	s.matching.Lock()
	defer s.matching.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.directory.entries, namespace.GetName())
	s.reviewLocked(namespace.GetName())
	return nil
}

func (s directorySink) Report(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	first, before := !s.directory.answered(), s.directory.err
	s.directory.err = err
	s.publishReadinessLocked()
	if problem := s.directoryErrorLocked(); problem != nil {
		s.OnNamespacesError()
		if before == nil || apierrors.ReasonForError(before) != apierrors.ReasonForError(err) {
			s.Group.Log.Error(problem, "Cannot follow the selection of namespaces")
		}
	} else if first {
		s.Group.Log.Info("Cannot list namespaces, so their names are taken on trust", "reason", err.Error())
	}
	if first || before != nil && err == nil {
		s.reviewAllLocked()
	}
}
