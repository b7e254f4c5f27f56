package seam

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Warmer fills the informer of one kind, if it can check that cache before a term.
type Warmer func(ctx context.Context, from cache.Cache, kind client.Object) error

type warmerKey struct{}

// WithWarmer returns the context for a Runnable's Warmup.
func WithWarmer(ctx context.Context, warm Warmer) context.Context {
	return context.WithValue(ctx, warmerKey{}, warm)
}

// WarmUp calls the [Warmer] of ctx, if there is one.
func WarmUp(ctx context.Context, from cache.Cache, kind client.Object) error {
	if warm, ok := ctx.Value(warmerKey{}).(Warmer); ok {
		return warm(ctx, from, kind)
	}
	return nil
}
