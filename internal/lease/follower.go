package lease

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
	"github.com/tenure-operator/tenure/internal/channels"
)

// Follower lists and watches some Leases. Unlike an informer it reports its errors, backs off for
// seconds at most unless it is refused, stops at once, and can be told to start over. All its
// functions must be set. They are called one at a time, except for OnUnavailable.
type Follower struct {
	Selector metav1.ListOptions
	// Retry paces the retries, except that Refused paces those after a 403 or a 429.
	Retry   backoff.Exponential
	Refused func(verb string) backoff.Exponential

	// OnList gets each list, with the time at which it was requested.
	OnList func(sent time.Time, leases []coordinationv1.Lease)
	// OnChange gets each event of the watch.
	OnChange func(lease *coordinationv1.Lease, deleted bool)
	// OnError gets each failure, and nil when a watch has opened.
	OnError func(error)
	// OnUnavailable is told when the list or the watch fails, or is slow to answer.
	OnUnavailable func(verb string)

	client *Client
	// reread abandons the current watch. It has room for one signal.
	reread chan struct{}
}

// Follow runs f until ctx ends. Calling reread makes it list again at once.
func (c *Client) Follow(ctx context.Context, f Follower) (reread func()) {
	f.client, f.reread = c, make(chan struct{}, 1)
	go f.run(ctx)
	return func() { channels.Signal(f.reread) }
}

func (f *Follower) run(ctx context.Context) {
	for failures := 1; ctx.Err() == nil; failures++ {
		began := time.Now()
		verb, err := f.listAndWatch(ctx)
		if err != nil {
			f.OnUnavailable(verb)
			f.OnError(err)
		} else if time.Since(began) > f.Retry.Max {
			failures = 1
		}

		pause := f.Retry.Jittered(failures)
		if apierrors.IsForbidden(err) || apierrors.IsTooManyRequests(err) {
			seconds, _ := apierrors.SuggestsClientDelay(err)
			pause = max(f.Refused(verb).Jittered(failures), min(time.Duration(seconds)*time.Second, f.Refused("list").Max))
		}
		select {
		case <-ctx.Done():
		case <-f.reread:
		case <-time.After(pause):
		}
	}
}

// listAndWatch returns when the watch ends. With an error it returns the verb that failed.
func (f *Follower) listAndWatch(ctx context.Context) (string, error) {
	sent := time.Now()
	answered := ifSlow(slowRequest, func() { f.OnUnavailable("list") })
	list, err := f.client.list(ctx, f.Selector)
	answered()
	if err != nil {
		return "list", err
	}
	f.OnList(sent, list.Items)

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-ctx.Done():
		case <-f.reread:
			cancel()
			channels.Signal(f.reread) // pass it on, to skip the backoff
		}
	}()
	if err := f.watch(ctx, list.ResourceVersion); ctx.Err() == nil && !apierrors.IsResourceExpired(err) {
		return "watch", f.client.explain("watch", err)
	}
	return "", nil
}

func (f *Follower) watch(ctx context.Context, from string) error {
	options := f.Selector
	options.Watch, options.ResourceVersion, options.TimeoutSeconds = true, from, new(600+rand.Int64N(600))
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	link := f.client.current.Load()

	inTime := ifSlow(f.client.timeout, cancel)
	promptly := ifSlow(slowRequest, func() { f.OnUnavailable("watch") })
	watcher, err := f.client.optional(link, http.MethodGet).VersionedParams(&options, clientscheme.ParameterCodec).Watch(ctx)
	promptly()
	inTime()
	if err == nil {
		defer watcher.Stop()
	}
	if ctx.Err() != nil {
		return fmt.Errorf("no answer within %s", f.client.timeout)
	}
	if err != nil {
		return err
	}
	f.OnError(nil)

	for event := range watcher.ResultChan() {
		if event.Type == watch.Error {
			return apierrors.FromObject(event.Object)
		}
		link.heard.Add(1)
		if lease, ok := event.Object.(*coordinationv1.Lease); ok && event.Type != watch.Bookmark {
			f.OnChange(lease, event.Type == watch.Deleted)
		}
	}
	return nil
}
