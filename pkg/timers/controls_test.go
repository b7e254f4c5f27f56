package timers_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/controls"
	"github.com/tenure-operator/tenure/pkg/timers"
)

// recordKeeper is a server that takes only the records of requests.
type recordKeeper struct {
	client.Client
	key     string
	records journal[string]
	// limiter may be nil.
	limiter *rate.Limiter
}

func (k *recordKeeper) Patch(ctx context.Context, obj client.Object, patch client.Patch, _ ...client.PatchOption) error {
	if k.limiter != nil {
		if err := k.limiter.Wait(ctx); err != nil {
			return err
		}
	}
	var operations []struct{ Value string }
	if err := json.Unmarshal(must(patch.Data(obj)), &operations); err != nil {
		return err
	}
	k.records.add(operations[1].Value)
	obj.SetAnnotations(map[string]string{k.key: operations[1].Value})
	return nil
}

// results returns the request and the result of each record that was written.
func (k *recordKeeper) results() (results []string) {
	for _, value := range k.records.all() {
		var record controls.Record
		must(record, json.Unmarshal([]byte(value), &record))
		results = append(results, record.Request+" "+string(record.Result))
	}
	return results
}

type managerWithKeeper struct {
	manager.Manager
	keeper *recordKeeper
}

func (m managerWithKeeper) GetClient() client.Client { return m.keeper }

func (w *world) keepRecords() *recordKeeper {
	keeper := &recordKeeper{key: controls.RecordKey(w.name)}
	w.mgr.Manager = managerWithKeeper{Manager: w.mgr.Manager, keeper: keeper}
	return keeper
}

// shown is the edit with which the cache shows the last record.
func (k *recordKeeper) shown() func(*widget) {
	return annotation(k.key, k.records.all()[k.records.count()-1])
}

func annotation(key, value string) func(*widget) {
	return func(obj *widget) { metav1.SetMetaDataAnnotation(&obj.ObjectMeta, key, value) }
}

func paused(value string) func(*widget)    { return annotation(timers.PausedAnnotation, value) }
func requested(value string) func(*widget) { return annotation(timers.RunNowAnnotation, value) }

func (w *world) requests() (requests []string) {
	for _, c := range w.calls.all() {
		requests = append(requests, c.Request)
	}
	return requests
}

func TestAPauseCollapsesSlotsAsAnOutageDoes(t *testing.T) {
	for maxLateness, want := range map[time.Duration][]time.Duration{0: seconds(0, 10, 47, 50), 5 * second: seconds(0, 10, 50)} {
		simulate(t, func(w *world) {
			timer := w.timer(options{Schedule: timers.Every(10 * second), Controls: true, MaxLateness: maxLateness}, nil)
			w.create("a")
			w.create("b")
			w.sleep(15 * second)
			w.edit("a", paused("other, "+w.name))
			w.Expect(timer.Task(key("a"))).To(Equal(timers.TaskStatus{Paused: true}))
			w.Expect([]float64{float64(timer.Status().Paused), w.metric("paused_tasks")}).To(HaveEach(1.0))
			w.sleep(32 * second)
			w.edit("a", paused("false"))
			w.sleep(5 * second)
			w.Expect(w.times("a")).To(Equal(want))
			w.Expect(w.times("b")).To(HaveLen(6))
			w.Expect([]float64{float64(timer.Status().Paused), w.metric("paused_tasks")}).To(HaveEach(0.0))
			w.Expect(w.events.all()).To(BeEmpty())
		})
	}
}

func TestAPauseHoldsRetriesAndRunNowAndIsCountedOnlyWhileTheTaskLives(t *testing.T) {
	simulate(t, func(w *world) {
		timer := w.newTimer(options{Schedule: timers.Every(day), Controls: true}, failing(1))
		stop := w.start(timer)
		w.create("a")
		w.edit("a", paused("true"))
		w.Expect(timer.RunNow(key("a"))).To(Succeed())
		w.sleep(time.Minute)
		w.edit("a", paused(""))
		w.sleep(time.Minute)
		w.Expect(w.times("a")).To(Equal(seconds(0, 60)))

		w.create("b", paused("true"))
		w.create("c", paused("true"))
		w.remove("b")
		w.Expect(w.metric("paused_tasks")).To(BeEquivalentTo(1))
		w.Expect(stop()).To(Succeed())
		w.Expect(w.metric("paused_tasks")).To(BeZero())
	})
}

