package timers_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/memapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/timers"
)

// remembering is a world whose timers have a home, and can be restarted.
type remembering struct {
	*world
	server *memapi.Server
	term   *term
	// leases has the name of each Lease that was asked for, and refusal is the answer to such requests.
	leases  journal[string]
	refusal func(memapi.Request) error
}

func remember(t *testing.T, test func(w *remembering)) {
	simulate(t, func(inner *world) {
		w := &remembering{world: inner, server: memapi.New()}
		w.mgr.Server = w.server
		w.server.Intercept(func(request memapi.Request, _ *http.Request) error {
			if request.Resource != "leases" {
				return nil
			}
			if request.Name != "" {
				w.leases.add(request.Name)
			}
			if w.refusal != nil {
				return w.refusal(request)
			}
			return nil
		})
		defer w.stop()
		test(w)
	})
}

// run starts a new process.
func (w *remembering) run(opts options, fn timers.Func[*widget]) *timers.Timer[*widget] {
	timer := w.newTimer(opts, fn)
	w.term = startTerm(timer)
	w.sleep(0)
	return timer
}

func (w *remembering) stop() {
	if w.term != nil {
		w.term.pause(timers.ErrPaused)
		w.Expect(<-w.term.returned).To(Succeed())
		w.term = nil
	}
}

func (w *remembering) crash() {
	w.term.frozen.Store(true)
	w.term.abort(timers.ErrLeaseLost)
	w.stop()
}

// until sleeps until this long after midnight.
func (w *world) until(d time.Duration) { w.sleep(time.Until(w.began.Add(d))) }

func (w *remembering) lease() memapi.Object {
	return w.server.Get("leases", memapi.Account.Namespace, w.leases.all()[0])
}

func (w *remembering) writes() int { return w.server.Count("create", "update") }

func (w *world) slots(name string) (slots []time.Duration) {
	for _, c := range w.calls.all() {
		if c.obj.Name == name {
			slots = append(slots, c.Scheduled.Sub(w.began))
		}
	}
	return slots
}

// stamped gives an object the times that a server would.
func stamped(obj *widget) {
	now := metav1.NewTime(time.Now().Truncate(second))
	if obj.CreationTimestamp.IsZero() {
		obj.CreationTimestamp = now
	}
	obj.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "kubectl", Time: &now}}
}

func (w *world) editAsUser(name string, edit func(*widget)) {
	w.edit(name, func(obj *widget) {
		edit(obj)
		stamped(obj)
	})
}

var atOne = options{Schedule: must(timers.Cron("0 1 * * *", nil))}

// eachEnd runs a test for a graceful stop and for a crash.
func eachEnd(t *testing.T, test func(w *remembering, end func())) {
	t.Run("after a stop", func(t *testing.T) { remember(t, func(w *remembering) { test(w, w.stop) }) })
	t.Run("after a crash", func(t *testing.T) { remember(t, func(w *remembering) { test(w, w.crash) }) })
}

func TestASlotBetweenTwoProcessesGetsOneRun(t *testing.T) {
	for name, opts := range map[string]options{
		"cron":                     atOne,
		"a LastRun that is zero":   {Schedule: atOne.Schedule, LastRun: lastRun},
		"@every":                   {Schedule: must(timers.Cron("@every 1h", nil))},
		"the adopter's own":        {Schedule: scheduleFunc(atOne.Schedule.Next)},
		"one that counts from now": {Schedule: scheduleFunc(func(after time.Time) time.Time { return after.Add(hour) })},
	} {
		t.Run(name, func(t *testing.T) {
			eachEnd(t, func(w *remembering, end func()) {
				w.create("a", stamped)
				w.run(opts, nil)
				w.until(hour / 2)
				end()
				w.until(hour + time.Minute)
				w.run(opts, nil)
				w.sleep(time.Minute)
				end()
				w.run(opts, nil)
				w.until(2*hour - second)
				w.Expect(w.slots("a")).To(Equal(hours(1)))
				w.Expect(w.times("a")).To(HaveExactElements(hour + time.Minute))
			})
		})
	}
}

