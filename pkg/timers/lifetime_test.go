package timers_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/timers"
	"github.com/tenure-operator/tenure/pkg/timers/internal/feed"
)

func (w *world) deselect() {
	w.cache.deselected.Store(true)
	w.notify(func(h toolscache.ResourceEventHandler) { h.(feed.Handler).OnNamespaceLeaving("ns", seam.Deselected) })
}

func TestATaskEndsAtOnceWithItsCause(t *testing.T) {
	for name, c := range map[string]struct {
		end   func(*world)
		cause error
	}{
		"removal": {func(w *world) { w.remove("a") }, timers.ErrDeleted},
		"a removal that the watch missed": {func(w *world) {
			w.notify(func(h toolscache.ResourceEventHandler) {
				h.OnDelete(toolscache.DeletedFinalStateUnknown{Obj: w.store.objects["a"]})
			})
		}, timers.ErrDeleted},
		"a deletionTimestamp": {func(w *world) { w.edit("a", func(obj *widget) { obj.DeletionTimestamp = new(metav1.Now()) }) }, timers.ErrDeleted},
		"a replacement":       {func(w *world) { w.create("a") }, timers.ErrDeleted},
		"When":                {func(w *world) { w.edit("a", value("off")) }, timers.ErrUnmatched},
		"Selector":            {func(w *world) { w.edit("a", label("off")) }, timers.ErrUnmatched},
		"a deselection":       {(*world).deselect, timers.ErrNamespaceLeft},
		"a dropped namespace": {func(w *world) {
			w.notify(func(h toolscache.ResourceEventHandler) { h.(feed.Handler).OnNamespaceLeft("ns", seam.Deselected) })
		}, timers.ErrNamespaceLeft},
	} {
		when, selector := func(obj *widget) bool { return obj.Spec.Value != "off" }, labels.SelectorFromSet(labels.Set{"timer": "on"})
		for kind, start := range map[string]func(*world){
			"running": func(w *world) {
				w.timer(options{Schedule: timers.Every(second), When: when, Selector: selector}, w.block)
			},
			"waiting": func(w *world) { w.timer(options{Schedule: timers.Every(second), When: when, Selector: selector}, nil) },
			"daemon":  func(w *world) { w.daemon(daemonOptions{When: when, Selector: selector}, w.block) },
		} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				simulate(t, func(w *world) {
					w.create("a", label("on"))
					start(w)
					w.Expect(w.metric("tasks")).To(Equal(1.0))
					c.end(w)
					if kind != "waiting" {
						w.Expect(w.causes.all()).To(ConsistOf(c.cause))
						w.Expect(w.runs("cancelled")).To(Equal(1.0))
					}
					w.sleep(time.Hour)
					w.Expect(w.calls.count()).To(Equal(1))
					w.Expect(w.metric("tasks") + w.runs("error")).To(BeZero())
					w.Expect(w.events.all()).To(BeEmpty())
				})
			})
		}
	}
}

func TestARunThatWaitsForAWorkerDoesNotStartAfterTheDeletion(t *testing.T) {
	simulate(t, func(w *world) {
		w.timer(options{Schedule: timers.Every(day), Workers: 1}, taking(second))
		w.create("a")
		w.create("b")
		w.remove("b")
		w.sleep(time.Minute)
		w.Expect(w.times("b")).To(BeEmpty())
	})
}

func TestASuccessorWaitsForItsPredecessorAndStartsAfresh(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a", value("first"))
		w.timer(options{Schedule: timers.Every(time.Minute)}, func(ctx context.Context, obj *widget) error {
			time.Sleep(5 * second)
			w.causes.add(context.Cause(ctx))
			w.Expect(timers.Latest(ctx, obj).UID).To(Equal(obj.UID))
			return ctx.Err()
		})
		w.remove("a")
		w.create("a", value("second"))
		w.remove("a")
		w.create("a", value("third"))
		w.sleep(20 * second)
		w.Expect(w.times("a")).To(Equal(seconds(0, 5)))
		w.Expect(w.causes.all()).To(Equal([]error{timers.ErrDeleted, nil}))
		w.Expect(w.calls.all()[1].obj.Spec.Value).To(Equal("third"))
		w.Expect(w.calls.all()[1].Attempt).To(Equal(1))
	})
}

func TestADrainingNamespaceRunsNothingUntilItIsSelectedAgain(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		w.timer(options{Schedule: timers.Every(10 * second)}, nil)
		w.deselect()
		w.edit("a", value("edited"))
		w.create("b")
		w.sleep(25 * second)
		w.cache.deselected.Store(false)
		w.notify(func(h toolscache.ResourceEventHandler) { h.(feed.Handler).OnNamespaceReselected("ns") })
		w.sleep(10 * second)
		w.Expect(w.times("a")).To(Equal(seconds(0, 25, 35)))
		w.Expect(w.times("b")).To(Equal(seconds(25, 35)))
	})
}

func TestEventsFromManyGoroutinesNeverOverlapRuns(t *testing.T) {
	simulate(t, func(w *world) {
		var running sync.Map
		timer := w.timer(options{Schedule: scheduleFunc(func(after time.Time) time.Time { return after.Add(time.Millisecond) })},
			func(_ context.Context, obj *widget) error {
				_, overlaps := running.LoadOrStore(obj.Namespace, true)
				w.Expect(overlaps).To(BeFalse())
				time.Sleep(2 * time.Millisecond)
				running.Delete(obj.Namespace)
				return nil
			})
		h := w.store.handlers.all()[0]
		var namespaces sync.WaitGroup
		for i := range 8 {
			namespaces.Go(func() {
				obj := &widget{ObjectMeta: metav1.ObjectMeta{Namespace: fmt.Sprint(i), Name: "a"}}
				for round := range 100 {
					h.OnAdd(obj, false)
					time.Sleep(time.Duration(round%4) * time.Millisecond)
					h.OnUpdate(obj, obj)
					h.(feed.Handler).OnNamespaceLeaving(obj.Namespace, seam.Deselected)
					h.(feed.Handler).OnNamespaceReselected(obj.Namespace)
					time.Sleep(time.Duration(round%3) * time.Millisecond)
					h.OnDelete(obj)
				}
			})
		}
		namespaces.Wait()
		w.sleep(second)
		w.Expect(w.calls.count()).To(BeNumerically(">", 200))
		w.Expect(timer.Status()).To(Equal(timers.Status{State: timers.StateActive}))
	})
}

