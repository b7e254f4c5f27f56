package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/test/naive"
)

// ending is what the end of the naive operator's run found.
type ending struct {
	unfinished finding
	// children are those that existed before the parents were deleted.
	children []testapi.Gadget
	// parents existed then too. The faults had stopped by calm.
	parents []testapi.Widget
	calm    time.Time
}

// endNaive checks the naive operator once the faults have stopped.
func (w *world) endNaive(ctx context.Context) ending {
	calm := time.Now()
	f := w.checkFinished(ctx, "The naive operator leaves nothing half done")
	if err := w.interruptVeteran(ctx); err != nil {
		f.violate("cannot interrupt the oldest process: %v", err)
	}
	f = f.and(w.checkFinished(ctx, "nor after a visitor has left work to the oldest process"))

	snapshot, err := naive.Read(ctx, w.parents)
	for _, namespace := range append(bulkNamespaces(w.population), parentNamespace) {
		err = errors.Join(err, w.deleteParents(ctx, namespace))
	}
	if err != nil {
		f.violate("cannot delete the parents: %v", err)
	}
	return ending{f.and(w.checkFinished(ctx, "and strands no finalizer")), snapshot.Children, snapshot.Parents, calm}
}

func (w *world) checkFinished(ctx context.Context, promise string) finding {
	start := time.Now()
	return w.settle(ctx, promise, func(f *finding) error {
		snapshot, err := naive.Read(ctx, w.parents)
		f.violations = snapshot.Unfinished()
		f.covered = fmt.Sprintf("%d parents after %s", len(snapshot.Parents), time.Since(start).Round(100*time.Millisecond))
		return err
	})
}

// interruptVeteran has a visitor pre-empt the oldest process, create children that the latter does
// not hear of, leave work half done, and go. The random faults do that too, but there the next new
// process finishes the work before any check looks.
func (w *world) interruptVeteran(ctx context.Context) error {
	w.naive.leaveToVeteran()
	if err := w.awaitLeader(ctx, w.naive, w.naive.pods[0]); err != nil {
		return err
	}
	// Let it empty its queue, which it would otherwise take up again.
	backoff.Sleep(ctx, time.Second)
	w.checkFinished(ctx, "")
	veteran := w.naive.pods[0].current()
	if veteran == nil {
		return errors.New("it has exited")
	}

	visitor, leave := w.naive.visit(ctx, w.Rig, podTemplate{3 * basePriority, peering.TermEndExit, []string{"--step-gap=1h"}})
	defer leave()
	if err := w.awaitLeader(ctx, w.naive, visitor); err != nil {
		return err
	}
	lag := veteran.Proxy.Lag(tenuretest.Match{Path: w.naive.owned}, time.Hour)
	defer lag.Heal()
	for range 3 {
		if err := w.addParent(ctx, churnPrefix); err != nil {
			return err
		}
	}
	if err := rig.WaitFor(ctx, "the visitor to leave work half done", func() (bool, error) {
		snapshot, err := naive.Read(ctx, w.parents, client.InNamespace(parentNamespace))
		// The oldest process hears of the new parents, so only a stable one can show that it forgets.
		abandoned := func(p testapi.Widget) bool {
			return strings.HasPrefix(p.Name, stablePrefix) && p.Status.Message == naive.HalfDone
		}
		untouched := func(p testapi.Widget) bool { return p.Status.Message == "" || p.Status.LastRun == nil }
		return !slices.ContainsFunc(snapshot.Parents, untouched) && slices.ContainsFunc(snapshot.Parents, abandoned), err
	}); err != nil {
		return err
	}
	leave()

	err := w.awaitLeader(ctx, w.naive, w.naive.pods[0])
	backoff.Sleep(ctx, 500*time.Millisecond)
	if lag.Hits() == 0 {
		err = errors.Join(err, errors.New("the lag hit no watch"))
	}
	return err
}
