package gate

import (
	"iter"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

const (
	// recently covers the time in which a shard's last owner may not have got to a request: a
	// crash, or a queue that was not empty at a move.
	recently = time.Minute
	// maxRecent bounds the keys that are kept only for being recent.
	maxRecent = 5_000
	// maxLasting bounds the others.
	maxLasting = 50_000
)

// keyMemory is the keys that a shard's new owner must reconcile although the cache may not announce them.
type keyMemory struct {
	requests map[types.NamespacedName]rememberedKey
	// The next prune is when the map has grown to pruneAtSize, or at pruneAt.
	pruneAtSize int
	pruneAt     time.Time
	// forgot is set once a lasting key had to go.
	forgot bool
}

type rememberedKey struct {
	at time.Time
	// lasting is false if the key's own object has changed since. Whether such a key is reconciled
	// again is for the controller's predicates to say, when the object is announced.
	lasting bool
	// deleted keeps the deletions of an object's children from making its key last.
	deleted bool
}

func (r rememberedKey) isWanted(now time.Time, recent time.Duration) bool {
	return r.lasting || now.Sub(r.at) < recent
}

func (m *keyMemory) add(key types.NamespacedName, now time.Time) {
	if len(m.requests) >= m.pruneAtSize || now.After(m.pruneAt) {
		m.prune(now)
	}
	deleted := m.requests[key].deleted
	m.requests[key] = rememberedKey{at: now, lasting: !deleted, deleted: deleted}
}

func (m *keyMemory) sawObject(key types.NamespacedName, deleted bool) {
	switch known, ok := m.requests[key]; {
	case !ok:
	case known.lasting || known.deleted || deleted:
		m.requests[key] = rememberedKey{at: known.at, deleted: deleted}
	default:
		// Nobody has requested the key since the object's last change, so the predicates have refused this one.
		delete(m.requests, key)
	}
}

// announced puts back what was known of a key before its object was announced.
func (m *keyMemory) announced(key types.NamespacedName, before rememberedKey, known bool) {
	before.deleted = false
	if known {
		m.requests[key] = before
	} else {
		delete(m.requests, key)
	}
}

func (m *keyMemory) keys(now time.Time) iter.Seq[types.NamespacedName] {
	return func(yield func(types.NamespacedName) bool) {
		for key, r := range m.requests {
			if r.isWanted(now, recently) && !yield(key) {
				return
			}
		}
	}
}

// prune restores both bounds. Until the next one the map may grow by half, so its cost is constant for each key.
func (m *keyMemory) prune(now time.Time) {
	if m.requests == nil {
		m.requests = map[types.NamespacedName]rememberedKey{}
	}
	lasting := 0
	maps.DeleteFunc(m.requests, func(_ types.NamespacedName, r rememberedKey) bool {
		if r.lasting {
			lasting++
		}
		return r.lasting && lasting > maxLasting
	})
	m.forgot = m.forgot || lasting > maxLasting
	for recent := recently; ; recent /= 4 {
		maps.DeleteFunc(m.requests, func(_ types.NamespacedName, r rememberedKey) bool { return !r.isWanted(now, recent) })
		if len(m.requests) <= min(lasting, maxLasting)+maxRecent || recent == 0 {
			break
		}
	}
	m.pruneAtSize, m.pruneAt = len(m.requests)+max(len(m.requests)/2, maxRecent), now.Add(recently)
}
