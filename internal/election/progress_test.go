package election_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tenure-operator/tenure/internal/shard"
)

// atWork counts the shards whose owner is past the barrier, and admits new work.
func (w *world) atWork() (count int) {
	for _, r := range w.replicas {
		for number, task := range r.tasks {
			if number != shard.Leader && task.began && !task.ending {
				count++
			}
		}
	}
	return count
}

// fewestAtWork runs the world for d.
func (w *world) fewestAtWork(t *testing.T, d time.Duration) int {
	t.Helper()
	fewest := w.atWork()
	for end := w.now + d; w.now < end; {
		w.runFor(t, 20*time.Millisecond)
		fewest = min(fewest, w.atWork())
	}
	return fewest
}

func (w *world) join(count, shards int, barrier time.Duration) (joiners []*replica) {
	for i := range count {
		joiners = append(joiners, w.start(slot{identity: "joiner" + strconv.Itoa(i), duration: lease, shards: shards, barrier: barrier}))
	}
	return joiners
}

func TestAJoinPausesOneBatchAtATimeAndMovesEachShardOnce(t *testing.T) {
	for seed := range uint64(60) {
		before, added, barrier := 1+int(seed%4), 1+int(seed%3), 100*time.Millisecond+time.Duration(seed%5)*5*time.Second
		w := balancedFleet(t, seed, before, 64)
		joiners := w.join(added, 64, barrier)
		fewest := w.fewestAtWork(t, 2*lease+6*barrier)
		w.expectEven(t)

		needed := 0
		for _, r := range joiners {
			needed += w.shareOf(r)
			// One is the rehearsal. A batch from several givers may take two.
			if r.barriers > 1+2*min(before, 2) {
				t.Errorf("seed %d: %s passed %d barriers", seed, r, r.barriers)
			}
		}
		// Each giver rounds its half for each taker up.
		if batch := needed/2 + before + added - 1; 64-fewest > batch || w.moves != needed || w.atWork() != 64 || w.fences > 0 {
			t.Errorf("seed %d: %d moves where %d were needed, with %d shards idle at once, %d aborts, and %d at work in the end",
				seed, w.moves, needed, 64-fewest, w.fences, w.atWork())
		}
	}
}

func TestAReplicaThatCannotCatchUpGetsNoShardsAndKeepsItsOwn(t *testing.T) {
	for seed := range uint64(20) {
		w := balancedFleet(t, seed, 3, 60)
		leaver, stuck := w.replicas[0], w.replicas[1]
		joiner := w.join(1, 60, 0)[0]
		joiner.failsUntil, stuck.failsUntil = w.now+20*lease, w.now+20*lease
		if fewest := w.fewestAtWork(t, 4*lease); fewest < 60 || w.stalls == 0 {
			t.Fatalf("seed %d: after %d stalls of the joiner, only %d shards were at work", seed, w.stalls, fewest)
		}

		leaver.replaced = true
		leaver.stop()
		w.runFor(t, 8*lease)
		if w.shareOf(stuck) != 20 || w.atWork() != 60 {
			t.Fatalf("seed %d: it has %d shards, and %d are at work", seed, w.shareOf(stuck), w.atWork())
		}
		w.runFor(t, 12*lease)
		w.expectEven(t)
	}
}

func TestAJoinTakesIdleShardsAndCancelsNoWork(t *testing.T) {
	for seed := range uint64(20) {
		w := balancedFleet(t, seed, 1, 64)
		giver, busy := w.replicas[0], w.rng.Perm(64)[:8+56*(seed%2)]
		for _, number := range busy {
			giver.workUntil(number, w.now+2*time.Minute)
		}
		joiner := w.join(1, 64, time.Second)[0]
		w.runFor(t, time.Minute)
		if want := min(32, 64-len(busy)); w.shareOf(joiner) != want || w.atWork() != 64 {
			t.Errorf("seed %d: with %d shards busy, %d moved and %d are at work", seed, len(busy), w.shareOf(joiner), w.atWork())
		}
		w.runFor(t, 2*time.Minute)
		w.expectEven(t)
		if w.cancellations > 0 {
			t.Errorf("seed %d: %d pieces of work were cancelled", seed, w.cancellations)
		}
	}
}

