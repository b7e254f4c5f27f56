package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/tenure-operator/tenure/internal/backoff"
)

// longestQuietRead is well within what a stock election has to spare under slowLeaseReply. If a read
// takes longer, the machine was too busy for a lost term to prove anything.
const longestQuietRead = 150 * time.Millisecond

// trial is one fault with no other beside it, during which both leaders must keep their terms.
type trial struct {
	finding
	// changes has a line for each time that a lock changed its holder or its term.
	changes     []string
	slowestRead time.Duration
}

// judgeTrials tries again only if a term was lost while the machine was measurably busy. Any other
// violation counts in whichever attempt it comes.
func judgeTrials(next func() trial) finding {
	const mostAttempts = 4
	for n := 1; ; n++ {
		t := next()
		if len(t.violations) == 0 && len(t.changes) > 0 && t.slowestRead > longestQuietRead && n < mostAttempts {
			continue
		}
		t.violations = append(t.violations, t.changes...)
		t.covered += fmt.Sprintf("; in attempt %d, the slowest read took %s", n, t.slowestRead.Round(time.Millisecond))
		return t.finding
	}
}

// runTrial reads both locks for as long as fault runs, and a moment longer.
func (w *world) runTrial(ctx context.Context, promise string, fault func(*finding)) trial {
	t := trial{finding: finding{promise: promise}}
	if err := w.awaitUsualLeaders(ctx); err != nil {
		t.violate("cannot check: %v", err)
		return t
	}
	w.journal.note("begin the trial %q", promise)
	seen := map[*fleet]holding{}
	var readErr error
	stop := sample(ctx, func() {
		began := time.Now()
		for _, f := range w.fleets() {
			h, err := w.holding(ctx, f)
			if err != nil {
				readErr = err
				return
			}
			if before, ok := seen[f]; ok && h != before {
				t.changes = append(t.changes, fmt.Sprintf("the Lease %s went from %q in term %d to %q in term %d", f.lock.Name, before.holder, before.term, h.holder, h.term))
			}
			seen[f] = h
		}
		t.slowestRead = max(t.slowestRead, time.Since(began))
	})
	fault(&t.finding)
	backoff.Sleep(ctx, leaseDuration/4) // a holder that gave up its term shows it by taking another
	stop()
	if readErr != nil {
		t.violate("cannot check: %v", readErr)
	}
	w.journal.note("end the trial: %v", t.changes)
	if len(t.changes) > 0 {
		backoff.Sleep(ctx, leaseDuration) // so that what follows begins with settled elections
	}
	return t
}

// awaitUsualLeaders waits until no hand-over is due: the reference operator's pods are equals, and
// the naive operator's second pod outranks the others unless they are sharded.
func (w *world) awaitUsualLeaders(ctx context.Context) error {
	if err := w.awaitLeader(ctx, w.reference, w.reference.pods...); err != nil {
		return err
	}
	if w.naive.sharded {
		return w.awaitLeader(ctx, w.naive, w.naive.pods...)
	}
	return w.awaitLeader(ctx, w.naive, w.naive.pods[1])
}

// sample calls measure once before it returns, and then often, on another goroutine, until stop.
func sample(ctx context.Context, measure func()) (stop func()) {
	measure()
	ctx, cancel := context.WithCancel(ctx)
	var sampling sync.WaitGroup
	sampling.Go(func() {
		for backoff.Sleep(ctx, 50*time.Millisecond) {
			measure()
		}
	})
	return func() {
		cancel()
		sampling.Wait()
	}
}
