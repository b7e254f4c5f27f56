package listwatch

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/channels"
)

const (
	// recentRefusal is how long a namespace's retries may skip the queue after its first 403, or a
	// hint. A new namespace usually gets its RoleBinding within moments.
	recentRefusal = 15 * time.Second
	// skipsPerSecond leaves most of the budget to the namespaces that have waited longest.
	skipsPerSecond = 2
	// manyRefused is how many namespaces the budget can retry within RetryDelay.Max.
	manyRefused = 100
)

// refusals schedules the retries after a 403. Namespaces take turns, with one kind each, because
// permissions usually come for all kinds together.
type refusals struct {
	pacer *Pacer
	skips *rate.Limiter
	many  chan struct{} // closed once more than manyRefused namespaces were refused at one time

	mu         sync.Mutex
	namespaces map[string]*refusedNamespace
	sawMany    bool
}

type refusedNamespace struct {
	// queued is full while one of the namespace's ListWatchers is in the pacer's queue.
	queued chan struct{}

	// refusals.mu guards these.
	hints map[*ListWatcher]chan struct{}
	since time.Time
}

func newRefusals() *refusals {
	return &refusals{
		pacer: NewPacer(retriesPerSecond), skips: rate.NewLimiter(skipsPerSecond, retriesPerSecond),
		many: make(chan struct{}), namespaces: map[string]*refusedNamespace{},
	}
}

// RetryRefused is a hint that permissions in the namespace may have changed. Its ListWatchers that
// were refused retry next. It never blocks.
func (g *Group) RetryRefused(namespace string) {
	r := g.refusals
	r.mu.Lock()
	defer r.mu.Unlock()
	if refused := r.namespaces[namespace]; refused != nil {
		refused.since = time.Now()
		for _, hint := range refused.hints {
			channels.Signal(hint)
		}
	}
}

// WatchRoleBindings takes each change of a RoleBinding as a hint, until ctx ends. It starts only once
// retries alone have become slow, and does nothing but a rare request if it is not allowed.
func (g *Group) WatchRoleBindings(ctx context.Context, reader client.WithWatch) {
	select {
	case <-g.refusals.many:
	case <-ctx.Done():
		return
	}
	example := &metav1.PartialObjectMetadata{}
	example.SetGroupVersionKind(rbacv1.SchemeGroupVersion.WithKind("RoleBinding"))
	g.New(Config{
		Client: reader, Example: example, ChangesOnly: true, Optional: func() bool { return true },
		Sink: Single[client.Object]{OnReport: func(error) {}, OnChange: func(binding client.Object) {
			if binding != nil {
				g.RetryRefused(binding.GetNamespace())
			}
		}},
	}).Run(ctx)
}

// await returns after delay and w's turn, or sooner after a hint, or when ctx ends.
func (r *refusals) await(ctx context.Context, w *ListWatcher, delay time.Duration) (hinted bool) {
	refused, hint := r.add(w)
	select {
	case <-time.After(delay):
	case <-hint:
		return r.awaitNextTurn(ctx)
	case <-ctx.Done():
		return false
	}

	select {
	case refused.queued <- struct{}{}:
		defer func() { <-refused.queued }()
	case <-hint:
		return r.awaitNextTurn(ctx)
	case <-ctx.Done():
		return false
	}

	turn, leave := r.pacer.Join(w.Urgent || r.isRecent(refused) && r.skips.Allow())
	defer leave()
	select {
	case <-turn:
	case <-hint:
		return r.awaitNextTurn(ctx)
	case <-ctx.Done():
	}
	return false
}

// awaitNextTurn goes to the front of the queue. It returns false if ctx ends first.
func (r *refusals) awaitNextTurn(ctx context.Context) bool {
	turn, leave := r.pacer.Join(true)
	defer leave()
	select {
	case <-turn:
		return true
	case <-ctx.Done():
		return false
	}
}

func (r *refusals) add(w *ListWatcher) (refused *refusedNamespace, hint <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if refused = r.namespaces[w.Namespace]; refused == nil {
		refused = &refusedNamespace{queued: make(chan struct{}, 1), hints: map[*ListWatcher]chan struct{}{}, since: time.Now()}
		r.namespaces[w.Namespace] = refused
	}
	if refused.hints[w] == nil {
		refused.hints[w] = make(chan struct{}, 1)
	}
	if len(r.namespaces) > manyRefused && !r.sawMany {
		r.sawMany = true
		close(r.many)
	}
	return refused, refused.hints[w]
}

func (r *refusals) isRecent(refused *refusedNamespace) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(refused.since) < recentRefusal
}

// remove reports whether w had been refused.
func (r *refusals) remove(w *ListWatcher) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	refused := r.namespaces[w.Namespace]
	if refused == nil || refused.hints[w] == nil {
		return false
	}
	if delete(refused.hints, w); len(refused.hints) == 0 {
		delete(r.namespaces, w.Namespace)
	}
	return true
}
