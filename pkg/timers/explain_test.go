package timers_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/controls"
	"github.com/tenure-operator/tenure/internal/inquiry"
	"github.com/tenure-operator/tenure/internal/testing/memapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/timers"
)

func (w *remembering) home() coordinationclient.LeaseInterface {
	return must(coordinationclient.NewForConfig(w.server.Config())).Leases(memapi.Account.Namespace)
}

// ask returns the answers that come within a second.
func (w *remembering) ask(q inquiry.Question, want int) []inquiry.Answer {
	return must(inquiry.Ask(context.Background(), w.home(), q, second, func(answers []inquiry.Answer) bool { return len(answers) >= want }))
}

func (w *remembering) about(name string) inquiry.Question {
	return inquiry.Question{Kind: "Widget.test.tenure.dev", Namespace: "ns", Name: name, UID: w.store.objects[name].UID}
}

func (w *remembering) explain(name string) inquiry.Task {
	w.t.Helper()
	answers := w.ask(w.about(name), 1)
	w.Expect(answers).To(HaveLen(1))
	return *answers[0].Task
}

func pausedFor(entries ...controls.PauseEntry) func(*widget) {
	return func(obj *widget) {
		for key, value := range controls.Pauses(entries).Annotations() {
			annotation(key, value)(obj)
		}
	}
}

func TestATimerSaysWhatAnObjectWaitsFor(t *testing.T) {
	hourly, epoch := timers.Every(hour), time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	nightly := []timers.Window{{Start: "0 22 * * *", Length: hour, Zone: time.UTC}}
	for name, c := range map[string]struct {
		opts options
		fn   timers.Func[*widget]
		edit func(*widget)

		reason inquiry.Reason
		says   string
		last   inquiry.Result
		// next is zero for none.
		next time.Duration
	}{
		"its slot":     {opts: options{Schedule: hourly}, reason: inquiry.Scheduled, says: "01:00:00Z", last: inquiry.Succeeded, next: hour},
		"a first slot": {opts: atOne, reason: inquiry.Scheduled, next: hour},
		"a slot after one that the object records": {
			opts: options{Schedule: hourly, LastRun: lastRun}, edit: lastRan(epoch), reason: inquiry.Scheduled, last: inquiry.Recorded, next: hour,
		},
		"a slot after one that was too late": {
			opts: options{Schedule: hourly, LastRun: lastRun, MaxLateness: second}, edit: lastRan(epoch.Add(-90 * time.Minute)),
			reason: inquiry.Scheduled, last: inquiry.Skipped, next: hour / 2,
		},
		"its run":     {opts: options{Schedule: hourly, StuckAfter: day}, fn: takingUnlessCancelled(day), reason: inquiry.Running, says: "00:00:00Z", next: hour},
		"a stuck run": {opts: options{Schedule: hourly, StuckAfter: second}, fn: takingUnlessCancelled(day), reason: inquiry.Stuck},
		"a pause":     {opts: options{Schedule: hourly, Controls: true}, edit: paused("true"), reason: inquiry.Paused},
		"the end of a pause": {
			opts: options{Schedule: hourly, Controls: true}, edit: pausedFor(controls.PauseEntry{Until: epoch.Add(2 * hour), Reason: "a restore"}),
			reason: inquiry.Paused, says: `until 2000-01-01T02:00:00Z ("a restore")`, next: 2 * hour,
		},
		"a window":                    {opts: options{Schedule: hourly, Windows: nightly}, reason: inquiry.Window, next: 22 * hour},
		"a window after a later slot": {opts: options{Schedule: atOne.Schedule, Windows: nightly}, reason: inquiry.Window, next: 22 * hour},
		"a window that never opens": {
			opts: options{Schedule: hourly, Windows: []timers.Window{{Start: "0 0 * * *", Length: day, Zone: time.UTC, Deny: true}}}, reason: inquiry.Window, says: "never",
		},
		"a retry": {
			opts: options{Schedule: hourly, Retry: timers.Retry{Delay: 2 * time.Minute}}, fn: always(errBroken), reason: inquiry.Backoff, last: inquiry.Failed, next: 2 * time.Minute,
		},
		"a slot after the last retry": {
			opts: options{Schedule: hourly, Retry: timers.Retry{Limit: -1}}, fn: always(errBroken), reason: inquiry.Scheduled, last: inquiry.Failed, next: hour,
		},
		"an edit after a terminal error": {opts: options{Schedule: hourly}, fn: always(reconcile.TerminalError(errBroken)), reason: inquiry.Parked, last: inquiry.Failed},
		"When":                           {opts: options{Schedule: hourly, When: func(*widget) bool { return false }}, reason: inquiry.Unmatched, says: "When"},
		"Selector":                       {opts: options{Schedule: hourly, Selector: labels.SelectorFromSet(labels.Set{"a": "b"})}, reason: inquiry.Unmatched, says: "Selector, a=b"},
		"a valid schedule":               {opts: options{ScheduleFor: fromSpec}, edit: schedule("soon"), reason: inquiry.BadSchedule, says: "soon"},
		"any schedule":                   {opts: options{ScheduleFor: func(*widget) (timers.Schedule, error) { return nil, nil }}, reason: inquiry.Unscheduled},
		"its initial delay":              {opts: options{Schedule: hourly, InitialDelay: 2 * hour}, reason: inquiry.Delayed, says: "initial", next: 2 * hour},
		"being idle":                     {opts: options{Idle: hour}, reason: inquiry.Delayed, says: "idle", next: hour},
		"an edit after being idle":       {opts: options{Idle: second}, reason: inquiry.Unscheduled, says: "edit", last: inquiry.Succeeded},
		"nothing, as it is going":        {opts: options{Schedule: hourly}, edit: beingDeleted, reason: inquiry.Deleting},
	} {
		t.Run(name, func(t *testing.T) {
			remember(t, func(w *remembering) {
				w.create("a", stamped)
				if c.edit != nil {
					w.edit("a", c.edit)
				}
				w.run(c.opts, c.fn)
				w.sleep(time.Minute)

				got := w.explain("a")
				w.Expect(got).To(And(HaveField("Reason", c.reason), HaveField("Message", ContainSubstring(c.says))))
				w.Expect(got.LastRun != nil).To(Equal(c.last != ""))
				if c.last != "" {
					w.Expect(got.LastRun).To(And(HaveField("Result", c.last), HaveField("Time", BeTemporally("~", epoch, second))))
				}
				if c.next == 0 {
					w.Expect(got.NextRun).To(BeZero())
				} else {
					w.Expect(got.NextRun).To(BeTemporally("==", epoch.Add(c.next)))
				}
			})
		})
	}
}

