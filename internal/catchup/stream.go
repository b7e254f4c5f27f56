package catchup

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/versions"
)

// unstored is a store's version from when a demanded list has come until it is stored. The list's own
// version would not tell those apart, since some APIs give every list the same one, or none.
const unstored = "unstored"

var errInterrupted = errors.New("the request was ended to make another")

// stream is an informer's ListerWatcher. It passes everything through, and lets a barrier steer the
// next request. A filter of the adopter's lies between it and the store.
type stream struct {
	source  toolscache.ListerWatcherWithContext
	example runtime.Object
	store   toolscache.Store
	inTerm  func() bool
	stopped chan struct{}
	// onError is the informer's handler of failed requests. It is set before the informer runs.
	onError toolscache.WatchErrorHandlerWithContext
	// These change only under mu.
	listing, hasListed atomic.Bool

	mu sync.Mutex
	// version is that of the last list or event that was passed on. Nothing older than floor may follow.
	version, floor string
	wantsBookmark  bool
	// request is the context of the latest, and interrupt ends it or the pause after it. Both are nil before the first.
	request   context.Context
	interrupt context.CancelCauseFunc
	// demanded counts the relists that were asked for. The latest list began after the first begun of
	// them, and the one with listedVersion after the first listed.
	demanded, begun, listed uint64
	listedVersion           string
}

func (s *stream) interruptLocked() {
	if s.interrupt != nil {
		s.interrupt(errInterrupted)
	}
}

func (s *stream) requestBookmark() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wantsBookmark = true
	if !s.listing.Load() {
		s.interruptLocked()
	}
}

func (s *stream) skipTo(version string, matches func() bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	storedAll := s.hasListed.Load() && !s.listing.Load() && s.store.LastStoreSyncResourceVersion() == s.version
	// A store that was isolated may have been emptied, and its reads wait for a relist.
	if !storedAll || s.demanded > s.listed || !matches() {
		return false
	}
	s.version, s.floor, s.wantsBookmark = version, version, false
	s.store.Bookmark(version)
	s.interruptLocked()
	return true
}

// demandList returns the number of a relist that begins after this call.
func (s *stream) demandList() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.demanded++
	s.interruptLocked()
	return s.demanded
}

func (s *stream) hasStored(relist uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	stored := s.store.LastStoreSyncResourceVersion()
	return s.listed >= relist && stored != unstored && !versions.IsOlder(stored, s.listedVersion)
}

// discardBefore empties the store, with no event, unless the relist has come.
func (s *stream) discardBefore(relist uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listed < relist {
		_ = s.store.Replace(nil, unstored) // with no object, no key can fail
	}
}

func (s *stream) beginList(opts *metav1.ListOptions) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.demanded > s.listed || s.floor != "" {
		opts.ResourceVersion = "" // the newest
	}
	s.begun = s.demanded
	s.listing.Store(true)
}

func (s *stream) endListLocked(version string) {
	s.version, s.floor = version, ""
	s.listing.Store(false)
	s.hasListed.Store(true)
	if s.begun > s.listed {
		s.listed, s.listedVersion = s.begun, version
		s.store.Bookmark(unstored)
	}
}

func (s *stream) list(ctx context.Context, opts metav1.ListOptions) (page runtime.Object, err error) {
	if opts.Continue != "" {
		page, err = s.source.ListWithContext(ctx, opts)
	} else {
		err = s.send(ctx, plainList, func(ctx context.Context, end context.CancelCauseFunc) (err error) {
			s.beginList(&opts)
			page, err = s.source.ListWithContext(ctx, opts)
			if err == nil {
				end(nil)
			}
			return err
		})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.listing.Store(false)
	} else if list, err := meta.ListAccessor(page); err == nil && list.GetContinue() == "" {
		s.endListLocked(list.GetResourceVersion())
	}
	return page, err
}

func (s *stream) watch(ctx context.Context, asked metav1.ListOptions) (result watch.Interface, err error) {
	lists := ptr.Deref(asked.SendInitialEvents, false)
	kind := resumedWatch
	if lists {
		kind = streamedList
	}
	err = s.send(ctx, kind, func(ctx context.Context, end context.CancelCauseFunc) error {
		opts := asked
		if lists {
			s.beginList(&opts)
		} else if !s.resume(&opts) {
			return apierrors.NewResourceExpired("the informer must list again before a term")
		}
		source, err := s.source.WatchWithContext(ctx, opts)
		if err != nil {
			return err
		}
		events := make(chan watch.Event)
		proxy := watch.NewProxyWatcher(events)
		result = proxy
		go func() {
			s.forward(ctx, source.ResultChan(), events, proxy.StopChan())
			close(events)
			end(nil)
			source.Stop()
			// controller-runtime's metadata watch leaves a goroutine behind unless it is read to its end.
			for range source.ResultChan() {
			}
		}()
		return nil
	})
	return result, err
}

