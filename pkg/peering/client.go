package peering

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// FencedClient returns a client that refuses writes outside a term with [ErrNotActive], and passes
// reads through. Work may write with its own context until its term has drained or is lost, and
// never in a later one. Any other context needs the peer to be active. The Lease is not released while a
// write is in flight.
//
// With Options.Shards, work may write any object while its own shard's term lasts, and any other
// context only objects for which [Peer.Owns] is true.
//
// Do not give it to a webhook that writes, since webhooks also run on standbys.
func (p *Peer) FencedClient(c client.Client) client.Client { return &fencedClient{Client: c, peer: p} }

func (p *Peer) fenced(ctx context.Context, key types.NamespacedName, write func() error) error {
	leave, ok := p.work.Owner().Join(ctx, key)
	if !ok {
		return ErrNotActive
	}
	defer leave()
	return write()
}

// keyOfObject leaves a nil object for the wrapped client to refuse.
func keyOfObject(obj client.Object) types.NamespacedName {
	if obj == nil {
		return types.NamespacedName{}
	}
	return client.ObjectKeyFromObject(obj)
}

// keyOfConfiguration knows generated and unstructured apply configurations.
func keyOfConfiguration(obj runtime.ApplyConfiguration) types.NamespacedName {
	switch obj := obj.(type) {
	case metav1.Object:
		return types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}
	case interface {
		GetNamespace() *string
		GetName() *string
	}:
		return types.NamespacedName{Namespace: ptr.Deref(obj.GetNamespace(), ""), Name: ptr.Deref(obj.GetName(), "")}
	default:
		return types.NamespacedName{}
	}
}

type fencedClient struct {
	client.Client
	peer *Peer
}

func (c *fencedClient) Apply(ctx context.Context, obj runtime.ApplyConfiguration, opts ...client.ApplyOption) error {
	return c.peer.fenced(ctx, keyOfConfiguration(obj), func() error { return c.Client.Apply(ctx, obj, opts...) })
}

func (c *fencedClient) Create(ctx context.Context, obj client.Object, opts ...client.CreateOption) error {
	return c.peer.fenced(ctx, keyOfObject(obj), func() error { return c.Client.Create(ctx, obj, opts...) })
}

func (c *fencedClient) Update(ctx context.Context, obj client.Object, opts ...client.UpdateOption) error {
	return c.peer.fenced(ctx, keyOfObject(obj), func() error { return c.Client.Update(ctx, obj, opts...) })
}

func (c *fencedClient) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
	return c.peer.fenced(ctx, keyOfObject(obj), func() error { return c.Client.Patch(ctx, obj, patch, opts...) })
}

func (c *fencedClient) Delete(ctx context.Context, obj client.Object, opts ...client.DeleteOption) error {
	return c.peer.fenced(ctx, keyOfObject(obj), func() error { return c.Client.Delete(ctx, obj, opts...) })
}

func (c *fencedClient) DeleteAllOf(ctx context.Context, obj client.Object, opts ...client.DeleteAllOfOption) error {
	key := types.NamespacedName{Namespace: (&client.DeleteAllOfOptions{}).ApplyOptions(opts).Namespace}
	return c.peer.fenced(ctx, key, func() error { return c.Client.DeleteAllOf(ctx, obj, opts...) })
}

func (c *fencedClient) Status() client.SubResourceWriter {
	return &fencedSubResource{writer: c.Client.Status(), peer: c.peer}
}

func (c *fencedClient) SubResource(name string) client.SubResourceClient {
	sub := c.Client.SubResource(name)
	return struct {
		client.SubResourceReader
		client.SubResourceWriter
	}{sub, &fencedSubResource{writer: sub, peer: c.peer}}
}

type fencedSubResource struct {
	writer client.SubResourceWriter
	peer   *Peer
}

func (s *fencedSubResource) Apply(ctx context.Context, obj runtime.ApplyConfiguration, opts ...client.SubResourceApplyOption) error {
	return s.peer.fenced(ctx, keyOfConfiguration(obj), func() error { return s.writer.Apply(ctx, obj, opts...) })
}

func (s *fencedSubResource) Create(ctx context.Context, obj, sub client.Object, opts ...client.SubResourceCreateOption) error {
	return s.peer.fenced(ctx, keyOfObject(obj), func() error { return s.writer.Create(ctx, obj, sub, opts...) })
}

func (s *fencedSubResource) Update(ctx context.Context, obj client.Object, opts ...client.SubResourceUpdateOption) error {
	return s.peer.fenced(ctx, keyOfObject(obj), func() error { return s.writer.Update(ctx, obj, opts...) })
}

func (s *fencedSubResource) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	return s.peer.fenced(ctx, keyOfObject(obj), func() error { return s.writer.Patch(ctx, obj, patch, opts...) })
}
