package naive

import (
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/backoff"
)

// electedActor runs on every replica and acts once Elected has closed. It assumes, as is true of a
// stock manager, that it is stopped when the term ends.
type electedActor struct {
	mgr    manager.Manager
	report func(Event)
}

func (electedActor) NeedLeaderElection() bool { return false }

func (a electedActor) Start(ctx context.Context) error {
	select {
	case <-a.mgr.Elected():
	case <-ctx.Done():
	}
	for backoff.Sleep(ctx, 100*time.Millisecond) {
		a.report(Event{Kind: Acting})
	}
	return nil
}
