// Package conversion keeps readiness from waiting for a cache in a process that has a conversion
// webhook. A Service reaches only ready replicas, and the cache cannot sync until the API server
// reaches the webhook, so no replica would ever be ready.
package conversion

import (
	"net/http"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	hub "sigs.k8s.io/controller-runtime/pkg/conversion"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/webhook/conversion"
)

// Manager is the part of a manager that has its converters.
type Manager interface {
	GetConverterRegistry() conversion.Registry
}

// Served reports whether controller-runtime's webhook builder would serve conversions for a kind in
// the scheme. mgr may be nil. The webhook server is not asked, because getting it makes the manager
// start it.
func Served(scheme *runtime.Scheme, mgr Manager) bool {
	var registry conversion.Registry
	if mgr != nil {
		registry = mgr.GetConverterRegistry()
	}
	for gvk := range scheme.AllKnownTypes() {
		if registry != nil {
			if _, registered := registry.GetConverter(gvk.GroupKind()); registered {
				return true
			}
		}
		obj, _ := scheme.New(gvk) // the kind is known
		if _, isHub := obj.(hub.Hub); isHub {
			if convertible, _ := conversion.IsConvertible(scheme, obj); convertible {
				return true
			}
		}
	}
	return false
}

// Unless returns a check that always passes if served is true, and is otherwise check. served is called
// at the first probe, when the webhooks have been set up, and only then: the registry has no lock.
func Unless(served func() bool, check healthz.Checker) healthz.Checker {
	served = sync.OnceValue(served)
	return func(req *http.Request) error {
		if served() {
			return nil
		}
		return check(req)
	}
}
