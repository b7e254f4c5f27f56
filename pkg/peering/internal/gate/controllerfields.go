package gate

import (
	"context"
	"fmt"
	"iter"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/unexported"
)

// The builder hands its controller straight to the manager, and the type is internal, so its fields are
// the only way in. Only the files that are named after fields use reflection on controller-runtime.
// https://github.com/kubernetes-sigs/controller-runtime/blob/v0.24.0/pkg/internal/controller/controller.go
// https://github.com/kubernetes-sigs/controller-runtime/blob/v0.24.0/pkg/internal/source/kind.go
const (
	controllerRuntime = "sigs.k8s.io/controller-runtime/pkg/"
	controllerPackage = controllerRuntime + "internal/controller"
	sourcePackage     = controllerRuntime + "internal/source"
)

// DefaultCacheSyncTimeout is that of a controller.
const DefaultCacheSyncTimeout = 2 * time.Minute

// controllerField returns the zero Value unless r is a controller with that field.
func controllerField(r manager.Runnable, name string) reflect.Value {
	value := reflect.Indirect(reflect.ValueOf(r))
	if value.Kind() != reflect.Struct || value.Type().PkgPath() != controllerPackage {
		return reflect.Value{}
	}
	return value.FieldByName(name)
}

// onNewQueue has made called with a controller's queue, before any of its sources starts and while it
// holds its lock. The controller uses the queue that made returns. onNewQueue reports whether r is a
// controller that allows that.
func onNewQueue(r manager.Runnable, made func(queue reflect.Value) reflect.Value) bool {
	field := controllerField(r, "NewQueue")
	if !field.CanSet() || field.Kind() != reflect.Func || field.IsNil() || field.Type().NumOut() != 1 {
		return false
	}
	newQueue := reflect.ValueOf(field.Interface())
	field.Set(reflect.MakeFunc(field.Type(), func(args []reflect.Value) []reflect.Value {
		return []reflect.Value{made(newQueue.Call(args)[0])}
	}))
	return true
}

// waitingSourcesLocked returns the settable entries of a controller's list of sources that have not started.
func waitingSourcesLocked(r manager.Runnable) (entries []reflect.Value) {
	list := controllerField(r, "startWatches")
	if list.Kind() != reflect.Slice {
		return nil
	}
	for _, entry := range list.Seq2() {
		entries = append(entries, reflect.NewAt(entry.Type(), entry.Addr().UnsafePointer()).Elem())
	}
	return entries
}

// kindSource is what a source.Kind watches.
type kindSource struct {
	cache    cache.Cache
	kind     client.Object
	setCache func(cache.Cache)
}

func asKindSource(entry reflect.Value) (found kindSource, ok bool) {
	value := reflect.Indirect(entry.Elem())
	if value.Kind() != reflect.Struct || value.Type().PkgPath() != sourcePackage || !strings.HasPrefix(value.Type().Name(), "Kind[") {
		return found, false
	}
	from, kind := unexported.Pointer[cache.Cache](value.FieldByName("Cache")), value.FieldByName("Type")
	if from == nil || *from == nil || !kind.IsValid() || kind.IsZero() {
		return found, false
	}
	found = kindSource{cache: *from, setCache: func(c cache.Cache) { *from = c }}
	found.kind, ok = reflect.TypeAssert[client.Object](kind)
	return found, ok
}

// waitingSources yields none if the controller is busy starting them, or its fields have moved.
func waitingSources(r manager.Runnable) iter.Seq[reflect.Value] {
	return func(yield func(reflect.Value) bool) {
		mu := unexported.Pointer[sync.Mutex](controllerField(r, "mu"))
		if mu == nil || !mu.TryLock() {
			return
		}
		defer mu.Unlock()
		slices.Values(waitingSourcesLocked(r))(yield)
	}
}

// waitingKindSources returns those that can be warmed up. With none, the controller starts cold, as on stock.
func waitingKindSources(r manager.Runnable) (sources []kindSource) {
	for entry := range waitingSources(r) {
		if each, ok := asKindSource(entry); ok {
			sources = append(sources, each)
		}
	}
	return sources
}

