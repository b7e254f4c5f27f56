package instruments

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/tenure-operator/tenure/internal/metrics"
)

// Set is one timer's series, looked up once.
type Set struct {
	Tasks, Failing, Paused, Stuck                   prometheus.Gauge
	Succeeded, Failed, Terminal, TimedOut, Panicked prometheus.Counter
	Cancelled, Skipped                              prometheus.Counter
	StatusErrors, FinalizerErrors, ReadErrors       prometheus.Counter
	Duration, Lateness                              prometheus.Observer
}

// New registers the metrics if need be, and returns the series for a name.
func New(name string) (*Set, error) {
	const prefix = "tenure_timers_"
	var err error
	gauge := func(metric, help string) prometheus.Gauge {
		opts := prometheus.GaugeOpts{Name: prefix + metric, Help: help}
		return metrics.Register(&err, prometheus.NewGaugeVec(opts, []string{"name"})).WithLabelValues(name)
	}
	counters := func(metric, help string, labels ...string) *prometheus.CounterVec {
		opts := prometheus.CounterOpts{Name: prefix + metric, Help: help}
		return metrics.Register(&err, prometheus.NewCounterVec(opts, append([]string{"name"}, labels...)))
	}
	histogram := func(metric, help string) prometheus.Observer {
		opts := prometheus.HistogramOpts{
			Name: prefix + metric, Help: help,
			Buckets: []float64{.001, .005, .01, .05, .1, .5, 1, 5, 10, 30, 60, 300, 1800},
		}
		return metrics.Register(&err, prometheus.NewHistogramVec(opts, []string{"name"})).WithLabelValues(name)
	}

	runs := counters("runs_total", "Runs that have returned or were skipped, by result.", "result")
	i := &Set{
		Tasks:           gauge("tasks", "Objects that have a task."),
		Failing:         gauge("failing_tasks", "Tasks whose last run, schedule or write failed, parked ones included."),
		Paused:          gauge("paused_tasks", "Tasks that an annotation on their object has paused."),
		Stuck:           gauge("stuck_runs", "Runs that were reported for not returning and still have not."),
		Succeeded:       runs.WithLabelValues(name, "success"),
		Failed:          runs.WithLabelValues(name, "error"),
		Terminal:        runs.WithLabelValues(name, "terminal"),
		TimedOut:        runs.WithLabelValues(name, "timeout"),
		Panicked:        runs.WithLabelValues(name, "panic"),
		Cancelled:       runs.WithLabelValues(name, "cancelled"),
		Skipped:         runs.WithLabelValues(name, "skipped"),
		StatusErrors:    counters("status_write_errors_total", "Failed attempts to write a status, or the record of a requested run.").WithLabelValues(name),
		FinalizerErrors: counters("finalizer_write_errors_total", "Failed attempts to add or remove a finalizer.").WithLabelValues(name),
		ReadErrors:      counters("read_errors_total", "Failed attempts to get an informer or to check that the cache is fresh.").WithLabelValues(name),
		Duration:        histogram("run_duration_seconds", "How long runs took."),
		Lateness:        histogram("lateness_seconds", "How long after they were due runs started."),
	}
	return i, err
}
