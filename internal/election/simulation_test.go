package election_test

import (
	"errors"
	"flag"
	"testing"
)

var (
	seeds     = flag.Uint64("seeds", 10_000, "how many seeds the simulation runs")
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
		"resignations": total.resignations, "inherited marks": total.inheritances,
	} {
		if count == 0 {
			t.Errorf("the simulation had no %s", what)
		}
	}
}

func TestTheSimulationCatchesAProtocolWithout(t *testing.T) {
	for name, flaw := range map[string]flaw{
		"fencing":                noFencing,
		"a drain":                noDrain,
		"an exit for stuck work": noAbandon,
		"preconditions":          noPreconditions,
		"instances":              noInstances,
		"a memory of the lock":   noMemory,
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
