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

// anyGate is a gate, whatever its request type.
type anyGate interface {
	gatedBy() *Peer
	attach(controller manager.Runnable) (anyGate, gatedQueue, error)
}

// gateInPlace puts a controller's reconciler behind p's gate, and returns its queue. That is nil if
// r is no controller, or cannot be gated.
func (p *Peer) gateInPlace(r manager.Runnable) (gatedQueue, error) {
	field := controllerField(r, "Do")
	if !field.CanSet() {
		return nil, nil
	}
	g, ok := reflect.TypeAssert[anyGate](field)
	if !ok || g.gatedBy() != p {
		// Reflection cannot instantiate a gate for another request type.
		reconciler, ok := reflect.TypeAssert[*reconcile.Reconciler](field.Addr())
		if !ok {
			return nil, nil
		}
		g = &gate[reconcile.Request]{peer: p, next: *reconciler}
	}
	g, queue, err := g.attach(r)
	if err == nil {
		field.Set(reflect.ValueOf(g))
	}
	return queue, err
}

// describe names a Runnable for logs and Status.
func describe(r manager.Runnable) string {
	if name := controllerField(r, "Name"); name.Kind() == reflect.String {
		return "controller " + name.String()
	}
	if stringer, ok := r.(fmt.Stringer); ok {
		return stringer.String()
	}
	return nameOf(reflect.ValueOf(r))
}

// nameOf returns the name of a function, or else of the value's type.
func nameOf(value reflect.Value) string {
	if value.Kind() == reflect.Func && !value.IsNil() {
		return runtime.FuncForPC(value.Pointer()).Name()
	}
	return value.Type().String()
}
