package timers_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/seam"
	ownership "github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/internal/testing/offline"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/timers"
)

type (
	widget        = testapi.Widget
	options       = timers.Options[*widget]
	daemonOptions = timers.DaemonOptions[*widget]
)

const (
	second = time.Second
	day    = 24 * time.Hour
)

var (
	scheme = testapi.Scheme()
	serial atomic.Int64
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// uniqueName keeps the metrics of one test from those of another.
func uniqueName() string { return fmt.Sprint("timer-", serial.Add(1)) }

// journal is a list that goroutines share.
type journal[V any] struct {
	mu      sync.Mutex
	entries []V
}

func (j *journal[V]) add(entry V) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entry)
}

func (j *journal[V]) all() []V {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.entries)
}

func (j *journal[V]) count() int { return len(j.all()) }

// world is a manager on synthetic time, whose informer delivers each change before returning.
// A timer that made any API request in it would panic.
type world struct {
	*WithT
	t       *testing.T
	name    string
	mgr     *offline.Manager
	cache   *scopedCache
	store   *fakeInformer
	began   time.Time
	logs    journal[string]
	events  fakeRecorder
	calls   journal[call]
	causes  journal[error]
	version int
}

type call struct {
	timers.Run
	obj *widget
	at  time.Duration
}

func simulate(t *testing.T, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{WithT: NewWithT(t), t: t, name: uniqueName(), began: time.Now(), store: &fakeInformer{objects: map[string]*widget{}}}
		w.cache = &scopedCache{Cache: &offline.Cache{Informer: w.store}, store: w.store}
		w.mgr = &offline.Manager{
			Manager: offline.Recording(&w.events), Scheme: scheme, Cache: w.cache,
			Logger: funcr.New(func(_, line string) { w.logs.add(line) }, funcr.Options{}),
		}
		test(w)
	})
}

func (w *world) recording(fn timers.Func[*widget]) timers.Func[*widget] {
	return func(ctx context.Context, obj *widget) error {
		w.calls.add(call{Run: timers.RunFrom(ctx), obj: obj.DeepCopy(), at: time.Since(w.began)})
		if fn == nil {
			return nil
		}
		return fn(ctx, obj)
	}
}

// block is a function that waits to be cancelled, and records why.
func (w *world) block(ctx context.Context, _ *widget) error {
	<-ctx.Done()
	w.causes.add(context.Cause(ctx))
	return ctx.Err()
}

func (w *world) newTimer(opts options, fn timers.Func[*widget]) *timers.Timer[*widget] {
	opts.Name = w.name
	return must(timers.New(w.mgr, &widget{}, w.recording(fn), opts))
}

func (w *world) timer(opts options, fn timers.Func[*widget]) *timers.Timer[*widget] {
	timer := w.newTimer(opts, fn)
	w.start(timer)
	return timer
}

func (w *world) newDaemon(opts daemonOptions, fn timers.Func[*widget]) *timers.Daemon[*widget] {
	opts.Name = w.name
	return must(timers.NewDaemon(w.mgr, &widget{}, w.recording(fn), opts))
}

func (w *world) daemon(opts daemonOptions, fn timers.Func[*widget]) *timers.Daemon[*widget] {
	daemon := w.newDaemon(opts, fn)
	w.start(daemon)
	return daemon
}

func (w *world) start(r manager.Runnable) (stop func() error) {
	stop = testkit.Run(r)
	w.t.Cleanup(func() { _ = stop() })
	synctest.Wait()
	return stop
}

// term is a Runnable started as peering does, and the Owner that admits its work.
type term struct {
	pause, abort context.CancelCauseFunc
	frozen       atomic.Bool
	returned     chan error
	// refused names an object that this replica does not own.
	refused atomic.Value
	// admitted counts the runs and writes that have not left.
	admitted atomic.Int64
}

func (t *term) Enter(key types.NamespacedName) (context.Context, func(), bool) {
	leave, ok := t.Join(context.Background(), key)
	return context.Background(), leave, ok
}

func (t *term) Join(_ context.Context, key types.NamespacedName) (func(), bool) {
	if t.frozen.Load() || t.refused.Load() == key.Name {
		return nil, false
	}
	t.admitted.Add(1)
	return func() { t.admitted.Add(-1) }, true
}

func (*term) Gained() <-chan struct{} { return nil }

func startTerm(r manager.Runnable) *term {
	t := &term{returned: make(chan error, 1)}
	aborted, abort := context.WithCancelCause(context.Background())
	ctx, pause := context.WithCancelCause(ownership.WithInfo(aborted, ownership.Info{Abort: aborted, Held: func() bool { return !t.frozen.Load() }}))
	t.pause, t.abort = pause, abort
	go func() { t.returned <- r.Start(ownership.WithOwner(ctx, t)) }()
	return t
}

func (w *world) sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func key(name string) types.NamespacedName { return types.NamespacedName{Namespace: "ns", Name: name} }

// create makes an object, or replaces one as a relist would.
func (w *world) create(name string, edits ...func(*widget)) {
	obj := &widget{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(fmt.Sprint("uid-", w.version)), Generation: 1}}
	for _, edit := range edits {
		edit(obj)
	}
	w.put(obj)
}

