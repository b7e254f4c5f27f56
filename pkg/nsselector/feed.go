package nsselector

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/kinds"
	"github.com/tenure-operator/tenure/internal/usercode"
)

// retry is short at its longest, so that a namespace joins within seconds of being granted.
var retry = backoff.Exponential{Initial: 250 * time.Millisecond, Max: 5 * time.Second}

// sink receives what a feed learns. Only report may be called beside another method.
type sink interface {
	replace(objects []client.Object) error
	put(obj client.Object) error
	remove(obj client.Object) error
	// report gives each failure, and nil whenever a watch has opened.
	report(err error)
}

// feed lists and watches one kind in one namespace, for ever. It is a bare Reflector: a whole
// SharedIndexInformer would add a queue, a second store and goroutines for every namespace.
type feed struct {
	api       *api
	client    client.WithWatch
	example   client.Object
	namespace string
	scope     scope
	sink      sink
	timeout   time.Duration
	onError   toolscache.WatchErrorHandlerWithContext // optional
	pause     func(ctx context.Context, err error)    // optional: waits longer before a retry

	version               atomic.Pointer[string]    // of the last list, event or bookmark that the sink has stored
	listedAsOf, notBefore atomic.Pointer[time.Time] // see outdateLists
	listAgain             bool                      // the sink refused an outdated list; only run's goroutine uses this
	endWatch              atomic.Pointer[func()]

	mu       sync.Mutex
	overdue  *time.Timer // nil once the first list has had an outcome
	askedAt  time.Time   // when the first list passed the gate
	progress int64       // the gate's answers when overdue was last set
}

func named(name string) scope {
	return scope{fields: fields.OneTermEqualSelector("metadata.name", name).String()}
}

func (f *feed) run(ctx context.Context) {
	f.mu.Lock()
	f.progress = f.api.gate.answers.Load()
	f.overdue = time.AfterFunc(f.timeout, f.timeOut)
	f.mu.Unlock()
	defer f.answered()

	log := logf.FromContext(ctx)
	reflector := toolscache.NewReflectorWithOptions(listWatch{f}, f.example, reflectorStore{f}, toolscache.ReflectorOptions{
		Name:    "nsselector/" + f.namespace,
		Logger:  &log,
		Backoff: &wait.Backoff{Duration: retry.Initial, Cap: retry.Max, Steps: 8, Factor: 2, Jitter: 1},
	})
	for failures := 1; ; failures++ {
		began := time.Now()
		err := reflector.ListAndWatchWithContext(ctx)
		if ctx.Err() != nil {
			return
		}
		if f.listAgain {
			f.listAgain = false
			continue
		}
		if err != nil {
			f.fail(err)
			if f.onError != nil {
				if err := usercode.Call(func() error { f.onError(ctx, reflector, err); return nil }); err != nil {
					log.Error(err, "Watch error handler failed")
				}
			}
		}
		if time.Since(began) > 2*retry.Max {
			failures = 1
		}
		if f.pause != nil {
			f.pause(ctx, err)
		}
		if !backoff.Sleep(ctx, retry.Jittered(failures)) || apierrors.IsForbidden(err) && f.api.refused.Wait(ctx) != nil {
			return
		}
	}
}

func (f *feed) storedVersion() string { return ptr.Deref(f.version.Load(), "") }

// rewatch ends the watch request, open or unanswered, so that the Reflector makes another.
func (f *feed) rewatch() {
	if end := f.endWatch.Load(); end != nil {
		(*end)()
	}
}

// timeOut fails a first list that is overdue. Time spent in a line that moves does not count.
func (f *feed) timeOut() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.overdue == nil {
		return
	}
	if progress := f.api.gate.answers.Load(); f.askedAt.IsZero() && progress != f.progress {
		f.progress = progress
		f.overdue.Reset(f.timeout)
		return
	}
	if waited := time.Since(f.askedAt); waited < f.timeout {
		f.overdue.Reset(f.timeout - waited)
		return
	}
	f.overdue = nil
	f.sink.report(apierrors.NewTimeoutError(fmt.Sprintf("the first list had no answer within %s", f.timeout), 0))
}

func (f *feed) asking() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.askedAt.IsZero() {
		f.askedAt = time.Now()
	}
}

func (f *feed) answered() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.overdue != nil {
		f.overdue.Stop()
		f.overdue = nil
	}
}

func (f *feed) fail(err error) {
	// An expired resourceVersion is routine: a relist follows.
	if !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
		f.answered()
		f.sink.report(err)
	}
}

