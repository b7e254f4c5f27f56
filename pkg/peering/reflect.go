package peering

import (
	"fmt"
	"reflect"
	"runtime"

	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// The builder hands its controller straight to the manager, and the type is internal. Its exported
// fields are the only way in, and this file is the only one that uses them.
const controllerPackage = "sigs.k8s.io/controller-runtime/pkg/internal/controller"

// controllerField returns the zero Value unless r is a controller with that exported field.
func controllerField(r manager.Runnable, name string) reflect.Value {
	value := reflect.Indirect(reflect.ValueOf(r))
	if value.Kind() != reflect.Struct || value.Type().PkgPath() != controllerPackage {
		return reflect.Value{}
	}
	return value.FieldByName(name)
}

// gateInPlace reports whether r is a controller whose reconciler is now behind p's gate.
func (p *Peer) gateInPlace(r manager.Runnable) bool {
	field := controllerField(r, "Do")
	if !field.CanSet() {
		return false
	}
	if gated, ok := reflect.TypeAssert[interface{ gatedBy() *Peer }](field); ok && gated.gatedBy() == p {
		return true
	}
	// Reflection cannot instantiate a gate for another request type.
	reconciler, ok := reflect.TypeAssert[*reconcile.Reconciler](field.Addr())
	if ok {
		*reconciler = p.Gate(*reconciler)
	}
	return ok
}

// describe names a Runnable for logs and Status.
func describe(r manager.Runnable) string {
	if name := controllerField(r, "Name"); name.Kind() == reflect.String {
		return "controller " + name.String()
	}
	if stringer, ok := r.(fmt.Stringer); ok {
		return stringer.String()
	}
	if value := reflect.ValueOf(r); value.Kind() == reflect.Func && !value.IsNil() {
		return runtime.FuncForPC(value.Pointer()).Name()
	}
	return fmt.Sprintf("%T", r)
}
