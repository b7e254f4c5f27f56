package listwatch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/internal/versions"
)

const (
	// minLifetime is client-go's: the server is asked to end each watch after one to two times this.
	minLifetime = 5 * time.Minute
	// shortWatch is client-go's too: a watch that ends sooner, with no event, has not worked.
	shortWatch = time.Second
	// reopenTimeout is how long a watch that ended early may stay closed before that is reported.
	reopenTimeout = 3 * time.Second
)

var (
	errRewatch      = errors.New("the watch was ended to open another")
	errListedOnce   = errors.New("the only list has been stored")
	errCannotResume = errors.New("the watch cannot be resumed")
	// errShortWatch is retried like a failure, but reported only if it repeats.
	errShortWatch = errors.New("the watch ended at once")
)

// step is how the next watch is opened.
type step int

const (
	listFirst  step = iota
	checkFirst      // the last one ended early, so make sure that the server still has its version
	resume          // the last one ran its full time, so the server has not been restarted
)

// ListWatcher lists and watches one kind in one namespace. Its methods are safe for concurrent use.
type ListWatcher struct {
	Config
	group    *Group
	kind     *kind
	deadline deadline

	version               atomic.Pointer[string]
	listedAsOf, notBefore atomic.Pointer[time.Time] // see OutdateLists
	cancelWatch           atomic.Pointer[context.CancelCauseFunc]
	// storedAsOf is listedAsOf for the last list that the Sink has stored.
	storedAsOf                             atomic.Pointer[time.Time]
	open, listing, mustList, wantsBookmark atomic.Bool
	// storing is held while the Sink gets an event, and while listing is set. Others only ever try it.
	storing sync.Mutex

	// Only Run's goroutine uses these.
	next     step
	closedAt time.Time // of the last watch
	rewound  bool      // the server's versions have gone back since the last list
	retry    retryState
}

// New returns a ListWatcher that does nothing until Run is called.
func (g *Group) New(config Config) *ListWatcher {
	w := &ListWatcher{Config: config, group: g}
	w.kind = g.kind(kindID{reflect.TypeOf(config.Example), config.Example.GetObjectKind().GroupVersionKind()})
	w.deadline.answers, w.deadline.sink = &g.answers, config.Sink
	return w
}

// Version is that of the last list, event or bookmark that the Sink has stored.
func (w *ListWatcher) Version() string { return ptr.Deref(w.version.Load(), "") }

// IsOpen reports whether a watch is open on the server now.
func (w *ListWatcher) IsOpen() bool { return w.open.Load() }

// rewatch ends the watch request, open or unanswered, so that another is made.
func (w *ListWatcher) rewatch() {
	if cancel := w.cancelWatch.Load(); cancel != nil {
		(*cancel)(errRewatch)
	}
}

// Relist ends the watch, and has a list made before the next.
func (w *ListWatcher) Relist() {
	w.mustList.Store(true)
	w.rewatch()
}

// Run lists and watches until ctx ends. It retries every failure. Call it once.
func (w *ListWatcher) Run(ctx context.Context) {
	w.deadline.awaitFirstList(w.group.syncTimeout)
	defer w.deadline.stop()
	defer w.group.refusals.remove(w)

	for priority := Normal; ; {
		err := w.listAndWatch(ctx, priority)
		switch {
		case ctx.Err() != nil, errors.Is(err, errListedOnce):
			return
		case errors.Is(err, errCannotResume), errors.Is(err, ErrOutdatedList):
			w.next, priority = listFirst, followUp
		case errors.Is(err, errRewatch):
			w.next, priority = resume, Normal // A barrier has just seen that the server has the version.
		case err == nil:
			priority = Normal
		default:
			// Only a 429 says for sure that the same server is still there.
			if !apierrors.IsTooManyRequests(err) {
				w.next = listFirst
			}
			w.report(ctx, err)
			w.awaitRetry(ctx, err)
			priority = retry
		}
	}
}

// listAndWatch opens one watch, and returns when that has ended.
func (w *ListWatcher) listAndWatch(ctx context.Context, priority Priority) error {
	if w.mustList.Swap(false) {
		w.next = listFirst
	}
	resumed := w.next != listFirst
	switch w.next {
	case listFirst:
		if err := w.relist(ctx, w.priority(priority)); err != nil {
			return err
		}
		if w.ListOnce {
			w.onRecovered()
			return errListedOnce
		}
		w.deadline.awaitFirstWatch(w.group.syncTimeout)
	case checkFirst:
		if err := w.checkVersion(ctx, w.priority(priority)); err != nil {
			return err
		}
	case resume:
	}

	w.next = checkFirst
	version := w.Version()
	err := w.watch(ctx, resumed)
	switch {
	case !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err):
		return err
	case !resumed && version == w.Version():
		return errShortWatch // Even a new list's version was too old, so listing again at once would spin.
	default:
		return errCannotResume
	}
}

