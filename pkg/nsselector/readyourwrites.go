package nsselector

import (
	"errors"
	"reflect"
	"strings"

	toolscache "k8s.io/client-go/tools/cache"

	"github.com/tenure-operator/tenure/internal/unexported"
)

var errReadYourWrites = errors.New("nsselector: the client's EnableReadYourWritesConsistency takes the newest version of any namespace for " +
	"that of all, so its reads would be stale or would hang; unset it, and use the APIReader where a read must be fresh")

// isOfReadYourWrites recognizes the client and the event handler of that option, which controller-runtime v0.24 lacks:
// https://github.com/kubernetes-sigs/controller-runtime/blob/v0.25.3/pkg/client/consistency.go
func isOfReadYourWrites[T any](value T) bool {
	concrete := unexported.Concrete(reflect.ValueOf(value))
	return concrete.IsValid() && strings.HasPrefix(concrete.Type().PkgPath(), "sigs.k8s.io/controller-runtime/pkg/client") &&
		(concrete.Type().Name() == "consistentClient" || concrete.Type().Name() == "ConsistencyHandler")
}

// checkHandler stops the manager for a handler that cannot work with this cache.
func (c *core) checkHandler(handler toolscache.ResourceEventHandler) error {
	if !isOfReadYourWrites(handler) {
		return nil
	}
	c.fail(errReadYourWrites)
	return errReadYourWrites
}
