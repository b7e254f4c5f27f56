// Package metrics registers collectors with controller-runtime's registry.
package metrics

import (
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
)

// Register registers collector and returns it. If an equal one is registered already, as with a
// second manager in one process, it returns that one.
//
// A failure is joined to *errs and leaves collector usable, so a constructor can register all its
// collectors and check once.
func Register[C prometheus.Collector](errs *error, collector C) C {
	err := ctrlmetrics.Registry.Register(collector)
	if err == nil {
		return collector
	}
	if already, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if existing, ok := already.ExistingCollector.(C); ok {
			return existing
		}
	}
	*errs = errors.Join(*errs, fmt.Errorf("registering a metric: %w", err))
	return collector
}
