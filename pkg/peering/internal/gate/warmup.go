package gate

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/usercode"
)

// A standby fills the informers of the manager's own cache, which the barrier checks before a term. It
// starts no source: one may consume messages, or read a cache that nobody checks.

// warmupOf returns what a standby does for r, or nil.
func (w *Workload) warmupOf(r manager.Runnable) func(context.Context) error {
	own, hasOwn := r.(interface{ Warmup(context.Context) error })
	enabled, isController := warmupSettingOf(r)
	switch {
	case !hasOwn || isController && w.Tracker == nil:
		return nil
	case !isController && !w.StaysCold:
		return func(ctx context.Context) error { return own.Warmup(seam.WithWarmer(ctx, w.warmInformer)) }
	case !isController || enabled != nil:
		return own.Warmup
	}
	return func(ctx context.Context) error {
		sources := waitingKindSources(r)
		errs := make([]error, len(sources))
		var warming sync.WaitGroup
		for i, each := range sources {
			warming.Go(func() { errs[i] = w.warmInformer(ctx, each.cache, each.kind) })
		}
		warming.Wait()
		return errors.Join(errs...)
	}
}

// warmInformer is a seam.Warmer. No API error makes it fail, since a stock standby would run on.
func (w *Workload) warmInformer(ctx context.Context, from cache.Cache, kind client.Object) error {
	if !w.checks(from) {
		return nil
	}
	for failures := 1; ; failures++ {
		_, err := from.GetInformer(ctx, kind)
		switch {
		case err == nil:
			if w.Shards != nil {
				w.Tracker.Require(kind) // a replica that could not work on new shards must hand them back
			}
			return w.checkKind(kind)
		case meta.IsNoMatchError(err) || runtime.IsNotRegisteredError(err):
			return nil // the leader may install the kind, and otherwise reports it
		case ctx.Err() == nil:
			w.Log.Error(err, "Cannot warm up an informer; retrying", "type", reflect.TypeOf(kind).String())
		}
		if !backoff.Sleep(ctx, backoff.Standard.Jittered(failures)) {
			return context.Cause(ctx)
		}
	}
}

// checks reports whether c is the cache that the barrier covers.
func (w *Workload) checks(c cache.Cache) bool {
	return w.Tracker != nil && reflect.ValueOf(c).Comparable() && c == w.Cache
}

func (w *Workload) checkKind(kind client.Object) error {
	err := w.Tracker.CheckKind(kind)
	if err != nil && !w.outlivesTerms() {
		return fmt.Errorf("%w, or set the manager's Controller.EnableWarmup to false", err)
	}
	return err
}

func (w *Workload) warmUpLocked(j *job) {
	warmup := w.warmupOf(j.Runnable)
	if warmup == nil {
		return
	}
	w.warming++
	channels.Signal(w.warmed)
	ctx := w.lifeOfLocked(j)
	if _, isController := controllerName(j.Runnable); isController {
		ctx, j.endWarmup = context.WithCancelCause(ctx)
	}
	w.background.Go(func() {
		if err := usercode.Call(func() error { return warmup(ctx) }); err != nil {
			w.returned(ctx, "warming up "+j.name, err)
			return
		}
		w.mu.Lock()
		w.warming--
		w.mu.Unlock()
		channels.Signal(w.warmed)
	})
}

// Warmed returns a channel that is signalled when the result of IsWarm may have changed.
func (w *Workload) Warmed() <-chan struct{} { return w.warmed }

// IsWarm reports whether the workload has started, and every warm-up has returned.
func (w *Workload) IsWarm() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.life != nil && w.warming == 0
}
