package fanout

import (
	"context"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/versions"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
)

const (
	// joinsPerSecond and joinsAtOnce bound the lists of joining namespaces, for all kinds together.
	joinsPerSecond, joinsAtOnce = 200, 50
	// Waiting namespaces share one list of the cluster if they are at least minBatch, and if that
	// list has at most objectsPerJoin objects for each of them, which cost about as much as a request.
	minBatch, objectsPerJoin = 32, 100
)

// NewJoinLimiter returns a limiter for Config.Joins.
func NewJoinLimiter() *rate.Limiter { return rate.NewLimiter(joinsPerSecond, joinsAtOnce) }

// serveQueue finds each waiting Subscription a way to its objects, until ctx ends.
func (s *Stream) serveQueue(ctx context.Context) {
	for ctx.Err() == nil {
		if serve := s.next(ctx); serve != nil {
			serve()
			continue
		}
		select {
		case <-s.wake:
		case <-ctx.Done():
		}
	}
}

// next returns what to do for the first Subscription that waits, or nil.
func (s *Stream) next(ctx context.Context) (serve func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.queue) > 0 {
		sub := s.queue[0]
		s.queue[0], s.queue = nil, s.queue[1:]
		switch {
		case sub.state != waiting:
		case s.phase == fallenBack:
			return sub.watchSeparately
		case sub.failure != nil && !versions.IsOrdered(s.newest):
			return func() {
				if backoff.Sleep(ctx, listwatch.RetryDelay.Max) { // It would most likely fail again.
					s.Relist()
				}
			}
		case sub.namespace == Rest, !versions.IsOrdered(s.newest):
			// The versions of an aggregated API may not say which events a list includes.
			s.relistLocked()
		case s.isKnownEmptyLocked(sub.namespace):
			return sub.attachEmpty
		default:
			return func() {
				if s.config.Joins.Wait(ctx) == nil {
					s.startJoin(sub)
				}
			}
		}
	}
	return nil
}

func (sub *Subscription) attachEmpty() {
	sub.delivery.Lock()
	defer sub.delivery.Unlock()
	sub.fillIfEmptyDelivering()

	sub.stream.mu.Lock()
	defer sub.stream.mu.Unlock()
	if sub.state == waiting { // The selection has changed meanwhile, so it needs a list after all.
		sub.stream.enqueueLocked(sub)
	}
}

// startJoin lists first's namespace, and with it those in the queue if they are many.
func (s *Stream) startJoin(first *Subscription) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.phase != following || first.state != waiting {
		return // The next phase queues it again.
	}
	j := &job{members: map[string]*Subscription{first.namespace: first}, missed: map[string]map[string]event{}}
	if first.failure == nil && len(s.queue) >= max(minBatch, s.clusterSize/objectsPerJoin) {
		for _, sub := range s.queue {
			if sub.state == waiting && sub.failure == nil && sub.namespace != Rest {
				j.members[sub.namespace] = sub
			}
		}
	}
	watch := s.config.Watch
	if len(j.members) == 1 {
		watch.Namespace = first.namespace
	}
	watch.ListOnce, watch.Sink, watch.Plan = true, joinSink{s, j}, func() listwatch.Plan { return s.planJoin(j) }
	s.startJobLocked(j, watch, joining)
}

func (s *Stream) startJobLocked(j *job, watch listwatch.Config, as state) {
	ctx, cancel := context.WithCancelCause(s.jobs)
	j.watcher, j.cancel = s.config.Group.New(watch), cancel
	for _, sub := range j.members {
		sub.state, sub.job = as, j
	}
	s.config.Group.Go(func() {
		defer cancel(nil)
		j.watcher.Run(ctx)
	})
}

// planJoin comes before each attempt to list. The list will include every event so far.
func (s *Stream) planJoin(j *job) listwatch.Plan {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(j.missed)
	filter, jobs, shows := &listFilter{members: j.members}, s.jobs, s.demanded
	plan := listwatch.Plan{Keep: filter.keep, Pages: s.config.Joins}
	if alone := j.members[j.watcher.Namespace]; alone != nil && alone.needs <= s.confirmed {
		plan.NotOlderThan, shows = s.newest, s.confirmed
	}
	plan.Store = func(list listwatch.Listing) (err error) {
		s.mu.Lock()
		if s.jobs == jobs {
			s.newest, s.confirmed = newer(s.newest, list.Version), max(s.confirmed, shows)
			s.clusterSize = max(s.clusterSize, filter.seen)
		}
		s.mu.Unlock()

		objects := byNamespace(list.Objects)
		for namespace, sub := range j.members {
			// If several share the list, fill queues one that fails again. For one alone the ListWatcher retries.
			failure := sub.fill(j, listwatch.Listing{Objects: objects[namespace], Version: list.Version}, shows)
			if len(j.members) == 1 {
				err = failure
			}
		}
		return err
	}
	return plan
}

// joinSink gets only failures, since a join has a plan and no watch.
type joinSink struct {
	stream *Stream
	job    *job
}

func (joinSink) Replace([]client.Object, bool) error { return nil }
func (joinSink) Put(client.Object) error             { return nil }
func (joinSink) Remove(client.Object) error          { return nil }

func (j joinSink) Report(err error) {
	s := j.stream
	if len(j.job.members) > 1 && apierrors.IsForbidden(err) {
		s.Relist() // The open watch has outlived its permission.
		return
	}
	for _, sub := range j.job.members {
		s.mu.Lock()
		current := sub.job == j.job
		if current {
			sub.failure = err
		}
		s.mu.Unlock()
		if current {
			sub.report()
		}
	}
}
