package term

import "context"

// Info is what work may know of its term.
type Info struct {
	// Number grows with every term of one election, across replicas.
	Number int64
	// Abort ends, with a cause, when work must stop with no grace. It is never nil.
	Abort context.Context
	// Held reports whether the Lease is still good at this instant. A process that wakes from a
	// freeze runs before its timers have fired, so no context can tell it that. It is never nil,
	// never blocks and is cheap enough to call before every piece of work.
	Held func() bool
}

type infoKey struct{}

// WithInfo returns a context that carries info.
func WithInfo(ctx context.Context, info Info) context.Context {
	return context.WithValue(ctx, infoKey{}, info)
}

// InfoFrom returns the term that ctx belongs to, if any.
func InfoFrom(ctx context.Context) (Info, bool) {
	info, ok := ctx.Value(infoKey{}).(Info)
	return info, ok
}

// Held returns the Held function of ctx's term. Outside a term it is always true.
func Held(ctx context.Context) func() bool {
	if info, ok := InfoFrom(ctx); ok {
		return info.Held
	}
	return func() bool { return true }
}
