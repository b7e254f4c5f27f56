package catchup

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenure-operator/tenure/internal/backoff"
)

const (
	// eventsInFlight is how long a view that has a mark may take to pass it before it is listed.
	eventsInFlight = 50 * time.Millisecond
	// listsAtOnce bounds the load of a cache with thousands of watches.
	listsAtOnce = 32
	slowestPoll = 100 * time.Millisecond
)

var listRetry = backoff.Exponential{Initial: 100 * time.Millisecond, Max: 5 * time.Second}

// Progress is the state of a [Tracker.Wait] that is not over.
type Progress struct {
	// Reason says in one line what is awaited.
	Reason string
	// Err is the failure of that view's last list, if it failed.
	Err error
	// Stalled is true once no view has caught up for the whole of the patience.
	Stalled bool
}

// WaitOptions configure a [Tracker.Wait].
type WaitOptions struct {
	// Marks are the predecessor's, or "" if it left none.
	Marks string
	// Patience is how long the wait may go without progress before it counts as stalled.
	Patience time.Duration
	// OnProgress is called with each change, and OnList after each list.
	OnProgress func(Progress)
	OnList     func(error)
}

// Wait returns nil once every view shows all that happened before the call, or at least all that
// the marks speak of. It goes on trying until ctx ends, also after it has stalled.
func (t *Tracker) Wait(ctx context.Context, opts WaitOptions) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if t.rewound.Swap(false) {
		t.restartViews()
	}
	w, leave := newWaiter(t.views(), &t.lists, opts)
	defer leave()

	var wakeAt time.Time
	for began, wakes := time.Now(), 0; ; {
		if now := time.Now(); !now.Before(wakeAt) {
			t.standby.wake()
			wakes++
			wakeAt = now.Add(listRetry.Delay(wakes))
		}
		w.look(ctx)
		if len(w.behind) == 0 {
			return nil
		}

		// Nothing signals a change of a store. Polling costs a tenth of the time waited, at most.
		select {
		case <-time.After(min(max(time.Since(began)/10, time.Millisecond), slowestPoll)):
		case result := <-w.results:
			w.listed(result)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// waiter is the state of one Wait. Only its goroutine uses it.
type waiter struct {
	WaitOptions
	behind map[View]*lag
	checks []*markCheck
	// served are the resources of which some view has caught up.
	served sets.Set[schema.GroupResource]

	// unlisted are the views that await their turn to be listed, and results has room for each list under way.
	unlisted []View
	results  chan listResult
	listing  int
	lists    *sharedLists

	checkedAt, progressAt time.Time
	rewatched             bool
	reported              Progress
}

// lag is what is known of a view that has not caught up.
type lag struct {
	lists  *viewLists
	listAt time.Time
	// listAfter is the last list, of any wait, that is too old to go by.
	listAfter listNumber
	listing   *listing
	failures  int
	err       error
}

type listResult struct {
	view    View
	listing *listing
	err     error
	// noRequest is true if the wait has made none, as when it uses the list of another.
	noRequest bool
}

func newWaiter(views []View, lists *sharedLists, opts WaitOptions) (w *waiter, leave func()) {
	w = &waiter{
		WaitOptions: opts, behind: make(map[View]*lag, len(views)), checks: decodeMarks(opts.Marks).checks(views),
		served: sets.New[schema.GroupResource](), unlisted: views, results: make(chan listResult, listsAtOnce), lists: lists, progressAt: time.Now(),
	}
	tooOld := lists.last()
	joined, leave := lists.join(views)
	for _, each := range joined {
		w.behind[each.view] = &lag{lists: each, listAfter: tooOld}
	}
	for _, check := range w.checks {
		for _, v := range check.views {
			w.behind[v].listAt = w.progressAt.Add(eventsInFlight)
		}
	}
	return w, leave
}

// look does all that is due. What visits every view is paced, or thousands of results would each
// cause thousands of visits.
func (w *waiter) look(ctx context.Context) {
	if time.Since(w.checkedAt) >= time.Duration(len(w.behind))*10*time.Microsecond {
		w.check()
		w.handleSilence()
		w.report()
		w.checkedAt = time.Now()
	}
	w.startLists(ctx)
}

func (w *waiter) check() {
	w.checks = slices.DeleteFunc(w.checks, func(check *markCheck) bool {
		for _, v := range check.passed() {
			w.caughtUp(v)
		}
		return !slices.ContainsFunc(check.views, func(v View) bool { return w.behind[v] != nil })
	})
	for v, lag := range w.behind {
		if v.Stopped() {
			delete(w.behind, v)
		} else if lag.listing != nil && lag.listing.shownBy(v) {
			w.caughtUp(v)
		}
	}
}

func (w *waiter) caughtUp(v View) {
	if w.behind[v] != nil {
		delete(w.behind, v)
		w.served.Insert(v.Scope().Resource)
		w.progressAt = time.Now()
	}
}

func (w *waiter) startLists(ctx context.Context) {
	now := time.Now()
	w.unlisted = slices.DeleteFunc(w.unlisted, func(v View) bool {
		if w.listing == listsAtOnce {
			return false
		}
		lag := w.behind[v]
		if lag == nil || now.Before(lag.listAt) {
			return lag == nil
		}
		w.listing++
		after := lag.listAfter
		go func() { w.results <- w.lists.list(ctx, lag.lists, after) }()
		return true
	})
}

func (w *waiter) listed(result listResult) {
	if w.listing--; !result.noRequest {
		w.OnList(result.err)
	}
	v, lag := result.view, w.behind[result.view]
	isolatable, canIsolate := v.(Isolatable)
	switch {
	case lag == nil:
	case result.err == nil && result.listing.shownBy(v):
		w.caughtUp(v)
	case result.err == nil:
		lag.listing, lag.err = result.listing, nil
		if _, foreign := v.(*foreignView); foreign || v.Version() == "" {
			w.listAgain(v, lag) // with no version to go by, a view that moves past the list never matches it
		}
	case !v.Synced():
		delete(w.behind, v) // it has nothing stale to show, and a new leader's informer would fail alike
	case canIsolate && apierrors.IsForbidden(result.err):
		isolatable.Isolate()
		delete(w.behind, v)
	default:
		lag.err = result.err
		w.listAgain(v, lag)
	}
}

func (w *waiter) listAgain(v View, lag *lag) {
	lag.failures++
	lag.listAt, lag.listAfter = time.Now().Add(listRetry.Jittered(lag.failures)), w.lists.last()
	w.unlisted = append(w.unlisted, v)
}

// handleSilence acts when no view has caught up for a while.
func (w *waiter) handleSilence() {
	silence := time.Since(w.progressAt)
	if !w.rewatched && silence > w.Patience/3 {
		// A new leader would have new watches, so a dead one must not keep this replica out. This
		// happens once, or a watch that is merely slow would never get anywhere.
		w.rewatched = true
		for v, lag := range w.behind {
			if lag.listing != nil && v.Synced() {
				v.Rewatch()
			}
		}
	}
	if silence < w.Patience {
		return
	}
	for v := range w.behind {
		if isolatable, ok := v.(Isolatable); ok && w.served.Has(v.Scope().Resource) {
			isolatable.Isolate()
			delete(w.behind, v)
		}
	}
}

func (w *waiter) report() {
	if len(w.behind) == 0 {
		return
	}
	v := slices.MinFunc(slices.Collect(maps.Keys(w.behind)), func(a, b View) int { return a.Scope().compare(b.Scope()) })
	progress := Progress{Err: w.behind[v].err, Stalled: w.reported.Stalled || time.Since(w.progressAt) >= w.Patience}
	switch lag := w.behind[v]; {
	case lag.err != nil:
		progress.Reason = fmt.Sprintf("cannot list %s", v.Scope())
	case lag.listing != nil:
		progress.Reason = fmt.Sprintf("the watch of %s is behind", v.Scope())
	default:
		progress.Reason = fmt.Sprintf("checking %s", v.Scope())
	}
	if progress.Reason != w.reported.Reason || progress.Stalled != w.reported.Stalled {
		w.reported = progress
		w.OnProgress(progress)
	}
}
