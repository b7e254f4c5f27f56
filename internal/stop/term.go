package stop

import "context"

// Term is one unbroken period in which a replica may work.
type Term struct {
	// Number grows with every term of one election, across replicas.
	Number int64
	// Abort ends, with a cause, when work must stop with no grace. It is never nil.
	Abort context.Context
	// Held reports whether the Lease is still good at this instant. A process that wakes from a
	// freeze runs before its timers have fired, so no context can tell it that. It is never nil,
	// never blocks and is cheap enough to call before every piece of work.
	Held func() bool
}

type termKey struct{}

// WithTerm returns a context that carries term.
func WithTerm(ctx context.Context, term Term) context.Context {
	return context.WithValue(ctx, termKey{}, term)
}

// TermFrom returns the term that ctx belongs to, if any.
func TermFrom(ctx context.Context) (Term, bool) {
	term, ok := ctx.Value(termKey{}).(Term)
	return term, ok
}

// Held returns the Held function of ctx's term. Outside a term it is always true.
func Held(ctx context.Context) func() bool {
	if term, ok := TermFrom(ctx); ok {
		return term.Held
	}
	return func() bool { return true }
}