func TestAnObjectThatIsDueSaysWhatHoldsItUp(t *testing.T) {
	for reason, opts := range map[inquiry.Reason]options{
		inquiry.Backlog: {Schedule: timers.Every(day), Workers: 1},
		inquiry.Limiter: {Schedule: timers.Every(day), Limiter: rate.NewLimiter(rate.Every(hour), 1)},
	} {
		remember(t, func(w *remembering) {
			w.create("a")
			w.run(opts, w.block)
			w.create("b")
			w.sleep(time.Minute)
			w.Expect(w.explain("b")).To(And(HaveField("Reason", reason), HaveField("NextRun", BeTemporally("==", w.began))))
		})
	}
}

func TestAMissingPermissionShowsInTheAnswer(t *testing.T) {
	remember(t, func(w *remembering) {
		w.create("a")
		w.serve().fail(errForbidden)
		w.cache.failure.Store(&errBroken)
		w.run(options{Schedule: atOne.Schedule, Finalizer: finalizer}, nil)
		w.Expect(w.ask(inquiry.Question{Kind: "Widget.test.tenure.dev", Namespace: "ns", Name: "a"}, 1)).To(HaveExactElements(
			And(HaveField("Task.Reason", inquiry.Starting), HaveField("Task.Error", ContainSubstring(errBroken.Error()))),
		))
		w.cache.failure.Store(nil)
		w.sleep(time.Minute)
		w.Expect(w.explain("a")).To(And(HaveField("Reason", inquiry.Writing), HaveField("Error", ContainSubstring("writing the finalizer"))))
	})
}

