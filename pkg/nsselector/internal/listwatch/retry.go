package listwatch

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/usercode"
)

const (
	// failuresUntilReported is how often an open watch may end badly before the cause is reported.
	failuresUntilReported = 3
	// optionalPause is the longest pause of PauseWhile.
	optionalPause = 5 * time.Minute
)

// RetryDelay is short at its longest, so that a namespace joins within seconds of being granted.
var RetryDelay = backoff.Exponential{Initial: 250 * time.Millisecond, Max: 5 * time.Second}

// pollDelay is about that of client-go's Reflector.
var pollDelay = backoff.Exponential{Initial: time.Second, Max: 30 * time.Second}

// retryState is the recent failures of one ListWatcher.
type retryState struct {
	failures int
	// paced is whether the last retry waited for the Group's budget.
	paced bool
	// flapping is whether the last watch ended at once, so that opening one proves no recovery.
	flapping bool
	// polls counts the lists in a row after which no watch was to be had.
	polls int
	// asleep is nil unless the last attempt was refused. Group.RetryRefused cancels it.
	asleep context.Context
}

func (r *retryState) noteWatch(lasted time.Duration) {
	r.flapping = lasted < shortWatch
	if lasted > 2*RetryDelay.Max {
		r.failures = 0
	}
}

func (w *ListWatcher) report(ctx context.Context, err error) {
	if _, wasOpen := errors.AsType[streamError](err); wasOpen || errors.Is(err, errShortWatch) {
		if w.retry.failures < failuresUntilReported {
			return
		}
	}
	// One broken connection degrades nothing. The deadline reports it if the retry does not work either.
	if _, isReply := errors.AsType[*apierrors.StatusError](err); isReply || w.retry.failures > 0 {
		w.deadline.stop()
		w.Sink.Report(err)
	}
	w.tellAdopter(ctx, err)
}

func (w *ListWatcher) tellAdopter(ctx context.Context, err error) {
	if w.OnError == nil {
		return
	}
	// The handler's signature needs a Reflector, from which it can read the name and the type. This one never runs.
	named := toolscache.NewReflectorWithOptions(&toolscache.ListWatch{}, w.Example, nil, toolscache.ReflectorOptions{Name: "nsselector/" + w.Namespace})
	panicked := usercode.Call(func() error {
		w.OnError(ctx, named, err)
		return nil
	})
	if panicked != nil {
		w.group.Log.Error(panicked, "Watch error handler failed")
	}
}

// awaitRetry returns when the next attempt may be made, or ctx has ended.
func (w *ListWatcher) awaitRetry(ctx context.Context, err error) {
	w.retry.failures++
	if apierrors.IsForbidden(err) {
		w.awaitPermission(ctx)
		return
	}
	w.group.refusals.remove(w)
	if !backoff.Sleep(ctx, RetryDelay.Jittered(w.retry.failures)) {
		return
	}
	// A first retry is free, so that one broken stream does not wait behind namespaces that always fail.
	w.retry.paced = w.retry.failures > 1
	if w.retry.paced {
		_ = w.group.retries.wait(ctx, w.priority(retry)) // Run looks at ctx itself.
	}
}

func (w *ListWatcher) awaitPermission(ctx context.Context) {
	if w.AfterRefusal != nil {
		w.AfterRefusal(ctx)
	}
	w.retry.paced = false
	if w.group.refusals.wait(ctx, w, RetryDelay.Jittered(w.retry.failures)) {
		w.retry.failures = 0 // The server may take a moment to honour a new RoleBinding.
	}
}

// PauseWhile returns a Config.AfterRefusal that waits while the permission is optional, for up to five minutes.
func PauseWhile(optional func() bool) func(context.Context) {
	return func(ctx context.Context) {
		for began := time.Now(); optional() && time.Since(began) < optionalPause; {
			if !backoff.Sleep(ctx, time.Second) {
				return
			}
		}
	}
}

// cannotWatch reports whether the watch of a kind that can be listed was refused for good.
func (w *ListWatcher) cannotWatch(err error) bool {
	return apierrors.IsMethodNotSupported(err) || apierrors.IsForbidden(err) && !w.MustWatch
}

// awaitPoll follows a list after which no watch is to be had, and returns when the next is due. The stock
// cache serves such a kind in the same way.
func (w *ListWatcher) awaitPoll(ctx context.Context, refusal error) error {
	w.deadline.stop()
	w.Sink.Report(nil)
	w.onRecovered()
	w.tellAdopter(ctx, refusal)
	if w.retry.polls == 0 {
		w.group.Log.Error(refusal, "Cannot watch a kind, so it is listed from time to time", "type", w.typeName(), "namespace", w.Namespace)
	}
	w.retry.polls++
	backoff.Sleep(ctx, pollDelay.Jittered(w.retry.polls))
	w.closedAt = time.Now()
	return errCannotResume
}

// onRecovered follows each watch that opens. What failed for this ListWatcher may work for others now.
func (w *ListWatcher) onRecovered() {
	if w.group.refusals.remove(w) {
		w.group.RetryRefused(w.Namespace)
		w.group.refusals.pacer.onRecovered()
	} else if w.retry.paced && (!w.retry.flapping || w.retry.failures <= failuresUntilReported) {
		w.group.retries.onRecovered()
	}
	w.retry.paced = false
}
