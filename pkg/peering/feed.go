package peering

import (
	"context"
	"math/rand/v2"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure-operator/tenure/internal/backoff"
)

// feed lists and watches some Leases. Unlike an informer it reports its errors, backs off for less
// than a lease, stops at once, and can be told to start over.
type feed struct {
	store    *store
	selector metav1.ListOptions
	// reread abandons the current watch. It has room for one signal.
	reread chan struct{}

	listed  func([]coordinationv1.Lease)
	changed func(lease *coordinationv1.Lease, deleted bool)
	// report gets each failure, and nil when a watch has opened.
	report func(error)
}

func (f *feed) run(ctx context.Context) {
	retry := backoff.Exponential{Initial: 20 * time.Millisecond, Max: f.store.timeout}
	for failures := 1; ctx.Err() == nil; failures++ {
		began := time.Now()
		err := f.listAndWatch(ctx)
		if err != nil {
			f.report(err)
		} else if time.Since(began) > retry.Max {
			failures = 1
		}
		select {
		case <-ctx.Done():
		case <-f.reread:
		case <-time.After(retry.Jittered(failures)):
		}
	}
}

func (f *feed) listAndWatch(ctx context.Context) error {
	list, err := attempt(ctx, f.store, "list", func(ctx context.Context) (*coordinationv1.LeaseList, error) {
		return f.store.leases.List(ctx, f.selector)
	})
	if err != nil {
		return err
	}
	f.listed(list.Items)

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-ctx.Done():
		case <-f.reread:
			cancel()
			signal(f.reread) // pass it on, to skip the backoff
		}
	}()
	if err := f.watch(ctx, list.ResourceVersion); ctx.Err() == nil && !apierrors.IsResourceExpired(err) {
		return f.store.explain("watch", err)
	}
	return nil
}

func (f *feed) watch(ctx context.Context, from string) error {
	options := f.selector
	options.ResourceVersion, options.TimeoutSeconds = from, new(600+rand.Int64N(600))
	watcher, err := f.store.leases.Watch(ctx, options)
	if err != nil {
		return err
	}
	defer watcher.Stop()
	f.report(nil)

	for event := range watcher.ResultChan() {
		if event.Type == watch.Error {
			return apierrors.FromObject(event.Object)
		}
		if lease, ok := event.Object.(*coordinationv1.Lease); ok && event.Type != watch.Bookmark {
			f.changed(lease, event.Type == watch.Deleted)
		}
	}
	return nil
}

func signal(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}