func TestTheAnnotationsMeanNothingWithoutControls(t *testing.T) {
	simulate(t, func(w *world) {
		w.timer(options{Schedule: timers.Every(day)}, nil)
		w.create("a", paused("true"))
		w.edit("a", requested("1"))
		w.Expect(w.requests()).To(Equal([]string{""}))
	})
}

func TestAPauseIsReadAsPeopleWriteIt(t *testing.T) {
	simulate(t, func(w *world) {
		pausing := []string{"yes", "1", "on", `"true"`, "true # incident", strings.ToUpper(w.name), "until Monday"}
		others := []string{"false", "0", "no", "'False' # over", "timre"}
		for _, value := range append(pausing, others...) {
			w.create(value, paused(value))
		}
		w.timer(options{Schedule: timers.Every(10 * second), Controls: true}, nil)
		w.edit("timre", requested("timers=timre;1"))
		w.edit("yes", requested("timers=;1"))
		w.edit("until Monday", value("edited"))
		w.sleep(15 * second)
		for _, value := range pausing {
			w.Expect(w.times(value)).To(BeEmpty(), value)
		}
		for _, value := range others {
			w.Expect(w.times(value)).To(Equal(seconds(0, 10)), value)
		}
		w.Expect(w.events.all()).To(ConsistOf("until Monday InvalidAnnotation", "timre InvalidAnnotation", "timre InvalidAnnotation", "yes InvalidAnnotation"))
	})
}

func TestEachNewValueGivesOneRun(t *testing.T) {
	simulate(t, func(w *world) {
		keeper := w.keepRecords()
		w.timer(options{Schedule: timers.Every(day), Controls: true}, nil)
		w.create("a")
		for _, request := range []string{"1", "1", "", "1", "2", "1", "timers=other;3", "timers=other," + w.name + ";4"} {
			w.edit("a", requested(request))
			w.sleep(second)
			w.edit("a", keeper.shown())
		}
		last := "timers=other," + w.name + ";4"
		w.Expect(w.requests()).To(Equal([]string{"", "1", "2", last}))
		w.Expect(keeper.results()).To(Equal([]string{"1 Succeeded", "2 Succeeded", "1 Succeeded", last + " Succeeded"}),
			"a quick run needs one write, and an old request gets its old record back")

		w.create("a", requested(last), keeper.shown())
		w.create("a", requested(last))
		w.Expect(w.requests()[4:]).To(Equal([]string{"", last}), "a replacement goes by its own record")
	})
}

func TestARequestOverridesAPauseAWindowAndParking(t *testing.T) {
	simulate(t, func(w *world) {
		keeper := w.keepRecords()
		timer := w.timer(options{Schedule: timers.Every(second), Controls: true, Windows: []timers.Window{{Start: "0 0 1 1 *", Length: time.Minute}}},
			func(context.Context, *widget) error { return reconcile.TerminalError(errBroken) })
		w.create("a")
		w.sleep(time.Hour)
		w.edit("a", paused("true"))
		w.Expect(timer.Task(key("a"))).To(And(HaveField("Parked", true), HaveField("Paused", true)))
		w.edit("a", requested("1"))
		w.sleep(time.Hour)
		w.Expect(w.requests()).To(Equal([]string{"", "1"}))
		w.Expect(w.calls.all()[1].WindowCloses).To(BeZero())
		w.Expect(keeper.records.all()).To(HaveExactElements(And(ContainSubstring(`"Failed"`), ContainSubstring(errBroken.Error()))))
	})
}

func TestNeitherARequestNorItsRecordIsAnEdit(t *testing.T) {
	simulate(t, func(w *world) {
		keeper := w.keepRecords()
		w.timer(options{Idle: 10 * second, Controls: true}, nil)
		w.create("a")
		w.sleep(time.Minute)
		w.edit("a", requested("1"))
		w.edit("a", keeper.shown())
		w.sleep(time.Minute)
		w.Expect(w.times("a")).To(Equal(seconds(10, 60)))
	})
}

func TestRequestsDuringARunCollapseAndOneCanBeWithdrawn(t *testing.T) {
	simulate(t, func(w *world) {
		keeper := w.keepRecords()
		w.timer(options{Schedule: timers.Every(day), Controls: true}, func(context.Context, *widget) error { time.Sleep(10 * second); return nil })
		w.create("a", requested("1"))
		for _, request := range []string{"2", "3", "timers=other;4"} {
			w.sleep(second)
			w.edit("a", requested(request))
		}
		w.sleep(time.Minute)
		w.Expect(keeper.results()).To(Equal([]string{"1 Accepted", "2 Accepted", "3 Accepted", "3 Succeeded"}))
		for _, request := range []string{"5", "6", ""} {
			w.edit("a", requested(request))
		}
		w.sleep(time.Minute)
		w.Expect(w.requests()).To(Equal([]string{"1", "3", "5"}))
	})
}

