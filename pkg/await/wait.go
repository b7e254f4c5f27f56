package await

import (
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/usercode"
)

// goal decides when a wait is over. Its methods do no I/O. replace and update return a result: nil to
// keep waiting, errMet, or the error that ends the wait.
type goal interface {
	// replace takes all the objects that match now.
	replace(objects []client.Object) error
	// update takes one change from a watch.
	update(obj client.Object, gone bool) error
	// nextRetest returns when replace must be called although nothing has changed, or the zero time.
	nextRetest() time.Time
	// lastSeen describes the latest state for an error message.
	lastSeen() string
}

// wait is the read-and-watch loop of one call. It runs on the caller's goroutine.
type wait struct {
	waiter      *Waiter
	query       *query
	goal        goal
	retryPolicy retryPolicy
	floor       versionFloor

	collection string // the path, once the kind is resolved
	rediscover bool   // the path has returned 404, so the resource may have another name or scope by now
	version    string // where a watch resumes; empty if a read must come first
	readFirst  bool   // read before the next watch; if the read fails, resume from version
	resync     resync
	heard      bool // the latest watch has brought an event or a bookmark
	admitted   bool // the rate limiter has already allowed the next list

	pollUntil time.Time // when to try a denied verb again
	denials   int       // denied verbs since a watch last opened
	getOnly   bool      // list was denied too

	result    error
	lastErr   error
	lastErrAt time.Time
	failing   bool // nothing has succeeded since lastErr
}

// watchFailuresBeforeRead is the number of failures after which a wait also tries reads, in case only
// watches are broken.
const watchFailuresBeforeRead = 3

// run waits for g. subject describes the wait in an error message, with %s for the query.
func (w *Waiter) run(caller context.Context, subject string, q *query, g goal) error {
	if err := w.opts.validate(); err != nil {
		return err
	}
	ctx, release := w.lifetime.bind(caller)
	defer release()
	kind := q.gvk.GroupKind().String()
	open := w.metrics.open.WithLabelValues(kind)
	open.Inc()
	defer open.Dec()

	current := &wait{waiter: w, query: q, goal: g, floor: versionFloor{version: q.notBefore}, retryPolicy: retryPolicy{refusalTimeout: w.opts.RefusalTimeout}}
	current.loop(ctx)
	cause := current.result
	if meta.IsNoMatchError(cause) || current.failing && meta.IsNoMatchError(current.lastErr) {
		// The kind is forgotten only now. Otherwise a brief 404 would fail the waits that start during it.
		w.discovery.forget(q.gvk)
	}
	if cause == nil {
		cause = w.lifetime.interruptedBy(caller, ctx)
	}
	w.metrics.outcomes.WithLabelValues(kind, outcome(cause)).Inc()
	if errors.Is(cause, errMet) {
		return nil
	}
	if usercode.IsPanic(cause) {
		usercode.WithStack(logr.FromContextOrDiscard(ctx), cause).Error(cause, "Observed a panic in a wait")
	}
	return &waitError{
		subject: fmt.Sprintf(subject, q), cause: cause, lastSeen: g.lastSeen(),
		apiErr: current.lastErr, apiAge: time.Since(current.lastErrAt), ongoing: current.failing,
	}
}

// loop returns when the wait has a result, or when ctx ends.
func (w *wait) loop(ctx context.Context) {
	for ctx.Err() == nil {
		pause, err := w.attempt(ctx)
		if w.result == nil && ctx.Err() == nil && err != nil {
			pause = w.retry(ctx, err)
		}
		if w.result != nil || !backoff.Sleep(ctx, pause) {
			return
		}
	}
}

// attempt polls once, or watches for as long as one request lasts. Without an error, it returns
// the pause before the next.
func (w *wait) attempt(ctx context.Context) (time.Duration, error) {
	if err := w.resolve(ctx); err != nil {
		return 0, err
	}
	// The read of a resync never queues for the rate limiter: thousands of waits could be ahead of it,
	// and the watch is closed meanwhile. If the limiter refuses, the next renewal tries again.
	w.admitted = w.resync == resyncReadNext && w.waiter.server.tryAdmit()
	if w.admitted || w.readFirst || !w.canWatch() || isDue(w.goal.nextRetest()) {
		w.readFirst = false
		if err := w.read(ctx); err != nil {
			return 0, err
		}
		if !w.canWatch() {
			w.retryPolicy.progressed()
			return w.pollPause(), nil
		}
	}

	err := w.watch(ctx)
	if err == nil || w.result != nil || ctx.Err() != nil {
		return 0, err
	}
	// Keep the version where possible, because only a resumed watch delivers the states in between.
	switch class := classify(err); {
	case class == failureSilent:
		w.readFirst = true
	case verbDenied(err):
		if err := w.read(ctx); err != nil {
			return 0, err
		}
		w.startPolling()
		return w.pollPause(), nil
	case class != failureExpired && w.retryPolicy.failures >= watchFailuresBeforeRead:
		if _, toldToWait := apierrors.SuggestsClientDelay(err); !toldToWait && class != failureThrottled {
			// A transient error from the read restarts RefusalTimeout, and may carry a Retry-After.
			if readErr := w.read(ctx); readErr != nil && classify(readErr).isTransient() {
				return 0, readErr
			}
		}
	}
	return 0, err
}

