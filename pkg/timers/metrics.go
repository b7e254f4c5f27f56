package timers

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/tenure-operator/tenure/internal/metrics"
)

// series has one timer's metrics, looked up once.
type series struct {
	tasks, failing, paused, stuck                   prometheus.Gauge
	succeeded, failed, terminal, timedOut, panicked prometheus.Counter
	cancelled, skipped                              prometheus.Counter
	statusErrors, finalizerErrors, readErrors       prometheus.Counter
	checkpointErrors                                prometheus.Counter
	duration, lateness                              prometheus.Observer
}

// newSeries registers the metrics if need be, and returns the series for a name.
func newSeries(name string) (*series, error) {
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
	i := &series{
		tasks:            gauge("tasks", "Objects that have a task."),
		failing:          gauge("failing_tasks", "Tasks whose last run, schedule or write failed, parked ones included."),
		paused:           gauge("paused_tasks", "Tasks that an annotation on their object has paused."),
		stuck:            gauge("stuck_runs", "Runs that were reported for not returning and still have not."),
		succeeded:        runs.WithLabelValues(name, "success"),
		failed:           runs.WithLabelValues(name, "error"),
		terminal:         runs.WithLabelValues(name, "terminal"),
		timedOut:         runs.WithLabelValues(name, "timeout"),
		panicked:         runs.WithLabelValues(name, "panic"),
		cancelled:        runs.WithLabelValues(name, "cancelled"),
		skipped:          runs.WithLabelValues(name, "skipped"),
		statusErrors:     counters("status_write_errors_total", "Failed attempts to write a status, or the record of a requested run.").WithLabelValues(name),
		finalizerErrors:  counters("finalizer_write_errors_total", "Failed attempts to add or remove a finalizer.").WithLabelValues(name),
		readErrors:       counters("read_errors_total", "Failed attempts to get an informer or to ask why an object left the cache.").WithLabelValues(name),
		checkpointErrors: counters("checkpoint_errors_total", "Failed attempts to read or write the checkpoint, and times that it was found deleted or malformed.").WithLabelValues(name),
		duration:         histogram("run_duration_seconds", "How long runs took."),
		lateness:         histogram("lateness_seconds", "How long after they were due runs started."),
	}
	return i, err
}
