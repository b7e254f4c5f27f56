package peering

import (
	"fmt"
	"reflect"
	"runtime"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// The builder hands its controller straight to the manager, and the type is internal. Its
// fields are the only way in, and this file is the only one that uses them.
const controllerPackage = "sigs.k8s.io/controller-runtime/pkg/internal/controller"

// controllerField returns the zero Value unless r is a controller with that field.
func controllerField(r manager.Runnable, name string) reflect.Value {
	value := reflect.Indirect(reflect.ValueOf(r))
	if value.Kind() != reflect.Struct || value.Type().PkgPath() != controllerPackage {
		return reflect.Value{}
	}
	return value.FieldByName(name)
}

// onNewQueue has made called with a controller's queue and the number of its sources, or -1, before
// any of those starts. The controller uses the queue that made returns. onNewQueue reports whether r
// is a controller that allows that.
func onNewQueue(r manager.Runnable, made func(queue reflect.Value, sources int) reflect.Value) bool {
	field := controllerField(r, "NewQueue")
	if !field.CanSet() || field.Kind() != reflect.Func || field.IsNil() || field.Type().NumOut() != 1 {
		return false
	}
	newQueue := reflect.ValueOf(field.Interface())
	field.Set(reflect.MakeFunc(field.Type(), func(args []reflect.Value) []reflect.Value {
		results, sources := newQueue.Call(args), -1
		// The controller holds its lock during this call.
		if list := controllerField(r, "startWatches"); list.Kind() == reflect.Slice {
			sources = list.Len()
		}
		return []reflect.Value{made(results[0], sources)}
	}))
	return true
}

func cacheSyncTimeoutOf(r manager.Runnable) time.Duration {
	if field := controllerField(r, "CacheSyncTimeout"); field.CanInt() && field.Int() > 0 {
		return time.Duration(field.Int())
	}
	return defaultCacheSyncTimeout
}

func controllerName(r manager.Runnable) (name string, isController bool) {
	if field := controllerField(r, "Name"); field.Kind() == reflect.String {
		return field.String(), true
	}
	return "", false
}

// takesObjectKeys reports whether r is a controller whose request type is reconcile.Request.
func takesObjectKeys(r manager.Runnable) bool {
	field := controllerField(r, "Do")
	return field.IsValid() && field.Type() == reflect.TypeFor[reconcile.Reconciler]()
}

// isGatedBy reports whether r is a controller whose reconciler is one of p's gates.
func isGatedBy(r manager.Runnable, p *Peer) bool {
	field := controllerField(r, "Do")
	if !field.CanSet() {
		return false
	}
	g, ok := reflect.TypeAssert[anyGate](field)
	return ok && g.gatedBy() == p
}

// anyGate is a gate, whatever its request type.
type anyGate interface {
	gatedBy() *Peer
	attach(*refiller) anyGate
}

// gateInPlace puts a controller's reconciler behind p's gate, and reports whether it could.
func (p *Peer) gateInPlace(r manager.Runnable, f *refiller) bool {
	field := controllerField(r, "Do")
	if !field.CanSet() {
		return false
	}
	g, _ := reflect.TypeAssert[anyGate](field)
	if !isGatedBy(r, p) {
		// Reflection cannot instantiate a gate for another request type.
		reconciler, ok := reflect.TypeAssert[*reconcile.Reconciler](field.Addr())
		if !ok {
			return false
		}
		g = &gate[reconcile.Request]{peer: p, next: *reconciler}
	}
	field.Set(reflect.ValueOf(g.attach(f)))
	return true
}

// describe names a Runnable for logs and Status.
func describe(r manager.Runnable) string {
	if name, isController := controllerName(r); isController {
		return "controller " + name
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
