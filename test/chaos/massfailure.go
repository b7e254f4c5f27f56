package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/test/naive"
)

// The bounds on Events and on errors in the log. They do not grow with the population, and leave
// room beside a timer's own limits for its summaries and for what the election reports.
const (
	eventsAtOnce, eventsPerSecond = 25, 1
	errorsAtOnce, errorsPerSecond = 60, 3
)

// load is what a process holds, and what it has caused since it started.
type load struct{ goroutines, connections, events, loggedErrors int }

// checkMassFailure runs before the random faults.
func (w *world) checkMassFailure(ctx context.Context) finding {
	return judgeTrials(func() trial {
		return w.runTrial(ctx, "A mass failure costs no term, causes a bounded load, and passes", func(f *finding) { w.failAllRuns(ctx, f) })
	})
}

// failAllRuns measures the naive operator's leader from before an outage of its backend until every
// parent has recovered.
func (w *world) failAllRuns(ctx context.Context, f *finding) {
	leader := w.naive.pods[1].current()
	if leader == nil {
		f.violate("cannot check: the leader has exited")
		return
	}
	var goroutines []int
	before, began := leader.caused(), time.Now()
	stop := sample(ctx, func() {
		if count, err := leader.profile(ctx, "goroutine", goroutineTotal); err == nil {
			goroutines = append(goroutines, count)
		}
	})
	if err := w.withoutBackend(func() {
		f.violations = append(f.violations, w.checkAllFailing(ctx).violations...)
		backoff.Sleep(ctx, time.Until(began.Add(leaseDuration))) // so that the retries fail too
	}); err != nil {
		f.violate("cannot check: %v", err)
	}
	recovery := w.checkFinished(ctx, "")
	stop()
	f.violations = append(f.violations, recovery.violations...)
	if len(goroutines) == 0 {
		f.violate("cannot count the goroutines of %s", leader.Name)
		return
	}

	peak := leader.caused()
	before.goroutines, peak.goroutines = goroutines[0], slices.Max(goroutines)
	judgeLoad(f, before, peak, time.Since(began))
	f.covered += "; recovered: " + recovery.covered
}

// caused leaves the goroutines out, which only a running process can tell.
func (p *process) caused() load {
	return load{
		connections:  p.Proxy.Connections(),
		events:       p.Proxy.Count(tenuretest.Match{Path: "/events"}),
		loggedErrors: strings.Count(p.Log.Text(), `"level":"error"`),
	}
}

func judgeLoad(f *finding, idle, peak load, took time.Duration) {
	events, loggedErrors := peak.events-idle.events, peak.loggedErrors-idle.loggedErrors
	within := func(what string, count, most int) {
		if count > most {
			f.violate("%d %s, where the bound is %d", count, what, most)
		}
	}
	within("goroutines", peak.goroutines, 2*idle.goroutines)
	within("connections", peak.connections, 2*idle.connections)
	within("Events", events, eventsAtOnce+int(took.Seconds()*eventsPerSecond))
	within("errors in the log", loggedErrors, errorsAtOnce+int(took.Seconds()*errorsPerSecond))
	if events == 0 || loggedErrors == 0 {
		f.violate("the failure must show in both an Event and the log")
	}
	f.covered = fmt.Sprintf("%d Events and %d logged errors in %s; from %d to at most %d goroutines, and from %d to %d connections",
		events, loggedErrors, took.Round(100*time.Millisecond), idle.goroutines, peak.goroutines, idle.connections, peak.connections)
}

func (w *world) checkAllFailing(ctx context.Context) finding {
	return w.settle(ctx, "", func(f *finding) error {
		failing, all, err := w.countFailing(ctx)
		if failing < all || all == 0 {
			f.violate("only %d of %d statuses show the outage", failing, all)
		}
		return err
	})
}

// countFailing counts the bulk parents whose status shows an outage of the backend.
func (w *world) countFailing(ctx context.Context) (failing, all int, err error) {
	var parents testapi.WidgetList
	err = w.parents.List(ctx, &parents, client.HasLabels{naive.BulkLabel})
	for _, parent := range parents.Items {
		if meta.IsStatusConditionFalse(parent.Status.Conditions, naive.Reachable) {
			failing++
		}
	}
	return failing, len(parents.Items), err
}
