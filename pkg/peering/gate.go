package peering

import (
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/pkg/peering/internal/gate"
)

// Add runs r only while this replica is active, in one of three ways:
//
//   - A controller is gated in place, as by [Peer.Gate].
//   - A Runnable whose method `Restartable() bool` returns true, as those of [EachTerm] and [Once] do,
//     is started once per term. Its context ends with [ErrPaused], [ErrShuttingDown] or
//     [ErrLeaseLost], and the Lease is not released until its Start has returned.
//   - Anything else starts with the next term, and the end of that term stops the peer with
//     [ErrLeaseLost] even under [TermEndPause]. [Status] names such Runnables.
//
// If r has a method `Warmup(context.Context) error`, that is called first, on every replica, and the
// peer outranks nobody until it has returned. An error from either method stops the peer.
// Do not add r to the manager as well.
//
// With Options.Shards, controllers and timers run on every replica that has a shard. The rest runs on the leader:
// Options.Singletons, controllers with their own request type, those that are added after the start and not named
// in Options.Sharded, and all other Runnables.
func (p *Peer) Add(r manager.Runnable) error { return p.work.Add(r) }

// Gate returns a reconciler that calls r only during a term. Outside one it parks its worker, so
// the queue keeps filling. A request that was parked or interrupted is queued again.
//
// r's context ends with [ErrPaused] or [ErrShuttingDown] once Options.Grace has passed, and with
// [ErrLeaseLost] at once. The Lease is not released until r has returned.
//
// With Options.Shards it calls r only for the keys that this replica owns, and drops other requests.
//
// A controller that is built on [Peer.Manager] needs no gate. With a peer from [New], a gate on any other
// controller is an error, since that controller's cache would be warm and could not be checked.
func (p *Peer) Gate(r reconcile.Reconciler) reconcile.Reconciler { return GateTyped(p, r) }

// GateTyped is [Peer.Gate] for any request type. A [Manager] cannot gate such a controller by
// itself, and needs its reconciler to be the result of this function.
func GateTyped[request comparable](p *Peer, r reconcile.TypedReconciler[request]) reconcile.TypedReconciler[request] {
	return gate.Wrap(p.work, r)
}
