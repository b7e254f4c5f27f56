package seam

import "context"

type cleanUpKey struct{}

// WithCleanUpIn returns the context for finalizing an object in a namespace. A cache that serves the namespace
// only for deletions shows all of it to such work.
func WithCleanUpIn(ctx context.Context, namespace string) context.Context {
	return context.WithValue(ctx, cleanUpKey{}, namespace)
}

// CleanUpIn returns the namespace of [WithCleanUpIn], or "".
func CleanUpIn(ctx context.Context) string {
	namespace, _ := ctx.Value(cleanUpKey{}).(string)
	return namespace
}
