package peering

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/shard"
)

// ShardBy says what part of a key decides its shard.
type ShardBy int

const (
	// ShardByNamespace keeps all keys of a namespace on one replica. Cluster-scoped keys are the leader's.
	ShardByNamespace ShardBy = iota
	// ShardByObject spreads the keys of one namespace too, by their names.
	ShardByObject
)

var shardKeys = map[ShardBy]shard.Key{ShardByNamespace: shard.ByNamespace, ShardByObject: shard.ByObject}

// Owns reports whether this replica may start work on key at this instant. Without shards it is
// [Peer.Active].
func (p *Peer) Owns(key types.NamespacedName) bool {
	if p.work.Shards == nil {
		return p.Active()
	}
	return p.work.Shards.TermOf(key).IsOpen()
}

func (o *Options) layout() shard.Layout {
	return shard.Layout{Count: o.Shards, By: shardKeys[o.ShardBy]}
}

// namesIn returns the names of a list in order, each once.
func namesIn(list string) []string {
	names := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	slices.Sort(names)
	return slices.Compact(names)
}

// completeSharding also gives Singletons one spelling, since replicas compare it.
func (o *Options) completeSharding() error {
	o.Singletons = strings.Join(namesIn(o.Singletons), ",")
	switch {
	case o.Shards < 0 || o.Shards > shard.MaxCount:
		return fmt.Errorf("peering: Options.Shards (--peering-shards) is %d; set it from 1 to %d, or to 0 for one active replica", o.Shards, shard.MaxCount)
	case shardKeys[o.ShardBy] == "":
		return fmt.Errorf("peering: Options.ShardBy is %d; set it to ShardByNamespace or ShardByObject", o.ShardBy)
	case o.Shards > 0 && o.Standalone:
		return errors.New("peering: Options.Shards is set, but there is no election, so every replica would work on every key; " +
			"set the manager's LeaderElection and unset Options.Standalone, or leave Shards at 0")
	}
	return nil
}

// shareFollowerOf returns nil unless the manager's cache follows shards.
func shareFollowerOf(mgr manager.Manager, opts Options) (seam.ShareFollower, error) {
	follower, ok := mgr.GetCache().(seam.ShareFollower)
	const but = "peering: the cache has FollowShards (--namespace-follow-shards), but "
	switch {
	case !ok || !follower.FollowsShards():
		return nil, nil
	case opts.Shards == 0:
		return nil, errors.New(but + "Options.Shards is 0; set it (--peering-shards), or unset FollowShards")
	case opts.ShardBy != ShardByNamespace:
		return nil, errors.New(but + "ShardByObject gives a replica keys in every namespace; use ShardByNamespace, or unset FollowShards")
	case opts.Singletons != "":
		return nil, errors.New(but + "the controllers in Options.Singletons need every namespace; unset one of the two")
	}
	return follower, nil
}

// namesFlag only adds, so that a deployment cannot shard what the program knows must not be.
type namesFlag string

func (f *namesFlag) String() string { return string(*f) }

func (f *namesFlag) Set(text string) error {
	*f = namesFlag(strings.Trim(string(*f)+","+text, ","))
	return nil
}
