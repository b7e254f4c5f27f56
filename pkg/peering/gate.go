package peering

import (
	"context"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/stop"
)

// Gate returns a reconciler that calls r only during a term. Outside one it parks its worker, so
// the queue keeps filling. A request that was parked or interrupted is queued again.
//
// r's context ends with [ErrPaused] or [ErrShuttingDown] once Options.Grace has passed, and with
// [ErrLeaseLost] at once. The Lease is not released until r has returned.
//
// A gate alone cannot reach its controller's queue. To have every object reconciled again when a
// later term begins, pass the controller to [Peer.Add] instead, or use [NewManager].
func (p *Peer) Gate(r reconcile.Reconciler) reconcile.Reconciler { return GateTyped(p, r) }

// GateTyped is [Peer.Gate] for any request type. A [Manager] cannot gate such a controller by
// itself, and needs its reconciler to be the result of this function.
func GateTyped[request comparable](p *Peer, r reconcile.TypedReconciler[request]) reconcile.TypedReconciler[request] {
	return &gate[request]{peer: p, next: r}
}

type gate[request comparable] struct {
	peer   *Peer
	next   reconcile.TypedReconciler[request]
	shared atomic.Pointer[lifetime]
	// queue is nil unless the peer was given the gate's controller.
	queue *controllerQueue[request]
}

// lifetime is a context that ends with a term's work or with a controller.
type lifetime struct {
	term       *term
	controller <-chan struct{}
	ctx        context.Context
}

func (g *gate[request]) gatedBy() *Peer { return g.peer }

func (g *gate[request]) Reconcile(ctx context.Context, req request) (reconcile.Result, error) {
	// Unlike an error, this neither counts as a failure nor backs off.
	again := reconcile.Result{RequeueAfter: time.Nanosecond}

	t := g.peer.term.Load()
	if !t.enter() {
		park(ctx, t)
		return again, nil
	}
	defer t.leave()
	g.queue.remember(req)

	var work context.Context
	if _, timed := ctx.Deadline(); timed {
		own, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		defer t.unfollow(t.follow(cancel))
		work = g.peer.workContext(own, ctx, t)
	} else {
		work = g.peer.workContext(g.lifetime(ctx, t), ctx, t)
	}

	result, err := g.next.Reconcile(work, req)
	if t.work.Err() != nil {
		log.FromContext(ctx).V(1).Info("Reconcile was interrupted and is queued again", "cause", context.Cause(t.work), "error", err)
		return again, nil
	}
	return result, err
}

// park waits for the term after t. It returns well before ctx's deadline, since a controller would
// count that as a reconcile that timed out.
func park(ctx context.Context, t *term) {
	var early <-chan time.Time
	if deadline, timed := ctx.Deadline(); timed {
		early = time.After(time.Until(deadline) / 2)
	}
	select {
	case <-t.next:
	case <-early:
	case <-ctx.Done():
	}
}

// lifetime is shared by a controller's reconciles. That is cheaper than a context each, and, as
// without a gate, what a reconciler starts in the background outlives the call.
func (g *gate[request]) lifetime(controller context.Context, t *term) context.Context {
	if shared := g.shared.Load(); shared != nil && shared.term == t && shared.controller == controller.Done() {
		return shared.ctx
	}
	ctx, cancel := context.WithCancelCause(t.work)
	unhook := context.AfterFunc(controller, func() { cancel(stop.Cause(controller)) })
	context.AfterFunc(ctx, func() { unhook() })
	g.shared.Store(&lifetime{term: t, controller: controller.Done(), ctx: ctx})
	return ctx
}
