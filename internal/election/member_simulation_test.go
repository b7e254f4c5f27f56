package election_test

import (
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/tenure-operator/tenure/internal/election"
)

func TestNoKeyHasTwoOwnersAndEachHasOneSoonAfterTheFaultsEnd(t *testing.T) {
	t.Parallel()
	var total tally
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		w := newShardedWorld(seed, intact, &total)
		if *seeds == 1 {
			w.trace = t.Logf
		}
		if err := w.runSharded(); err != nil {
			t.Errorf("seed %d: %v\nrepeat with: go test ./internal/election -v -run %s -seed %d -seeds 1", seed, err, t.Name(), seed)
			total.failures++
			if total.failures == 10 {
				t.FailNow()
			}
		}
	}
	t.Logf("%d seeds: %+v", *seeds, total)

	if *seeds < 1000 {
		return
	}
	for what, count := range map[string]int{
		"shard terms": total.shardTerms, "moves": total.moves, "unsharded terms": total.terms, "stock terms": total.stockTerms,
		"drains": total.drains, "aborts": total.fences, "fenced heartbeats": total.fencedHeartbeats,
		"abandoned processes": total.abandoned, "crashes": total.crashes, "partitions": total.partitions, "pauses": total.pauses,
		"lost replies": total.lostReplies, "late writes": total.lateWrites, "slow replies": total.slowReplies,
		"freezes": total.freezes, "silent watches": total.silences, "declined shards": total.resignations,
		"deleted locks": total.deletedLocks, "deleted assignments": total.deletedAssignments, "deleted heartbeats": total.deletedHeartbeats,
		"rollouts": total.rollouts, "changes of settings": total.changesOfSettings, "rollbacks": total.rollbacks,
		"wrongful releases": total.evictions, "checks of balance": total.balances,
		"restarts in a Pod": total.restartsInPlace, "proofs of death": total.proofs, "crash loops": total.crashLoops,
		"slow barriers": total.slowBarriers, "failing barriers": total.stalls, "long work": total.cancellations,
	} {
		if count == 0 {
			t.Errorf("the simulation had no %s", what)
		}
	}
}

func TestTheSimulationCatchesAShardProtocolWithout(t *testing.T) {
	t.Parallel()
	for name, flaw := range map[string]flaw{
		"a deadline":                          noFencing,
		"a deadline from the lock":            noLockDeadline,
		"a fence on the heartbeat":            noHeartbeatFence,
		"a wait for a deleted heartbeat":      noWaitForMissing,
		"a memory of the terms that are over": noTermMemory,
		"a drain":                             noDrain,
		"an exit for stuck work":              noAbandon,
		"preconditions":                       noPreconditions,
		"a memory of the lock":                noMemory,
		"a wait for an evicted group":         noEvictionWait,
		"a proof of death":                    noProof,
		"a pause after a death":               noPauseAfterDeath,
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(5000) {
				if err := newShardedWorld(seed, flaw, &tally{}).runSharded(); errors.Is(err, errOverlap) {
					t.Logf("seed %d: %v", seed, err)
					return
				}
			}
			t.Error("no seed had an overlap")
		})
	}
}

// balancedFleet returns a world with no faults, whose replicas have even shares.
func balancedFleet(t *testing.T, seed uint64, replicas, shards int) *world {
	t.Helper()
	w := emptyWorld(seed, intact, &tally{})
	w.now = calm
	for i := range replicas {
		w.at(w.now+w.upTo(time.Second), func() { w.start(slot{identity: "peer" + strconv.Itoa(i), duration: lease, shards: shards}) })
	}
	w.runFor(t, 4*lease)
	w.expectEven(t)
	*w.tally = tally{}
	return w
}

func (w *world) runFor(t *testing.T, d time.Duration) {
	t.Helper()
	for end := w.now + d; w.err == nil; w.advance() {
		if w.queue[len(w.queue)-1].at > end {
			w.now = end
			return
		}
	}
	t.Fatal(w.err)
}

func (w *world) expectEven(t *testing.T) {
	t.Helper()
	var shares []int
	for _, r := range w.replicas {
		shares = append(shares, w.shareOf(r))
	}
	if !w.everyKeyHasOwner() || slices.Max(shares)-slices.Min(shares) > 1 {
		t.Fatalf("at %s the shares are %v, and %d of %d are at work", w.now, shares, w.busy, len(w.shardWork))
	}
}

func (w *world) owners() (identities []string) {
	for _, work := range w.shardWork {
		identities = append(identities, work.worker.identity)
	}
	return identities
}

func TestARolloutMovesEachShardOnce(t *testing.T) {
	for seed := range uint64(20) {
		w := balancedFleet(t, seed, 2+int(seed%7), 64)
		for i, old := range slices.Clone(w.replicas) {
			old.replaced = true
			w.start(slot{identity: "new" + strconv.Itoa(i), duration: lease, shards: 64})
			w.runFor(t, time.Second+w.upTo(8*time.Second))
			old.stop()
			w.runFor(t, w.upTo(5*time.Second))
		}
		w.runFor(t, 4*lease)
		w.expectEven(t)
		if w.moves > 64*11/10 || w.fences > 0 {
			t.Errorf("seed %d: 64 shards moved %d times, with %d aborts", seed, w.moves, w.fences)
		}
	}
}

