package listwatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/kinds"
	"github.com/tenure-operator/tenure/internal/versions"
)

// ErrOutdatedList is how a Sink has the list made again at once.
var ErrOutdatedList = errors.New("the list was sent before the term began")

// OutdateLists makes each later list show every write before this call, and CheckList fail for one that is
// already under way. For the latter, call it under the lock with which the Sink stores its first list.
func (w *ListWatcher) OutdateLists() { w.notBefore.Store(new(time.Now())) }

// CheckList says whether the Sink may store the latest list. If not, Replace must return the error.
func (w *ListWatcher) CheckList() error {
	if notBefore := w.notBefore.Load(); notBefore != nil && w.listedAsOf.Load().Before(*notBefore) {
		return ErrOutdatedList
	}
	return nil
}

// relist gives the Sink all objects, and notes the version to watch from.
func (w *ListWatcher) relist(ctx context.Context, priority Priority) error {
	w.storing.Lock()
	w.listing.Store(true)
	w.storing.Unlock()
	defer w.listing.Store(false)
	if w.Plan != nil {
		return w.relistByPlan(ctx, priority)
	}
	// Any list that was sent after the watch closed is new enough, unless a retry is waiting for a change.
	since := time.Now()
	if priority != retry && !w.closedAt.IsZero() {
		since = w.closedAt
	}

	list, _, err := pager.New(func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		page, asOf, err := w.listPage(ctx, priority, opts, since)
		priority = w.priority(followUp)
		if opts.Continue == "" {
			w.listedAsOf.Store(&asOf)
		}
		return page, err
	}).ListWithAlloc(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("failed to list: %w", err)
	}
	return w.store(list)
}

func (w *ListWatcher) store(list runtime.Object) error {
	listMeta, err := meta.ListAccessor(list)
	if err != nil {
		return err
	}
	objects, err := w.appendObjects(nil, list, nil)
	if err != nil {
		return err
	}
	return w.storeWith(Listing{Objects: objects, Version: listMeta.GetResourceVersion()}, func(listing Listing) error {
		return w.Sink.Replace(listing.Objects, listing.Rewound)
	})
}

func (w *ListWatcher) storeWith(listing Listing, store func(Listing) error) error {
	if versions.IsOlder(listing.Version, w.Version()) {
		w.noteRewound()
	}
	listing.Rewound = w.rewound
	if err := store(listing); err != nil {
		return err
	}
	w.rewound = false
	w.version.Store(new(listing.Version))
	w.storedAsOf.Store(w.listedAsOf.Load())
	return nil
}

// noteRewound makes this ListWatcher list again, and every other whose watch has ended too.
func (w *ListWatcher) noteRewound() {
	if !w.rewound {
		w.rewound = true
		w.group.rewoundAt.Store(new(time.Now()))
		w.group.Log.Info("The API server's versions have gone back, as after a restore of etcd; reading everything again",
			"type", w.typeName(), "namespace", w.Namespace)
	}
}

// listPage returns a page that shows every write before asOf, which is later than since. A list that
// accepted any version could bring deleted objects back from a server that lags.
func (w *ListWatcher) listPage(
	ctx context.Context, priority Priority, opts metav1.ListOptions, since time.Time,
) (list client.ObjectList, asOf time.Time, err error) {
	if opts.Continue == "" {
		done := w.kind.awaitVersion(ctx, priority, since)
		defer done()
	}
	err = w.kind.do(ctx, priority, func(ctx context.Context) error {
		w.deadline.noteSent()
		if notBefore := w.notBefore.Load(); notBefore != nil && notBefore.After(since) {
			since = *notBefore
		}
		asOf = time.Now()
		if version, listedAt, ok := w.kind.versionSince(since); ok && opts.Continue == "" {
			// With a limit, older servers would read etcd instead of their cache.
			opts.ResourceVersion, opts.ResourceVersionMatch, opts.Limit = version, metav1.ResourceVersionMatchNotOlderThan, 0
			asOf = listedAt
		}
		list, err = w.sendList(ctx, opts)
		return err
	})
	return list, asOf, err
}

// serverVersion returns a version that the server has had after since.
func (w *ListWatcher) serverVersion(ctx context.Context, priority Priority, since time.Time) (version string, err error) {
	done := w.kind.awaitVersion(ctx, priority, since)
	defer done()
	err = w.kind.do(ctx, priority, func(ctx context.Context) error {
		if known, _, ok := w.kind.versionSince(since); ok {
			version = known
			return nil
		}
		list, err := w.sendList(ctx, metav1.ListOptions{Limit: 1})
		if err == nil {
			version = list.GetResourceVersion()
		}
		return err
	})
	return version, err
}

func (w *ListWatcher) sendList(ctx context.Context, opts metav1.ListOptions) (client.ObjectList, error) {
	sentAt := time.Now()
	list, request, err := w.request(opts)
	if err != nil {
		return nil, err
	}
	if err := w.Client.List(ctx, list, request); err != nil {
		return nil, err
	}
	if opts.ResourceVersion == "" && opts.Continue == "" {
		w.kind.noteVersion(list.GetResourceVersion(), sentAt)
	}
	return list, nil
}

func (w *ListWatcher) request(opts metav1.ListOptions) (client.ObjectList, *client.ListOptions, error) {
	opts.LabelSelector, opts.FieldSelector = w.Scope.Labels, w.Scope.Fields
	list, err := kinds.EmptyList(w.Client.Scheme(), w.Example)
	return list, &client.ListOptions{Namespace: w.Namespace, Limit: opts.Limit, Continue: opts.Continue, Raw: &opts}, err
}
