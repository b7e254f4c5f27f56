package writeback

import (
	"context"
	"errors"
	"slices"
	"time"
)

const (
	// deletionCheckTimeout is how long a run goes on while the server is asked why its object left the cache.
	deletionCheckTimeout = 2 * time.Second
	// maxDeletionChecks is how many such questions may be under way.
	maxDeletionChecks = 16
)

// IsDeleted asks the server whether obj is gone or going. It is false if there is no answer in time, and the
// error is that of a request that was made.
func (k *Kind[T]) IsDeleted(ctx context.Context, obj T) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, deletionCheckTimeout)
	defer cancel()
	if k.deletionChecks.Acquire(ctx, 1) != nil {
		return false, nil
	}
	defer k.deletionChecks.Release(1)

	live, err := k.read(ctx, obj)
	if errors.Is(err, errGone) {
		return true, nil
	}
	return err == nil && live.GetDeletionTimestamp() != nil, err
}

// HasLost reports whether the server says that obj is gone, or no longer has the finalizer.
func (k *Kind[T]) HasLost(ctx context.Context, obj T, finalizer string) bool {
	live, err := k.read(ctx, obj)
	return errors.Is(err, errGone) || err == nil && !slices.Contains(live.GetFinalizers(), finalizer)
}
