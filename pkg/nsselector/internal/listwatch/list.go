package listwatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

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

// Plan says how to make one list, for a caller that orders lists against a watch itself.
type Plan struct {
	// Keep, if set, is asked for each object as it arrives. The others never add up in memory.
	Keep func(namespace string) bool
	// VersionOnly asks for no objects.
	VersionOnly bool
	// NotOlderThan, if set, is a version that is new enough. Such a list need not wait for etcd, as a
	// consistent one may. A retry is always consistent, since the server may have lost the version.
	NotOlderThan string
	// Pages, if set, paces the pages after the first.
	Pages *rate.Limiter
	// Store is called in place of Sink.Replace. Some of the objects may be [Broken].
	Store func(Listing) error
}

// Listing is the result of a list. Its objects have been transformed.
type Listing struct {
	Objects []client.Object
	Version string
	// Rewound is as for Sink.Replace.
	Rewound bool
}

// relist gives the Sink all objects, and notes the version to watch from.
func (w *ListWatcher) relist(ctx context.Context, priority Priority) error {
	w.storing.Lock()
	w.listing.Store(true)
	w.storing.Unlock()
	defer w.listing.Store(false)

	w.listedAsOf.Store(new(time.Now()))
	plan, first := w.planList(priority)
	listing, err := w.list(ctx, plan, first)
	if err != nil {
		return fmt.Errorf("failed to list: %w", err)
	}
	if versions.IsOlder(listing.Version, w.Version()) {
		w.noteRewound()
	}
	listing.Rewound = w.rewound
	if err := plan.Store(listing); err != nil {
		return err
	}
	w.rewound = false
	w.version.Store(new(listing.Version))
	w.storedAsOf.Store(w.listedAsOf.Load())
	return nil
}

// planList returns the plan of the next list, and the request for its first page.
func (w *ListWatcher) planList(priority Priority) (Plan, pageRequest) {
	first := pageRequest{priority: priority, limit: pageSize}
	if w.Plan == nil {
		// Any list that was sent after the watch closed is new enough, unless a retry is waiting for a change.
		first.since = time.Now()
		if priority != retry && !w.closedAt.IsZero() {
			first.since = w.closedAt
		}
		return Plan{Store: w.replace}, first
	}
	plan := w.Plan()
	first.keep = plan.Keep
	if plan.VersionOnly {
		first.limit, first.keep = 1, keepNone
	} else if priority != retry {
		first.notOlderThan = plan.NotOlderThan
	}
	return plan, first
}

func (w *ListWatcher) replace(listing Listing) error {
	if err := FirstError(listing.Objects...); err != nil {
		return err
	}
	return w.Sink.Replace(listing.Objects, listing.Rewound)
}

func (w *ListWatcher) list(ctx context.Context, plan Plan, request pageRequest) (listing Listing, err error) {
	for began := time.Now(); ; {
		got, err := w.listPage(ctx, request)
		if request.token != "" && apierrors.IsResourceExpired(err) {
			// Pages would be too slow again. client-go's pager does the same.
			listing, request = Listing{}, pageRequest{priority: request.priority, keep: request.keep}
			continue
		}
		if err != nil {
			return listing, err
		}
		if request.token == "" {
			listing.Version = got.ResourceVersion
		}
		if !request.since.IsZero() {
			w.listedAsOf.Store(new(got.asOf))
		}
		listing.Objects = append(listing.Objects, got.objects...)
		if got.Continue == "" || plan.VersionOnly {
			return listing, nil
		}

		request = pageRequest{priority: w.priority(followUp), limit: request.limit, token: got.Continue, keep: request.keep}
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

// noteRewound makes this ListWatcher list again, and every other whose watch has ended too.
func (w *ListWatcher) noteRewound() {
	if !w.rewound {
		w.rewound = true
		w.group.rewoundAt.Store(new(time.Now()))
		w.group.Log.Info("The API server's versions have gone back, as after a restore of etcd; reading everything again",
			"type", w.typeName(), "namespace", w.Namespace)
	}
}