// resume prepares a watch that follows another, or a list. It returns false if a list must come first.
func (s *stream) resume(opts *metav1.ListOptions) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if versions.IsOlder(opts.ResourceVersion, s.floor) {
		opts.ResourceVersion = s.floor
	}
	if s.wantsBookmark {
		opts.TimeoutSeconds = new(int64(BookmarkTimeout.Seconds()))
	}
	s.version = opts.ResourceVersion
	s.wantsBookmark = s.wantsBookmark && s.request.Err() != nil // an interrupted request is made again
	return s.demanded == s.listed
}

// forward passes the events of one watch on, until either side ends it or it is interrupted.
func (s *stream) forward(ctx context.Context, from <-chan watch.Event, to chan<- watch.Event, stop <-chan struct{}) {
	for {
		var event watch.Event
		var open bool
		select {
		case event, open = <-from:
		case <-ctx.Done():
		case <-stop:
		}
		event, goesOn := s.admit(ctx, event, open)
		if event.Object != nil {
			select {
			case to <- event:
			case <-stop:
				return
			}
		}
		if !goesOn {
			return
		}
	}
}

// admit returns the event to pass on, if any, and whether more may follow.
func (s *stream) admit(ctx context.Context, event watch.Event, open bool) (_ watch.Event, goesOn bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx != s.request {
		return watch.Event{}, false
	}
	if errors.Is(context.Cause(ctx), errInterrupted) && !s.listing.Load() && s.version != "" {
		// A reflector lists again after a short watch that brought nothing.
		bookmark := s.example.DeepCopyObject()
		if obj, err := meta.Accessor(bookmark); err == nil {
			obj.SetResourceVersion(s.version)
			return watch.Event{Type: watch.Bookmark, Object: bookmark}, false
		}
	}
	if !open || ctx.Err() != nil {
		s.listing.Store(false)
		return watch.Event{}, false
	}
	obj, err := meta.Accessor(event.Object)
	switch {
	case event.Type == watch.Error:
		s.listing.Store(false)
		return event, false
	case err != nil:
	case !s.listing.Load():
		s.version = obj.GetResourceVersion()
	case event.Type == watch.Bookmark && obj.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true":
		s.endListLocked(obj.GetResourceVersion())
	}
	return event, true
}

type requestKind int

const (
	// plainList is what a reflector falls back on when either of the others fails.
	plainList requestKind = iota
	streamedList
	resumedWatch
)

// send makes a reflector's request, and again if a barrier interrupts it. A request that succeeds must
// call end when it is over.
//
// A reflector whose request has failed sleeps for up to a minute, and nothing can wake it. So on a standby
// the pause is taken here, where a barrier can cut it short. In a term, and until the first list, the
// reflector gets its errors at once.
func (s *stream) send(ctx context.Context, kind requestKind, request func(ctx context.Context, end context.CancelCauseFunc) error) error {
	for failures := 1; ; failures++ {
		own, end := context.WithCancelCause(ctx)
		s.mu.Lock()
		s.request, s.interrupt = own, end
		s.mu.Unlock()
		err := request(own, end)
		if err == nil {
			return nil
		}
		s.listing.Store(false)

		var again bool
		switch {
		case own.Err() != nil:
			again = ctx.Err() == nil
		case s.inTerm() || !s.hasListed.Load():
		case isOutage(err), kind == plainList && apierrors.IsInternalError(err):
			// The reflector will not see this error. A handler can only read the names of the one that it is given.
			s.onError(ctx, toolscache.NewReflector(&toolscache.ListWatch{}, s.example, s.store, 0), err)
			again = s.pause(own, backoff.Slow.Jittered(failures)) && ctx.Err() == nil
		case kind == resumedWatch && (apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err)):
			s.pause(own, backoff.Slow.Max) // the kind cannot be watched, so the reflector lists after each pause
		}
		if own.Err() != nil {
			failures = 0
		}
		end(nil)
		if !again {
			return err
		}
	}
}

// pause returns false if the informer has stopped.
func (s *stream) pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-time.After(length):
	case <-ctx.Done():
	case <-s.stopped:
		return false
	}
	return true
}

// isOutage is false for the errors that make a reflector try another kind of request.
func isOutage(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return true
	}
	switch status.Status().Code {
	case http.StatusUnauthorized, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable:
		return true
	case http.StatusGatewayTimeout:
		return !apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge)
	default:
		return false
	}
}