func TestAFailureIsExplainedAfterARestart(t *testing.T) {
	remember(t, func(w *remembering) {
		opts := options{Schedule: atOne.Schedule, Retry: timers.Retry{Delay: hour, MaxDelay: hour}}
		w.create("a", stamped)
		w.run(opts, always(errors.New(strings.Repeat("é", 1<<20))))
		w.until(hour)
		w.Expect(w.explain("a").Error).To(HaveLen(inquiry.MaxText))
		w.stop()
		w.Expect(w.ask(w.about("a"), 1)).To(BeEmpty())
		w.run(opts, nil)
		w.Expect(w.explain("a")).To(And(HaveField("Reason", inquiry.Backoff), HaveField("LastRun.Result", inquiry.Failed), HaveField("Failures", 1)))
	})
}

func TestTimersDaemonsAndSourcesAnswerThroughOneWatch(t *testing.T) {
	remember(t, func(w *remembering) {
		w.create("a")
		w.run(atOne, nil)
		w.name = uniqueName()
		w.daemon(daemonOptions{}, nil)
		w.name = uniqueName()
		w.wrapped(w.mgr, options{Schedule: timers.Every(hour)}, succeed)
		w.sleep(time.Minute)
		requests := w.server.Count("get", "list", "create", "update", "delete")
		w.sleep(45 * time.Minute)
		w.Expect(w.server.OpenWatches()).To(Equal(1))
		w.Expect(w.server.Count("get", "list", "create", "update", "delete")).To(Equal(requests))

		w.Expect(w.ask(w.about("a"), 3)).To(ConsistOf(
			HaveField("Task.Reason", inquiry.Scheduled), HaveField("Task.Message", ContainSubstring("daemon has returned")), HaveField("Task.Message", ContainSubstring("controller's queue")),
		))
		w.Expect(w.ask(inquiry.Question{}, 3)).To(HaveEach(HaveField("Counts.Tasks", 1)))
		w.Expect(w.ask(inquiry.Question{Kind: "Gadget", Name: "a"}, 1)).To(BeEmpty())
		replaced := w.about("a")
		replaced.UID = "newer"
		w.Expect(w.ask(replaced, 3)).To(HaveEach(HaveField("Task.Reason", inquiry.NotCached)))
	})
}

func TestOnlyTheOwnerOfAShardAnswersAlsoIfItArrivesJustThen(t *testing.T) {
	remember(t, func(w *remembering) {
		s, a, b := w.twoShards()
		w.start(s.runnable(w.newTimer(atOne, nil)))
		s.gain(0)
		w.sleep(0)
		w.Expect(w.explain(a).Reason).To(Equal(inquiry.Scheduled))
		w.Expect(w.ask(w.about(b), 1)).To(BeEmpty())
		w.Expect(w.ask(inquiry.Question{}, 1)).To(HaveExactElements(HaveField("Counts", &inquiry.Counts{Tasks: 1, Shards: 1, AllShards: 3})))

		answers := make(chan []inquiry.Answer)
		go func() { answers <- w.ask(w.about(b), 1) }()
		w.sleep(second / 10)
		s.gain(1)
		w.Expect(<-answers).To(HaveLen(1))
	})
}

func TestAnOpenQuestionGetsTheAnswersOfShardsThatComeLate(t *testing.T) {
	remember(t, func(w *remembering) {
		s, _, b := w.twoShards()
		w.start(s.runnable(w.newTimer(atOne, nil)))
		s.gain(0)
		w.sleep(0)
		askPatiently := func(q inquiry.Question, enough func(inquiry.Answer) bool) <-chan []inquiry.Answer {
			answers := make(chan []inquiry.Answer, 1)
			go func() {
				answers <- must(inquiry.Ask(context.Background(), w.home(), q, inquiry.Lifetime/2, func(got []inquiry.Answer) bool { return slices.ContainsFunc(got, enough) }))
			}()
			return answers
		}
		task := askPatiently(w.about(b), func(inquiry.Answer) bool { return true })
		counts := askPatiently(inquiry.Question{}, func(a inquiry.Answer) bool { return a.Counts.Shards == 2 })
		w.sleep(16 * second)
		s.gain(1)
		w.Expect([][]inquiry.Answer{<-task, <-counts}).To(HaveExactElements(
			HaveExactElements(HaveField("Task.Reason", inquiry.Scheduled)), HaveExactElements(HaveField("Counts.Tasks", 2)),
		))
	})
}

