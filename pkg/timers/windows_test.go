package timers_test

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/time/rate"

	"github.com/tenure-operator/tenure/pkg/timers"
)

func TestWhatAWindowLeavesOverGoesFirstInTheNext(t *testing.T) {
	for name, c := range map[string]struct {
		opts options
		fn   timers.Func[*widget]
	}{
		"for want of workers": {options{Workers: 1}, taking(time.Minute)},
		"for want of tokens":  {options{Limiter: rate.NewLimiter(rate.Every(time.Minute), 1)}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				for i := range 24 {
					w.create(fmt.Sprint(i))
				}
				c.opts.Schedule = must(timers.Cron("@hourly", nil))
				c.opts.Windows = []timers.Window{{Start: "30 * * * *", Length: 8*time.Minute - second}}
				w.timer(c.opts, c.fn)
				w.sleep(10 * hour)
				for i := range 24 {
					w.Expect(w.times(fmt.Sprint(i))).To(HaveLen(3))
				}
			})
		})
	}
}

func TestSpreadSlotsAreSpreadOverAWindow(t *testing.T) {
	simulate(t, func(w *world) {
		const objects = 400
		for i := range objects {
			w.create(fmt.Sprint(i))
		}
		w.until(7 * hour)
		timer := w.timer(options{Schedule: timers.Every(day), Spread: day, Windows: []timers.Window{{Start: "0 2 * * *", Length: 4 * hour}}}, nil)
		forecast := must(timer.Task(key("0"))).NextRun
		w.sleep(2 * day)

		perHour := map[time.Duration]int{}
		for i := range objects {
			times := w.times(fmt.Sprint(i))
			w.Expect(times).NotTo(BeEmpty())
			perHour[(times[len(times)-1]-2*day).Truncate(hour)]++
		}
		w.Expect(perHour).To(HaveLen(4))
		w.Expect(perHour).To(HaveEach(BeNumerically("~", objects/4, objects/10)))
		w.Expect(w.began.Add(w.times("0")[0])).To(BeTemporally("==", forecast))
	})
}

func TestSpreadingOverAWindowCostsNoSlotItsMaxLateness(t *testing.T) {
	simulate(t, func(w *world) {
		for i := range 50 {
			w.create(fmt.Sprint(i))
		}
		w.timer(options{
			Schedule: atOne.Schedule, Spread: hour, MaxLateness: hour + time.Minute, Windows: []timers.Window{{Start: "0 2 * * *", Length: 4 * hour}},
		}, nil)
		w.sleep(day)
		w.Expect(w.calls.count()).To(Equal(50))
	})
}
