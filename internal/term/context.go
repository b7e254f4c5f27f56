package term

import (
	"container/list"
	"context"
	"sync/atomic"

	"github.com/tenure-operator/tenure/internal/stop"
)

type (
	// termKey finds the innermost term of a context.
	termKey struct{}
	// peerKey finds the term of one peer in a context that has passed the gates of several.
	peerKey struct{ peer *Sequence }
)

// mergedContext ends with its embedded context. It has the values of a term, and then those of the
// caller, whose context may belong to a term of another Sequence.
type mergedContext struct {
	context.Context
	term *Term
	// caller must come from context.WithoutCancel, or context.Cause would find the wrong context.
	caller context.Context
}

func (t *Term) merge(ends, caller context.Context) context.Context {
	return &mergedContext{Context: ends, term: t, caller: context.WithoutCancel(caller)}
}

func (c *mergedContext) Value(key any) any {
	if value := c.term.values.Value(key); value != nil {
		return value
	}
	if value := c.caller.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}

// RunnableContext returns a context that ends as soon as the term closes, and also has the values of caller.
func (t *Term) RunnableContext(caller context.Context) context.Context {
	return t.merge(t.open, caller)
}

// Binder makes the contexts of one controller's reconciles. The zero value is ready.
type Binder struct {
	shared atomic.Pointer[sharedLifetime]
}

// sharedLifetime is a context that ends with a term's work or with a controller.
type sharedLifetime struct {
	term       *Term
	controller <-chan struct{}
	ctx        context.Context
}

// Binding is a context from [Binder.Bind].
type Binding struct {
	Context context.Context

	term     *Term
	cancel   context.CancelCauseFunc
	follower *list.Element
}

// Bind returns a context that has the values of both, and ends with either. work must come from
// a [Sequence]'s Enter. Call Release when the reconcile has returned.
func (b *Binder) Bind(work, caller context.Context) Binding {
	t := work.Value(termKey{}).(*Term)
	if _, timed := caller.Deadline(); !timed {
		return Binding{Context: t.merge(b.lifetime(caller, t), caller)}
	}
	own, cancel := context.WithCancelCause(caller)
	return Binding{Context: t.merge(own, caller), term: t, cancel: cancel, follower: t.follow(cancel)}
}

// Release ends the context only if the caller's had a deadline. As without a term, what a reconciler
// starts in the background otherwise outlives the call.
func (b Binding) Release() {
	if b.cancel != nil {
		b.term.unfollow(b.follower)
		b.cancel(nil)
	}
}

// lifetime returns one context for all of a controller's reconciles in a term, which is cheaper than one each.
func (b *Binder) lifetime(controller context.Context, t *Term) context.Context {
	if shared := b.shared.Load(); shared != nil && shared.term == t && shared.controller == controller.Done() {
		return shared.ctx
	}
	ctx, cancel := context.WithCancelCause(t.work)
	unhook := context.AfterFunc(controller, func() { cancel(stop.Cause(controller)) })
	context.AfterFunc(ctx, func() { unhook() })
	b.shared.Store(&sharedLifetime{term: t, controller: controller.Done(), ctx: ctx})
	return ctx
}
