package await

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tenure-operator/tenure/internal/metrics"
)

type collectors struct {
	open       *prometheus.GaugeVec
	outcomes   *prometheus.CounterVec
	reconnects *prometheus.CounterVec
}

func newCollectors() (*collectors, error) {
	var err error
	c := &collectors{
		open: metrics.Register(&err, prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "tenure_await_open_waits",
			Help: "Waits that have not returned.",
		}, []string{"kind"})),
		outcomes: metrics.Register(&err, prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "tenure_await_waits_total",
			Help: "Waits that have returned, by outcome.",
		}, []string{"kind", "outcome"})),
		reconnects: metrics.Register(&err, prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "tenure_await_reconnects_total",
			Help: "Requests of waits that failed or ended early and were retried, by reason.",
		}, []string{"kind", "reason"})),
	}
	return c, err
}

// outcome returns the label for what ended a wait.
func outcome(cause error) string {
	switch {
	case errors.Is(cause, errMet):
		return "met"
	case errors.Is(cause, ErrDeleted):
		return "deleted"
	case errors.Is(cause, ErrStopped):
		return "stopped"
	case errors.Is(cause, context.DeadlineExceeded):
		return "timeout"
	case errors.Is(cause, context.Canceled):
		return "canceled"
	case classify(cause) == failureRefused:
		return "refused"
	default:
		return "failed"
	}
}
