package drain

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/nscache"
)

const (
	// holdsPollPeriod is how often the finder looks for new holds, which costs no request.
	holdsPollPeriod = time.Second
	// searchPause gathers the shards that a replica gains one after another into few searches.
	searchPause = 10 * time.Second
)

// finder finds the namespaces that are not watched although an object in them has a hold's finalizer,
// and has them drained. It waits for a term, since the previous leader may add finalizers until it stops.
type finder struct{ *Drains }

// run searches at once, and again after a hold is added or a shard is gained.
func (f finder) run(ctx context.Context) error {
	if !channels.WaitFor(ctx, f.Set.Known(), nil) {
		return nil
	}
	for failures := 0; ctx.Err() == nil; {
		gained := nextGain(ctx)
		all := f.Set.Holding()
		if err := f.search(ctx, all); err != nil && ctx.Err() == nil {
			failures++
			f.OnDrainError()
			f.Set.Group.Log.Error(err, "Cannot search for stranded finalizers")
			backoff.Sleep(ctx, backoff.Slow.Jittered(failures))
			continue
		}
		failures = 0
		f.awaitChange(ctx, all, gained)
	}
	return nil
}

func (f finder) awaitChange(ctx context.Context, searched nscache.Holds, gained <-chan struct{}) {
	for next := time.Now().Add(searchPause); f.Set.Holding().Count() == searched.Count(); {
		select {
		case <-gained:
			backoff.Sleep(ctx, time.Until(next))
			return
		case <-ctx.Done():
			return
		case <-time.After(holdsPollPeriod):
		}
	}
}

func (f finder) search(ctx context.Context, all nscache.Holds) error {
	for _, kind := range all {
		err := f.searchIn(ctx, metav1.NamespaceAll, kind)
		if apierrors.IsForbidden(err) {
			err = f.searchEach(ctx, kind, err)
		}
		if err != nil {
			return fmt.Errorf("listing %s: %w", kind.GVK.Kind, err)
		}
	}
	return nil
}

// searchEach is for an operator with permissions in some namespaces. It can have no work in the others.
func (f finder) searchEach(ctx context.Context, kind nscache.HeldKind, refusal error) error {
	if f.Set.CannotListNamespaces() {
		return fmt.Errorf("grant list in the whole cluster, on this kind or on namespaces: %w", refusal)
	}
	for _, namespace := range f.Set.Unwatched() {
		if err := f.polls.Wait(ctx); err != nil {
			return err
		}
		if err := f.searchIn(ctx, namespace, kind); err != nil && !apierrors.IsForbidden(err) {
			return err
		}
	}
	return nil
}

func (f finder) searchIn(ctx context.Context, namespace string, kind nscache.HeldKind) error {
	held := sets.New[string]()
	err := f.eachObject(ctx, listwatch.Normal, namespace, kind.GVK, func(obj metav1.Object) {
		if _, ok := kind.FinalizerOf(obj); ok {
			held.Insert(obj.GetNamespace())
		}
	})
	f.Set.AddUnfinished(held.UnsortedList())
	if meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
		return nil // A kind that is not served has no objects.
	}
	return err
}