func TestAnInterruptedRequestIsRunByTheShardsNextOwner(t *testing.T) {
	simulate(t, func(w *world) {
		keeper, s := w.keepRecords(), newShare(1)
		var attempts atomic.Int64
		w.create("a", paused("true"), requested("1"))
		w.start(s.runnable(w.newTimer(options{Schedule: timers.Every(day), Controls: true}, func(ctx context.Context, obj *widget) error {
			if attempts.Add(1) == 1 {
				return w.block(ctx, obj)
			}
			return nil
		})))
		for range 3 {
			s.gain(0)
			w.sleep(second)
			<-s.release(0)
			w.edit("a", keeper.shown())
		}
		w.Expect(w.requests()).To(Equal([]string{"1", "1"}))
		w.Expect(keeper.results()).To(Equal([]string{"1 Accepted", "1 Succeeded"}))
	})
}

func TestADaemonIsStoppedByAPauseAndRestartedByARequest(t *testing.T) {
	simulate(t, func(w *world) {
		keeper := w.keepRecords()
		daemon := w.daemon(daemonOptions{Controls: true}, w.block)
		w.create("a")
		for _, edit := range []func(*widget){requested("1"), paused("true"), paused(""), paused("true"), requested("2"), paused("")} {
			w.sleep(10 * second)
			w.edit("a", edit)
		}
		w.Expect(w.times("a")).To(Equal(seconds(0, 10, 30, 50)))
		w.Expect(w.causes.all()).To(Equal([]error{timers.ErrRequested, timers.ErrSuspended, timers.ErrSuspended}))
		w.Expect(keeper.results()).To(Equal([]string{"1 Started", "2 Started"}))
		w.Expect(daemon.Task(key("a"))).To(Equal(timers.TaskStatus{Running: true}))
	})
}

func TestRequestedRunsDoNotOutpaceTheirRecords(t *testing.T) {
	for served, runs := range map[time.Duration]int{5 * second: 30, 2 * time.Minute: 1000} {
		simulate(t, func(w *world) {
			keeper := w.keepRecords()
			keeper.limiter = rate.NewLimiter(20, 1)
			stop := w.start(w.newTimer(options{Schedule: timers.Every(day), Controls: true}, nil))
			for i := range 1000 {
				w.create(fmt.Sprint(i), requested("1"))
			}
			w.sleep(served)
			w.Expect(stop()).To(Succeed())
			succeeded := slices.DeleteFunc(keeper.results(), func(result string) bool { return result != "1 Succeeded" })
			w.Expect(succeeded).To(HaveLen(w.calls.count()), "the next leader repeats a run that has no result")
			w.Expect(w.calls.count()).To(BeNumerically(">=", runs))
		})
	}
}

func TestAWithdrawnRequestIsNotLeftAccepted(t *testing.T) {
	simulate(t, func(w *world) {
		keeper := w.keepRecords()
		w.timer(options{Schedule: timers.Every(day), Controls: true, Limiter: rate.NewLimiter(rate.Every(time.Minute), 1)}, nil)
		w.create("a")
		w.edit("a", requested("1"))
		w.sleep(second)
		w.edit("a", keeper.shown())
		w.edit("a", requested(""))
		w.edit("a", requested("timers=other;2")) // the cache still shows Accepted
		w.sleep(time.Hour)
		w.Expect(w.requests()).To(Equal([]string{""}))
		w.Expect(keeper.results()).To(Equal([]string{"1 Accepted", "1 Withdrawn"}))
	})
}

func TestAnAcceptedRequestOutlastsOneForAnotherTimerAndAMove(t *testing.T) {
	simulate(t, func(w *world) {
		keeper, s, own := w.keepRecords(), newShare(1), "timers="+w.name+";1"
		w.create("a", paused("true"), requested(own))
		w.start(s.runnable(w.newTimer(options{Schedule: timers.Every(day), Controls: true}, func(ctx context.Context, obj *widget) error {
			if w.calls.count() == 1 {
				return w.block(ctx, obj)
			}
			return nil
		})))
		for range 3 {
			s.gain(0)
			w.sleep(second)
			w.edit("a", requested("timers=other;2"))
			<-s.release(0)
			w.edit("a", keeper.shown())
		}
		w.Expect(w.requests()).To(Equal([]string{own, own}))
		w.Expect(keeper.results()).To(Equal([]string{own + " Accepted", own + " Succeeded"}))
	})
}
