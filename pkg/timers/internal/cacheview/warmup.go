package cacheview

import (
	"context"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/stop"
)

// Warmup syncs the informer. It follows the manager's setting, as a controller does. A cache that syncs before
// the election may lag behind the last leader's writes, so an unset one means after it.
func (v *View[T]) Warmup(ctx context.Context) error {
	switch enabled := v.mgr.GetControllerOptions().EnableWarmup; {
	case enabled == nil:
		select {
		case <-v.mgr.Elected():
		case <-ctx.Done():
			return nil
		}
	case *enabled:
		v.warmedEarly.Store(true)
	default:
		return nil
	}
	return v.WaitForSync(ctx)
}

// AwaitElection is for a source, which its controller may start on a standby for the warm-up. It returns once
// this replica leads or ctx has ended.
func (v *View[T]) AwaitElection(ctx context.Context) {
	if _, inTerm := stop.TermFrom(ctx); inTerm {
		return
	}
	elected := v.mgr.Elected()
	if !channels.IsClosed(elected) {
		v.warmedEarly.Store(true)
	}
	select {
	case <-elected:
	case <-ctx.Done():
	}
}

// MayBeStale reports whether the cache may lack what was written just before the work under ctx began. restarted is
// true if this timer has run before. Ask once the informer has objects, since only then does a term know whether
// the cache has caught up.
func (v *View[T]) MayBeStale(ctx context.Context, restarted bool) bool {
	if current, inTerm := stop.TermFrom(ctx); inTerm {
		return current.CacheCaughtUp == nil || !current.CacheCaughtUp()
	}
	return restarted || v.warmedEarly.Load()
}
