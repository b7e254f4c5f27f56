package term

import (
	"context"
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

// Binding is a context from [Bind].
type Binding struct {
	Context context.Context

	cancel context.CancelCauseFunc
	unhook func() bool
}

// Bind returns a context that has the values of both, and ends with either. work must come from
// an [Owner]'s Enter. Call Release when the reconcile has returned.
func Bind(work, caller context.Context) Binding {
	t := work.Value(termKey{}).(*Term)
	if _, timed := caller.Deadline(); !timed {
		return Binding{Context: t.merge(t.lifetime(caller), caller)}
	}
	own, cancel := context.WithCancelCause(caller)
	unhook := context.AfterFunc(t.work, func() { cancel(context.Cause(t.work)) })
	return Binding{Context: t.merge(own, caller), cancel: cancel, unhook: unhook}
}

// Release ends the context only if the caller's had a deadline. As without a term, what a reconciler
// starts in the background otherwise outlives the call.
func (b Binding) Release() {
	if b.cancel != nil {
		b.unhook()
		b.cancel(nil)
	}
}

// lifetime returns one context for all of a controller's reconciles in a term, which is cheaper than one each.
func (t *Term) lifetime(controller context.Context) context.Context {
	if shared, ok := t.lifetimes.Load(controller.Done()); ok {
		return shared.(context.Context)
	}
	ctx, cancel := context.WithCancelCause(t.work)
	unhook := context.AfterFunc(controller, func() { cancel(Cause(controller)) })
	t.lifetimes.Store(controller.Done(), ctx)
	context.AfterFunc(ctx, func() {
		unhook()
		t.lifetimes.Delete(controller.Done())
	})
	return ctx
}
