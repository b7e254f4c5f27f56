package shard_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/cespare/xxhash/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/shard"
)

// The digests are XXH64's published ones for "a" and "abc". Replicas of different releases must agree.
func TestAKeysShardNeverChanges(t *testing.T) {
	g := NewWithT(t)
	byNamespace, byObject := shard.Layout{Count: 1000, By: shard.ByNamespace}, shard.Layout{Count: 1000, By: shard.ByObject}
	g.Expect(byNamespace.Of(types.NamespacedName{Namespace: "a", Name: "any"})).To(BeEquivalentTo(uint64(0xd24ec4f1a98c6e5b) % 1000))
	g.Expect(byNamespace.Of(types.NamespacedName{Namespace: "abc"})).To(BeEquivalentTo(uint64(0x44bc2cf5ad770999) % 1000))
	g.Expect(byNamespace.Of(types.NamespacedName{Name: "node"})).To(Equal(shard.Leader))
	g.Expect(byObject.Of(types.NamespacedName{Namespace: "a", Name: "b"})).To(BeEquivalentTo(xxhash.Sum64String("a/b") % 1000))
	g.Expect(byObject.Of(types.NamespacedName{Name: "node"})).To(BeEquivalentTo(xxhash.Sum64String("/node") % 1000))
}

func TestSimilarNamesSpreadEvenly(t *testing.T) {
	for _, by := range []shard.Key{shard.ByNamespace, shard.ByObject} {
		counts := make([]int, 16)
		for i := range 16_000 {
			counts[shard.Layout{Count: len(counts), By: by}.Of(types.NamespacedName{Namespace: fmt.Sprint("team-", i), Name: "app"})]++
		}
		NewWithT(t).Expect([]int{slices.Min(counts), slices.Max(counts)}).To(HaveEach(BeNumerically("~", 1000, 100)), by)
	}
}
