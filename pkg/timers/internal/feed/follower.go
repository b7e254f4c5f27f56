package feed

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/kinds"
	"github.com/tenure-operator/tenure/internal/seam"
)

// pollInterval is how often the informer is asked whether it has stopped, of which it gives no sign.
const pollInterval = 2 * time.Second

var errStopped = errors.New("the informer has stopped, as it does after RemoveInformer")

// Handler receives the events of a kind.
type Handler interface {
	toolscache.ResourceEventHandler
	seam.DepartureHandler
	// OnInformerStopped is called after the handler was removed from an informer that has stopped. The
	// next informer sends every object again.
	OnInformerStopped(err error)
	// OnPoll is called every few seconds, so that other periodic checks need no timer of their own.
	OnPoll()
}

// Follower keeps a Handler on the current informer of a kind.
type Follower struct {
	view    *View
	handler Handler
	// synced is nil while the handler is on no informer.
	synced atomic.Pointer[func() bool]
}

// NewFollower returns a Follower that does nothing until Run.
func (v *View) NewFollower(handler Handler) *Follower {
	return &Follower{view: v, handler: handler}
}

// HasSynced reports whether the handler has seen every object that its informer began with. It is safe
// for concurrent use.
func (f *Follower) HasSynced() bool {
	synced := f.synced.Load()
	return synced != nil && (*synced)()
}

// Run follows the kind until ctx ends. The handler keeps receiving events until the caller calls remove.
func (f *Follower) Run(ctx context.Context) (remove func()) {
	for {
		var informer cache.Informer
		if f.view.withInformer(ctx, false, func(got cache.Informer) (err error) {
			informer = got
			remove, err = f.addHandler(got)
			return err
		}) != nil {
			return func() {}
		}
		if !f.awaitStop(ctx, informer) {
			return remove
		}

		remove()
		f.view.countError()
		f.view.log.Error(errStopped, "Watching the kind again")
		f.synced.Store(nil)
		f.handler.OnInformerStopped(errStopped)
	}
}

func (f *Follower) addHandler(informer cache.Informer) (remove func(), err error) {
	// Nothing here depends on a resync, which would only wake the process.
	registration, err := informer.AddEventHandlerWithOptions(f.handler, toolscache.HandlerOptions{ResyncPeriod: new(time.Duration(0))})
	if err != nil {
		return nil, err
	}
	synced := informer.HasSynced
	if registration != nil {
		synced = registration.HasSynced
	}
	f.synced.Store(&synced)
	log := f.view.log
	log.Info("Starting tasks", "kind", f.view.typeMeta.Kind)

	return func() {
		if err := informer.RemoveEventHandler(registration); err != nil {
			log.Error(err, "Cannot remove the event handler")
		}
	}, nil
}

// awaitStop returns true when the informer has stopped, and false when ctx has ended.
func (f *Follower) awaitStop(ctx context.Context, informer cache.Informer) bool {
	for backoff.Sleep(ctx, pollInterval) {
		if informer.IsStopped() {
			return true
		}
		f.handler.OnPoll()
	}
	return false
}

// Err returns why the last attempt to get the informer failed, or nil.
func (v *View) Err() error {
	return ptr.Deref(v.err.Load(), nil)
}

// WaitForSync returns nil once the informer has synced, or the last failure once ctx has ended.
func (v *View) WaitForSync(ctx context.Context) error {
	return v.withInformer(ctx, true, func(cache.Informer) error { return nil })
}

// withInformer calls use until it succeeds or ctx ends. A kind may be installed after the operator has started.
func (v *View) withInformer(ctx context.Context, synced bool, use func(cache.Informer) error) error {
	for failures := 1; ; failures++ {
		informer, err := v.mgr.GetCache().GetInformer(ctx, kinds.Empty(v.empty), cache.BlockUntilSynced(synced))
		if err == nil {
			err = use(informer)
		}
		if err == nil {
			v.err.Store(nil)
			return nil
		}
		err = fmt.Errorf("watching %s: %w", v.typeMeta.Kind, err)
		if ctx.Err() == nil {
			v.err.Store(&err)
			v.countError()
			v.log.Error(err, "Cannot watch the kind; retrying")
		}
		if !backoff.Sleep(ctx, backoff.Standard.Jittered(failures)) {
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}
