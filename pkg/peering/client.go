package peering

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// FencedClient returns a client that refuses writes outside a term with [ErrNotActive], and passes
// reads through. Work may write with its own context until its term has drained or is lost, and
// never in a later one. Any other context needs the peer to be active. The Lease is not released while a
// write is in flight.
func (p *Peer) FencedClient(c client.Client) client.Client { return &fencedClient{Client: c, peer: p} }

func (p *Peer) fenced(ctx context.Context, write func() error) error {
	t := p.term.Load()
	admit := t.enter
	if own, ok := ctx.Value(ownTermKey{p}).(*term); ok {
		if own != t {
			return ErrNotActive
		}
		admit = t.join
	}
	if !admit() {
		return ErrNotActive
	}
	defer t.leave()
	return write()
}

type fencedClient struct {
	client.Client
	peer *Peer
}

func (c *fencedClient) Apply(ctx context.Context, obj runtime.ApplyConfiguration, opts ...client.ApplyOption) error {
	return c.peer.fenced(ctx, func() error { return c.Client.Apply(ctx, obj, opts...) })
}

func (c *fencedClient) Create(ctx context.Context, obj client.Object, opts ...client.CreateOption) error {
	return c.peer.fenced(ctx, func() error { return c.Client.Create(ctx, obj, opts...) })
}

func (c *fencedClient) Update(ctx context.Context, obj client.Object, opts ...client.UpdateOption) error {
	return c.peer.fenced(ctx, func() error { return c.Client.Update(ctx, obj, opts...) })
}

func (c *fencedClient) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
	return c.peer.fenced(ctx, func() error { return c.Client.Patch(ctx, obj, patch, opts...) })
}

func (c *fencedClient) Delete(ctx context.Context, obj client.Object, opts ...client.DeleteOption) error {
	return c.peer.fenced(ctx, func() error { return c.Client.Delete(ctx, obj, opts...) })
}

func (c *fencedClient) DeleteAllOf(ctx context.Context, obj client.Object, opts ...client.DeleteAllOfOption) error {
	return c.peer.fenced(ctx, func() error { return c.Client.DeleteAllOf(ctx, obj, opts...) })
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
	return s.peer.fenced(ctx, func() error { return s.writer.Apply(ctx, obj, opts...) })
}

func (s *fencedSubResource) Create(ctx context.Context, obj, sub client.Object, opts ...client.SubResourceCreateOption) error {
	return s.peer.fenced(ctx, func() error { return s.writer.Create(ctx, obj, sub, opts...) })
}

func (s *fencedSubResource) Update(ctx context.Context, obj client.Object, opts ...client.SubResourceUpdateOption) error {
	return s.peer.fenced(ctx, func() error { return s.writer.Update(ctx, obj, opts...) })
}

func (s *fencedSubResource) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	return s.peer.fenced(ctx, func() error { return s.writer.Patch(ctx, obj, patch, opts...) })
}
