package drain

import (
	"context"
	"fmt"
	"sync"

	"github.com/cespare/xxhash/v2"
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

// guard keeps one pin for each watched namespace.
type guard struct {
	*Drains
	finalizer string
}

// guardFinalizer differs between deployments, as their records do, so that none releases another's pin.
// It is stored in clusters: do not change how it is derived.
func guardFinalizer(record types.NamespacedName) string {
	return fmt.Sprintf("%s%016x", nscache.GuardPrefix, xxhash.Sum64String(record.String()))
}

// run leaves the pins in place when it returns: a namespace may be deleted between two leaders.
func (g *guard) run(ctx context.Context) error {
	set := g.Set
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
	syncPin := func(name string) {
		namespace := set.Get(name)
		if p := pins[name]; p != nil && p.namespace == namespace && p.term.Err() == nil {
			channels.Signal(p.wake)
			return
		}
		delete(pins, name)
		if namespace == nil {
			return
		}
		if during, leave, ok := enterTerm(ctx, name); ok {
			p := &pin{guard: g, namespace: namespace, term: during, wake: make(chan struct{}, 1)}
			pins[name] = p
			running.Go(func() {
				defer leave()
				p.run()
			})
		}
	}

	gained := nextGain(ctx)
	for {
		select {
		case <-ctx.Done():
			return nil
		case name := <-changes:
			syncPin(name)
		case <-gained:
			gained = nextGain(ctx)
			for _, name := range set.Names() {
				syncPin(name)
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

// isPinned asks the server, on any replica. A pin is only ever put where its binding allows this read.
func (g *guard) isPinned(ctx context.Context, namespace string) (bool, error) {
	binding, err := g.getBinding(ctx, namespace)
	return binding != nil && controllerutil.ContainsFinalizer(binding, g.finalizer), err
}

// getBinding returns nil if there is no binding that the operator may see.
func (g *guard) getBinding(ctx context.Context, namespace string) (*rbacv1.RoleBinding, error) {
	binding := &rbacv1.RoleBinding{}
	err := g.Set.Group.Do(ctx, listwatch.Urgent, func(ctx context.Context) error {
		return g.Builtin.Get(ctx, client.ObjectKey{Namespace: namespace, Name: g.Set.Guard}, binding)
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