func TestAStopGivesRunsTheGraceAndStartsNothing(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("finishes")
		w.create("blocks")
		timer := w.newTimer(options{Schedule: timers.Every(second)}, func(ctx context.Context, obj *widget) error {
			if obj.Name == "blocks" {
				return w.block(ctx, obj)
			}
			time.Sleep(2 * second)
			return ctx.Err()
		})
		w.Expect(w.start(timer)()).To(Succeed())
		w.Expect(time.Since(w.began)).To(Equal(5 * second))
		w.Expect(w.calls.count()).To(Equal(2))
		w.Expect(w.causes.all()).To(ConsistOf(timers.ErrShuttingDown))
		w.Expect([]float64{w.runs("success"), w.runs("cancelled"), w.runs("error"), w.metric("tasks")}).To(Equal([]float64{1, 1, 0, 0}))
		w.Expect(timer.Status()).To(Equal(timers.Status{State: timers.StateInactive}))
	})
}

func TestARunThatIgnoresCancellationIsNamedAndNotOverlapped(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("deaf")
		timer := w.newTimer(options{Schedule: timers.Every(day)}, func(context.Context, *widget) error {
			time.Sleep(time.Until(w.began.Add(30 * second)))
			return nil
		})
		w.Expect(w.start(timer)()).To(And(MatchError(timers.ErrStuck), MatchError(ContainSubstring("ns/deaf"))))
		w.Expect(time.Since(w.began)).To(Equal(6 * second))
		w.Expect(w.start(timer)()).To(Succeed())
		w.start(timer)
		w.sleep(time.Minute)
		w.Expect(w.times("deaf")).To(Equal(seconds(0, 30)))
	})
}

func TestATermIsNotReportedDrainedWhileARunGoesOn(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("deaf")
		term := startTerm(w.newTimer(options{Schedule: timers.Every(day)}, taking(time.Minute)))
		w.sleep(second)
		term.pause(timers.ErrPaused)
		w.sleep(58 * second)
		w.Expect(term.returned).NotTo(Receive())
		w.Expect(w.logs.all()).To(ContainElement(ContainSubstring("ns/deaf")))
		w.sleep(second)
		w.Expect(term.returned).To(Receive(BeNil()))
	})
}

func TestALostLeaseSkipsAGraceThatIsUnderWay(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		timer := w.newTimer(options{Schedule: timers.Every(day)}, w.block)
		term := startTerm(timer)
		w.sleep(second)
		term.pause(timers.ErrPaused)
		w.sleep(second)
		w.Expect(timer.Status().State).To(Equal(timers.StateStopping))
		term.abort(timers.ErrLeaseLost)
		w.sleep(0)
		w.Expect(w.causes.all()).To(ConsistOf(timers.ErrLeaseLost))
		w.Expect(term.returned).To(Receive(BeNil()))
	})
}

func TestAProcessThatWakesWithoutItsLeaseStartsNothing(t *testing.T) {
	simulate(t, func(w *world) {
		terms := []*term{startTerm(w.newTimer(options{Schedule: timers.Every(second)}, nil)), startTerm(w.newDaemon(daemonOptions{}, nil))}
		w.sleep(0)
		w.create("a")
		for _, term := range terms {
			term.frozen.Store(true)
			defer term.abort(timers.ErrLeaseLost)
		}
		w.create("b")
		w.sleep(10 * second)
		w.Expect(w.times("a")).To(Equal(seconds(0, 0)))
		w.Expect(w.times("b")).To(BeEmpty())
	})
}

func TestAHundredTermsLeaveNothingBehind(t *testing.T) {
	testkit.LongSimulation(t)
	simulate(t, func(w *world) {
		w.create("a")
		timer := w.newTimer(options{Schedule: timers.Every(day)}, nil)
		w.Expect(timer.Restartable() && timer.NeedLeaderElection()).To(BeTrue())
		for range 100 {
			term := startTerm(timer)
			w.sleep(second)
			w.Expect(w.metric("tasks")).To(Equal(1.0))
			w.Expect(timer.Start(w.t.Context())).To(MatchError(ContainSubstring("running already")))
			term.pause(timers.ErrPaused)
			w.Expect(<-term.returned).To(Succeed())
			w.Expect(w.store.handlers.all()).To(BeEmpty())
		}
		w.Expect(w.calls.count()).To(Equal(100))
	})
}

func TestAKindThatCannotBeWatchedIsRetriedAndShown(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		w.cache.failure.Store(&errBroken)
		timer := w.newTimer(options{Schedule: timers.Every(day)}, nil)
		w.Expect(timer.ReadinessCheck()(nil)).To(Succeed(), "a standby is ready")

		w.start(timer)
		w.sleep(time.Minute)
		w.Expect(timer.ReadinessCheck()(nil)).To(MatchError(errBroken))
		w.Expect(w.metric("read_errors_total")).To(BeNumerically("~", 15, 10))
		w.cache.failure.Store(nil)
		w.sleep(10 * second)
		w.Expect(timer.Status()).To(Equal(timers.Status{State: timers.StateActive, Tasks: 1}))
	})
}
