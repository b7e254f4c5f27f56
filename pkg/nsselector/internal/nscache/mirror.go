package nscache

import (
	"context"
	"errors"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/usercode"
)

var errListFirst = errors.New("a watch of the cache must follow a list")

// mirror runs an informer from the adopter's cache.Options.NewInformer until ctx ends. That informer
// lists and watches this one instead of the API server, so whatever it measures is true of the cache.
// Nothing reads from it.
func (i *Informer) mirror(ctx context.Context) (err error) {
	defer usercode.Recover(&err)
	indexers := toolscache.Indexers{toolscache.NamespaceIndex: toolscache.MetaNamespaceIndexFunc}
	lw := &listerWatcher{source: i}
	lw.ListWatch = toolscache.ListWatch{ListWithContextFunc: lw.list, WatchFuncWithContext: lw.watch}
	defer lw.replace(nil)
	i.kind.NewInformer(lw, i.kind.Example.DeepCopyObject(), i.kind.Resync, indexers).RunWithContext(ctx)
	return nil
}

// listerWatcher has one feed for each list and the watch after it.
type listerWatcher struct {
	toolscache.ListWatch
	source cache.Informer

	mu   sync.Mutex
	feed *feed
}

// IsWatchListSemanticsUnSupported makes a Reflector begin with a list. See
// https://github.com/kubernetes/client-go/blob/v0.36.0/util/watchlist/watch_list.go. If one asks for a
// streaming list all the same, watch refuses, and it falls back.
func (*listerWatcher) IsWatchListSemanticsUnSupported() bool { return true }

func (lw *listerWatcher) replace(next *feed) {
	lw.mu.Lock()
	before := lw.feed
	lw.feed = next
	lw.mu.Unlock()
	if before != nil {
		before.Stop()
	}
}

func (lw *listerWatcher) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	f := &feed{source: lw.source, objects: map[string]map[string]client.Object{}, events: make(chan watch.Event), stopped: make(chan struct{})}
	var err error
	f.registration, err = lw.source.AddEventHandlerWithResyncPeriod(f, 0)
	if err != nil {
		return nil, err
	}
	lw.replace(f)
	select {
	case <-f.registration.HasSyncedChecker().Done():
		return f.list(), nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (lw *listerWatcher) watch(_ context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	lw.mu.Lock()
	defer lw.mu.Unlock()
	if lw.feed == nil || opts.SendInitialEvents != nil || lw.feed.watched {
		return nil, errListFirst
	}
	lw.feed.watched = true
	return lw.feed, nil
}
