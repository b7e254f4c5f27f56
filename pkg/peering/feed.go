package peering

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	clientscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/tenure-operator/tenure/internal/backoff"
)

// feed lists and watches some Leases. Unlike an informer it reports its errors, backs off for
// seconds at most unless it is refused, stops at once, and can be told to start over.
type feed struct {
	store    *store
	selector metav1.ListOptions
	// reread abandons the current watch. It has room for one signal.
	reread chan struct{}
	// refused paces the retries after a 403 or a 429.
	refused func(verb string) backoff.Exponential

	// listed gets each list, with the time at which it was requested.
	listed  func(sent time.Time, leases []coordinationv1.Lease)
	changed func(lease *coordinationv1.Lease, deleted bool)
	// report gets each failure, and nil when a watch has opened.
	report func(error)
	// unavailable is told when the list or the watch fails, or is slow to answer.
	unavailable func(verb string)
}

func (f *feed) run(ctx context.Context) {
	retry := backoff.Exponential{Initial: 20 * time.Millisecond, Max: min(f.store.timing.AttemptTimeout(), f.store.timing.Refused().Max)}
	for failures := 1; ctx.Err() == nil; failures++ {
		began := time.Now()
		verb, err := f.listAndWatch(ctx)
		if err != nil {
			f.unavailable(verb)
			f.report(err)
		} else if time.Since(began) > retry.Max {
			failures = 1
		}

		pause := retry.Jittered(failures)
		if apierrors.IsForbidden(err) || apierrors.IsTooManyRequests(err) {
			seconds, _ := apierrors.SuggestsClientDelay(err)
			pause = max(f.refused(verb).Jittered(failures), min(time.Duration(seconds)*time.Second, f.store.timing.Refused().Max))
		}
		select {
		case <-ctx.Done():
		case <-f.reread:
		case <-time.After(pause):
		}
	}
}

// listAndWatch returns when the watch ends. With an error it returns the verb that failed.
func (f *feed) listAndWatch(ctx context.Context) (string, error) {
	sent := time.Now()
	answered := ifSlow(slowRequest, func() { f.unavailable("list") })
	list, err := f.store.list(ctx, f.selector)
	answered()
	if err != nil {
		return "list", err
	}
	f.listed(sent, list.Items)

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
		return "watch", f.store.explain("watch", err)
	}
	return "", nil
}

func (f *feed) watch(ctx context.Context, from string) error {
	options := f.selector
	options.Watch, options.ResourceVersion, options.TimeoutSeconds = true, from, new(600+rand.Int64N(600))
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	link := f.store.current.Load()

	inTime := ifSlow(f.store.timing.RequestTimeout(), cancel)
	promptly := ifSlow(slowRequest, func() { f.unavailable("watch") })
	watcher, err := f.store.optional(link, http.MethodGet).VersionedParams(&options, clientscheme.ParameterCodec).Watch(ctx)
	promptly()
	inTime()
	if err == nil {
		defer watcher.Stop()
	}
	if ctx.Err() != nil {
		return fmt.Errorf("no answer within %s", f.store.timing.RequestTimeout())
	}
	if err != nil {
		return err
	}
	f.report(nil)

	for event := range watcher.ResultChan() {
		if event.Type == watch.Error {
			return apierrors.FromObject(event.Object)
		}
		link.heard.Add(1)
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