func TestRestartsNeitherLoseNorRepeatASpreadSlot(t *testing.T) {
	eachEnd(t, func(w *remembering, end func()) {
		for i := range 50 {
			w.create(fmt.Sprint(i), stamped)
		}
		for round := range 12 {
			w.run(options{Schedule: timers.Every(day), Spread: day}, nil)
			w.sleep(hour)
			// A crash may repeat the runs of its last 12 seconds, and the slots depend on the timer's name.
			for runs := -1; runs != len(w.calls.all()); w.sleep(15 * second) {
				runs = len(w.calls.all())
			}
			end()
			w.until(time.Duration(round+1) * 2 * hour)
		}
		w.run(options{Schedule: timers.Every(day), Spread: day}, nil)
		for i := range 50 {
			w.Expect(w.slots(fmt.Sprint(i))).To(HaveLen(1))
		}
	})
}

func TestARunThatIsCutShortIsMadeAgain(t *testing.T) {
	eachEnd(t, func(w *remembering, end func()) {
		w.create("running", stamped)
		w.create("waiting", stamped)
		opts := options{Schedule: atOne.Schedule, Workers: 1}
		w.run(opts, w.block)
		w.until(hour + time.Minute)
		end()
		w.Expect(w.causes.count()).To(Equal(1))
		w.run(opts, nil)
		w.until(day)
		w.Expect(append(w.slots("running"), w.slots("waiting")...)).To(Equal(hours(1, 1, 1)))
	})
}

func TestAMissedSlotIsSubjectToMaxLateness(t *testing.T) {
	remember(t, func(w *remembering) {
		w.create("a", stamped)
		opts := options{Schedule: atOne.Schedule, MaxLateness: hour}
		w.run(opts, nil)
		w.stop()
		w.until(3 * hour)
		for range 2 {
			w.run(opts, nil)
			w.stop()
		}
		w.Expect(w.calls.count()).To(BeZero())
		w.Expect(w.runs("skipped")).To(BeEquivalentTo(1))
	})
}

func TestARunThatOutlastsTheGraceCostsNoOtherItsRecordOnASlowServer(t *testing.T) {
	remember(t, func(w *remembering) {
		// The first causes a checkpoint, so that no regular one is due for the second before the stop has ended.
		takes := map[string]time.Duration{"first": 0, "second": 3 * second, "long": day}
		for name := range takes {
			w.create(name, stamped)
		}
		w.run(atOne, func(ctx context.Context, obj *widget) error { return takingUnlessCancelled(takes[obj.Name])(ctx, obj) })
		w.until(hour + 4*second)
		w.refusal = func(memapi.Request) error {
			time.Sleep(second + second/4)
			return nil
		}
		w.stop()
		w.sleep(time.Minute)
		w.refusal = nil
		w.run(atOne, nil)
		w.until(2 * hour)
		w.Expect(w.times("second")).To(HaveLen(1))
		w.Expect(w.times("long")).To(HaveLen(2))
	})
}

func TestARetryOutlastsARestart(t *testing.T) {
	eachEnd(t, func(w *remembering, end func()) {
		w.create("a", stamped)
		opts := options{Schedule: atOne.Schedule, Retry: timers.Retry{Delay: hour}}
		w.run(opts, failing(1))
		w.until(hour + time.Minute)
		end()
		timer := w.run(opts, nil)
		w.Expect(timer.Task(key("a"))).To(HaveField("Failures", 1))
		w.until(3 * hour)
		end()
		w.run(opts, nil)
		w.until(day)
		w.Expect(w.times("a")).To(Equal(hours(1, 2)))
		w.Expect(w.calls.all()[1].Run).To(And(HaveField("Attempt", 2), HaveField("Scheduled", BeTemporally("==", w.began.Add(hour)))))
	})
}

func TestARestartEndsParkingAndRepeatsNoTerminalError(t *testing.T) {
	remember(t, func(w *remembering) {
		w.create("a", stamped)
		w.run(atOne, func(context.Context, *widget) error { return reconcile.TerminalError(errBroken) })
		w.until(2 * hour)
		w.stop()
		w.run(atOne, nil)
		w.until(day + 2*hour)
		w.Expect(w.times("a")).To(Equal(hours(1, 25)))
	})
}

