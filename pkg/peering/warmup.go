package peering

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/seam"
)

// A standby fills the informers of the manager's own cache, which the barrier checks before a term. It
// starts no source: one may consume messages, or read a cache that nobody checks.

var warmupRetry = backoff.Exponential{Initial: 250 * time.Millisecond, Max: 10 * time.Second}

// warmupOf returns what a standby does for r, or nil.
func (p *Peer) warmupOf(r manager.Runnable) func(context.Context) error {
	own, hasOwn := r.(interface{ Warmup(context.Context) error })
	enabled, isController := warmupSettingOf(r)
	switch {
	case !hasOwn || isController && p.tracker == nil:
		return nil
	case !isController && p.warmsInformers:
		return func(ctx context.Context) error { return own.Warmup(seam.WithWarmer(ctx, p.warmInformer)) }
	case !isController || enabled != nil:
		return own.Warmup
	}
	return func(ctx context.Context) error {
		sources := waitingKindSources(r)
		errs := make([]error, len(sources))
		var warming sync.WaitGroup
		for i, each := range sources {
			warming.Go(func() { errs[i] = p.warmInformer(ctx, each.cache, each.kind) })
		}
		warming.Wait()
		return errors.Join(errs...)
	}
}

// warmInformer is a seam.Warmer. No API error makes it fail, since a stock standby would run on.
func (p *Peer) warmInformer(ctx context.Context, from cache.Cache, kind client.Object) error {
	if !p.checks(from) {
		return nil
	}
	for failures := 1; ; failures++ {
		_, err := from.GetInformer(ctx, kind)
		switch {
		case err == nil:
			if p.shards != nil {
				p.tracker.Require(kind) // a replica that could not work on new shards must hand them back
			}
			return p.checkKind(kind)
		case meta.IsNoMatchError(err) || runtime.IsNotRegisteredError(err):
			return nil // the leader may install the kind, and otherwise reports it
		case ctx.Err() == nil:
			p.log.Error(err, "Cannot warm up an informer; retrying", "type", reflect.TypeOf(kind).String())
		}
		if !backoff.Sleep(ctx, warmupRetry.Jittered(failures)) {
			return context.Cause(ctx)
		}
	}
}

// checks reports whether c is the cache that the barrier covers.
func (p *Peer) checks(c cache.Cache) bool {
	return p.tracker != nil && reflect.ValueOf(c).Comparable() && c == p.manager.GetCache()
}

func (p *Peer) checkKind(kind client.Object) error {
	err := p.tracker.CheckKind(kind)
	if err != nil && !p.opts.outlivesTerms() {
		return fmt.Errorf("%w, or set the manager's Controller.EnableWarmup to false", err)
	}
	return err
}
