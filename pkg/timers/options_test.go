package timers_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenure-operator/tenure/pkg/timers"
)

func errorOf[T any](_ T, err error) error { return err }

func TestBadOptionsNameTheirField(t *testing.T) {
	simulate(t, func(w *world) {
		for want, spoil := range map[string]func(*options){
			"Name is empty":            func(o *options) { o.Name = " " },
			"Schedule is nil":          func(o *options) { o.Schedule = nil },
			"Schedule and ScheduleFor": func(o *options) { o.ScheduleFor = fromSpec },
			"Schedule is invalid":      func(o *options) { o.Schedule = timers.FixedDelay(0) },
			"Idle alone":               func(o *options) { o.Schedule, o.Idle, o.LastRun = nil, second, lastRun },
			"Windows[1].Start is": func(o *options) {
				o.Windows = []timers.Window{{Start: "@daily", Length: second}, {Start: "@every 1h", Length: second}}
			},
			"Windows[0].Length is 4ns": func(o *options) { o.Windows = []timers.Window{{Start: "@daily", Length: 4}} },
			"Windows and WindowsFor": func(o *options) {
				o.Windows, o.WindowsFor = []timers.Window{{}}, func(*widget) ([]timers.Window, error) { return nil, nil }
			},
			"Limiter is invalid: its burst": func(o *options) { o.Limiter = rate.NewLimiter(1, 0) },
			"Limiter and LimiterFor": func(o *options) {
				o.Limiter, o.LimiterFor = rate.NewLimiter(1, 1), func(*widget) *rate.Limiter { return nil }
			},
			"Name does not suit Controls":    func(o *options) { o.Name, o.Controls = "a,b", true },
			"Workers is -1":                  func(o *options) { o.Workers = -1 },
			"Timeout is -1s":                 func(o *options) { o.Timeout = -second },
			"Retry.MaxDelay is 1s":           func(o *options) { o.Retry = timers.Retry{Delay: day, MaxDelay: second} },
			`Finalizer is "ping"`:            func(o *options) { o.Finalizer = "ping" },
			`Finalizer is "example.com/a b"`: func(o *options) { o.Finalizer = "example.com/a b" },
		} {
			opts := options{Name: w.name, Schedule: timers.Every(second)}
			spoil(&opts)
			w.Expect(errorOf(timers.New(w.mgr, &widget{}, w.block, opts))).To(MatchError(HavePrefix("timers: Options." + want)))
		}

		good := options{Name: w.name, Schedule: timers.Every(second), PatchStatus: true}
		for want, err := range map[string]error{
			"mgr is nil":                 errorOf(timers.New(nil, &widget{}, w.block, good)),
			"kind is nil":                errorOf(timers.New(w.mgr, nil, w.block, good)),
			"fn is nil":                  errorOf(timers.New(w.mgr, &widget{}, nil, good)),
			"PatchStatus does not apply": errorOf(timers.NewSource(w.mgr, &widget{}, good)),
			"DaemonOptions.StopTimeout":  errorOf(timers.NewDaemon(w.mgr, &widget{}, w.block, daemonOptions{Name: w.name, StopTimeout: -1})),
			"kind is unknown":            errorOf(timers.NewSource(w.mgr, &unstructured.Unstructured{}, timers.Options[*unstructured.Unstructured]{Name: w.name, Idle: second})),
			"has no status":              errorOf(timers.New(w.mgr, &corev1.Secret{}, nothing, timers.Options[*corev1.Secret]{Name: w.name, Idle: second, PatchStatus: true})),
		} {
			w.Expect(err).To(MatchError(ContainSubstring(want)))
		}
	})
}

func TestAFinalizerIsRegisteredAsAHold(t *testing.T) {
	simulate(t, func(w *world) {
		w.newTimer(options{Schedule: timers.Every(second), Finalizer: "example.com/timer"}, nil)
		w.newDaemon(daemonOptions{Finalizer: "example.com/daemon"}, nil)
		w.newDaemon(daemonOptions{}, nil)
		w.Expect(w.cache.holds.all()).To(Equal([]string{"example.com/timer", "example.com/daemon"}))
	})
}
