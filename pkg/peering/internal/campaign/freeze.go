package campaign

import (
	"context"
	"errors"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/lease"
)

// Freeze outranks every replica, and returns nil once it holds the lock for length.
func Freeze(ctx context.Context, store *lease.Store, self election.Candidate, length time.Duration) error {
	c := startCampaign(ctx, store, election.NewFreeze(self, election.Timing{}.WithDefaults(), election.WholeSeconds(length)), self)
	defer c.close()

	var failure error
	for interrupted := ctx.Done(); ; {
		if !c.machine.Stopping() {
			failure = whyNotFreeze(ctx, c)
		}
		if failure != nil {
			c.machine.Stop()
		}
		if c.machine.Stopping() {
			interrupted = nil // once closed, it would end every wait at once
		}
		actions := c.step()
		if actions.Done {
			break
		}
		c.wait(actions.Wake, interrupted)
	}
	if c.machine.Froze() {
		return nil
	}
	return failure
}

// whyNotFreeze returns nil while it is worth going on.
func whyNotFreeze(ctx context.Context, c *campaign) error {
	view, last := c.machine.View(c.now()), c.problems.last()
	switch {
	case apierrors.IsForbidden(last), apierrors.IsUnauthorized(last):
		return last
	case view.Lock != nil && !view.Lock.Exists():
		// To create it would let a mistyped name succeed and freeze nothing.
		return apierrors.NewNotFound(coordinationv1.Resource("leases"), c.store.Key.Name)
	case ctx.Err() != nil:
		return errors.Join(fmt.Errorf("%s: %w", view.Why, context.Cause(ctx)), last)
	default:
		return nil
	}
}