func TestANextRunOutlastsARestart(t *testing.T) {
	for name, opts := range map[string]options{"cron": atOne, "an interval": {Schedule: timers.Every(day), InitialDelay: hour}} {
		t.Run(name, func(t *testing.T) {
			eachEnd(t, func(w *remembering, end func()) {
				w.create("a", stamped)
				w.run(opts, func(ctx context.Context, _ *widget) error { return timers.SetNextRun(ctx, w.began.Add(30*hour)) })
				w.until(2 * hour)
				end()
				w.run(opts, nil)
				w.until(40 * hour)
				w.Expect(w.times("a")).To(Equal(hours(1, 30)))
			})
		})
	}
}

func TestAnObjectsOwnNextRunIsNotRepeatedAfterARestart(t *testing.T) {
	eachEnd(t, func(w *remembering, end func()) {
		w.create("a", stamped)
		opts := options{NextRun: func(*widget) time.Time { return w.began.Add(hour) }}
		for range 3 {
			w.run(opts, nil)
			w.sleep(2 * hour)
			end()
		}
		w.Expect(w.times("a")).To(Equal(hours(1)))
	})
}

func TestWhatChangesAroundARestartNeitherAddsNorLosesARun(t *testing.T) {
	opts := options{ScheduleFor: zoned, Selector: must(labels.Parse("timer!=off"))}
	for name, c := range map[string]struct {
		before []func(*widget)
		// edit comes at noon while the timer runs, or else at editedAt. The timer is down from 13:00 to 18:00.
		edit     func(*widget)
		editedAt time.Duration
		want     []time.Duration
	}{
		"moved to an hour that had passed": {edit: schedule("0 3 * * *"), want: hours(1)},
		"moved into the gap":               {edit: schedule("0 15 * * *"), want: hours(1, 15)},
		"moved in the gap, to its past":    {edit: schedule("0 15 * * *"), editedAt: 16 * hour, want: hours(1)},
		"moved in the gap, to its future":  {edit: schedule("0 15 * * *"), editedAt: 14 * hour, want: hours(1, 15)},
		"edited after a slot in the gap":   {before: []func(*widget){schedule("0 15 * * *")}, edit: value("x"), editedAt: 16 * hour, want: hours(15)},
		"matching after a slot in the gap": {before: []func(*widget){schedule("0 15 * * *"), label("off")}, edit: label("on"), editedAt: 16 * hour},
		"matching before it":               {before: []func(*widget){schedule("0 15 * * *"), label("off")}, edit: label("on"), editedAt: 14 * hour, want: hours(15)},
	} {
		t.Run(name, func(t *testing.T) {
			eachEnd(t, func(w *remembering, end func()) {
				w.create("a", append([]func(*widget){stamped, schedule("0 1 * * *")}, c.before...)...)
				w.until(hour / 2)
				w.run(opts, nil)
				w.until(12 * hour)
				if c.editedAt == 0 {
					w.editAsUser("a", c.edit)
				}
				w.until(13 * hour)
				end()
				if c.editedAt != 0 {
					w.until(c.editedAt)
					w.editAsUser("a", c.edit)
				}
				w.until(17 * hour)
				w.edit("a", func(obj *widget) { // a status write is no edit
					obj.ManagedFields = append(obj.ManagedFields, metav1.ManagedFieldsEntry{Subresource: "status", Time: new(metav1.Now())})
				})
				w.until(18 * hour)
				w.run(opts, nil)
				w.until(day)
				w.Expect(w.slots("a")).To(Equal(c.want))
			})
		})
	}
}

func TestAProgramWithAnotherScheduleInventsNoSlot(t *testing.T) {
	eachEnd(t, func(w *remembering, end func()) {
		w.create("a", stamped)
		w.run(options{Schedule: atOne.Schedule, LastRun: lastRun}, nil)
		w.until(12 * hour)
		w.edit("a", lastRan(w.began.Add(hour)))
		end()
		w.run(options{Schedule: must(timers.Cron("0 3 * * *", nil)), LastRun: lastRun}, nil)
		w.until(28 * hour)
		w.Expect(w.slots("a")).To(Equal(hours(1, 27)))
	})
}

