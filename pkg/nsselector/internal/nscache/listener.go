package nscache

import (
	"fmt"
	"sync/atomic"
	"time"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/serial"
	"github.com/tenure-operator/tenure/internal/usercode"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/redeliver"
)

type eventKind uint8

const (
	added eventKind = iota
	updated
	deleted
	vanished // deleted while the watch was down
	deselected
	departureChanged // still not selected, for another reason
	reselected
	dropped
	caughtUp // all of the first lists have been posted
)

type event struct {
	kind        eventKind
	initial     bool
	old, object client.Object
	namespace   string
	why         seam.Departure
}

// listener is one handler's registration. It has one queue for all namespaces, so the handler is
// never called from two goroutines at once.
type listener struct {
	queue    serial.Queue[event]
	informer *Informer
	// handler gets the events of objects, and passes them on to wrapped.
	handler  toolscache.ResourceEventHandler
	wrapped  *redeliver.Handler
	isFor    bool // it is a controller's, for this kind
	unfollow func()
	synced   latch
	removed  atomic.Bool
	resync   *time.Timer // guarded by Cache.mu; nil if it has no period, or the cache has not started
	period   time.Duration
}

func enqueuesOwnKey(l *listener) bool { return l.isFor }

func isTimer(l *listener) bool {
	_, ok := l.wrapped.Unwrap().(seam.DepartureHandler)
	return ok
}

// HasSynced implements toolscache.ResourceEventHandlerRegistration.
func (l *listener) HasSynced() bool { return channels.IsClosed(l.synced.done) }

// HasSyncedChecker implements toolscache.ResourceEventHandlerRegistration.
func (l *listener) HasSyncedChecker() toolscache.DoneChecker { return l.synced }

func (l *listener) handle(e event) {
	if l.removed.Load() || e.object != nil && l.informer.IsStopped() {
		return
	}
	if err := l.call(e); err != nil {
		l.informer.userCodeFailed(err, "Event handler failed")
	}
}

func (l *listener) call(e event) (err error) {
	defer usercode.Recover(&err)
	switch e.kind {
	case added:
		l.handler.OnAdd(e.object, e.initial)
	case updated:
		l.handler.OnUpdate(e.old, e.object)
	case deleted:
		l.handler.OnDelete(e.object)
	case vanished:
		l.handler.OnDelete(toolscache.DeletedFinalStateUnknown{Key: toolscache.MetaObjectToName(e.object).String(), Obj: e.object})
	case caughtUp:
		close(l.synced.done)
	case dropped:
		l.wrapped.Forget(e.namespace, func() { l.tellOfNamespace(e) })
	default:
		l.wrapped.Notify(func() { l.tellOfNamespace(e) })
	}
	return nil
}

func (l *listener) tellOfNamespace(e event) {
	namespaces, wantsNamespaces := l.wrapped.Unwrap().(seam.NamespaceHandler)
	reasons, wantsReasons := l.wrapped.Unwrap().(seam.DepartureHandler)
	switch {
	case wantsReasons && (e.kind == deselected || e.kind == departureChanged):
		reasons.OnNamespaceLeaving(e.namespace, e.why)
	case wantsReasons && e.kind == reselected:
		reasons.OnNamespaceReselected(e.namespace)
	case wantsReasons && e.kind == dropped:
		reasons.OnNamespaceLeft(e.namespace, e.why)
	case !wantsNamespaces:
	case e.kind == deselected:
		namespaces.OnNamespaceDeselected(e.namespace)
	case e.kind == reselected:
		namespaces.OnNamespaceReselected(e.namespace)
	case e.kind == dropped:
		namespaces.OnNamespaceDropped(e.namespace)
	}
}

func (l *listener) resyncAll() {
	for _, s := range l.informer.allStores() {
		s.resync(l)
	}
}

// stopLocked is for a listener that gets no more objects.
func (l *listener) stopLocked() {
	if l.resync != nil {
		l.resync.Stop()
		l.resync = nil
	}
	l.unfollow()
	l.wrapped.Remove()
}

func (l *listener) startResyncLocked() {
	if l.period <= 0 {
		return
	}
	l.resync = time.AfterFunc(l.period, func() {
		l.resyncAll()
		l.informer.cache.mu.Lock()
		defer l.informer.cache.mu.Unlock()
		if l.resync != nil {
			l.resync.Reset(l.period)
		}
	})
}

// latch is a toolscache.DoneChecker.
type latch struct {
	name string
	done chan struct{}
}

func newLatch(format string, args ...any) latch {
	return latch{name: fmt.Sprintf(format, args...), done: make(chan struct{})}
}

func (l latch) Name() string          { return l.name }
func (l latch) Done() <-chan struct{} { return l.done }
