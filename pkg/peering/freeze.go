package peering

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/lease"
	"github.com/tenure-operator/tenure/pkg/peering/internal/campaign"
)

// FreezeOptions describe a freeze.
type FreezeOptions struct {
	// Duration is required. It is rounded up to whole seconds. A replica counts it from when it first
	// sees the freeze, so a freeze that outlives every replica lasts longer.
	Duration time.Duration
	// Reason is one line that appears in each replica's Status, logs and Events.
	Reason string
	// Identity says who froze the election. It defaults to "freeze@" and the host name.
	Identity string
}

// Freeze stops the work of every replica in the election whose Lease is named by lease. It returns
// once the holder has drained and the freeze has the lock. The caller may then exit: the freeze lasts
// for opts.Duration, or until [Resume]. It replaces a freeze that is in force.
//
// It fails at once with NotFound if there is no such Lease, and with Forbidden or Unauthorized. It
// retries other errors until ctx ends, and then takes back its request and says what it waited for.
// A holder with the built-in election never hands over, but such replicas do honour a freeze in force.
func Freeze(ctx context.Context, cfg *rest.Config, lease types.NamespacedName, opts FreezeOptions) error {
	if opts.Duration <= 0 || opts.Duration > election.MaxDuration {
		return fmt.Errorf("peering: FreezeOptions.Duration is %s; set it to how long the work must stay stopped, such as 30m", opts.Duration)
	}
	if opts.Identity == "" {
		opts.Identity = "freeze@" + hostname()
	}
	if err := errors.Join(checkText("FreezeOptions.Reason", opts.Reason), checkText("FreezeOptions.Identity", opts.Identity)); err != nil {
		return err
	}
	store, err := storeFor(cfg, lease)
	if err != nil {
		return err
	}
	defer store.Close()

	self := campaign.NewCandidate(lease.Name, opts.Identity)
	self.Reason = opts.Reason
	if err := campaign.Freeze(ctx, store, self, opts.Duration); err != nil {
		return fmt.Errorf("peering: freezing %s: %w", lease, err)
	}
	return nil
}

// Resume ends a freeze, whoever made it. It returns [ErrNotFrozen] if there is none, and NotFound
// if there is no such Lease.
func Resume(ctx context.Context, cfg *rest.Config, lease types.NamespacedName) error {
	store, err := storeFor(cfg, lease)
	if err != nil {
		return err
	}
	defer store.Close()

	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		lock, err := store.ReadLock(ctx)
		if err != nil {
			return err
		}
		if !lock.Frozen {
			return ErrNotFrozen
		}
		_, err = store.WriteLock(ctx, lock.Released(), store.Timing.AttemptTimeout(), func() {})
		return err
	})
	if err != nil {
		return fmt.Errorf("peering: resuming %s: %w", lease, err)
	}
	return nil
}

func storeFor(cfg *rest.Config, key types.NamespacedName) (*lease.Store, error) {
	if err := checkKey("lease.", key.Namespace, key.Name); err != nil {
		return nil, err
	}
	store, err := lease.NewStore(cfg, key, election.Timing{}.WithDefaults())
	if err != nil {
		return nil, fmt.Errorf("peering: %w", err)
	}
	return store, nil
}