func TestShardsThatAreNeverIdleStillMove(t *testing.T) {
	w := balancedFleet(t, 1, 1, 8)
	giver := w.replicas[0]
	w.join(1, 8, 0)
	for range 12 {
		for number := range giver.tasks {
			giver.workUntil(number, w.now+5*time.Second)
		}
		w.runFor(t, 5*time.Second)
	}
	w.expectEven(t)
	if w.cancellations > 0 {
		t.Errorf("%d pieces of work were cancelled", w.cancellations)
	}
}

func TestShardsWhoseLongWorkOverlapsStillMove(t *testing.T) {
	w := balancedFleet(t, 1, 1, 8)
	giver := w.replicas[0]
	w.join(1, 8, time.Second)
	// The oldest work in each shard is always a minute old.
	for range 180 {
		for number := range giver.tasks {
			giver.longWork[number] = struct{ began, ends time.Duration }{w.now - time.Minute, w.now + 2*time.Second}
		}
		w.runFor(t, time.Second)
	}
	w.expectEven(t)
}

func TestAPodThatKeepsCrashingEndsUpWithNoShard(t *testing.T) {
	for seed := range uint64(100) {
		w := balancedFleet(t, seed, 3, 24)
		w.runFor(t, w.upTo(lease))
		victim, life := w.replicas[seed%3], 2*time.Second
		victim.proves = seed%2 == 0
		w.processes = map[string][]*replica{victim.identity: {victim}}
		// One that lives for longer has proved itself at first, and so takes longer to give up on.
		patience := lease + 2*time.Second
		if seed%4 >= 2 {
			life, patience = 25*time.Second, 5*lease
		}
		w.crashInALoop(victim, life, 6*time.Second, w.now+20*lease)
		w.runFor(t, patience)
		if fewest := w.fewestAtWork(t, 12*lease); fewest < 24 {
			t.Errorf("seed %d: with a life of %s, only %d shards were at work", seed, life, fewest)
		}
		w.runFor(t, 16*lease)
		w.expectEven(t)
	}
}

func TestAPodThatKeepsCrashingHoldsUpNoJoin(t *testing.T) {
	for seed := range uint64(6) {
		w := balancedFleet(t, seed, 3, 24)
		victim := w.replicas[seed%3]
		victim.proves = seed%2 == 0
		w.processes = map[string][]*replica{victim.identity: {victim}}
		w.crashInALoop(victim, 2*time.Second, 6*time.Second, w.now+20*lease)
		w.runFor(t, 3*lease)
		joiner := w.join(1, 24, time.Second)[0]
		w.runFor(t, 3*lease)
		if share := w.shareOf(joiner); share != 8 {
			t.Errorf("seed %d: the joiner has %d shards", seed, share)
		}
	}
}

func TestAProofOfDeathEndsTheWaitForTheLease(t *testing.T) {
	for seed := range uint64(120) {
		w := emptyWorld(seed, intact, &tally{})
		w.now = calm
		for i := range 1 + seed%3 {
			w.start(slot{identity: "peer" + strconv.Itoa(int(i)), duration: lease, shards: int(seed%2) * 8, proves: true, priority: -int32(i * (seed % 4 / 2))})
		}
		w.runFor(t, 4*lease+w.upTo(lease))
		// Even the only Pod of a crash loop works again at once.
		for crash := range 3 {
			victim := w.worker
			if victim == nil {
				victim = w.shardWork[0].worker
			}
			w.crashInALoop(victim, lease, 0, w.now)
			w.runFor(t, 1500*time.Millisecond)
			if !w.everyKeyHasOwner() {
				t.Fatalf("seed %d: some keys have no owner after crash %d", seed, crash)
			}
			w.runFor(t, 2*time.Second)
		}
	}
}

func TestReplicasPastTheLimitStandByAndSayWhy(t *testing.T) {
	w := balancedFleet(t, 1, shard.MaxMembers, 128)
	extra := w.join(2, 128, 0)
	w.runFor(t, 2*lease)
	for _, r := range extra {
		if why := r.member.View(r.clock()).Why; len(r.tasks) > 0 || !strings.Contains(why, "64 replicas share the work, which is the limit") {
			t.Fatalf("%s has %d terms, and says %q", r, len(r.tasks), why)
		}
	}
	w.replicas[0].replaced = true
	w.replicas[0].stop()
	w.runFor(t, 2*lease)
	if shares := []int{w.shareOf(extra[0]), w.shareOf(extra[1])}; slices.Min(shares) != 0 || slices.Max(shares) != 2 {
		t.Errorf("after a member has left, they have %v shards", shares)
	}
}