func (w *world) edit(name string, edit func(*widget)) {
	old := w.store.objects[name]
	obj := old.DeepCopy()
	edit(obj)
	if obj.Spec != old.Spec && obj.Generation != 0 {
		obj.Generation++
	}
	w.put(obj)
}

func (w *world) put(obj *widget) {
	w.version++
	obj.ResourceVersion = strconv.Itoa(w.version)
	old := w.store.objects[obj.Name]
	w.store.objects[obj.Name] = obj
	w.notify(func(h toolscache.ResourceEventHandler) {
		if old == nil {
			h.OnAdd(obj, false)
		} else {
			h.OnUpdate(old, obj)
		}
	})
}

func (w *world) remove(name string) {
	obj := w.store.objects[name]
	delete(w.store.objects, name)
	w.notify(func(h toolscache.ResourceEventHandler) { h.OnDelete(obj) })
}

func (w *world) notify(fn func(toolscache.ResourceEventHandler)) {
	for _, h := range w.store.handlers.all() {
		fn(h)
	}
	synctest.Wait()
}

// times returns when the function was called for an object.
func (w *world) times(name string) (times []time.Duration) {
	for _, c := range w.calls.all() {
		if c.obj.Name == name {
			times = append(times, c.at)
		}
	}
	return times
}

func (w *world) runs(result string) float64 {
	return testkit.Metric("tenure_timers_runs_total", "name", w.name, "result", result)
}

func (w *world) metric(name string) float64 {
	return testkit.Metric("tenure_timers_"+name, "name", w.name)
}

func seconds(values ...float64) (durations []time.Duration) {
	for _, value := range values {
		durations = append(durations, time.Duration(value*float64(second)))
	}
	return durations
}

func value(text string) func(*widget)    { return func(obj *widget) { obj.Spec.Value = text } }
func schedule(text string) func(*widget) { return func(obj *widget) { obj.Spec.Schedule = text } }
func message(text string) func(*widget)  { return func(obj *widget) { obj.Status.Message = text } }

func label(text string) func(*widget) {
	return func(obj *widget) { obj.Labels = map[string]string{"timer": text} }
}

type fakeInformer struct {
	cache.Informer
	objects  map[string]*widget
	handlers journal[toolscache.ResourceEventHandler]
}

type fakeRegistration struct {
	toolscache.ResourceEventHandlerRegistration
	handler toolscache.ResourceEventHandler
}

func (fakeRegistration) HasSynced() bool { return true }

func (f *fakeInformer) HasSynced() bool { return true }

func (f *fakeInformer) AddEventHandlerWithOptions(h toolscache.ResourceEventHandler, _ toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	f.handlers.add(h)
	for _, name := range slices.Sorted(maps.Keys(f.objects)) {
		h.OnAdd(f.objects[name], true)
	}
	return fakeRegistration{handler: h}, nil
}

func (f *fakeInformer) RemoveEventHandler(r toolscache.ResourceEventHandlerRegistration) error {
	f.handlers.mu.Lock()
	defer f.handlers.mu.Unlock()
	f.handlers.entries = slices.DeleteFunc(f.handlers.entries, func(h toolscache.ResourceEventHandler) bool { return h == r.(fakeRegistration).handler })
	return nil
}

// scopedCache adds namespace selection to a cache. It selects all namespaces or none.
type scopedCache struct {
	cache.Cache
	store      *fakeInformer
	reads      atomic.Int64
	deselected atomic.Bool
	holds      journal[string]
	// pollDelay is how long the informer takes to say that it has not stopped.
	pollDelay time.Duration
	// failure is returned in place of an informer.
	failure atomic.Pointer[error]
}

var _ seam.NamespaceScope = &scopedCache{}

func (c *scopedCache) Selected(string) bool { return !c.deselected.Load() }

func (c *scopedCache) Departure(string) seam.Departure {
	if c.deselected.Load() {
		return seam.Deselected
	}
	return seam.NotDeparted
}

func (*scopedCache) Exempts(schema.GroupVersionKind) bool { return false }

func (c *scopedCache) AddHold(_ client.Object, finalizer string) error {
	c.holds.add(finalizer)
	return nil
}

func (c *scopedCache) GetInformer(ctx context.Context, obj client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	if err := c.failure.Load(); err != nil {
		return nil, *err
	}
	informer, err := c.Cache.GetInformer(ctx, obj, opts...)
	return slowToPoll{Informer: informer, ctx: ctx, delay: cmp.Or(c.pollDelay, 43*second)}, err
}

// slowToPoll stretches the timer's poll, by default to 45 seconds, so that a simulated year takes a moment.
type slowToPoll struct {
	cache.Informer
	ctx   context.Context
	delay time.Duration
}

func (i slowToPoll) IsStopped() bool {
	backoff.Sleep(i.ctx, i.delay)
	return false
}

type fakeRecorder struct {
	journal[string]
}

func (r *fakeRecorder) Eventf(regarding, _ runtime.Object, _, reason, _, _ string, _ ...any) {
	r.add(regarding.(*corev1.ObjectReference).Name + " " + reason)
}

func nothing[T client.Object](context.Context, T) error { return nil }
