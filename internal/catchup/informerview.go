package catchup

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
)

// informerView is an informer as a [View].
type informerView struct {
	*informer
	// relist is the number of this barrier's, or 0.
	relist     atomic.Uint64
	relistOnce sync.Once
	// refused is true if the last list failed for good.
	refused atomic.Bool
}

func (v *informerView) Scope() Scope     { return Scope{Kind: kindOf(v.stream.example)} }
func (v *informerView) Stopped() bool    { return v.IsStopped() || v.bypassesStream() }
func (v *informerView) Version() string  { return v.stream.store.LastStoreSyncResourceVersion() }
func (v *informerView) RequestBookmark() { v.stream.requestBookmark() }
func (v *informerView) Listing() bool    { return v.stream.listing.Load() }
func (v *informerView) Relisted() bool   { return v.stream.hasStored(v.relist.Load()) }

func (v *informerView) Relist() {
	v.relistOnce.Do(func() { v.relist.Store(v.stream.demandList()) })
}

func (v *informerView) SkipTo(version string, matches func() bool) bool {
	return v.stream.skipTo(version, matches)
}

func (v *informerView) List(ctx context.Context, opts metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	page, err := listMetadata(ctx, v.stream.source, opts)
	v.refused.Store(isRefusal(err))
	return page, err
}

// Isolate is refused if a handler may have worked on the stored objects, since it would go on doing so. Before
// the first term only such handlers have seen any as would on a stock standby too.
func (v *informerView) Isolate() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	t, hasHandlers := v.tracker, len(v.unfollow) > 0
	if v.required.Load() || hasHandlers && t.hasWorked() && len(v.stream.store.ListKeys()) > 0 {
		return false
	}
	v.Relist()
	v.isolatedUntil.Store(v.relist.Load())
	// In a term the objects stay, since a read that is under way would take them for deleted.
	if hasHandlers || t.inTerm() {
		return true
	}
	// A new handler would be told of the old objects.
	v.stream.discardBefore(v.relist.Load())
	// A stock leader would not have an informer that was only read, and so its WaitForCacheSync would not wait for it.
	if hasIndexes := len(v.GetIndexer().GetIndexers()) > 1; v.refused.Load() && !hasIndexes {
		t.remove(v.stream.example)
	}
	return true
}

// resyncChecker is done once isSynced, which an informer's own checkers cannot tell after an isolation.
type resyncChecker struct {
	toolscache.DoneChecker
	done chan struct{}
}

func (c resyncChecker) Done() <-chan struct{} { return c.done }

func (i *informer) checkerFor(own toolscache.DoneChecker, isSynced func() bool) toolscache.DoneChecker {
	if i.isolatedUntil.Load() == 0 {
		return own
	}
	c := resyncChecker{DoneChecker: own, done: make(chan struct{})}
	go func() {
		for !isSynced() {
			select {
			case <-time.After(slowestPoll):
			case <-i.stream.stopped:
				return
			}
		}
		close(c.done)
	}()
	return c
}

// isolatedRegistration is that of a handler which was added to an isolated informer.
type isolatedRegistration struct {
	registration
	informer *informer
}

func (r *isolatedRegistration) HasSynced() bool {
	return r.informer.HasSynced() && r.registration.HasSynced()
}

func (r *isolatedRegistration) HasSyncedChecker() toolscache.DoneChecker {
	return r.informer.checkerFor(r.registration.HasSyncedChecker(), r.HasSynced)
}
