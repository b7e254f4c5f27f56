package drain

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/membership"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/nscache"
)

const (
	// settleTime lets a reconciler that read an object just before the deselection add its
	// finalizer before the live read that would miss it.
	settleTime = time.Second
	// lastEventsTime bounds the wait for the last Delete events of a namespace that is gone. They come
	// on other watches, which may be a little behind the one for Namespaces.
	lastEventsTime = 5 * time.Second
	// passPause bounds how often a busy namespace is surveyed, and dormantPause one that may stay for years.
	passPause, dormantPause = 50 * time.Millisecond, 500 * time.Millisecond
)

// probePeriod is how often a namespace that waits for a finalizer is checked for lost access.
var probePeriod = backoff.Exponential{Initial: time.Second, Max: 10 * time.Second}

// drainer drains one namespace. It runs while that is leaving or, if Namespaces cannot be listed,
// while an object waits for a finalizer, which is then the only sign of a deletion.
type drainer struct {
	*Drains
	namespace *membership.Namespace
	wake      atomic.Pointer[chan struct{}] // nil until the first Start, which most namespaces never see
	running   atomic.Bool
}

// NewDrainer returns one that does nothing until Start is called.
func (d *Drains) NewDrainer(namespace *membership.Namespace) membership.Drainer {
	return &drainer{Drains: d, namespace: namespace}
}

// Start implements membership.Drainer.
func (d *drainer) Start() {
	if d.wake.Load() == nil {
		d.wake.CompareAndSwap(nil, new(make(chan struct{}, 1)))
	}
	if d.running.Swap(true) {
		d.Wake()
	} else {
		d.Set.Group.Go((&run{drainer: d, loggedAt: time.Now()}).loop)
	}
}

// Wake implements membership.Drainer.
func (d *drainer) Wake() {
	if wake := d.wake.Load(); wake != nil {
		channels.Signal(*wake)
	}
}

// run is the state of one goroutine of a drainer.
type run struct {
	*drainer
	round            int
	confirms, probes poll
	loggedAt         time.Time
	releasedAt       time.Time // when the cache stopped showing holders
	wasHeld          bool      // it showed some in the last pass
	cacheMissed      bool      // the last live read found holders, and the cache has shown none since
}

func (r *run) loop() {
	ctx := r.namespace.Context()
	for {
		next, goOn := r.pass(ctx)
		pause := passPause
		if r.namespace.Snapshot().Plan == membership.Dormant {
			pause = dormantPause
		}
		if !goOn || !backoff.Sleep(ctx, pause) {
			return
		}
		if logAt := r.logIfDue(); next.IsZero() || logAt.Before(next) {
			next = logAt
		}
		select {
		case <-*r.wake.Load():
		case <-time.After(time.Until(next)):
		case <-ctx.Done():
			return
		}
	}
}

// pass does what is due. It returns when to run again, or the zero time to wait for a change.
func (r *run) pass(ctx context.Context) (next time.Time, goOn bool) {
	// The holds are read second, so that a hold which this pass misses ends its round.
	now, holding := r.namespace.Snapshot(), r.Set.Holding()
	if now.Round != r.round {
		r.round, r.confirms, r.probes = now.Round, poll{}, poll{}
	}
	if !now.Leaving {
		holding = nil
	}
	cached := r.namespace.Cached().Survey(holding)
	r.namespace.Cached().RemindControllers()

	switch {
	case now.Plan == membership.AwaitLastEvents:
		// A stock cache delivers every deletion however late, and so does one that serves all namespaces.
		next = now.PlanAt.Add(lastEventsTime)
		if r.Set.ServesAll() && r.namespace.Cached().Health().Failure == nil {
			next = time.Now().Add(lastEventsTime)
		}
		if cached.Objects == 0 || time.Now().After(next) {
			r.namespace.Drop(r.round)
		}
		return next, true
	case now.Plan == membership.AwaitGuard:
		return r.confirmIfDue(ctx, nil), true
	case now.Plan == membership.Drain && len(cached.Holders) == 0:
		if settled := now.PlanAt.Add(settleTime); cached.MayGrow && time.Now().Before(settled) {
			return settled, true
		}
		return r.confirmIfDue(ctx, holding), true
	case now.Plan == membership.Dormant && len(cached.Holders) == 0:
		return r.confirmDormant(ctx, now, holding), true
	case !r.isNeeded(now, cached):
		return time.Time{}, !r.retire()
	default:
		r.confirms, r.cacheMissed, r.wasHeld = poll{}, false, true
		return r.monitor(ctx, cached), true
	}
}

func (r *run) isNeeded(now membership.Snapshot, cached nscache.Survey) bool {
	return now.Leaving || !cached.Unfinished.Empty() && r.Set.CannotListNamespaces()
}

// retire marks the drainer as idle, and reports whether this goroutine must end. It must not if new work
// came in between and started no other goroutine.
func (r *run) retire() bool {
	r.namespace.ReportDrain(r.round, membership.DrainReport{})
	// The flag is cleared first, so that a change is either in the second look or starts a new goroutine.
	r.running.Store(false)
	return !r.isNeeded(r.namespace.Snapshot(), r.namespace.Cached().Survey(nil)) || r.running.Swap(true)
}

