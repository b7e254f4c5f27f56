package timers_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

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

func TestWithNoCheckpointYetAMissedSlotCountsFromLastRun(t *testing.T) {
	const late = 20*time.Minute + 7*second
	for name, c := range map[string]struct{ recorded, now time.Duration }{
		"missed":                            {hour, 26 * hour},
		"missed, with the end recorded":     {hour + late, 25*hour + time.Minute},
		"missed, after a run out of turn":   {22 * hour, 26 * hour},
		"missed, with the creation as last": {0, 2 * hour},
	} {
		t.Run(name, func(t *testing.T) {
			remember(t, func(w *remembering) {
				w.create("a", stamped, schedule("0 1 * * *"), lastRan(w.began.Add(c.recorded)))
				w.sleep(c.now)
				w.editAsUser("a", value("edited"))
				w.run(options{ScheduleFor: zoned, LastRun: lastRun}, nil)
				w.sleep(hour)
				w.Expect(w.times("a")).To(HaveExactElements(c.now))
			})
		})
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
