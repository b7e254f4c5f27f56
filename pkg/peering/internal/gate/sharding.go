package gate

import (
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/seam"
)

// isSharded reports whether r works on every replica, each on its own keys.
func (w *Workload) isSharded(r manager.Runnable) bool {
	if w.Shards == nil {
		return false
	}
	if name, isController := controllerName(r); isController {
		return takesObjectKeys(r) && !slices.Contains(w.Singletons, name)
	}
	sharded, ok := r.(seam.Sharded)
	return ok && sharded.Sharded()
}

// checkSingletons catches a misspelt name, which would leave its controller running on every replica.
func (w *Workload) checkSingletons() error {
	if w.Shards == nil {
		return nil
	}
	names := w.controllerNames()
	for _, name := range w.Singletons {
		if !slices.Contains(names, name) {
			return fmt.Errorf("peering: Options.Singletons (--peering-singletons) has %.400q, but the controllers are %q; "+
				"use those names, and add each such controller before the manager starts; a timer cannot be a singleton", name, names)
		}
	}
	return nil
}

// NeedsQueueOf reports whether r is a controller with one of this Workload's gates, which must reach its
// queue to take up the keys of a shard.
func (w *Workload) NeedsQueueOf(r manager.Runnable) bool {
	_, isGated := gateOf(r, w)
	return isGated && w.Shards != nil
}
