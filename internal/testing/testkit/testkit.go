// Package testkit holds what Tenure's own suites and benchmarks share.
package testkit

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	dto "github.com/prometheus/client_model/go"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// ManagerOptions are for a manager that opens no port and may share its process with others.
func ManagerOptions(scheme *runtime.Scheme) manager.Options {
	return manager.Options{
		Scheme:     scheme,
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
	}
}

// Run starts a manager or another Runnable in the background. The returned function cancels it,
// waits and returns what Start did; it may be called more than once.
func Run(runnable manager.Runnable) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- runnable.Start(ctx) }()
	return sync.OnceValue(func() error {
		cancel()
		return <-result
	})
}

// RaceFlag is the flag that makes the go command reuse the packages compiled for this process.
func RaceFlag() string {
	info, ok := debug.ReadBuildInfo()
	return fmt.Sprintf("-race=%t", ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}))
}

// LongSimulation leaves a test that computes for seconds to `make test-all`.
func LongSimulation(t *testing.T) {
	if testing.Short() {
		t.Skip("a long simulation")
	}
}

// Rule allows verbs on one resource.
func Rule(resource schema.GroupResource, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{resource.Group}, Resources: []string{resource.Resource}, Verbs: verbs}
}

// Metric sums the series in controller-runtime's registry that have this name and these labels,
// given as name, value, name, value. A histogram gives its count.
func Metric(name string, labels ...string) float64 {
	var sum float64
	for _, series := range Series(name, labels...) {
		sum += series.GetCounter().GetValue() + series.GetGauge().GetValue() + float64(series.GetHistogram().GetSampleCount())
	}
	return sum
}

// Series returns the series that [Metric] would sum.
func Series(name string, labels ...string) []*dto.Metric {
	families, err := ctrlmetrics.Registry.Gather()
	if err != nil {
		panic(fmt.Errorf("gathering metrics: %w", err))
	}
	var found []*dto.Metric
	for _, family := range families {
		if family.GetName() != name {
			continue
		}
		for _, series := range family.GetMetric() {
			if hasLabels(series, labels) {
				found = append(found, series)
			}
		}
	}
	return found
}

func hasLabels(series *dto.Metric, labels []string) bool {
	have := map[string]string{}
	for _, pair := range series.GetLabel() {
		have[pair.GetName()] = pair.GetValue()
	}
	for i := 0; i+1 < len(labels); i += 2 {
		if have[labels[i]] != labels[i+1] {
			return false
		}
	}
	return true
}
