package testkit

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// FilteringInformer returns a cache.Options.NewInformer that wraps its ListerWatcher to drop objects, as
// operators do that select by something which the server cannot.
func FilteringInformer(keep func(client.Object) bool) func(toolscache.ListerWatcher, runtime.Object, time.Duration, toolscache.Indexers) toolscache.SharedIndexInformer {
	return func(given toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		source := toolscache.ToListerWatcherWithContext(given)
		return toolscache.NewSharedIndexInformer(toolscache.ToListWatcherWithWatchListSemantics(&toolscache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
				list, err := source.ListWithContext(ctx, opts)
				if err != nil {
					return nil, err
				}
				var kept []runtime.Object
				err = meta.EachListItem(list, func(item runtime.Object) error {
					if keep(item.(client.Object)) {
						kept = append(kept, item)
					}
					return nil
				})
				if err != nil {
					return nil, err
				}
				return list, meta.SetList(list, kept)
			},
			WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
				events, err := source.WatchWithContext(ctx, opts)
				if err != nil {
					return nil, err
				}
				kept := make(chan watch.Event)
				filtered := watch.NewProxyWatcher(kept)
				go forwardKept(events, kept, filtered.StopChan(), keep)
				return filtered, nil
			},
		}, given), example, resync, indexers)
	}
}

// forwardKept is watch.Filter, which leaves a goroutine behind if it is stopped with an event under way.
func forwardKept(from watch.Interface, to chan<- watch.Event, stop <-chan struct{}, keep func(client.Object) bool) {
	defer close(to)
	defer from.Stop()
	for {
		select {
		case event, open := <-from.ResultChan():
			if !open {
				return
			}
			if obj, ok := event.Object.(client.Object); ok && !keep(obj) {
				switch event.Type {
				case watch.Added:
					continue
				case watch.Modified:
					event.Type = watch.Deleted // it may have been kept until now
				}
			}
			select {
			case to <- event:
			case <-stop:
			}
		case <-stop:
			return
		}
	}
}