func TestAnObjectFromTheGapStartsAtItsCreationAndOneThatMeetsANewTimerNow(t *testing.T) {
	remember(t, func(w *remembering) {
		w.create("old", stamped)
		w.until(2 * hour)
		w.run(atOne, nil)
		w.stop()
		w.until(day)
		w.create("before the slot", stamped)
		w.until(day + 2*hour)
		w.create("after the slot", stamped)
		w.run(atOne, nil)
		w.Expect([][]time.Duration{w.slots("old"), w.slots("before the slot"), w.slots("after the slot")}).To(Equal([][]time.Duration{hours(25), hours(25), nil}))
	})
}

func TestAnotherSpreadRepeatsNoSlot(t *testing.T) {
	testkit.LongSimulation(t)
	const objects = 100
	for kind, s := range map[string]timers.Schedule{"an interval": timers.Every(day), "cron": must(timers.Cron("@daily", nil))} {
		for _, spread := range []time.Duration{6 * hour, time.Minute} {
			t.Run(fmt.Sprint(kind, "/", spread), func(t *testing.T) {
				remember(t, func(w *remembering) {
					w.sleep(day - second)
					for i := range objects {
						w.create(fmt.Sprint(i))
					}
					w.run(options{Schedule: s, Spread: hour, LastRun: lastRun}, nil)
					w.sleep(hour + second)
					w.stop()
					w.Expect(w.calls.count()).To(Equal(objects))
					for i, call := range w.calls.all() {
						w.edit(call.obj.Name, lastRan(call.Scheduled.Truncate([]time.Duration{time.Microsecond, second}[i%2])))
					}
					w.run(options{Schedule: s, Spread: spread, LastRun: lastRun}, nil)
					w.sleep(22 * hour)
					w.Expect(w.calls.count()).To(Equal(objects), "the same day")
					w.sleep(12 * hour)
					w.Expect(w.calls.count()).To(Equal(2*objects), "the next day")
				})
			})
		}
	}
}

func TestACheckpointThatIsLostIsReportedAndCostsNoRun(t *testing.T) {
	overwrite := func(text string) func(*remembering) {
		return func(w *remembering) {
			w.stop()
			lease := w.lease()
			lease.Annotations = map[string]string{"tenure.dev/checkpoints": text}
			w.server.Put("leases", lease)
		}
	}
	for report, lose := range map[string]func(*remembering){
		"malformed":       overwrite("{"),
		"a later release": overwrite(`{"version":2}`),
		"deleted": func(w *remembering) {
			w.server.Delete("leases", memapi.Account.Namespace, w.lease().Name)
			w.stop()
		},
	} {
		t.Run(report, func(t *testing.T) {
			remember(t, func(w *remembering) {
				w.create("a", stamped)
				w.run(atOne, nil)
				w.sleep(time.Minute)
				lose(w)
				w.until(2 * hour)
				for range 2 {
					w.run(atOne, nil)
					w.stop()
				}
				w.Expect(w.slots("a")).To(Equal(hours(1)))
				w.Expect(w.logs.all()).To(ContainElement(And(ContainSubstring("Replacing the checkpoint"), ContainSubstring(report))))
				w.Expect(w.metric("checkpoint_errors_total")).To(BeEquivalentTo(1))
			})
		})
	}
}

func TestWithNoCheckpointEachStartRunsTheLatestSlot(t *testing.T) {
	testkit.LongSimulation(t)
	for reason, deny := range map[string]func(*remembering){
		"set Options.Home": func(w *remembering) { w.mgr.Server = nil },
		"grant get, create and update": func(w *remembering) {
			w.refusal = func(memapi.Request) error { return apierrors.NewForbidden(schema.GroupResource{}, "", errBroken) }
		},
		"Cannot reach": func(w *remembering) {
			w.refusal = func(memapi.Request) error { return errors.New("no route") }
		},
	} {
		t.Run(reason, func(t *testing.T) {
			remember(t, func(w *remembering) {
				deny(w)
				w.create("a", stamped)
				w.create("recorded", stamped, lastRan(w.began.Add(day+hour)))
				w.until(day + 2*hour)
				w.run(options{Schedule: atOne.Schedule, LastRun: lastRun}, nil)
				w.until(2*day + 2*hour)
				w.Expect(w.slots("a")).To(Equal(hours(25, 49)))
				w.Expect(w.slots("recorded")).To(Equal(hours(49)))
				w.Expect(strings.Count(strings.Join(w.logs.all(), ""), reason)).To(Equal(1))
			})
		})
	}
}

