package writeback

import (
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/backoff"
)

const (
	// narrowLists is how many lists of one namespace are made before one of the whole cluster is tried.
	narrowLists = 4
	// listingLife is how long a listing is kept for objects that the cache has yet to announce.
	listingLife = time.Minute
)

// listing is the versions that one consistent list showed.
type listing struct {
	version string
	objects map[types.UID]string
	// writers is how many had been made when the list began. It says nothing to a later one.
	writers int
}

// versionFor returns the version that the cache must reach for an object. If the list lacks it, the
// cache will show either its deletion or a creation after the list.
func (l *listing) versionFor(uid types.UID) string {
	if version, ok := l.objects[uid]; ok {
		return version
	}
	return l.version
}

// checks are the objects that wait to be compared with a list.
type checks[T client.Object] struct {
	// waiting and listings are by namespace. The listing of "" covers all.
	waiting  map[string][]*Object[T]
	listings map[string]*listing
	expiry   *time.Timer
	// active is true while a goroutine makes lists, and lists counts those of less than the cluster.
	active bool
	lists  int
	// clusterForbidden is true if the operator may only list namespace by namespace.
	clusterForbidden bool
}

// RequireFresh makes the object not runnable until the cache is known to show all that was written
// to it before the writer was made. A few lists answer that for all objects.
func (o *Object[T]) RequireFresh() {
	w := o.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	c, namespace := &w.checks, o.cached.GetNamespace()
	for _, scope := range []string{namespace, ""} {
		if l := c.listings[scope]; l != nil && l.writers >= w.serial {
			o.awaitLocked(l.versionFor(o.cached.GetUID()))
			return
		}
	}
	if c.waiting == nil {
		c.waiting = map[string][]*Object[T]{}
	}
	o.freshness, c.waiting[namespace] = unchecked, append(c.waiting[namespace], o)
	if !c.active && w.phase == serving {
		c.active = true
		go w.checkAll()
	}
}

// checkAll makes lists until no object waits.
func (d *Dispatcher[T]) checkAll() {
	for failures := 0; ; {
		scopes, writers := d.nextScopes()
		if len(scopes) == 0 {
			return
		}
		var failed atomic.Bool
		var group errgroup.Group
		group.SetLimit(minWidth)
		for _, scope := range scopes {
			group.Go(func() error {
				if !d.check(scope, writers, failures+1) {
					failed.Store(true)
				}
				return nil
			})
		}
		_ = group.Wait() // each check has reported its own error
		if failed.Load() {
			failures++
			backoff.Sleep(d.checkCtx, retryPace.Jittered(failures))
		}
	}
}

// nextScopes returns the smallest lists that cover the waiting objects, as long as those are few, and
// the number of writers that they will serve.
func (d *Dispatcher[T]) nextScopes() (scopes []types.NamespacedName, writers int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	c := &d.checks
	switch {
	case len(c.waiting) == 0 || d.checkCtx.Err() != nil:
		c.active = false
		return nil, 0
	case c.lists+len(c.waiting) > narrowLists && !c.clusterForbidden:
		return []types.NamespacedName{{}}, d.writers
	}
	for namespace, objects := range c.waiting {
		scope := types.NamespacedName{Namespace: namespace}
		if c.lists == 0 && len(c.waiting) == 1 && len(objects) == 1 {
			scope.Name = objects[0].cached.GetName()
		}
		scopes = append(scopes, scope)
	}
	c.lists += len(scopes)
	return scopes, d.writers
}

// check makes one list, and tells the objects that it covers. It returns false if it should be retried later.
func (d *Dispatcher[T]) check(scope types.NamespacedName, writers, attempt int) bool {
	l, err := d.kind.listVersions(d.checkCtx, scope)
	if d.checkCtx.Err() != nil || apierrors.IsForbidden(err) && d.fallBackFrom(scope) {
		return true
	}
	if err != nil {
		err = fmt.Errorf("%s: %w", CheckCache, err)
	} else {
		l.writers = writers
	}
	for i, o := range d.applyListing(scope, l, err) {
		result := Result[T]{Object: o.View().Object, Operation: CheckCache}
		if i == 0 && err != nil { // one request failed, however many objects wait for it
			result.Err, result.Failures = err, attempt
		}
		o.writer.notify(o, result)
	}
	return err == nil
}

// fallBackFrom reports whether lists of single namespaces can take the place of a forbidden one.
func (d *Dispatcher[T]) fallBackFrom(scope types.NamespacedName) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if scope.Namespace != "" || d.checks.clusterForbidden {
		return false
	}
	d.checks.clusterForbidden = true
	return true
}

// applyListing returns the waiting objects in the scope. They go on waiting if the list failed.
func (d *Dispatcher[T]) applyListing(scope types.NamespacedName, l *listing, err error) (covered []*Object[T]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	c := &d.checks
	apply := func(namespace string) {
		var left []*Object[T]
		for _, o := range c.waiting[namespace] {
			switch {
			case o.finished && !o.inCache: // it was forgotten, or given up
				o.freshness, o.checkErr = fresh, nil
			case o.writer.phase != serving: // it will not run
			case scope.Name != "" && scope.Name != o.cached.GetName(), err == nil && l.writers < o.writer.serial:
				left = append(left, o)
			case err != nil:
				o.checkErr, left, covered = err, append(left, o), append(covered, o)
			default:
				o.awaitLocked(l.versionFor(o.cached.GetUID()))
				covered = append(covered, o)
			}
		}
		if c.waiting[namespace] = left; len(left) == 0 {
			delete(c.waiting, namespace)
		}
	}
	if scope.Namespace != "" {
		apply(scope.Namespace)
	} else {
		for namespace := range c.waiting {
			apply(namespace)
		}
	}

	if err == nil && scope.Name == "" && d.checkCtx.Err() == nil {
		if c.listings == nil {
			c.listings = map[string]*listing{}
			c.expiry = time.AfterFunc(listingLife, func() {
				d.mu.Lock()
				defer d.mu.Unlock()
				c.dropListings()
			})
		}
		c.listings[scope.Namespace] = l
	}
	return covered
}

func (c *checks[T]) dropListings() {
	if c.expiry != nil {
		c.expiry.Stop()
	}
	c.listings, c.lists = nil, 0
}
