package gate

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/term"
)

// Wrap returns a reconciler that calls r only during a term.
func Wrap[request comparable](w *Workload, r reconcile.TypedReconciler[request]) reconcile.TypedReconciler[request] {
	w.madeGate.Store(true)
	_, takesKeys := any(r).(reconcile.Reconciler)
	sharded := takesKeys && w.Shards != nil
	return &gate[request]{workload: w, next: r, owner: w.ownerOf(sharded), sharded: sharded}
}

var errBareGate = errors.New("peering: a reconciler is only wrapped in Gate, so a term could begin with a stale cache; " +
	"replace ctrl.NewControllerManagedBy(mgr).Complete(peer.Gate(r)) with ctrl.NewControllerManagedBy(peer.Manager()).Complete(r), " +
	"and leave the controller's NeedLeaderElection unset")

// needsColdStart reports whether controllers must start with the term, since nothing checks their cache.
func (w *Workload) needsColdStart() bool { return w.Tracker == nil && !w.Standalone }

// checkGates finds the usual case of errBareGate before any object comes to be reconciled.
func (w *Workload) checkGates() error {
	if w.needsColdStart() && w.madeGate.Load() && !slices.ContainsFunc(w.currentJobs(), (*job).isController) {
		return errBareGate
	}
	return nil
}

type gate[request comparable] struct {
	workload *Workload
	next     reconcile.TypedReconciler[request]
	owner    term.Owner
	// sharded is true if owner is the peer's shards.
	sharded bool
	// refiller is nil unless the peer was given the gate's controller. remember is nil too if that is sharded.
	refiller *refiller
	remember func(request)
	warned   sync.Once
	shutdown queueShutdown
}

// attach returns a gate like g that belongs to the controller of f.
func (g *gate[request]) attach(f *refiller) anyGate {
	attached := &gate[request]{workload: g.workload, next: g.next, owner: g.workload.ownerOf(f.sharded()), sharded: f.sharded(), refiller: f}
	if !f.sharded() {
		memory := &rememberedRequests[request]{needed: sync.OnceValue(f.mustRemember), requests: sets.New[request]()}
		f.memory, attached.remember = memory, memory.add
	}
	return attached
}

func (g *gate[request]) gatedBy() *Workload { return g.workload }

func (g *gate[request]) Reconcile(ctx context.Context, req request) (reconcile.Result, error) {
	// Unlike an error, this neither counts as a failure nor backs off.
	again := reconcile.Result{RequeueAfter: time.Nanosecond}

	if g.refiller == nil && g.workload.Terms.Covers(ctx) {
		return g.next.Reconcile(ctx, req) // the controller's own gate has admitted it, and knows if it is a singleton
	}
	if g.refiller == nil && g.workload.needsColdStart() {
		g.workload.Quit(errBareGate)
		g.park(ctx, nil)
		return again, nil
	}
	gained := g.owner.Gained() // asked first, or a term that begins just after Enter would be missed
	work, leave, ok := g.owner.Enter(keyOfRequest(req))
	switch {
	case !ok && g.sharded:
		g.warnIfUnattached()
		if g.refiller != nil && g.workload.Quitting.Err() != nil {
			g.park(ctx, nil) // dropping the backlog would keep the queue busy as it shuts down
		}
		return reconcile.Result{}, nil // whoever gains the key's shard queues it
	case !ok:
		g.park(ctx, gained)
		if filling := g.refiller.filling(); filling != nil {
			// A request that this worker took during the fill might miss being merged, and run twice.
			g.park(ctx, filling)
		}
		return again, nil
	}
	if filling := g.refiller.filling(); filling != nil {
		// Going back into the queue merges this request with any that the handlers add for the same object.
		leave()
		g.park(ctx, filling)
		return again, nil
	}
	defer leave()
	if g.remember != nil {
		g.remember(req)
	}

	binding := term.Bind(work, ctx)
	defer binding.Release()
	result, err := g.next.Reconcile(binding.Context, req)
	if work.Err() != nil {
		log.FromContext(ctx).V(1).Info("Reconcile was interrupted and is queued again", "cause", context.Cause(work), "error", err)
		return again, nil
	}
	return result, err
}

func (g *gate[request]) warnIfUnattached() {
	if g.refiller == nil {
		g.warned.Do(func() {
			g.workload.Log.Error(errors.New("the peer cannot reach the controller's queue"),
				"A gated reconciler will miss the keys of shards that this replica gains; add its controller to the manager")
		})
	}
}

// keyOfRequest returns the zero key for a custom request type.
func keyOfRequest[request comparable](req request) types.NamespacedName {
	standard, _ := any(req).(reconcile.Request)
	return standard.NamespacedName
}

// park holds a worker until it may go on. It returns well before ctx's deadline, since a
// controller would count that as a reconcile that timed out.
func (g *gate[request]) park(ctx context.Context, mayGoOn <-chan struct{}) {
	var early <-chan time.Time
	if deadline, timed := ctx.Deadline(); timed {
		early = time.After(time.Until(deadline) / 2)
	}
	select {
	case <-mayGoOn:
	case <-early:
	case <-ctx.Done():
		if errors.Is(ctx.Err(), context.Canceled) {
			g.shutdown.wait(g.refiller)
		}
	}
}