func TestTheNextRunAfterAPauseMayBeARetry(t *testing.T) {
	for delay, next := range map[time.Duration]time.Duration{hour: 2 * hour, 3 * hour: 3 * hour} {
		remember(t, func(w *remembering) {
			w.create("a")
			w.run(options{Schedule: timers.Every(day), Controls: true, Retry: timers.Retry{Delay: delay, MaxDelay: delay}}, always(errBroken))
			w.edit("a", pausedFor(controls.PauseEntry{Until: w.began.Add(2 * hour)}))
			w.sleep(time.Minute)
			w.Expect(w.explain("a").NextRun).To(BeTemporally("==", w.began.Add(next)))
			w.until(next + second)
			w.Expect(w.times("a")).To(Equal([]time.Duration{0, next}))
		})
	}
}

func TestADaemonThatReturnsNilForAPauseWasCancelled(t *testing.T) {
	remember(t, func(w *remembering) {
		w.create("a")
		w.daemon(daemonOptions{Controls: true}, func(ctx context.Context, _ *widget) error {
			<-ctx.Done()
			return nil
		})
		w.edit("a", paused("true"))
		w.sleep(time.Minute)
		w.Expect(w.explain("a")).To(And(HaveField("Reason", inquiry.Paused), HaveField("LastRun.Result", inquiry.Cancelled)))
	})
}

func TestAFloodOfQuestionsIsAnsweredSlowlyAndThenDeleted(t *testing.T) {
	testkit.LongSimulation(t)
	remember(t, func(w *remembering) {
		w.create("a")
		w.run(atOne, nil)
		w.sleep(time.Minute)
		before := w.writes()
		for i := range 1100 {
			question := map[string]string{"tenure.dev/question": []string{"{}", "{", `{"name":"` + strings.Repeat("x", 4096) + `"}`}[i%3]}
			w.server.Put("leases", memapi.Object{ObjectMeta: metav1.ObjectMeta{
				Namespace: memapi.Account.Namespace, Name: fmt.Sprint("q", i), Labels: map[string]string{"tenure.dev/role": "question"}, Annotations: question,
			}})
		}
		w.sleep(30 * second)
		w.Expect(w.writes() - before).To(And(BeNumerically(">", 0), BeNumerically("<=", 31)))
		w.sleep(10 * time.Minute)
		w.Expect(must(w.home().List(context.Background(), metav1.ListOptions{LabelSelector: "tenure.dev/role=question"})).Items).To(BeEmpty())
		w.Expect(w.explain("a").Reason).To(Equal(inquiry.Scheduled))
	})
}

func TestAPermissionThatComesLateMakesADaemonKnown(t *testing.T) {
	remember(t, func(w *remembering) {
		w.refusal = func(r memapi.Request) error {
			if since := time.Since(w.began); since < hour || since < 2*hour && r.Verb == "watch" {
				return apierrors.NewForbidden(schema.GroupResource{}, "", errBroken)
			}
			return nil
		}
		w.create("a")
		w.daemon(daemonOptions{}, w.block)
		w.until(2*hour + 2*time.Minute)
		w.Expect(w.server.Count("get", "watch")).To(BeNumerically("<", 125))
		w.Expect(w.explain("a").Reason).To(Equal(inquiry.Running))
		w.Expect(w.logs.all()).To(ConsistOf(ContainSubstring("Starting tasks"), ContainSubstring("does not know of this daemon"), ContainSubstring("grant watch")))
	})
}

func TestALeaseFollowsTheOptionControls(t *testing.T) {
	remember(t, func(w *remembering) {
		for _, obeys := range []bool{false, true, false} {
			w.run(options{Schedule: timers.Every(hour), Controls: obeys}, nil)
			w.Expect(w.lease().Annotations).To(HaveKeyWithValue("tenure.dev/controls", fmt.Sprint(obeys)))
			w.stop()
		}
	})
}
