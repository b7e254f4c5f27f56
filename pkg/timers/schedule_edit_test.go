package timers_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure-operator/tenure/pkg/timers"
)

// A simulation begins at midnight UTC, so these are times of day.
const hour = time.Hour

func hours(values ...float64) (durations []time.Duration) {
	for _, value := range values {
		durations = append(durations, time.Duration(value*float64(hour)))
	}
	return durations
}

// zoned is fromSpec, with two more forms: "ZONE|cron", and "own cron" for a Schedule of the adopter's.
func zoned(obj *widget) (timers.Schedule, error) {
	if zone, spec, ok := strings.Cut(obj.Spec.Schedule, "|"); ok {
		return timers.Cron(spec, must(time.LoadLocation(zone)))
	}
	if spec, ok := strings.CutPrefix(obj.Spec.Schedule, "own "); ok {
		return scheduleFunc(must(timers.Cron(spec, nil)).Next), nil
	}
	return fromSpec(obj)
}

func editedAt(at time.Time) func(*widget) {
	return func(obj *widget) {
		obj.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "kubectl", Time: &metav1.Time{Time: at}}}
	}
}

func TestEditingAScheduleAtNoonInventsNoSlot(t *testing.T) {
	for name, c := range map[string]struct {
		from, to string
		want     []time.Duration
	}{
		"a later hour":         {"0 1 * * *", "0 3 * * *", hours(1, 27)},
		"an hour to come":      {"0 1 * * *", "0 15 * * *", hours(1, 15)},
		"before the first run": {"0 23 * * *", "0 3 * * *", hours(27)},
		"another zone":         {"0 1 * * *", "America/New_York|0 1 * * *", hours(1, 30)},
		"more often":           {"0 1 * * *", "0 1,9,17 * * *", hours(1, 17, 25)},
		"from an interval":     {"24h", "0 3 * * *", hours(0, 27)},
		"to an interval":       {"0 1 * * *", "20h", hours(1, 21)},
		"from never":           {"", "0 3 * * *", hours(27)},
		"from a mistake":       {"0 3 * *", "0 3 * * *", hours(27)},
		"the adopter's own":    {"own 0 1 * * *", "own 0 3 * * *", hours(1, 27)},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				w.create("a", schedule(c.from))
				w.timer(options{ScheduleFor: zoned, LastRun: lastRun}, nil)
				w.sleep(12 * hour)
				w.edit("a", schedule(c.to))
				for i := range 19 {
					w.sleep(hour)
					w.edit("a", value(fmt.Sprint(i)))
				}
				w.Expect(w.times("a")).To(Equal(c.want))
			})
		})
	}
}

func TestAnEditKeepsASlotThatIsWaitingToRun(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a", schedule("0 1 * * *"))
		w.create("b", schedule("30 1 * * *"))
		w.timer(options{ScheduleFor: fromSpec, Workers: 1}, taking(hour))
		w.sleep(hour + 45*time.Minute)
		w.edit("b", value("edited"))
		w.sleep(3 * hour)
		w.Expect(w.times("b")).To(Equal(hours(2)))
	})
	simulate(t, func(w *world) {
		w.create("a", schedule("0 1 * * *"))
		w.timer(options{ScheduleFor: fromSpec, Idle: 2 * hour}, nil)
		w.sleep(hour + hour/2)
		w.edit("a", value("edited"))
		w.sleep(3 * hour)
		w.Expect(w.times("a")).To(Equal(hours(3.5)))
	})
}

