package fanout

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
)

// askPeriod is between two questions about a cluster-wide watch that may never be permitted.
var askPeriod = backoff.Exponential{Initial: 15 * time.Second, Max: time.Minute}

// fallBack gives each namespace a watch of its own.
func (s *Stream) fallBack(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusal = err
	if s.phase != fallenBack {
		s.config.Group.Log.Info("A kind may not be watched in the whole cluster, so each namespace gets a watch of its own", "kind", s.config.Kind)
		s.failure = nil
		s.enterLocked(fallenBack)
	}
}

// endFallBackLocked follows a cluster-wide watch that has opened. One list then takes over from all the separate watches.
func (s *Stream) endFallBackLocked() {
	s.config.Group.Log.Info("A kind may be watched in the whole cluster now, so its namespaces share one watch", "kind", s.config.Kind)
	s.relistLocked()
}

// awaitGrant returns once the authorizer allows the cluster-wide watch, or cannot say.
func (s *Stream) awaitGrant(ctx context.Context) {
	watch := s.config.Watch
	for asked := 1; backoff.Sleep(ctx, askPeriod.Delay(asked)); asked++ {
		s.mu.Lock()
		if rest := s.subscriptions[Rest]; rest != nil {
			s.enqueueLocked(rest) // The Namespaces may have been listed meanwhile.
		}
		s.mu.Unlock()
		if allowed, err := watch.Client.MayWatchCluster(ctx, watch.Example); allowed || err != nil {
			return
		}
	}
}

func ignoringRefusals(handle toolscache.WatchErrorHandlerWithContext) toolscache.WatchErrorHandlerWithContext {
	if handle == nil {
		return nil
	}
	return func(ctx context.Context, reflector *toolscache.Reflector, err error) {
		if !apierrors.IsForbidden(err) {
			handle(ctx, reflector, err)
		}
	}
}

func (sub *Subscription) watchSeparately() {
	sub.delivery.Lock()
	defer sub.delivery.Unlock()
	s := sub.stream
	s.mu.Lock()
	current, refused := s.phase == fallenBack && sub.state == waiting, s.refusal
	if current {
		sub.failure, sub.shows = nil, s.demanded
	}
	if current && sub.namespace != Rest {
		j, watch := &job{members: map[string]*Subscription{sub.namespace: sub}}, s.config.Watch
		watch.Namespace, watch.Sink = sub.namespace, separateSink{sub, j}
		s.startJobLocked(j, watch, separate)
	}
	s.mu.Unlock()

	switch {
	case !current || sub.namespace != Rest:
	case s.config.Directory.CannotListNamespaces():
		sub.sink.Report(fmt.Errorf("all namespaces are selected, which needs list and watch in the whole cluster, "+
			"either on this kind or on namespaces; grant that, or select by name: %w", refused))
	case sub.sink.Replace(nil, false) == nil:
		sub.sink.Report(nil)
	default:
		s.mu.Lock()
		defer s.mu.Unlock()
		s.enqueueLocked(sub) // A term has begun just now, which outdates any list.
	}
}

// separateSink passes on what a namespace's own watch brings, until that is superseded.
type separateSink struct {
	sub *Subscription
	job *job
}

func (s separateSink) deliver(call func(listwatch.Sink) error) error {
	s.sub.delivery.Lock()
	defer s.sub.delivery.Unlock()
	if s.sub.Watcher() != s.job.watcher {
		return nil
	}
	return call(s.sub.sink)
}

func (s separateSink) Replace(objects []client.Object, rewound bool) error {
	return s.deliver(func(sink listwatch.Sink) error { return sink.Replace(objects, rewound) })
}

func (s separateSink) Put(obj client.Object) error {
	return s.deliver(func(sink listwatch.Sink) error { return sink.Put(obj) })
}

func (s separateSink) Remove(obj client.Object) error {
	return s.deliver(func(sink listwatch.Sink) error { return sink.Remove(obj) })
}

func (s separateSink) Report(err error) {
	_ = s.deliver(func(sink listwatch.Sink) error {
		sink.Report(err)
		return nil
	})
}
