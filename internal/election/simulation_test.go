package election_test

import (
	"errors"
	"flag"
	"testing"
	"time"
)

var (
	seeds     = flag.Uint64("seeds", 1000, "how many seeds the simulation runs")
	firstSeed = flag.Uint64("seed", 0, "the first seed; with -seeds=1 the run is traced")
)

func TestNeverTwoAtWorkAndOneSoonAfterTheFaultsEnd(t *testing.T) {
	var total tally
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		w := newWorld(seed, intact, &total)
		if *seeds == 1 {
			w.trace = t.Logf
		}
		if err := w.run(); err != nil {
			t.Fatalf("seed %d: %v\nrepeat with: go test ./internal/election -v -run %s -seed %d -seeds 1", seed, err, t.Name(), seed)
		}
	}
	t.Logf("%d seeds: %+v", *seeds, total)

	if *seeds < 1000 {
		return
	}
	for what, count := range map[string]int{
		"terms": total.terms, "stock terms": total.stockTerms, "drains": total.drains, "fences": total.fences,
		"abandoned processes": total.abandoned, "crashes": total.crashes, "partitions": total.partitions,
		"pauses": total.pauses, "lost replies": total.lostReplies, "late writes": total.lateWrites,
		"freezes": total.freezes, "deleted locks": total.deletedLocks, "silent watches": total.silences,
		"resignations": total.resignations, "restarts in a Pod": total.restartsInPlace, "proofs of death": total.proofs, "crash loops": total.crashLoops,
		"slow replies": total.slowReplies, "resent writes": total.resentWrites, "polls": total.polls,
		"terms of pollers": total.pollerTerms, "wrongful releases": total.evictions,
	} {
		if count == 0 {
			t.Errorf("the simulation had no %s", what)
		}
	}
}

func TestTheSimulationCatchesAProtocolWithout(t *testing.T) {
	for name, flaw := range map[string]flaw{
		"fencing":                      noFencing,
		"a drain":                      noDrain,
		"an exit for stuck work":       noAbandon,
		"preconditions":                noPreconditions,
		"instances":                    noInstances,
		"a memory of the lock":         noMemory,
		"a wait for an evicted holder": noEvictionWait,
		"a proof of death":             noProof,
		"a pause after a death":        noPauseAfterDeath,
		"a look at who holds the lock": noCheckOfTheHolder,
		"a look at who wrote the lock": noCheckOfTheWriter,
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(3000) {
				if err := newWorld(seed, flaw, &tally{}).run(); errors.Is(err, errOverlap) {
					t.Logf("seed %d: %v", seed, err)
					return
				}
			}
			t.Error("no seed had an overlap")
		})
	}
}

// leadsThroughout runs three replicas like s against a server that turns slow for good, before or
// after the first term begins, and reports whether that term is the only one and still goes on.
func leadsThroughout(seed uint64, s slot, total *tally) bool {
	const end = 20 * lease
	w := newWorld(seed, intact, total)
	w.queue, w.trouble = nil, 0
	// The margin is for the ordinary latency and for clocks that run fast.
	latency := stockRequestTimeout - 250*time.Millisecond - w.upTo(2*time.Second)
	w.at(time.Duration(seed%2)*w.upTo(2*lease), func() { w.slowDown(end, latency) })
	for range 3 {
		w.at(w.upTo(time.Second), func() { w.start(s) })
	}
	before := total.terms + total.stockTerms
	for len(w.queue) > 0 && w.now < end {
		w.advance()
	}
	return w.err == nil && w.worker != nil && total.terms+total.stockTerms == before+1
}

func TestATermOutlastsEveryLatencyThatAStockTermDoes(t *testing.T) {
	const runs = 200
	var total tally
	stockSurvived := 0
	for seed := range uint64(runs) {
		if leadsThroughout(seed, slot{duration: lease, stock: true}, &tally{}) {
			stockSurvived++
		}
		// The default, the stock RetryPeriod, and the longest RetryPeriod that client-go accepts.
		for _, interval := range []time.Duration{0, stockRetryPeriod, 8300 * time.Millisecond} {
			for _, poller := range []bool{false, true} {
				if s := (slot{identity: "peer", duration: lease, interval: interval, poller: poller}); !leadsThroughout(seed, s, &total) {
					t.Fatalf("seed %d: the first term of %+v did not last", seed, s)
				}
			}
		}
	}
	t.Logf("the stock model led throughout in %d of %d runs; peers: %+v", stockSurvived, runs, total)
	if stockSurvived < runs/2 || total.slowReplies == 0 {
		t.Error("the runs do not compare slow peers with a stock replica that copes")
	}
	if total.resentWrites*10 > total.slowReplies {
		t.Error("a slow server gets too many writes twice")
	}
}