func TestARestartTellsAChangedScheduleFromAMissedSlot(t *testing.T) {
	const late = 20*time.Minute + 7*second
	for name, c := range map[string]struct {
		schedule              string
		recorded, edited, now time.Duration
		want                  time.Duration
	}{
		"moved to a later hour":             {"0 3 * * *", hour, 0, 12 * hour, 27 * hour},
		"moved to another zone":             {"America/New_York|0 1 * * *", hour, 0, 12 * hour, 30 * hour},
		"moved, in the adopter's own":       {"own 0 3 * * *", hour, 0, 12 * hour, 27 * hour},
		"moved, and down for a day":         {"0 1 * * *", 3 * hour, 0, 36 * hour, 36 * hour},
		"edited after the new slot":         {"0 3 * * *", hour, 12 * hour, 26 * hour, 27 * hour},
		"edited before the new slot":        {"0 3 * * *", hour, 2 * hour, 12 * hour, 12 * hour},
		"edited, with the end recorded":     {"0 3 * * *", hour + late, 12 * hour, 13 * hour, 27 * hour},
		"missed":                            {"0 1 * * *", hour, 0, 26 * hour, 26 * hour},
		"missed, and edited in the outage":  {"0 1 * * *", hour, 25*hour + 5*time.Minute, 26 * hour, 26 * hour},
		"missed, with the end recorded":     {"0 1 * * *", hour + late, 25*hour + second, 25*hour + time.Minute, 25*hour + time.Minute},
		"missed, after a run out of turn":   {"0 1 * * *", 22*hour + late, 0, 26 * hour, 26 * hour},
		"missed, with the creation as last": {"0 1 * * *", 0, 0, 2 * hour, 2 * hour},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				w.sleep(c.now)
				w.create("a", schedule(c.schedule), lastRan(w.began.Add(c.recorded)), editedAt(w.began.Add(c.edited)),
					func(obj *widget) { obj.CreationTimestamp.Time = w.began })
				w.timer(options{ScheduleFor: zoned, LastRun: lastRun}, nil)
				w.edit("a", value("edited"))
				w.sleep(c.want - c.now + hour)
				w.Expect(w.times("a")).To(HaveExactElements(c.want))
			})
		})
	}
}

func TestAShiftedPhaseRepeatsNoRecordedSlot(t *testing.T) {
	const objects = 100
	for kind, s := range map[string]timers.Schedule{"an interval": timers.Every(day), "cron": must(timers.Cron("@daily", nil))} {
		for name, c := range map[string]struct {
			before, after    time.Duration
			renamed, restore bool
		}{
			"a new name":        {hour, hour, true, false},
			"a restored backup": {hour, hour, false, true},
			"a wider spread":    {hour, 6 * hour, false, false},
			"a narrower spread": {hour, time.Minute, false, false},
		} {
			t.Run(kind+"/"+name, func(t *testing.T) {
				simulate(t, func(w *world) {
					w.sleep(day - second)
					for i := range objects {
						w.create(fmt.Sprint(i))
					}
					stop := w.start(w.newTimer(options{Schedule: s, Spread: c.before, LastRun: lastRun}, nil))
					w.sleep(hour + second)
					w.Expect(stop()).To(Succeed())
					w.Expect(w.calls.count()).To(Equal(objects))
					for i, call := range w.calls.all() {
						record := lastRan(call.Scheduled.Truncate([]time.Duration{time.Microsecond, second}[i%2]))
						w.edit(call.obj.Name, record)
						if c.restore {
							w.create(call.obj.Name, record)
						}
					}
					if c.renamed {
						w.name = uniqueName()
					}

					w.timer(options{Schedule: s, Spread: c.after, LastRun: lastRun}, nil)
					w.sleep(22 * hour)
					w.Expect(w.calls.count()).To(Equal(objects), "the same day")
					w.sleep(12 * hour)
					w.Expect(w.calls.count()).To(Equal(2*objects), "the next day")
				})
			})
		}
	}
}

func TestLengtheningASpreadIntervalBringsNoRunForward(t *testing.T) {
	simulate(t, func(w *world) {
		for i := range 100 {
			w.create(fmt.Sprint(i), schedule("1h"))
		}
		w.timer(options{ScheduleFor: fromSpec, Spread: day}, nil)
		w.sleep(hour)
		for i := range 100 {
			w.edit(fmt.Sprint(i), schedule("5h"))
		}
		w.sleep(10 * hour)
		for i := range 100 {
			times := w.times(fmt.Sprint(i))
			w.Expect(times[1] - times[0]).To(And(BeNumerically(">=", 5*hour/2), BeNumerically("<", 10*hour)))
		}
	})
}
