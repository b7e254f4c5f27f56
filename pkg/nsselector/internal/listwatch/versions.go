package listwatch

import (
	"context"
	"reflect"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// consistentAtOnce is how many consistent lists of one kind are sent before others wait for their
// version. Such a list takes about 100 ms on a busy server, which waits for etcd. One that asks
// for that version or a newer one is answered at once.
const consistentAtOnce = 16

// versions is what a Group has learnt of the server's resourceVersions. It lets one namespace's
// request stand in for those of the others that were waiting when it was sent.
type versions struct {
	mu        sync.Mutex
	kinds     map[kindID]*kindVersions
	rewoundAt time.Time
}

type kindVersions struct {
	current sighting // of the latest consistent list
	expired sighting // the newest from which a watch could not be resumed

	listing chan struct{} // has an item for each consistent list that others wait for
	changed chan struct{} // closed when current is replaced
}

// kindID needs both fields, because a typed object does not carry its kind.
type kindID struct {
	goType reflect.Type
	gvk    schema.GroupVersionKind
}

// sighting is a version, and when the request that showed it was sent.
type sighting struct {
	version string
	at      time.Time
}

func (v *versions) kindLocked(kind kindID) *kindVersions {
	if v.kinds == nil {
		v.kinds = map[kindID]*kindVersions{}
	}
	if v.kinds[kind] == nil {
		v.kinds[kind] = &kindVersions{listing: make(chan struct{}, consistentAtOnce), changed: make(chan struct{})}
	}
	return v.kinds[kind]
}

func (v *versions) snapshot(kind kindID) kindVersions {
	v.mu.Lock()
	defer v.mu.Unlock()
	return *v.kindLocked(kind)
}

func (s sighting) isAfter(t time.Time) bool { return s.version != "" && s.at.After(t) }

// currentSince returns a version that includes every write before since, if one is known.
func (v *versions) currentSince(kind kindID, since time.Time) (sighting, bool) {
	current := v.snapshot(kind).current
	return current, current.isAfter(since)
}

// awaitCurrent returns once currentSince has a version, or the caller should make a consistent list
// itself. patience bounds the wait, since other lists may hang. The caller must call done after its list.
func (v *versions) awaitCurrent(ctx context.Context, kind kindID, since time.Time, patience time.Duration) (done func()) {
	for timeout := time.After(patience); ; {
		known := v.snapshot(kind)
		if known.current.isAfter(since) {
			return func() {}
		}
		select {
		case <-known.changed:
		case known.listing <- struct{}{}:
			release := sync.OnceFunc(func() { <-known.listing })
			overdue := time.AfterFunc(patience, release)
			return func() { overdue.Stop(); release() }
		case <-timeout:
			return func() {}
		case <-ctx.Done():
			return func() {}
		}
	}
}

func (v *versions) noteCurrent(kind kindID, seen sighting) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if known := v.kindLocked(kind); seen.isAfter(known.current.at) {
		close(known.changed)
		known.current, known.changed = seen, make(chan struct{})
	}
}

// noteExpired takes a version that was refused to a watch which had closed at closedAt.
func (v *versions) noteExpired(kind kindID, version string, closedAt time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if known := v.kindLocked(kind); !known.expired.isAfter(closedAt) || IsOlder(known.expired.version, version) {
		known.expired = sighting{version, time.Now()}
	}
}

func (v *versions) noteRewound() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.rewoundAt = time.Now()
}

// isLost reports whether other watches have shown, since closedAt, that one cannot resume from version.
func (v *versions) isLost(kind kindID, version string, closedAt time.Time) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	expired := v.kindLocked(kind).expired
	return v.rewoundAt.After(closedAt) || expired.isAfter(closedAt) && !IsOlder(expired.version, version)
}

// IsOrdered reports whether IsOlder can compare the version with others.
func IsOrdered(version string) bool {
	_, err := resourceversion.CompareResourceVersion(version, version)
	return err == nil
}

// IsOlder is false for versions that are not numbers, as those of an aggregated API may be.
func IsOlder(version, than string) bool {
	order, err := resourceversion.CompareResourceVersion(version, than)
	return err == nil && order < 0
}
