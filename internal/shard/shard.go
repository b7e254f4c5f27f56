// Package shard maps an object's key to a shard. The mapping is part of the stored format: every
// release that names the same [Hash] must give the same answers.
package shard

import (
	"github.com/cespare/xxhash/v2"
	"k8s.io/apimachinery/pkg/types"
)

// Hash names the function that [Layout.Of] uses: XXH64 with seed 0, modulo the count.
const Hash = "xxh64"

// MaxCount is the most shards that an election may have.
const MaxCount = 1024

// Leader stands in for a shard's number where the work is the leader's.
const Leader = -1

// Key says what part of an object's key is hashed. Its values are stored in clusters.
type Key string

const (
	// ByNamespace hashes the namespace. A key that has none is the leader's.
	ByNamespace Key = "namespace"
	// ByObject hashes "namespace/name".
	ByObject Key = "object"
)

// Layout is how keys are divided. Count is from 1 to [MaxCount].
type Layout struct {
	Count int
	By    Key
}

// Of returns the shard of key, from 0 to Count-1, or [Leader]. It does not allocate.
func (l Layout) Of(key types.NamespacedName) int {
	if l.By == ByNamespace {
		if key.Namespace == "" {
			return Leader
		}
		return int(xxhash.Sum64String(key.Namespace) % uint64(l.Count))
	}
	var digest xxhash.Digest
	digest.Reset()
	for _, part := range [...]string{key.Namespace, "/", key.Name} {
		_, _ = digest.WriteString(part) // it never fails
	}
	return int(digest.Sum64() % uint64(l.Count))
}
