package listwatch

import (
	"context"
	"reflect"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	// maxConsistent is how many consistent lists of one kind are sent before others wait for their
	// version. Such a list takes about 100 ms on a busy server, which waits for etcd. One from the
	// server's cache is answered at once.
	maxConsistent = 16
	// longestVersionWait bounds that wait, and how long one list counts, since the consistent lists may hang.
	longestVersionWait = 3 * time.Second
)

// kindID needs both fields, because a typed object does not carry its kind.
type kindID struct {
	goType reflect.Type
	gvk    schema.GroupVersionKind
}

// kind is what the ListWatchers of one kind share.
type kind struct {
	kindID
	group          *Group
	lists, watches prioritySemaphore
	consistent     *semaphore.Weighted

	// The latest consistent list was sent at listedAt, and had this version.
	mu       sync.Mutex
	version  string
	listedAt time.Time
}

func (g *Group) kind(id kindID) *kind {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.kinds[id] == nil {
		g.kinds[id] = &kind{
			kindID: id, group: g, consistent: semaphore.NewWeighted(maxConsistent),
			lists: prioritySemaphore{size: maxInFlight}, watches: prioritySemaphore{size: maxInFlight},
		}
	}
	return g.kinds[id]
}

// versionSince returns a version that includes every write before asOf, if one is known whose asOf is after since.
func (k *kind) versionSince(since time.Time) (version string, asOf time.Time, ok bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.version, k.listedAt, k.listedAt.After(since)
}

// noteVersion takes the version of a consistent list.
func (k *kind) noteVersion(version string, sentAt time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if version != "" && sentAt.After(k.listedAt) {
		k.version, k.listedAt = version, sentAt
	}
}

// awaitVersion returns once versionSince has a version, or the caller should make a consistent list
// itself. The caller must call done after its request.
func (k *kind) awaitVersion(ctx context.Context, priority Priority, since time.Time) (done func()) {
	isKnown := func() bool {
		_, _, ok := k.versionSince(since)
		return ok
	}
	ctx, cancel := context.WithTimeout(ctx, longestVersionWait)
	defer cancel()
	if priority == Urgent || priority == retry || isKnown() || k.consistent.Acquire(ctx, 1) != nil {
		return func() {}
	}
	if isKnown() {
		k.consistent.Release(1)
		return func() {}
	}
	release := sync.OnceFunc(func() { k.consistent.Release(1) })
	overdue := time.AfterFunc(longestVersionWait, release)
	return func() {
		overdue.Stop()
		release()
	}
}
