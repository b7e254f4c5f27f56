package nsselector

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/home"
	"github.com/tenure-operator/tenure/internal/seam"
)

var (
	_ seam.ElectionMember = (*selectorCache)(nil)
	_ seam.Selecting      = (*selectorCache)(nil)
)

// Selection implements seam.Selecting. Once the cache has started it is the selection of that moment.
func (c *selectorCache) Selection() string {
	if channels.IsClosed(c.started) {
		return c.selectionID
	}
	return c.s.set.SelectionID()
}

// JoinElection implements seam.ElectionMember.
func (c *selectorCache) JoinElection(lock types.NamespacedName) []manager.Runnable {
	c.election.Store(&lock)
	return c.drains.TakeRunnables()
}

// locateRecord returns the record's place if Options.Record names none. That is empty if no record is needed.
//
// Deployments that split the namespaces may share a ServiceAccount, so without peering the name also depends on
// the selection of the start. The name is stored in clusters: do not change how it is derived.
func (c *core) locateRecord(ctx context.Context, a *api) (types.NamespacedName, error) {
	at := func(place types.NamespacedName, identity string) types.NamespacedName {
		return types.NamespacedName{Namespace: place.Namespace, Name: home.ObjectName(place.Name+"-namespaces", identity)}
	}
	if lock := c.election.Load(); lock != nil {
		return at(*lock, "election"), nil
	}
	if c.selectionID == "" {
		return types.NamespacedName{}, nil // Every process begins by serving all namespaces, and so finds every finalizer.
	}
	account, err := home.OfServiceAccount(ctx, a.config, a.opts.HTTPClient)
	if mgr := c.s.manager.Load(); mgr != nil && errors.Is(err, home.ErrNone) {
		if lock, ok := home.OfElection(ctx, *mgr); ok {
			return at(lock, c.selectionID), nil
		}
	}
	return at(account, c.selectionID), err
}