// hasForeignSource reports whether a controller has a source that may yield a key on one replica only.
func (w *Workload) hasForeignSource(r manager.Runnable) bool {
	for entry := range waitingSources(r) {
		each, isKind := asKindSource(entry)
		_, followsShards := reflect.TypeAssert[seam.Sharded](entry)
		if !followsShards && (!isKind || !w.checks(each.cache)) {
			return true
		}
	}
	return false
}

func hasOneWorker(r manager.Runnable) bool {
	return controllerField(r, "MaxConcurrentReconciles").Int() <= 1
}

// hidesController reports whether r acts as a controller, but lacks a field that sharding needs.
func hidesController(r manager.Runnable) bool {
	_, isController := r.(controller.Controller)
	return isController && slices.ContainsFunc([]string{"Name", "Do", "NewQueue", "MaxConcurrentReconciles", "startWatches", "mu"}, func(name string) bool {
		return !controllerField(r, name).IsValid()
	})
}

// prepareSourcesLocked adapts the sources that a controller is about to start, and returns their number.
func (w *Workload) prepareSourcesLocked(r manager.Runnable, queue reflect.Value) int {
	entries := waitingSourcesLocked(r)
	g, isGated := gateOf(r, w)
	for _, entry := range entries {
		switch each, isKind := asKindSource(entry); {
		case isKind && w.checks(each.cache):
			own := sourceCache{syncedCache: syncedCache{each.cache}, workload: w}
			if len(entries) == 1 {
				own.queue = queue.Interface().(backlog)
			}
			each.setCache(own)
		case !isKind && isGated:
			g.stopWithPeer(entry)
		}
	}
	// This is the context of the sources that Watch adds from now on.
	if later := unexported.Pointer[context.Context](controllerField(r, "ctx")); later != nil && isGated {
		*later = w.untilQuitting(*later)
	}
	return len(entries)
}

func (g *gate[request]) stopWithPeer(entry reflect.Value) {
	if original := unexported.Pointer[source.TypedSource[request]](entry); original != nil {
		*original = stopWithPeer(g.workload, *original)
	}
}

// warmupSettingOf returns a controller's EnableWarmup.
func warmupSettingOf(r manager.Runnable) (enabled *bool, isController bool) {
	if field := unexported.Pointer[*bool](controllerField(r, "EnableWarmup")); field != nil {
		return *field, true
	}
	return nil, false
}

func cacheSyncTimeoutOf(r manager.Runnable) time.Duration {
	if field := controllerField(r, "CacheSyncTimeout"); field.CanInt() && field.Int() > 0 {
		return time.Duration(field.Int())
	}
	return DefaultCacheSyncTimeout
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

// gateOf returns a controller's reconciler, if that is one of w's gates.
func gateOf(r manager.Runnable, w *Workload) (anyGate, bool) {
	field := controllerField(r, "Do")
	if !field.CanSet() {
		return nil, false
	}
	g, ok := reflect.TypeAssert[anyGate](field)
	return g, ok && g.gatedBy() == w
}

// anyGate is a gate, whatever its request type.
type anyGate interface {
	gatedBy() *Workload
	attach(*refiller) anyGate
	// stopWithPeer changes an entry of the controller's list of sources.
	stopWithPeer(entry reflect.Value)
}

// gateInPlace puts a controller's reconciler behind w's gate, and reports whether it could.
func (w *Workload) gateInPlace(r manager.Runnable, f *refiller) bool {
	field := controllerField(r, "Do")
	if !field.CanSet() {
		return false
	}
	g, isGated := gateOf(r, w)
	if !isGated {
		// Reflection cannot instantiate a gate for another request type.
		reconciler, ok := reflect.TypeAssert[*reconcile.Reconciler](field.Addr())
		if !ok {
			return false
		}
		g = &gate[reconcile.Request]{workload: w, next: *reconciler}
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
	return NameOf(reflect.ValueOf(r))
}

// NameOf returns the name of a function, or else of the value's type.
func NameOf(value reflect.Value) string {
	if value.Kind() == reflect.Func && !value.IsNil() {
		return runtime.FuncForPC(value.Pointer()).Name()
	}
	return value.Type().String()
}