func TestCheckpointsAreWrittenSeldomAndOnlyWhenSlotsPass(t *testing.T) {
	testkit.LongSimulation(t)
	remember(t, func(w *remembering) {
		for i := range 200 {
			w.create(fmt.Sprint(i), stamped, schedule("@every 1s"))
		}
		shards := newShare(16)
		for number := range 16 {
			shards.gain(number)
		}
		w.start(shards.runnable(w.newTimer(options{ScheduleFor: fromSpec}, nil)))
		for minute, before := 0, 1; minute < 3; minute++ { // the first request asks for the home
			w.sleep(time.Minute)
			w.Expect(w.writes() - before).To(And(BeNumerically(">=", 4), BeNumerically("<=", 6)))
			before = w.writes()
		}
		w.Expect(w.server.Count("get")).To(BeNumerically("<=", w.writes()+16))

		for i := range 200 {
			w.editAsUser(fmt.Sprint(i), schedule("@monthly"))
		}
		w.sleep(time.Minute)
		before := w.server.Count("get", "create", "update")
		w.create("new", stamped, schedule("@monthly"))
		w.editAsUser("0", value("edited"))
		w.sleep(day)
		w.Expect(w.server.Count("get", "create", "update")).To(Equal(before))
	})
}

func TestAnIntervalThatRunsAtOnceWritesNoCheckpoints(t *testing.T) {
	remember(t, func(w *remembering) {
		w.create("a", stamped)
		w.run(options{Schedule: timers.Every(second)}, nil)
		w.sleep(time.Minute)
		before := w.writes()
		w.sleep(hour)
		w.Expect(w.writes()).To(Equal(before))
	})
}

func TestAnEditKeepsASlotThatAPauseHoldsBack(t *testing.T) {
	eachEnd(t, func(w *remembering, end func()) {
		w.create("a", stamped, schedule("0 1 * * *"), paused("true"))
		opts := options{ScheduleFor: fromSpec, Controls: true}
		w.run(opts, nil)
		w.until(4 * hour)
		w.editAsUser("a", schedule("0 3 * * *"))
		w.sleep(hour)
		end()
		w.run(opts, nil)
		w.editAsUser("a", paused("false"))
		w.until(28 * hour)
		w.Expect(w.slots("a")).To(Equal(hours(1, 27)))
	})
}

// The name of the Lease, and how objects and their schedules are hashed, are part of the stored format.
func TestWhatThisReleaseStoredIsFoundAndUnderstood(t *testing.T) {
	const (
		name   = "operator-timer-nightly-backup-624352d52d"
		stored = `{"version":1,"checkpoints":[{"through":946686600000000000,"serving":"AAABAAAQgAAEIAgAgwAACAQAAAAAADIAAgAAAAAASEA="}]}`
	)
	remember(t, func(w *remembering) {
		w.name = "Nightly backup"
		for _, spec := range []string{"0 1 * * *", "America/New_York|0 20 * * *", "@every 1h"} {
			w.create(spec, stamped, schedule(spec))
		}
		w.server.Put("leases", memapi.Object{ObjectMeta: metav1.ObjectMeta{
			Namespace: memapi.Account.Namespace, Name: name, Annotations: map[string]string{"tenure.dev/checkpoints": stored},
		}})
		w.until(hour + time.Minute)
		w.run(options{ScheduleFor: zoned}, nil)
		w.Expect(w.calls.all()).To(And(HaveLen(3), HaveEach(HaveField("Scheduled", BeTemporally("==", w.began.Add(hour))))))
	})
}