// monitor publishes what holds the namespace, and notices if the operator can no longer act on it.
func (r *run) monitor(ctx context.Context, cached nscache.Survey) (next time.Time) {
	report := membership.DrainReport{Findings: cached.Findings}
	if !cached.Unfinished.Empty() {
		report.Err = r.namespace.DrainReport().Err
	}
	r.namespace.ReportDrain(r.round, report)

	switch {
	case cached.Unfinished.Empty():
		r.probes = poll{}
	case r.probes.next.IsZero():
		r.probes.postpone(probePeriod)
	case r.probes.due(r.polls):
		report.Err = r.probe(ctx, r.namespace.Name(), cached.Unfinished)
		r.publish(report)
		r.probes.postpone(probePeriod)
	}
	return r.probes.next
}

// confirmDormant always lets things settle, since nobody waits for it. The reconcile that follows the last
// deletion can then learn that its object is gone.
func (r *run) confirmDormant(ctx context.Context, now membership.Snapshot, holding nscache.Holds) (next time.Time) {
	if r.wasHeld {
		r.wasHeld, r.releasedAt = false, time.Now()
	}
	for _, since := range []time.Time{now.PlanAt, r.releasedAt} {
		if settled := since.Add(settleTime); time.Now().Before(settled) {
			return settled
		}
	}
	if len(holding) > 0 {
		r.confirms.count = max(r.confirms.count, 1) // Even the first read needs a token: thousands may leave at once.
	}
	return r.confirmIfDue(ctx, holding)
}

func (r *run) confirmIfDue(ctx context.Context, holding nscache.Holds) (next time.Time) {
	if r.confirms.due(r.polls) {
		r.confirm(ctx, holding)
		r.confirms.postpone(backoff.Standard)
	}
	return r.confirms.next
}

// confirm drops the namespace if the server agrees that nothing is left to do in it.
func (r *run) confirm(ctx context.Context, holding nscache.Holds) {
	live, err := r.survey(ctx, r.namespace.Name(), holding)
	if apierrors.IsForbidden(err) {
		err = r.checkRefusal(live.refused, err)
	}
	pinned := false
	if r.guard != nil && err == nil && len(live.Holders) == 0 {
		pinned, err = r.guard.isPinned(ctx, r.namespace.Name())
	}
	if err != nil {
		report := r.namespace.DrainReport()
		report.Err = err
		r.publish(report)
		return
	}

	drained := len(live.Holders) == 0 && len(r.namespace.Cached().Survey(holding).Holders) == 0
	if drained && !pinned {
		r.namespace.Drop(r.round)
		if live.MayGrow && r.Set.Get(r.namespace.Name()) == nil {
			r.Set.Group.Go(func() { r.lookAgain(r.namespace.Name(), holding) })
		}
		return
	}
	if r.publish(membership.DrainReport{Findings: live.Findings, Drained: drained}) {
		r.cacheMissed = len(live.Holders) > 0
	}
}

// checkRefusal decides whether to trust the cache when the live list returns 403, and returns nil if so.
// That is common: the RoleBinding is often removed with the label.
func (r *run) checkRefusal(kinds []schema.GroupKind, refusal error) error {
	switch {
	case slices.ContainsFunc(kinds, r.mayHideFinalizers) && r.namespace.Snapshot().Inherited:
		return fmt.Errorf("an earlier process may have left finalizers; to give up on them, remove the namespace from ConfigMap %s: %w",
			r.record.place(), refusal)
	case r.cacheMissed:
		return refusal
	default:
		return nil
	}
}

// mayHideFinalizers reports whether a kind that is refused is reason to keep the namespace.
func (r *run) mayHideFinalizers(kind schema.GroupKind) bool {
	cached := r.namespace.Cached()
	switch {
	case cached.HasCached(kind):
		return false
	case !r.Set.AllowsDormancy:
		return true
	case r.Set.CannotListNamespaces() && !r.Set.HasRecord():
		return false // A namespace that was deleted would be refused for ever.
	default:
		return r.Set.IsFinalized(kind) && cached.MayWatch(kind) // The record may name a kind that this release no longer uses.
	}
}

// publish reports the result of a live read. It returns false if the round is over.
func (r *run) publish(report membership.DrainReport) bool {
	taken := r.namespace.ReportDrain(r.round, report)
	if taken && report.Err != nil {
		r.OnDrainError()
	}
	return taken
}

func (r *run) logIfDue() (next time.Time) {
	if time.Since(r.loggedAt) >= r.Set.DrainLogPeriod {
		r.loggedAt = time.Now()
		if status := r.namespace.Status(); !status.DrainingSince.IsZero() {
			r.Set.Group.Log.Info("Namespace is still draining", "namespace", status.Name, "reason", status.Reason,
				"for", time.Since(status.DrainingSince).Round(time.Second).String(),
				"holderCount", status.HolderCount, "holders", status.Holders)
		}
	}
	return r.loggedAt.Add(r.Set.DrainLogPeriod)
}