func (f *feed) request(opts metav1.ListOptions) (client.ObjectList, *client.ListOptions, error) {
	opts.LabelSelector, opts.FieldSelector = f.scope.labels, f.scope.fields
	list, err := kinds.EmptyList(f.client.Scheme(), f.example)
	return list, &client.ListOptions{Namespace: f.namespace, Limit: opts.Limit, Continue: opts.Continue, Raw: &opts}, err
}

// listWatch is a feed as its Reflector's source.
type listWatch struct{ *feed }

// IsWatchListSemanticsUnSupported turns streaming lists off. The server answers one by walking the
// objects of all namespaces, whereas a plain list reads only one. A Reflector that backs off from one
// also ignores cancellation.
func (listWatch) IsWatchListSemanticsUnSupported() bool { return true }

func (l listWatch) List(opts metav1.ListOptions) (runtime.Object, error) {
	return l.ListWithContext(context.Background(), opts)
}

func (l listWatch) Watch(opts metav1.ListOptions) (apiwatch.Interface, error) {
	return l.WatchWithContext(context.Background(), opts)
}

func (l listWatch) ListWithContext(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	list, asOf, err := l.listFresh(ctx, opts, time.Now(), l.asking)
	if opts.Continue == "" {
		l.listedAsOf.Store(&asOf)
	}
	return list, err
}

func (l listWatch) WatchWithContext(ctx context.Context, opts metav1.ListOptions) (apiwatch.Interface, error) {
	opts.AllowWatchBookmarks = !l.scope.noBookmarks
	list, request, err := l.request(opts)
	if err != nil {
		return nil, err
	}
	leave, err := l.api.gate.enter(ctx)
	if err != nil {
		return nil, err
	}
	l.rewatch() // This releases the context of the previous request, which is over.
	attempt, abandon := context.WithCancel(ctx)
	l.endWatch.Store(new((func())(abandon)))
	watcher, err := l.client.Watch(attempt, list, request)
	leave()
	switch {
	case ctx.Err() != nil:
	case err != nil && attempt.Err() != nil:
		return apiwatch.NewEmptyWatch(), nil // Being abandoned is not a failure.
	case err == nil:
		l.endWatch.Store(new(func() { watcher.Stop(); abandon() }))
		l.sink.report(nil)
	case retriedByReflector(err):
		l.fail(err)
	}
	return watcher, err
}

// retriedByReflector reports whether a Reflector keeps this error of a watch to itself.
func retriedByReflector(err error) bool {
	return utilnet.IsConnectionRefused(err) || apierrors.IsTooManyRequests(err)
}

// reflectorStore is a feed as its Reflector's destination. The Reflector has checked the types.
type reflectorStore struct{ *feed }

func (r reflectorStore) Add(item any) error    { return r.sink.put(r.object(item)) }
func (r reflectorStore) Update(item any) error { return r.sink.put(r.object(item)) }
func (r reflectorStore) Delete(item any) error { return r.sink.remove(r.object(item)) }
func (reflectorStore) Resync() error           { return nil }

// UpdateResourceVersion implements toolscache.ResourceVersionUpdater. It follows each event.
func (r reflectorStore) UpdateResourceVersion(version string) { r.version.Store(&version) }

func (r reflectorStore) Replace(items []any, version string) error {
	objects := make([]client.Object, len(items))
	for i, item := range items {
		objects[i] = r.object(item)
	}
	err := r.sink.replace(objects)
	if r.listAgain = errors.Is(err, errOutdatedList); r.listAgain {
		return err
	}
	// This comes last, so that a transform or an index function that blocks times out as a list does.
	r.answered()
	if err == nil {
		r.version.Store(&version)
	}
	return err
}

func (r reflectorStore) object(item any) client.Object {
	if partial, ok := item.(*metav1.PartialObjectMetadata); ok {
		// The server labels these as PartialObjectMetadata, but handlers need the real kind.
		partial.SetGroupVersionKind(r.example.GetObjectKind().GroupVersionKind())
	}
	return item.(client.Object)
}

// single is the sink of a feed that is narrowed to one name.
type single[T client.Object] struct {
	// set gets the object, or the zero T if there is none.
	set    func(T)
	health func(error)
}

func (s single[T]) report(err error) { s.health(err) }

func (s single[T]) put(obj client.Object) error {
	s.set(obj.(T))
	return nil
}

func (s single[T]) remove(client.Object) error {
	var none T
	s.set(none)
	return nil
}

func (s single[T]) replace(objects []client.Object) error {
	if len(objects) == 0 {
		return s.remove(nil)
	}
	return s.put(objects[0])
}
