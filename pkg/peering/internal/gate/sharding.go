package gate

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/shard"
)

// nameOf returns the name of a controller or a timer, or "".
func nameOf(r manager.Runnable) string {
	if timer, ok := r.(interface {
		seam.Sharded
		Name() string
	}); ok {
		return timer.Name()
	}
	name, _ := controllerName(r)
	return name
}

// dividesByKey reports whether r could work on every replica, each on its own keys.
func dividesByKey(r manager.Runnable) bool {
	sharded, ok := r.(seam.Sharded)
	return ok && sharded.Sharded() || takesObjectKeys(r)
}

// isSharded reports whether r, which is being added, will do so.
func (w *Workload) isSharded(r manager.Runnable) bool {
	name := nameOf(r)
	// Once the manager runs, it may be that only the leader adds a controller or a timer.
	isEverywhere := !w.managerRuns.Load() || name == "" || slices.Contains(w.Sharded, name)
	return w.Shards != nil && dividesByKey(r) && isEverywhere && !slices.Contains(w.Singletons, name)
}

// checkPlace says why r, which would run on the leader alone, cannot.
func (w *Workload) checkPlace(r manager.Runnable) error {
	switch {
	case w.Shards != nil && hidesController(r):
		return fmt.Errorf("peering: %s is a controller whose fields cannot be reached, so it cannot be sharded; add the controller itself and not "+
			"a wrapper, or else upgrade Tenure for this version of controller-runtime; to run it on the leader, add manager.RunnableFunc(c.Start)", describe(r))
	case !w.FollowsShards || nameOf(r) == "":
		return nil
	case dividesByKey(r):
		return fmt.Errorf("peering: %s is added after the start and so runs only on the leader, whose cache has only its own namespaces; "+
			"add it on every replica and name it in Options.Sharded (--peering-sharded), or unset FollowShards", describe(r))
	default:
		return fmt.Errorf("peering: %s has its own request type and so runs only on the leader, whose cache has only its own namespaces; unset FollowShards", describe(r))
	}
}

func (w *Workload) names() (names []string) {
	for _, j := range w.currentJobs() {
		if name := nameOf(j.Runnable); name != "" {
			names = append(names, name)
		}
	}
	return names
}

// checkSingletons catches a misspelt name, which would leave its controller running on every replica.
func (w *Workload) checkSingletons() error {
	names := w.names()
	for _, name := range w.Singletons {
		if w.Shards != nil && !slices.Contains(names, name) {
			return fmt.Errorf("peering: Options.Singletons (--peering-singletons) has %.400q, but the controllers are %q; "+
				"use those names; a controller that is added after the start runs on the leader without being named", name, names)
		}
	}
	return nil
}

// checkSharded refuses to shard, unasked, a controller that shows signs of needing to be alone.
func (w *Workload) checkSharded() error {
	var names, losses []string
	for _, j := range w.currentJobs() {
		name := nameOf(j.Runnable)
		if !j.refiller.sharded() || slices.Contains(w.Sharded, name) || slices.Contains(w.Sharded, shard.AllControllers) {
			continue
		}
		var loses []string
		if hasOneWorker(j.Runnable) {
			loses = append(loses, "has one worker, and would lose that no two of its reconciles run at once")
		}
		if w.hasForeignSource(j.Runnable) {
			loses = append(loses, "has a source outside the manager's cache, and would lose each request that reaches only a replica which does not own its key")
		}
		if len(loses) > 0 {
			names = append(names, name)
			losses = append(losses, fmt.Sprintf("controller %q %s", name, strings.Join(loses, ", and ")))
		}
	}
	if len(names) == 0 {
		return nil
	}
	return fmt.Errorf("peering: Options.Shards is set, but %s. To shard them all the same, pass --peering-sharded=%[2]s (Options.Sharded). "+
		"To run them on the leader alone, pass --peering-singletons=%[2]s (Options.Singletons)", strings.Join(losses, "; "), strings.Join(names, ","))
}

// ManagerStarts says that whatever is added from now on may be added by the leader alone.
func (w *Workload) ManagerStarts() { w.managerRuns.Store(true) }

// ShardedControllers names the controllers and timers that this replica shards, or will when they are added.
func (w *Workload) ShardedControllers() []string {
	names := sets.New(w.Sharded...).Delete(shard.AllControllers).Delete(w.Singletons...)
	for _, j := range w.currentJobs() {
		if j.sharded() {
			names.Insert(nameOf(j.Runnable))
		}
	}
	return sets.List(names.Delete(""))
}

// SetShardedElsewhere names the controllers that other replicas shard. A program that adds a controller at the
// start if its CRD exists, and otherwise later, has replicas that differ.
func (w *Workload) SetShardedElsewhere(names []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.shardedElsewhere = names
	for _, j := range w.jobs {
		if j.late && w.Terms.Current().IsOpen() && !w.isShardedElsewhereLocked(j) && !j.started {
			w.launchLocked(j)
		}
	}
}

// HasLate reports whether the leader runs anything for all keys that another replica might shard.
func (w *Workload) HasLate() bool {
	return slices.ContainsFunc(w.currentJobs(), func(j *job) bool { return j.late })
}

// isShardedElsewhereLocked reports whether the leader must not run j for all keys. It then stops the peer, unless j can
// wait for the replicas of an older release to leave.
func (w *Workload) isShardedElsewhereLocked(j *job) bool {
	name := nameOf(j.Runnable)
	// A timer and a controller may have one name.
	isNamesake := func(other *job) bool { return other.sharded() && nameOf(other.Runnable) == name }
	named := j.late && slices.Contains(w.shardedElsewhere, name) && !slices.ContainsFunc(w.jobs, isNamesake)
	byOlder := j.late && slices.Contains(w.shardedElsewhere, shard.AllControllers)
	if named || byOlder && j.started {
		w.Quit(fmt.Errorf("peering: %s was added after the start and so runs here for all keys, but another replica shards it; "+
			"add it on every replica, and name it in Options.Sharded (--peering-sharded)", j.name))
	} else if byOlder {
		// This is the election's goroutine, which must not wait for the adopter's logger.
		go w.Log.Info("Work that was added after the start waits until the replicas of an older release, which may shard it, have left", "runnable", j.name)
	}
	return named || byOlder
}

// NeedsQueueOf reports whether r is a controller with one of this Workload's gates, which must reach its
// queue to take up the keys of a shard.
func (w *Workload) NeedsQueueOf(r manager.Runnable) bool {
	_, isGated := gateOf(r, w)
	return isGated && w.Shards != nil
}
