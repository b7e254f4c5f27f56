package drain

import (
	"context"
	"fmt"
	"sync"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/time/rate"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/membership"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/nscache"
)

// GuardConfig is what a Guard needs from the rest of the Selector.
type GuardConfig struct {
	// Binding is the name of the RoleBinding in each namespace.
	Binding string
	// Record tells this deployment's pins from those of others.
	Record   types.NamespacedName
	Set      *membership.Set
	Holds    *nscache.HoldRegistry
	Surveyor *Surveyor
	Client   client.WithWatch
	Group    *listwatch.Group
	// Polls is the budget of repeated requests.
	Polls *rate.Limiter
	// FollowShards has every replica guard the namespaces of its own shards.
	FollowShards bool
	// OnError counts a failure.
	OnError func()
}

// Guard is a Runnable for the leader, or for the owner of each shard. Its fields never change.
type Guard struct {
	config    GuardConfig
	finalizer string
}

// NewGuard returns a Guard that pins nothing until Start is called.
func NewGuard(config GuardConfig) *Guard {
	// The name differs between deployments, as their records do, so that none releases another's pin.
	// It is stored in clusters: do not change how it is derived.
	return &Guard{config: config, finalizer: fmt.Sprintf("tenure.dev/guard-%016x", xxhash.Sum64String(config.Record.String()))}
}

// NeedLeaderElection implements manager.LeaderElectionRunnable.
func (*Guard) NeedLeaderElection() bool { return true }

// Restartable implements seam.Restartable.
func (*Guard) Restartable() bool { return true }

// Sharded implements seam.Sharded.
func (g *Guard) Sharded() bool { return g.config.FollowShards }

func (*Guard) String() string { return "nsselector guard" }

// Start leaves the pins in place when it returns: a namespace may be deleted between two leaders.
func (g *Guard) Start(ctx context.Context) error {
	set := g.config.Set
	if !channels.WaitFor(ctx, set.Known(), nil) {
		return nil
	}
	var running sync.WaitGroup
	defer running.Wait()

	changes := make(chan string)
	set.Subscribe(ctx, func(status membership.Status) {
		select {
		case changes <- status.Name:
		case <-ctx.Done():
		}
	})
	pins := map[string]*pin{}
	tend := func(name string) {
		namespace := set.Get(name)
		if p := pins[name]; p != nil && p.namespace == namespace && p.term.Err() == nil {
			channels.Signal(p.wake)
			return
		}
		if delete(pins, name); namespace == nil {
			return
		}
		if during, leave, ok := enterTerm(ctx, name); ok {
			p := &pin{Guard: g, namespace: namespace, term: during, wake: make(chan struct{}, 1)}
			pins[name] = p
			running.Go(func() {
				defer leave()
				p.run()
			})
		}
	}

	shards, sharded := term.ShardsFrom(ctx)
	var gained <-chan struct{}
	if sharded {
		gained = shards.Gained()
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case name := <-changes:
			tend(name)
		case <-gained:
			gained = shards.Gained()
			for _, name := range set.Names() {
				tend(name)
			}
		}
	}
}

// enterTerm returns a context that ends with the term in which this replica may guard the namespace.
// Its shard does not move until leave is called.
func enterTerm(ctx context.Context, namespace string) (during context.Context, leave func(), ok bool) {
	shards, sharded := term.ShardsFrom(ctx)
	if !sharded {
		return ctx, func() {}, true
	}
	t := shards.TermOf(types.NamespacedName{Namespace: namespace})
	if !t.Enter() {
		return nil, nil, false
	}
	during, cancel := context.WithCancelCause(t.RunnableContext(ctx))
	unhook := context.AfterFunc(ctx, func() { cancel(context.Cause(ctx)) })
	return during, func() {
		unhook()
		cancel(nil)
		t.Leave()
	}, true
}

// IsPinned asks the server, on any replica. A pin is only ever put where its binding allows this read.
func (g *Guard) IsPinned(ctx context.Context, namespace string) (bool, error) {
	binding, err := g.getBinding(ctx, namespace)
	return binding != nil && controllerutil.ContainsFinalizer(binding, g.finalizer), err
}

// getBinding returns nil if there is no binding that the operator may see.
func (g *Guard) getBinding(ctx context.Context, namespace string) (*rbacv1.RoleBinding, error) {
	binding := &rbacv1.RoleBinding{}
	err := g.config.Group.Do(ctx, listwatch.Urgent, func(ctx context.Context) error {
		return g.config.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: g.config.Binding}, binding)
	})
	switch {
	case err == nil:
		return binding, nil
	case apierrors.IsNotFound(err), apierrors.IsForbidden(err):
		return nil, nil
	default:
		return nil, err
	}
}
