package nsselector

import (
	"time"

	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/drain"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/guard"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/membership"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/nscache"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/record"
)

// This file connects the inner packages. Each imports only those to its right:
//
//	guard -> drain -> membership -> nscache -> listwatch -> requests
//	        record -> membership
//
// Their locks are taken in this order: Selector, record, membership, nscache. All others are leaves.

func (s *Selector) newSet(chosen *membership.Selection) *membership.Set {
	config := membership.Config{
		HandOver: s.opts.HandOver, HasRecord: s.opts.hasRecord(), Guarded: s.opts.Guard != "", SyncTimeout: s.opts.SyncTimeout,
		Holds: &s.holds, Log: &s.log, ErrNotSelected: ErrNotSelected,
		OnNamespacesError: s.metrics.counter(operationNamespaces), OnCallbackError: s.metrics.counter(operationCallback),
	}
	if config.HasRecord {
		config.CheckSize = record.CheckSize
	}
	return membership.New(chosen, config)
}

func (s *Selector) newSelectorCache(a *api, fixed cache.Cache) *selectorCache {
	c := &selectorCache{s: s, api: a, fixed: fixed, started: make(chan struct{}), stopped: make(chan struct{}), fixedReady: make(chan struct{})}
	c.stores = nscache.New(nscache.Config{
		Selection: s.set, Holds: &s.holds, Tracker: a.tracker, Log: &s.log, Tasks: &s.tasks, ErrIncomplete: ErrIncomplete,
		OnWatchError: s.metrics.counter(operationWatch), OnCallbackError: s.metrics.counter(operationCallback),
	})
	surveyor := &drain.Surveyor{Client: a.objects, Limiter: a.limiter, ScopeOf: a.scopeOf}
	c.drains = &drain.Config{
		Set: s.set, Holds: &s.holds, Surveyor: surveyor, Polls: a.polls, Record: s.opts.Record,
		LogPeriod: s.opts.DrainLogPeriod, Log: &s.log, Tasks: &s.tasks, OnError: s.metrics.counter(operationDrain),
	}
	if s.opts.hasRecord() {
		c.record = record.New(record.Config{
			Name: s.opts.Record, Set: s.set, Client: a.builtin, Watchers: a.watchers, Log: &s.log, OnError: s.metrics.counter(operationRecord),
		})
	}
	if s.opts.Guard != "" {
		c.guard = guard.New(guard.Config{
			Binding: s.opts.Guard, Record: s.opts.Record, Set: s.set, Holds: &s.holds, Surveyor: surveyor,
			Client: a.builtin, Limiter: a.limiter, Watchers: a.watchers, Polls: a.polls, OnError: s.metrics.counter(operationGuard),
		})
		c.drains.IsPinned = c.guard.IsPinned
	}
	if a.tracker != nil {
		a.tracker.Expect(membership.NamespaceResource)
		a.tracker.Adopt(func() []catchup.View {
			now := time.Now()
			return append(s.set.Views(now), c.stores.Views(now)...)
		})
	}
	return c
}

// kindFor configures an informer whose stores are each filled by a watch of their own namespace.
// It may ask the API server, and it calls the adopter's selectors.
func (a *api) kindFor(key nscache.Key, example client.Object) (nscache.Kind, error) {
	config := a.configFor(key.GVK)
	kind := nscache.Kind{Key: key, Transform: config.transform, UnsafeRead: config.unsafeRead, Resync: config.resync}
	kind.NewSource = func(namespace string, store listwatch.Sink) nscache.Source {
		return a.watchers.New(listwatch.Config{
			Client: a.objects, Example: example, Namespace: namespace, Scope: config.scope, Sink: store, OnError: a.opts.DefaultWatchErrorHandler,
		})
	}
	if a.tracker != nil {
		mapping, err := a.opts.Mapper.RESTMapping(key.GVK.GroupKind(), key.GVK.Version)
		if err != nil {
			return kind, err
		}
		kind.Resource = mapping.Resource.GroupResource()
		a.tracker.Expect(kind.Resource)
	}
	return kind, nil
}
