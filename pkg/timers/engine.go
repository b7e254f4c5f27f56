package timers

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/kinds"
	"github.com/tenure-operator/tenure/pkg/timers/internal/feed"
	"github.com/tenure-operator/tenure/pkg/timers/internal/schedule"
	"github.com/tenure-operator/tenure/pkg/timers/internal/task"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

// engine holds what a timer, daemon or source keeps from one Start to the next.
type engine[T client.Object] struct {
	mgr  manager.Manager
	gvk  schema.GroupVersionKind
	fn   Func[T]
	opts Options[T]
	// windows is opts.Windows, parsed, and knownWindows has results of opts.WindowsFor.
	windows      *schedule.Windows
	knownWindows *lru.Cache
	policy       task.Policy
	// daemon is nil for timers and sources.
	daemon   *daemonRules
	log      logr.Logger
	logKeys  []any // what log adds to the manager's logger
	recorder events.EventRecorder
	metrics  *series
	siblings *siblings
	api      *writeback.Kind[T]
	cache    *feed.View

	// checkpoints is nil for a daemon, which has no slots.
	checkpoints *keeper[T]
	// seesReconciles is true once a source's reconciler has been wrapped.
	seesReconciles atomic.Bool
	// warned has the options that checkUnit has warned of.
	warned sync.Map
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

	e := &engine[T]{mgr: mgr, gvk: gvk, opts: opts, daemon: daemon, knownWindows: lru.New(sharedWindows)}
	e.api = writeback.NewKind(mgr, kind, gvk)
	role := "daemon"
	if daemon == nil {
		role = "timer"
		e.checkpoints = newKeeper(e)
	}
	e.logKeys = []any{role, opts.Name}
	e.log = mgr.GetLogger().WithValues(e.logKeys...)
	e.siblings = siblingsOf(mgr.GetHTTPClient())
	e.warnOfOptions()
	e.opts.setDefaults()
	e.policy = e.opts.policy(daemon)
	e.windows, err = parseWindows(opts.Windows)
	if err != nil {
		return nil, fmt.Errorf("timers: Options.Windows%w", err)
	}
	if !opts.DisableEvents {
		e.recorder = mgr.GetEventRecorder(reportingController)
	}
	e.metrics, err = newSeries(opts.Name)
	if err != nil {
		return nil, fmt.Errorf("timers: %w", err)
	}
	e.cache = feed.NewView(mgr, kind, gvk, e.log, e.metrics.readErrors.Inc)
	if opts.Finalizer != "" {
		if err := e.cache.AddHold(opts.Finalizer); err != nil {
			return nil, fmt.Errorf("timers: registering Options.Finalizer with the cache: %w", err)
		}
	}
	return e, nil
}

func (e *engine[T]) start(ctx context.Context) error {
	v, err := e.open(ctx, nil)
	if err != nil {
		return err
	}
	return v.supervise()
}

// open makes the supervisor for one Start. A source passes its queue.
func (e *engine[T]) open(ctx context.Context, ticks *tickQueue) (*supervisor[T], error) {
	previous := e.current.Load()
	v := newSupervisor(ctx, e, previous, ticks)
	if previous != nil && previous.isRunning() || !e.current.CompareAndSwap(previous, v) {
		return nil, fmt.Errorf("timers: %q is running already; add it to one manager or controller, once", e.opts.Name)
	}
	return v, nil
}

// named adds the timer's name to an error. It returns nil for nil.
func (e *engine[T]) named(err error) error {
	if err != nil {
		return fmt.Errorf("timers: %q: %w", e.opts.Name, err)
	}
	return nil
}
