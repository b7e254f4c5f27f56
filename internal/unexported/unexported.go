// Package unexported reaches fields of controller-runtime that have no accessor.
package unexported

import (
	"reflect"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// Pointer returns the address of a field, exported or not, or nil unless it has the type T.
func Pointer[T any](field reflect.Value) *T {
	if !field.CanAddr() || field.Type() != reflect.TypeFor[T]() {
		return nil
	}
	return (*T)(field.Addr().UnsafePointer())
}

// managerField returns a field of a stock manager, or nil:
// https://github.com/kubernetes-sigs/controller-runtime/blob/v0.24.0/pkg/manager/internal.go
func managerField[T any](mgr manager.Manager, name string) *T {
	value := reflect.Indirect(reflect.ValueOf(mgr))
	if value.Kind() != reflect.Struct {
		return nil
	}
	// An adopter's own type may embed the manager.
	for _, field := range value.Fields() {
		if embedded := Pointer[manager.Manager](field); embedded != nil {
			return managerField[T](*embedded, name)
		}
	}
	return Pointer[T](value.FieldByName(name))
}

// GracefulShutdownTimeoutOf returns the field that a stock manager zeroes when it loses its Lease, or nil.
func GracefulShutdownTimeoutOf(mgr manager.Manager) *time.Duration {
	return managerField[time.Duration](mgr, "gracefulShutdownTimeout")
}

// OwnLockOf returns the namespace/name of the Lease of a manager's built-in election, or "".
func OwnLockOf(mgr manager.Manager) string {
	if lock := managerField[resourcelock.Interface](mgr, "resourceLock"); lock != nil && *lock != nil {
		return (*lock).Describe()
	}
	return ""
}

// OwnIdentityOf returns the identity of a manager in its built-in election, or "".
func OwnIdentityOf(mgr manager.Manager) string {
	if lock := managerField[resourcelock.Interface](mgr, "resourceLock"); lock != nil && *lock != nil {
		return (*lock).Identity()
	}
	return ""
}
