package timers_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/pkg/timers"
)

// logged returns the log lines that contain text.
func (w *world) logged(text string) []string {
	return slices.DeleteFunc(w.logs.all(), func(line string) bool { return !strings.Contains(line, text) })
}

func TestADurationWithoutAUnitIsAcceptedWithAWarning(t *testing.T) {
	for field, slip := range map[string]func(*options){
		"Schedule":       func(o *options) { o.Schedule = timers.Every(30) },
		"MaxLateness":    func(o *options) { o.MaxLateness = 30 },
		"InitialDelay":   func(o *options) { o.InitialDelay = 30 },
		"Idle":           func(o *options) { o.Idle = 30 },
		"Spread":         func(o *options) { o.Spread = 30 },
		"Timeout":        func(o *options) { o.Timeout = 30 },
		"StuckAfter":     func(o *options) { o.StuckAfter = 30 },
		"Grace":          func(o *options) { o.Grace = 30 },
		"Retry.Delay":    func(o *options) { o.Retry.Delay = 30 },
		"Retry.MaxDelay": func(o *options) { o.Retry.MaxDelay = 30 },
	} {
		simulate(t, func(w *world) {
			opts := options{Schedule: timers.Every(time.Millisecond)}
			slip(&opts)
			w.newTimer(opts, nil)
			w.Expect(w.logs.all()).To(ConsistOf(And(ContainSubstring(`"`+field+`"`), ContainSubstring("30*time.Second"))))
		})
	}
	simulate(t, func(w *world) {
		w.newDaemon(daemonOptions{StopTimeout: 30}, nil)
		w.Expect(w.logs.all()).To(ConsistOf(ContainSubstring(`"StopTimeout"`)))
	})
}

func TestADurationFromAFunctionIsWarnedOfOnce(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		w.create("b")
		w.timer(options{
			ScheduleFor:     func(*widget) (timers.Schedule, error) { return timers.Every(30), nil },
			InitialDelayFor: func(*widget) time.Duration { return 30 },
		}, always(timers.RetryAfter(errBroken, 30)))
		w.sleep(300)
		w.Expect(w.logged("30*time.Second")).To(ConsistOf(
			ContainSubstring(`"ScheduleFor"`), ContainSubstring(`"InitialDelayFor"`), ContainSubstring(`"RetryAfter"`)))
	})
}

func TestANameThatIsTakenIsAcceptedWithAWarning(t *testing.T) {
	simulate(t, func(w *world) {
		first := w.newTimer(options{Schedule: timers.Every(day)}, nil)
		must(timers.New(w.mgr, &widget{}, w.block, options{Name: uniqueName(), Schedule: timers.Every(day)}))
		w.Expect(w.logs.all()).To(BeEmpty())
		w.newDaemon(daemonOptions{}, nil)
		must(timers.NewSource(w.mgr, &widget{}, options{Name: w.name, Schedule: timers.Every(day)}))
		w.Expect(w.logged("same Name")).To(HaveExactElements(ContainSubstring(w.name), ContainSubstring(w.name)))
		w.start(first)
	})
}
