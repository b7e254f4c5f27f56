package listwatch

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tenure-operator/tenure/internal/backoff"
)

// refusals schedules the retries after a 403. They have a pacer to themselves, since they may go on for days.
type refusals struct {
	pacer *pacer

	mu         sync.Mutex
	namespaces map[string]*refusedNamespace
}

type refusedNamespace struct {
	// inLine lets one of the namespace's kinds wait for the pacer at a time. Permissions usually come
	// for all kinds together, so one retry answers for the others.
	inLine *semaphore.Weighted
	// wake ends the wait of each ListWatcher that was refused. refusals.mu guards it.
	wake map[*ListWatcher]context.CancelFunc
}

// RetryRefused says that permissions in the namespace may have changed. Its ListWatchers that were
// refused retry next. It never blocks.
func (g *Group) RetryRefused(namespace string) {
	r := &g.refusals
	r.mu.Lock()
	defer r.mu.Unlock()
	if refused := r.namespaces[namespace]; refused != nil {
		for _, wake := range refused.wake {
			wake()
		}
	}
}

// wait returns after delay and w's turn, or sooner after RetryRefused, or when ctx ends.
func (r *refusals) wait(ctx context.Context, w *ListWatcher, delay time.Duration) (woken bool) {
	inLine := r.add(ctx, w)
	asleep := w.retry.asleep
	if backoff.Sleep(asleep, delay) && inLine.Acquire(asleep, 1) == nil {
		err := r.pacer.wait(asleep, w.priority(retry))
		inLine.Release(1)
		if err == nil {
			return false
		}
	}
	w.retry.asleep = nil
	r.add(ctx, w)
	return r.pacer.wait(ctx, Urgent) == nil
}

// add sets w.retry.asleep. That context outlasts the wait, so that a RetryRefused during a request counts too.
func (r *refusals) add(ctx context.Context, w *ListWatcher) (inLine *semaphore.Weighted) {
	r.mu.Lock()
	defer r.mu.Unlock()
	refused := r.namespaces[w.Namespace]
	if refused == nil {
		refused = &refusedNamespace{inLine: semaphore.NewWeighted(1), wake: map[*ListWatcher]context.CancelFunc{}}
		r.namespaces[w.Namespace] = refused
	}
	if w.retry.asleep == nil {
		w.retry.asleep, refused.wake[w] = context.WithCancel(ctx)
	}
	return refused.inLine
}

// remove reports whether w had been refused.
func (r *refusals) remove(w *ListWatcher) bool {
	if w.retry.asleep == nil {
		return false
	}
	w.retry.asleep = nil
	r.mu.Lock()
	defer r.mu.Unlock()
	refused := r.namespaces[w.Namespace]
	refused.wake[w]()
	delete(refused.wake, w)
	if len(refused.wake) == 0 {
		delete(r.namespaces, w.Namespace)
	}
	return true
}