// resolve finds the path of the objects, unless that is known.
func (w *wait) resolve(ctx context.Context) error {
	kinds, gvk, maxSilence := w.waiter.discovery, w.query.gvk, w.waiter.opts.MaxSilence
	if w.rediscover {
		w.rediscover = false
		if found, err := kinds.lookUp(ctx, gvk, maxSilence, false); err == nil { // otherwise the old path is retried
			return w.use(found)
		}
	}
	if w.collection != "" {
		return nil
	}
	resolve := kinds.resolvePatiently
	if w.failing {
		resolve = kinds.resolve
	}
	found, err := resolve(ctx, gvk, maxSilence)
	switch {
	case meta.IsNoMatchError(err) && !w.failing: // a server that has just restarted may not list every kind yet
		return w.finish(err)
	case err != nil:
		return err
	}
	return w.use(found)
}

// use makes the wait read from that resource.
func (w *wait) use(found resource) error {
	q := w.query
	q.clusterScoped = !found.namespaced
	if found.namespaced && q.namespace == "" && q.name != "" {
		return w.finish(errors.New("the kind is namespaced and the object has no namespace; set metadata.namespace"))
	}
	collection := path.Join(apiPath(q.gvk.GroupVersion()), found.name)
	if namespace := q.effectiveNamespace(); namespace != "" {
		collection = path.Join(apiPath(q.gvk.GroupVersion()), "namespaces", namespace, found.name)
	}
	if collection != w.collection {
		w.collection, w.version = collection, ""
	}
	return nil
}

// retry reports a failure and returns the pause after it, or ends the wait.
func (w *wait) retry(ctx context.Context, err error) time.Duration {
	if apierrors.IsNotFound(err) {
		// This 404 is about the kind, and must not be mistaken for the absence of the object.
		err, w.rediscover = noSuchKind(w.query.gvk), true
	}
	if classify(err) == failureExpired {
		w.version = ""
	}
	if classify(err) == failureSilent {
		w.waiter.server.dropDeadConnection(ctx)
	}
	w.resync = resyncReplay
	pause, again := w.retryPolicy.failed(err)
	if !again {
		w.result, w.lastErr = err, nil
		return 0
	}
	w.lastErr, w.lastErrAt, w.failing = err, time.Now(), true
	w.waiter.lifetime.noteError(err)
	w.waiter.metrics.reconnects.WithLabelValues(w.query.gvk.GroupKind().String(), string(classify(err))).Inc()
	logr.FromContextOrDiscard(ctx).V(1).Info("Reconnecting a wait", "for", w.query, "after", pause, "error", err)
	w.result = w.waiter.opts.report(Progress{Type: ProgressReconnecting, Err: err, Delay: pause})
	return pause
}

// finish records the wait's result, which may be nil, and returns it so that the attempt stops.
func (w *wait) finish(result error) error {
	w.result = result
	return result
}

func (w *wait) requestAccepted() {
	w.failing = false
	w.retryPolicy.requestAccepted()
}

func (w *wait) polling() bool  { return time.Now().Before(w.pollUntil) }
func (w *wait) canWatch() bool { return w.version != "" && !w.polling() }

// startPolling puts off the next use of a verb that was denied. A server that has just started denies
// everything for a moment, so the first attempt comes soon.
func (w *wait) startPolling() {
	w.denials++
	w.pollUntil = time.Now().Add(backoff.Slow.Jittered(w.denials))
}

func (w *wait) pollPause() time.Duration {
	interval := w.waiter.opts.PollInterval
	return backoff.Exponential{Initial: interval, Max: interval}.Jittered(1)
}

func (o *Options) report(progress Progress) error {
	if o.Progress == nil {
		return nil
	}
	return usercode.Call(func() error {
		o.Progress(progress)
		return nil
	})
}
