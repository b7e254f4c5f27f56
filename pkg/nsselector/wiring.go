package nsselector

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/drain"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/fanout"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/membership"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/nscache"
)

// This file connects the inner packages. Each imports only those to its right:
//
//	drain -> membership -> nscache -> fanout -> listwatch
//
// nscache also imports redeliver.
//
// Locks are taken in this order: a delivery of fanout or membership's matching, Selector.mu, the record's,
// membership's, and those of nscache. All others are leaves.

// core is what all the caches of a Selector share.
type core struct {
	s *Selector
	// stores has the kinds that follow the selection.
	stores   *nscache.Cache
	builtin  *listwatch.Client
	drains   *drain.Drains
	election atomic.Pointer[types.NamespacedName] // peering's Lease, if any
	// failed ends every cache's Start, with the cause that fail is given.
	failed context.Context
	fail   context.CancelCauseFunc

	// joins paces the lists of joining namespaces, and absences the reads of isAbsent.
	joins, absences *rate.Limiter
	// resyncDue is set while resyncSoon waits.
	resyncDue atomic.Bool

	started, stopped chan struct{}
	// These are set before started is closed.
	ctx         context.Context
	selectionID string

	// Selector.mu guards these.
	made, running int                     // caches
	cancel        context.CancelCauseFunc // set by the first that runs
}

func (s *Selector) newSet(chosen *membership.Selection) *membership.Set {
	return membership.New(chosen, membership.Config{
		HandOver:          s.opts.HandOver,
		Record:            s.opts.Record,
		Guard:             s.opts.Guard,
		FollowShards:      s.opts.FollowShards,
		DrainLogPeriod:    s.opts.DrainLogPeriod,
		SharedWatches:     s.opts.Watch != WatchPerNamespace,
		AllowsDormancy:    len(s.opts.Hold) == 0,
		Holds:             &s.holds,
		Group:             s.group,
		CheckRecordSize:   drain.CheckSize,
		OnNamespacesError: s.metrics.counter(operationNamespaces),
	})
}

func (s *Selector) newCore(a *api) *core {
	c := &core{s: s, builtin: a.builtin, started: make(chan struct{}), stopped: make(chan struct{})}
	c.joins = fanout.NewJoinLimiter()
	c.absences = rate.NewLimiter(absencesPerSecond, absencesPerSecond)
	c.failed, c.fail = context.WithCancelCause(context.Background())
	c.stores = nscache.New(nscache.Config{
		Selection: s.set, Holds: &s.holds, Tracker: a.tracker, Group: s.group,
		Redelivery: s.redelivery, CheckHandler: c.checkHandler, OnFinalizerSeen: s.set.AddFinalizedKind,
		OnWatchError: s.metrics.counter(operationWatch), OnCallbackError: s.metrics.counter(operationCallback),
	})
	c.drains = drain.New(drain.Config{
		Set: s.set, Objects: a.objects, Builtin: a.builtin, ScopeOf: a.scopeOf, FindStranded: s.opts.DrainStranded,
		Locate:        func(ctx context.Context) (types.NamespacedName, error) { return c.locateRecord(ctx, a) },
		OnDrainError:  s.metrics.counter(operationDrain),
		OnRecordError: s.metrics.counter(operationRecord),
		OnGuardError:  s.metrics.counter(operationGuard),
	})
	if a.tracker != nil {
		a.tracker.Adopt(func() []catchup.View {
			now := time.Now()
			return append(s.set.Views(now), c.stores.Views(now)...)
		})
	}
	return c
}

// kindFor configures an informer. It calls the adopter's selectors.
func (c *selectorCache) kindFor(key nscache.Key, example client.Object) nscache.Kind {
	a, s, config := c.api, c.s, c.api.configFor(key.GVK)
	kind := nscache.Kind{
		Key: key, Transform: checked(config.transform), UnsafeRead: config.unsafeRead, Resync: config.resync,
		Always: a.always[key.GVK], NewInformer: a.newInformer, Example: example,
	}
	watch := listwatch.Config{Client: a.objects, Example: example, Scope: config.scope, Transform: kind.Transform, OnError: a.opts.DefaultWatchErrorHandler}
	if s.opts.Watch == WatchPerNamespace {
		kind.NewSource = func(namespace string, store listwatch.Sink) nscache.Source {
			own := watch
			own.Namespace, own.Sink = namespace, store
			return nscache.OwnWatch(s.group.New(own), s.group)
		}
	} else {
		stream := fanout.New(fanout.Config{
			Watch: watch, Kind: key.GVK.Kind, FallBack: s.opts.Watch == WatchAuto, Directory: s.set,
			Group: s.group, Joins: c.joins,
		})
		kind.Stream = stream
		kind.NewSource = func(namespace string, store listwatch.Sink) nscache.Source { return stream.Subscribe(namespace, store) }
	}
	return kind
}
