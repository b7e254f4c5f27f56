package listwatch

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// pageSize is client-go's.
const pageSize = 500

// Plan says how to make one list, for a caller that orders lists against a watch itself.
type Plan struct {
	// Keep, if set, is asked for each object as its page arrives. The others never add up in memory.
	Keep func(namespace string) bool
	// VersionOnly asks for no objects.
	VersionOnly bool
	// NotOlderThan, if set, is a version that is new enough. Such a list does not wait for etcd, as a
	// consistent one may. A retry is always consistent, since the server may have lost the version.
	NotOlderThan string
	// Pages, if set, paces the pages after the first.
	Pages *rate.Limiter
	// Store is called in place of Sink.Replace.
	Store func(Listing) error
}

// Listing is the result of a [Plan].
type Listing struct {
	Objects []client.Object
	Version string
	// Rewound is as for Sink.Replace.
	Rewound bool
}

func (w *ListWatcher) relistByPlan(ctx context.Context, priority Priority) error {
	w.listedAsOf.Store(new(time.Now()))
	plan := w.Plan()
	listing, err := w.listByPlan(ctx, priority, plan)
	if err != nil {
		return fmt.Errorf("failed to list: %w", err)
	}
	return w.storeWith(listing, plan.Store)
}

func (w *ListWatcher) listByPlan(ctx context.Context, priority Priority, plan Plan) (listing Listing, err error) {
	opts := metav1.ListOptions{Limit: pageSize}
	switch {
	case plan.VersionOnly:
		opts.Limit = 1
	case plan.NotOlderThan != "" && priority != retry:
		// With a limit, older servers would read etcd instead of their cache.
		opts = metav1.ListOptions{ResourceVersion: plan.NotOlderThan, ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan}
	}
	for began := time.Now(); ; priority = w.priority(followUp) {
		var page client.ObjectList
		err = w.kind.do(ctx, priority, func(ctx context.Context) (err error) {
			w.deadline.noteSent()
			page, err = w.sendList(ctx, opts)
			return err
		})
		if err != nil {
			return listing, err
		}
		listing.Version = page.GetResourceVersion()
		if plan.VersionOnly {
			return listing, nil
		}
		listing.Objects, err = w.appendObjects(listing.Objects, page, plan.Keep)
		opts.Continue = page.GetContinue()
		if err != nil || opts.Continue == "" {
			return listing, err
		}
		if plan.Pages != nil {
			if err := plan.Pages.Wait(ctx); err != nil {
				return listing, err
			}
		}
		if time.Since(began)+w.group.syncTimeout < longestQueueing {
			w.deadline.notePage()
		}
	}
}

// appendObjects copies the items, so that one which is kept does not keep the whole list in memory.
func (w *ListWatcher) appendObjects(objects []client.Object, list runtime.Object, keep func(namespace string) bool) ([]client.Object, error) {
	err := meta.EachListItemWithAlloc(list, func(item runtime.Object) error {
		obj, err := w.objectOf(item)
		if err == nil && (keep == nil || keep(obj.GetNamespace())) {
			objects = append(objects, obj)
		}
		return err
	})
	return objects, err
}
