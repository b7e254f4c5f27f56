package timers

import (
	"errors"
	"maps"
	"slices"
	"time"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/usercode"
)

// informerPoll is how often the informer is asked whether it has stopped, of which it gives no sign.
const informerPoll = 2 * time.Second

var errInformerStopped = errors.New("the informer has stopped, as it does after RemoveInformer")

// watchUntilStop feeds the scheduler until its context ends, from a new informer whenever one stops.
// It returns the function that removes the last handler.
func (s *scheduler[T]) watchUntilStop() (unwatch func()) {
	for {
		var informer cache.Informer
		if s.withInformer(s.ctx, false, func(got cache.Informer) (err error) {
			informer = got
			unwatch, err = s.watch(got)
			return err
		}) != nil {
			return func() {}
		}
		if !s.awaitStopOf(informer) {
			return unwatch
		}

		unwatch()
		s.metrics.readErrors.Inc()
		s.log.Error(errInformerStopped, "Watching the kind again")
		s.mu.Lock()
		s.synced, s.lastError = nil, errInformerStopped
		namespaces := slices.Collect(maps.Keys(s.tasks))
		s.mu.Unlock()
		for _, namespace := range namespaces {
			handler[T]{s}.OnNamespaceLeft(namespace, seam.CacheStopped)
		}
	}
}

func (s *scheduler[T]) watch(informer cache.Informer) (unwatch func(), err error) {
	// Nothing here depends on a resync, which would only wake the process.
	registration, err := informer.AddEventHandlerWithOptions(handler[T]{s}, toolscache.HandlerOptions{ResyncPeriod: new(time.Duration(0))})
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.synced = informer.HasSynced
	if registration != nil {
		s.synced = registration.HasSynced
	}
	s.mu.Unlock()
	s.log.Info("Starting tasks", "kind", s.gvk.Kind)

	return func() {
		if err := informer.RemoveEventHandler(registration); err != nil {
			s.log.Error(err, "Cannot remove the event handler")
		}
	}, nil
}

// awaitStopOf returns true when the informer has stopped, and false when the scheduler must.
func (s *scheduler[T]) awaitStopOf(informer cache.Informer) bool {
	for backoff.Sleep(s.ctx, informerPoll) {
		stopped, err := usercode.Get(func() (bool, error) { return informer.IsStopped(), nil })
		if stopped {
			return true
		}
		if err != nil {
			<-s.ctx.Done() // an adopter's informer that cannot say is not asked again
			break
		}
		s.followWallClock() // this costs no wake-up here, and serves the schedules that do not poll for it
	}
	return false
}
