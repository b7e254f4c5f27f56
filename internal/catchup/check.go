package catchup

import (
	"context"
	"errors"
	"hash/maphash"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure-operator/tenure/internal/usercode"
	"github.com/tenure-operator/tenure/internal/versions"
)

const (
	// requestTimeout is just over the API server's own default, so it only ends a lost request.
	requestTimeout = 70 * time.Second
	// relistTimeout is a controller's default CacheSyncTimeout, so it cuts no list short that stock would wait for.
	relistTimeout = 2 * time.Minute
	// silence is how long a stream gets to catch up once the list is complete. It has been asked for a bookmark.
	silence = BookmarkTimeout + time.Second
	// Annotations can make one object's metadata 256 KiB, so the first page is small, and its size sets
	// the length of the next.
	firstPageLength = 32
	pageBytes       = 1 << 20
	slowestPoll     = 100 * time.Millisecond
)

// errUnproven means that the list has worked, and the view must list for itself all the same.
var errUnproven = errors.New("neither the stream nor the list shows that the view has caught up")

// step is what a check waits for.
type step int

const (
	queued step = iota
	listing
	awaitingStream
	relisting
	passed
)

// checkState is replaced as a whole.
type checkState struct {
	step  step
	since time.Time
	// err is why the list failed, if it did.
	err error
}

// check brings one view through one barrier.
type check struct {
	barrier *barrier
	view    View
	state   atomic.Pointer[checkState]
	// endList frees the check's place among the lists that are under way. It may be called again.
	endList func()
	cancel  context.CancelFunc
	// listingAt is when supervise last found the view listing. To isolate it just after would throw that list away.
	listingAt time.Time
}

func (c *check) enter(next step, err error) {
	c.state.Store(&checkState{step: next, since: time.Now(), err: err})
}

// run returns once the view has caught up, stopped or been isolated, or ctx has ended.
func (c *check) run(ctx context.Context) {
	err := errUnproven
	if !c.barrier.rewound {
		err = c.compare(ctx)
	}
	c.endList()
	switch {
	case err == nil, ctx.Err() != nil:
		return
	case isRefusal(err) && c.view.Isolate():
		return
	case apierrors.IsNotFound(err) && len(c.view.Objects()) == 0:
		return // the kind was uninstalled, and its objects went with it
	}
	if errors.Is(err, errUnproven) {
		err = nil
	}
	c.enter(relisting, err)
	c.view.Relist()
	for began := time.Now(); !c.view.Relisted() && !c.view.Stopped(); {
		// A new leader's informers are cold too, and its other controllers do not wait for them.
		if !c.barrier.inTerm && time.Since(began) > silence && c.view.Isolate() {
			return
		}
		select {
		case <-pause(began):
		case <-ctx.Done():
			return
		}
	}
}

// isRefusal reports whether a list has failed in a way that a retry is unlikely to change.
func isRefusal(err error) bool { return apierrors.IsForbidden(err) || apierrors.IsNotFound(err) }

// pause paces a poll, since nothing signals a change of a store. It costs at most a tenth of the time waited.
func pause(began time.Time) <-chan time.Time {
	return time.After(min(max(time.Since(began)/10, time.Millisecond), slowestPoll))
}

// compare returns nil if the stream or the list shows that the view has caught up.
func (c *check) compare(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c.enter(listing, nil)
	before := c.view.Version()
	first, err := c.listPage(ctx, metav1.ListOptions{Limit: firstPageLength})
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	c.barrier.OnList(err)
	if err != nil {
		return err
	}
	// A version goes back when etcd is restored.
	if !versions.IsOrdered(first.ResourceVersion) || versions.IsOlder(first.ResourceVersion, before) {
		return errUnproven
	}

	listed := make(chan listResult, 1)
	finish := func() {
		defer c.endList()
		listed <- c.listRest(ctx, first)
	}
	if first.Continue == "" {
		finish()
	} else {
		go finish()
	}
	return c.awaitStream(ctx, before, first.ResourceVersion, listed)
}

// awaitStream follows a view from the version before until it reaches the target or matches the list.
func (c *check) awaitStream(ctx context.Context, before, target string, listed <-chan listResult) error {
	var (
		matches          func() bool // nil until the list is complete
		askedForBookmark bool
	)
	began := time.Now()
	giveUpFrom := began
	for {
		select {
		case result := <-listed:
			if result.err != nil {
				return result.err
			}
			matches, giveUpFrom = result.matcher(c.view), time.Now()
			c.enter(awaitingStream, nil)
		default:
		}
		// The version must have moved. Some aggregated APIs give a list the same one after a deletion.
		current := c.view.Version()
		if current != before && versions.HasReached(current, target) || c.view.Stopped() {
			return nil
		}
		if matches != nil && c.view.SkipTo(target, matches) {
			return nil
		}

		switch {
		case c.view.Listing() && time.Since(began) < relistTimeout:
			giveUpFrom = time.Now()
		case matches != nil && (current == target || askedForBookmark && time.Since(giveUpFrom) > silence):
			return errUnproven
		case !askedForBookmark:
			askedForBookmark, giveUpFrom = true, time.Now()
			c.view.RequestBookmark()
		}
		select {
		case <-pause(began):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (c *check) listPage(ctx context.Context, opts metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	page, err := usercode.Get(func() (*metav1.PartialObjectMetadataList, error) { return c.view.List(ctx, opts) })
	if err == nil {
		c.barrier.noteProgress()
	}
	return page, err
}

// listResult is what is kept of a list. Its size does not depend on the objects.
type listResult struct {
	contents contents
	// newest is the version of the newest object.
	newest string
	err    error
}

func (c *check) listRest(ctx context.Context, page *metav1.PartialObjectMetadataList) (result listResult) {
	opts := metav1.ListOptions{Limit: firstPageLength}
	for result.err == nil {
		for i := range page.Items {
			result.contents.add(&page.Items[i])
			if version := page.Items[i].ResourceVersion; !versions.HasReached(result.newest, version) {
				result.newest = version
			}
		}
		if page.Continue == "" {
			break
		}
		opts.Continue = page.Continue
		if len(page.Items) > 0 {
			opts.Limit = int64(max(pageBytes*len(page.Items)/page.Size(), 1))
		}
		page, result.err = c.listPage(ctx, opts)
	}
	return result
}

// matcher returns a test of whether the view has the listed objects. It visits them once for each version.
func (r listResult) matcher(v View) func() bool {
	var compared *string
	return func() bool {
		current := v.Version()
		if compared != nil && *compared == current || versions.IsOlder(current, r.newest) {
			return false
		}
		compared = &current
		var stored contents
		for _, obj := range v.Objects() {
			stored.add(obj)
		}
		return stored == r.contents
	}
}

// contents stands for a set of objects at their versions, in any order.
type contents struct {
	count   int
	hashSum uint64
}

var hashSeed = maphash.MakeSeed()

func (c *contents) add(obj metav1.Object) {
	c.count++
	c.hashSum += maphash.Comparable(hashSeed, [...]string{obj.GetNamespace(), obj.GetName(), obj.GetResourceVersion()})
}
