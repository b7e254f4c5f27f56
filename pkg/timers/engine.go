package timers

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/kinds"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/timers/internal/agenda"
	"github.com/tenure-operator/tenure/pkg/timers/internal/evaluation"
	"github.com/tenure-operator/tenure/pkg/timers/internal/informers"
	"github.com/tenure-operator/tenure/pkg/timers/internal/instruments"
	"github.com/tenure-operator/tenure/pkg/timers/internal/siblings"
	"github.com/tenure-operator/tenure/pkg/timers/internal/slots"
	"github.com/tenure-operator/tenure/pkg/timers/internal/steering"
	"github.com/tenure-operator/tenure/pkg/timers/internal/unitcheck"
	"github.com/tenure-operator/tenure/pkg/timers/internal/windows"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

// engine holds what a timer, daemon or source keeps from one Start to the next.
type engine[T client.Object] struct {
	mgr  manager.Manager
	kind T
	gvk  schema.GroupVersionKind
	// typeMeta is gvk in the form that typed objects hold.
	typeMeta metav1.TypeMeta
	fn       Func[T]
	opts     Options[T]
	// rules are those of opts that depend on an object.
	rules evaluation.Rules[T]
	// policy has those that decide when a task runs.
	policy agenda.Policy
	// daemon is nil for timers and sources.
	daemon *daemonRules
	// scope is nil unless the namespaces in which the kind is cached change at run time.
	scope    seam.NamespaceScope
	log      logr.Logger
	recorder events.EventRecorder
	metrics  *instruments.Set
	siblings *siblings.Group
	units    *unitcheck.Checker
	api      *writeback.Kind[T]

	informers *informers.Source
	// filtered is false if the cache is known to drop an object only when that is deleted.
	filtered bool

	// warmedEarly is true if the informer may have synced while another replica led.
	warmedEarly atomic.Bool
	// current is the supervisor of the latest Start.
	current atomic.Pointer[supervisor[T]]
}

func newEngine[T client.Object](mgr manager.Manager, kind T, opts Options[T], daemon *daemonRules) (*engine[T], error) {
	if mgr == nil {
		return nil, errors.New("timers: mgr is nil; pass the manager whose cache holds the objects")
	}
	if kinds.IsNil(kind) {
		return nil, errors.New("timers: kind is nil; pass an empty object, such as &corev1.Pod{}")
	}
	gvk, err := apiutil.GVKForObject(kind, mgr.GetScheme())
	if err != nil {
		return nil, fmt.Errorf("timers: kind is unknown; add it to the manager's scheme, or set its apiVersion and kind: %w", err)
	}
	if opts.PatchStatus && !writeback.HasStatus(kind) {
		return nil, fmt.Errorf("timers: Options.PatchStatus is set, but %T has no status; unset it, or use a type that has one", kind)
	}

	e := &engine[T]{mgr: mgr, kind: kinds.Empty(kind), gvk: gvk, opts: opts, daemon: daemon}
	e.typeMeta.SetGroupVersionKind(gvk)
	e.api = writeback.NewKind(mgr, kind, gvk)
	e.filtered = informers.MayFilter(mgr.GetCache(), gvk)
	role := "timer"
	if daemon != nil {
		role = "daemon"
	}
	e.log = mgr.GetLogger().WithValues(role, opts.Name)
	e.siblings, e.units = siblings.Of(mgr.GetCache()), unitcheck.New(e.log)
	e.warnOfOptions()
	e.opts.setDefaults()
	e.policy = e.opts.policy(daemon)
	if err := e.makeRules(); err != nil {
		return nil, err
	}
	if !opts.DisableEvents {
		e.recorder = mgr.GetEventRecorder(reportingController)
	}
	if e.metrics, err = instruments.New(opts.Name); err != nil {
		return nil, fmt.Errorf("timers: %w", err)
	}
	e.informers = informers.NewSource(informers.Options{
		Cache: mgr.GetCache(), Object: e.kind, Kind: gvk.Kind, Log: e.log, CountError: e.metrics.ReadErrors.Inc,
	})
	if scope, ok := mgr.GetCache().(seam.NamespaceScope); ok && !scope.Exempts(gvk) {
		e.scope = scope
	}
	if e.scope != nil && opts.Finalizer != "" {
		if err := e.scope.AddHold(kinds.Empty(kind), opts.Finalizer); err != nil {
			return nil, fmt.Errorf("timers: registering Options.Finalizer with the cache: %w", err)
		}
	}
	return e, nil
}

func (e *engine[T]) makeRules() error {
	o := &e.opts
	set, err := windows.ParseSet(windowSpecs(o.Windows))
	if err != nil {
		return fmt.Errorf("timers: Options.Windows%w", err)
	}
	e.rules = evaluation.Rules[T]{
		Selector: o.Selector, When: o.When, Schedule: o.Schedule, LastRun: o.LastRun, NextRun: o.NextRun,
		Settings:        steering.Settings{Delay: min(o.InitialDelay, farFuture), Windows: set, Limiter: o.Limiter},
		InitialDelayFor: o.InitialDelayFor, LimiterFor: o.LimiterFor, IsControlled: e.siblings.IsControlled, Units: e.units,
	}
	if o.ScheduleFor != nil {
		e.rules.ScheduleFor = func(obj T) (slots.Schedule, error) { return o.ScheduleFor(obj) }
	}
	if o.WindowsFor != nil {
		e.rules.WindowsFor = func(obj T) ([]windows.Spec, error) {
			list, err := o.WindowsFor(obj)
			return windowSpecs(list), err
		}
	}
	if o.Controls {
		e.rules.Controlled = o.Name
		e.siblings.MarkControlled(o.Name)
	}
	return nil
}

func (e *engine[T]) start(ctx context.Context) error {
	v, err := e.open(ctx, nil)
	if err != nil {
		return err
	}
	return v.supervise()
}

// open makes the supervisor for one Start. A source passes enqueue.
func (e *engine[T]) open(ctx context.Context, enqueue func(types.NamespacedName)) (*supervisor[T], error) {
	previous := e.current.Load()
	v := newSupervisor(ctx, e, previous, enqueue)
	if previous != nil && previous.isRunning() || !e.current.CompareAndSwap(previous, v) {
		return nil, fmt.Errorf("timers: %q is running already; add it to one manager or controller, once", e.opts.Name)
	}
	return v, nil
}

// warmup follows the manager's setting, as a controller does. A cache that syncs before the election
// may lag behind the last leader's writes, so an unset one means after it.
func (e *engine[T]) warmup(ctx context.Context) error {
	switch enabled := e.mgr.GetControllerOptions().EnableWarmup; {
	case enabled == nil:
		select {
		case <-e.mgr.Elected():
		case <-ctx.Done():
			return nil
		}
	case *enabled:
		e.warmedEarly.Store(true)
	default:
		return nil
	}
	return e.awaitInformer(ctx)
}

func (e *engine[T]) awaitInformer(ctx context.Context) error {
	if err := e.informers.WaitForSync(ctx); err != nil {
		return fmt.Errorf("timers: %q: %w", e.opts.Name, err)
	}
	return nil
}

// copyOf returns a deep copy with its kind set, as a read from the cache does.
func (e *engine[T]) copyOf(obj T) T {
	obj = obj.DeepCopyObject().(T)
	if typeMeta, ok := obj.GetObjectKind().(*metav1.TypeMeta); ok {
		*typeMeta = e.typeMeta
	}
	return obj
}