// checkVersion returns nil if a watch from the stored version would miss nothing. The server accepts
// a watch from a version that it has yet to reach, and then stays silent.
func (w *ListWatcher) checkVersion(ctx context.Context, priority Priority) error {
	current, err := w.serverVersion(ctx, priority, w.closedAt)
	switch {
	case err != nil:
		return err
	case versions.IsOlder(current, w.Version()):
		w.noteRewound()
		return errCannotResume
	default:
		return nil
	}
}

// watch returns nil if the server ended a watch that had worked.
func (w *ListWatcher) watch(ctx context.Context, resumed bool) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	w.cancelWatch.Store(&cancel)
	if w.mustList.Load() {
		return errRewatch
	}

	lifetime := (minLifetime + rand.N(minLifetime)).Truncate(time.Second)
	if w.wantsBookmark.Swap(false) {
		lifetime = catchup.BookmarkTimeout
	}
	opts := metav1.ListOptions{
		Watch: true, ResourceVersion: w.Version(), AllowWatchBookmarks: !w.Scope.NoBookmarks, TimeoutSeconds: new(int64(lifetime.Seconds())),
	}
	var (
		body   io.ReadCloser
		events *decoder
		sentAt time.Time
	)
	err := w.kind.open(ctx, cancel, w.priority(followUp), func(ctx context.Context) (err error) {
		if resumed && ptr.Deref(w.group.rewoundAt.Load(), time.Time{}).After(w.closedAt) {
			return errCannotResume
		}
		sentAt = time.Now()
		body, events, err = w.send(ctx, opts)
		return err
	})
	if body != nil {
		defer body.Close() //nolint:errcheck // It has only been read.
	}
	if err != nil {
		if resumed {
			return err
		}
		w.closedAt = time.Now() // The list has just shown that the server has the version.
		if w.cannotWatch(err) {
			return w.awaitPoll(ctx, err)
		}
		return err
	}

	openedAt, version := time.Now(), w.Version()
	w.onOpened()
	err = w.receive(ctx, events.readEvents(body))
	w.onClosed(err == nil && time.Since(sentAt) >= lifetime)

	lasted := time.Since(openedAt)
	w.retry.noteWatch(lasted)
	if err == nil && lasted < shortWatch && version == w.Version() {
		return errShortWatch
	}
	return err
}

func (w *ListWatcher) onOpened() {
	w.open.Store(true)
	w.retry.polls = 0
	w.deadline.stop()
	w.Sink.Report(nil)
	w.onRecovered()
}

func (w *ListWatcher) onClosed(ranFullTime bool) {
	w.open.Store(false)
	w.closedAt = time.Now()
	timeout := reopenTimeout
	if ranFullTime {
		w.next, timeout = resume, max(timeout, w.group.syncTimeout)
	}
	w.deadline.awaitWatch(timeout)
}

func (w *ListWatcher) receive(ctx context.Context, next nextEvent) error {
	for {
		change, obj, err := next()
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(err, errOtherKind):
		case errors.Is(err, io.ErrUnexpectedEOF), utilnet.IsProbableEOF(err), utilnet.IsTimeout(err):
			return nil // As client-go's StreamWatcher has it.
		case err != nil:
			return streamError{err}
		case change != watch.Bookmark && w.Plan == nil && FirstError(obj) != nil:
			return FirstError(obj)
		case change != watch.Added && change != watch.Modified && change != watch.Deleted && change != watch.Bookmark:
			return streamError{fmt.Errorf("the server sent an event of type %q", change)}
		default:
			err = w.apply(ctx, change, obj)
		}
		if err != nil {
			w.group.Log.Error(err, "Cannot store an event", "type", w.typeName(), "namespace", w.Namespace)
		}
	}
}

// streamError ended a watch that was open. Like errShortWatch it is reported only if it repeats.
type streamError struct{ error }

func (e streamError) Unwrap() error { return e.error }

func (w *ListWatcher) apply(ctx context.Context, change watch.EventType, obj client.Object) error {
	w.storing.Lock()
	defer w.storing.Unlock()
	if ctx.Err() != nil {
		return nil // The next watch may begin after this event.
	}
	defer w.version.Store(new(obj.GetResourceVersion())) // It is read first, since a transform may clear it.
	switch change {
	case watch.Added, watch.Modified:
		return w.Sink.Put(obj)
	case watch.Deleted:
		return w.Sink.Remove(obj)
	default:
		return nil
	}
}

func (w *ListWatcher) priority(ordinary Priority) Priority {
	if w.Urgent {
		return Urgent
	}
	return ordinary
}

func (w *ListWatcher) typeName() string {
	if w.kind.gvk.Empty() {
		return w.kind.goType.String()
	}
	return w.kind.gvk.String()
}