func TestACrashPausesOnlyItsOwnShardsForALeaseDuration(t *testing.T) {
	for seed := range uint64(100) {
		w := balancedFleet(t, seed, 2+int(seed%5), 16)
		w.runFor(t, w.upTo(lease))
		victim := w.shardWork[seed%2].worker // the leader, or any
		share := len(victim.tasks)
		victim.replaced = true
		victim.exit()
		w.runFor(t, lease+time.Second)
		w.expectEven(t)
		if w.shardTerms != share || w.fences+w.drains > 0 {
			t.Errorf("seed %d: the victim had %d terms, but %d began, after %d aborts and %d drains", seed, share, w.shardTerms, w.fences, w.drains)
		}
	}
}

func TestOwnersGetTheirShardsBackAfterAnOutage(t *testing.T) {
	for seed := range uint64(100) {
		w := balancedFleet(t, seed, 4, 16)
		before, outage, restarts := w.owners(), lease+w.upTo(3*lease), seed%2 == 0
		for _, r := range slices.Clone(w.replicas) {
			r.partition(w.now + outage)
			if restarts {
				r.replaced = true
				w.at(w.now+lease, r.exit)
				w.at(w.now+outage+w.upTo(5*time.Second), func() { w.start(r.slot) })
			}
		}
		w.runFor(t, outage+4*lease)
		w.expectEven(t)
		if !slices.Equal(w.owners(), before) || w.fences == 0 {
			t.Errorf("seed %d: after %d aborts the owners are %v, and were %v", seed, w.fences, w.owners(), before)
		}
	}
}

func TestShardsOutlastAShortOutageAndASlowServer(t *testing.T) {
	for seed := range uint64(200) {
		w := balancedFleet(t, seed, 1+int(seed%4), 8)
		w.runFor(t, w.upTo(lease))
		if seed%2 == 0 {
			for _, r := range w.replicas {
				r.partition(w.now + stockRenewDeadline - stockRetryPeriod - 250*time.Millisecond)
			}
		} else {
			w.slowDown(w.now+10*lease, 4*time.Second-w.upTo(2*time.Second))
		}
		w.runFor(t, 12*lease)
		if w.shardTerms+w.fences > 0 {
			t.Errorf("seed %d: %d aborts at a latency of %s + %s", seed, w.fences, w.slowRequest, w.slowReply)
		}
	}
}

func TestIdleTrafficGrowsWithReplicasAndNotWithShards(t *testing.T) {
	const window = 20 * lease
	for _, size := range []struct{ replicas, shards int }{{1, 16}, {4, 16}, {4, 1024}, {16, 256}, {64, 1024}} {
		w := balancedFleet(t, 1, size.replicas, size.shards)
		w.runFor(t, window)
		requests, events := float64(w.requests)/window.Seconds(), float64(w.events)/window.Seconds()
		// A stock leader writes every retry period, and a standby reads after that plus up to 120% of it.
		stock := (1 + float64(size.replicas-1)/1.6) / stockRetryPeriod.Seconds()
		t.Logf("%d replicas, %d shards: %.2f requests and %.0f watch events a second; the stock election makes %.2f requests",
			size.replicas, size.shards, requests, events, stock)
		if requests > stock || w.assignmentWrites+w.shardTerms > 0 {
			t.Errorf("%+v: %.2f requests a second, of which %d wrote the assignment", size, requests, w.assignmentWrites)
		}
	}
}

func TestAChangeOfCountWaitsForTheLastOldReplica(t *testing.T) {
	w := balancedFleet(t, 1, 2, 8)
	old := slices.Clone(w.replicas)
	w.start(slot{identity: "new", duration: lease, shards: 12})
	newcomer := w.replicas[2]
	for _, r := range old {
		w.runFor(t, 2*lease)
		const want = `the replicas at work have "8 shards by namespace", and this one has "12 shards by namespace"; it takes over when they have all left`
		if why := newcomer.member.View(newcomer.clock()).Why; len(newcomer.tasks) > 0 || why != want {
			t.Fatalf("the newcomer has %d terms, and says %q", len(newcomer.tasks), why)
		}
		r.replaced = true
		r.stop()
	}
	w.runFor(t, time.Second)
	if len(newcomer.tasks) != 13 || w.lock.Holder != election.GroupHolder {
		t.Errorf("a second after the last old replica was stopped, the newcomer has %d terms", len(newcomer.tasks))
	}
}

func TestAMemberLeavesWithinAPodsGraceHoweverSlowTheServer(t *testing.T) {
	for seed := range uint64(100) {
		w := balancedFleet(t, seed, 1+int(seed%2), 8)
		w.slowDown(w.now+10*lease, w.upTo(4*time.Second))
		w.runFor(t, lease)
		leaver := w.replicas[0]
		leaver.replaced = true
		leaver.stop()
		w.at(w.now+lease, func() {}) // so that the world outlasts its only replica
		w.runFor(t, 9*time.Second)
		if !leaver.dead {
			t.Errorf("seed %d: it still runs, at a latency of %s", seed, w.slowRequest+w.slowReply)
		}
	}
}
