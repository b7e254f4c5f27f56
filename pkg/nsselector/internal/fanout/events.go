package fanout

import (
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/versions"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
)

// event has its own copy of the version, since a transform may clear the object's.
type event struct {
	object  client.Object
	version string
	deleted bool
}

// streamSink is a Stream as its ListWatcher sees it.
type streamSink struct{ *Stream }

func (s streamSink) Put(obj client.Object) error {
	return s.deliver(event{object: obj, version: obj.GetResourceVersion()})
}

func (s streamSink) Remove(obj client.Object) error {
	return s.deliver(event{object: obj, version: obj.GetResourceVersion(), deleted: true})
}

// Replace is never called, since each list has a plan.
func (streamSink) Replace([]client.Object, bool) error { return nil }

func (s streamSink) Report(err error) {
	refused := apierrors.IsForbidden(err)
	if refused && s.config.FallBack {
		s.fallBack(err)
		return
	}
	if refused {
		err = fmt.Errorf("WatchShared needs list and watch in the whole cluster; grant both in a ClusterRole, or use WatchAuto: %w", err)
	}
	for _, sub := range s.setFailure(err) {
		sub.report()
	}
}

// setFailure returns the Subscriptions that must be told.
func (s *Stream) setFailure(err error) []*Subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.phase == fallenBack {
		if err == nil {
			s.endFallBackLocked()
		}
		return nil
	}
	if err == nil && s.failure == nil {
		return nil
	}
	s.failure = err
	return slices.Collect(maps.Values(s.subscriptions))
}

func (s *Stream) deliver(e event) error {
	namespace := e.object.GetNamespace()
	sub, discover := s.address(namespace, e.version, true)
	if discover {
		s.config.Directory.Discover(namespace)
		sub, _ = s.address(namespace, e.version, false)
	}
	if sub == nil {
		return nil
	}
	defer s.setIdle()

	sub.delivery.Lock()
	defer sub.delivery.Unlock()
	sub.fillIfEmptyDelivering()
	switch {
	case !sub.admit(e):
		return nil
	case listwatch.FirstError(e.object) != nil:
		sub.failDelivering(listwatch.FirstError(e.object))
		return nil
	case e.deleted:
		return sub.sink.Remove(e.object)
	default:
		return sub.sink.Put(e.object)
	}
}

// address returns the Subscription that an event goes to, or whether to look for one first. From
// here on a list of a joining namespace includes the event.
func (s *Stream) address(namespace, version string, mayDiscover bool) (sub *Subscription, discover bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.newest, s.busy = newer(s.newest, version), s.subscriptions[namespace]
	discover = mayDiscover && s.busy == nil && s.subscriptions[Rest] != nil
	if s.busy == nil && !discover {
		s.noteUnstoredLocked(namespace)
	}
	return s.busy, discover
}

func (s *Stream) setIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.busy = nil
}

// admit reports whether the sink is to get the event now.
func (sub *Subscription) admit(e event) bool {
	s := sub.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	switch sub.state {
	case attached:
		return sub.floor == "" || versions.IsOlder(sub.floor, e.version)
	case joining:
		if sub.job.missed[sub.namespace] == nil {
			sub.job.missed[sub.namespace] = map[string]event{}
		}
		sub.job.missed[sub.namespace][e.object.GetName()] = e
	case waiting, separate, stopped:
	}
	s.noteUnstoredLocked(sub.namespace)
	return false
}
