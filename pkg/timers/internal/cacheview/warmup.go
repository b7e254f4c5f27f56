package cacheview

import (
	"context"

	"github.com/tenure-operator/tenure/internal/kinds"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/stop"
)

// Warmup fills the informer on a standby, but only for a manager that checks its cache before a term.
// A warm cache may lag behind the last leader's writes.
func (v *View[T]) Warmup(ctx context.Context) error {
	return seam.WarmUp(ctx, v.mgr.GetCache(), kinds.Empty(v.empty))
}

// AwaitElection is for a source, which a controller with EnableWarmup starts on a standby. It returns once
// this replica leads or ctx has ended.
func (v *View[T]) AwaitElection(ctx context.Context) {
	if _, inTerm := stop.TermFrom(ctx); inTerm {
		return
	}
	select {
	case <-v.mgr.Elected():
	case <-ctx.Done():
	}
}
