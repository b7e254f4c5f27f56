package shard_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/internal/shard"
)

// storedV1 is in clusters. Every release must read it.
const storedV1 = `{"version":1,"count":4,"by":"object","hash":"xxh64","singletons":"ipam","group":"g.1","lockUID":"uid","term":8,` +
	`"members":[{"instance":"a","identity":"pod-a","seat":2,"seconds":15,"available":true,"shards":{"7":[-1,0],"8":[3]}},` +
	`{"instance":"b","identity":"pod-b","seat":1,"seconds":15}],"marks":{"8":"marks"}}`

// Only the marks are dropped. Without them an older replica checks its cache against a list.
func TestTheStoredAssignmentIsReadAndWrittenUnchanged(t *testing.T) {
	g := NewWithT(t)
	a, err := shard.DecodeAssignment(storedV1)
	g.Expect(err).To(Succeed())
	g.Expect(a.Settings.String()).To(Equal("4 shards by object with singletons ipam"))
	g.Expect(a.Member("a")).To(Equal(&shard.Member{Instance: "a", Identity: "pod-a", Epoch: 2, Duration: 15 * time.Second, Available: true}))
	g.Expect(a.Grant(3)).To(Equal(shard.Grant{Owner: "a", Term: 8}))
	g.Expect(a.Owned("")).To(Equal([]int{1, 2}))
	g.Expect(a.Encode()).To(Equal(strings.Replace(storedV1, `,"marks":{"8":"marks"}`, "", 1)))
}

func TestAnAssignmentThatCouldMisleadIsRefused(t *testing.T) {
	for _, edit := range [][2]string{
		{`"version":1`, `"version":2`}, {"xxh64", "fnv"}, {`"object"`, `"uid"`}, {`"count":4`, `"count":1000000000`}, {`"count":4`, `"count":3`},
		{"[3]", "[0]"}, {"[3]", "[-2]"}, {`"term":8`, `"term":7`}, {`"term":8`, `"closed":true,"term":8`}, {`"instance":"b"`, `"instance":"a"`},
		{`"seconds":15,`, ""}, {"}}", ""},
	} {
		if _, err := shard.DecodeAssignment(strings.Replace(storedV1, edit[0], edit[1], 1)); err == nil {
			t.Errorf("no error with %s in place of %s", edit[1], edit[0])
		}
	}
}

func TestGivingUpEverySurplusEvensTheSharesWithTheFewestMoves(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		a := shard.NewAssignment(shard.Settings{Layout: shard.Layout{Count: 1 + random.IntN(100)}})
		var members []string
		for i := range 1 + random.IntN(20) {
			members = append(members, strconv.Itoa(i))
		}
		for number := range a.Count {
			a.GrantTo(members[random.IntN(1+random.IntN(len(members)))], number)
		}
		needed, moved := 0, 0
		above, fuller := a.Count/len(members), 0
		for _, share := range a.Shares(members) {
			needed += max(share-above, 0)
			fuller += min(max(share-above, 0), 1)
		}
		needed -= min(fuller, a.Count%len(members))
		// Each member acts on what it saw at the start, in any order.
		moves := a.Moves(members)
		for len(moves) > 0 {
			i := random.IntN(len(moves))
			move := &moves[i]
			count := 1 + random.IntN(move.Count)
			a.GrantTo(move.To, a.Owned(move.From)[:count]...)
			moved += count
			move.Count -= count
			moves = slices.DeleteFunc(moves, func(m shard.Move) bool { return m.Count == 0 })
			if !slices.EqualFunc(moves, a.Moves(members), func(x, y shard.Move) bool { return x.From == y.From && x.To == y.To && x.Count == y.Count }) {
				t.Fatalf("seed %d: the moves that remain are %v, and were %v", seed, a.Moves(members), moves)
			}
		}
		if shares := a.Shares(members); slices.Max(shares)-slices.Min(shares) > 1 || moved != needed {
			t.Fatalf("seed %d: after %d moves, where %d were needed, the shares are %v", seed, moved, needed, shares)
		}
	}
}
