package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

const (
	// slowLeaseReply is below the third of the lease duration that a stock election gives a request,
	// and above half the time from a renewal to its deadline.
	slowLeaseReply = leaseDuration * 9 / 40
	// longestQuietRead is well within the rest of that third. If a read takes longer, the machine
	// was too busy for a lost term to prove anything.
	longestQuietRead = 150 * time.Millisecond
)

func delayLeaseReplies(proxy *tenuretest.Proxy) *tenuretest.Fault {
	return proxy.DelayReply(tenuretest.Match{Verbs: []string{"create", "update"}, Path: "/leases"}, slowLeaseReply)
}

// holding is who holds a lock, and in which term.
type holding struct {
	holder string
	term   int32
}

func (w *world) holding(ctx context.Context, f *fleet) (holding, error) {
	var lease coordinationv1.Lease
	err := w.Client.Get(ctx, f.lock, &lease)
	return holding{ptr.Deref(lease.Spec.HolderIdentity, ""), ptr.Deref(lease.Spec.LeaseTransitions, 0)}, err
}

func (w *world) awaitLeader(ctx context.Context, f *fleet, p *pod) error {
	return rig.WaitFor(ctx, "another pod to hold the Lease "+f.lock.Name, func() (bool, error) {
		h, err := w.holding(ctx, f)
		proc := p.current()
		return proc != nil && strings.HasPrefix(h.holder, proc.Name), err
	})
}

// slowSpell is one period of slow Lease writes with no other fault.
type slowSpell struct {
	// changes has a line for each lock that changed hands or terms.
	changes     []string
	hit         bool
	slowestRead time.Duration
	err         error
}

// checkSlowLeaseWrites runs before any other fault.
func (w *world) checkSlowLeaseWrites(ctx context.Context) finding {
	return judgeSlowSpells(func() slowSpell { return w.slowSpell(ctx) })
}

// judgeSlowSpells tries again only if a term was lost while the machine was measurably busy.
func judgeSlowSpells(next func() slowSpell) finding {
	const mostSpells = 4
	f := finding{promise: "Slow Lease writes alone cost no term"}
	for n := 1; ; n++ {
		spell := next()
		if len(spell.changes) > 0 && spell.slowestRead > longestQuietRead && n < mostSpells {
			continue
		}
		f.violations = spell.changes
		if spell.err != nil {
			f.violate("cannot check: %v", spell.err)
		} else if !spell.hit {
			f.violate("no Lease write was delayed")
		}
		f.covered = fmt.Sprintf("replies %s late in both elections; in attempt %d, the slowest read took %s", slowLeaseReply, n, spell.slowestRead.Round(time.Millisecond))
		return f
	}
}

func (w *world) slowSpell(ctx context.Context) slowSpell {
	var spell slowSpell
	seen := map[*fleet]holding{}
	observe := func(d time.Duration) {
		const interval = 20 * time.Millisecond
		for end, last := time.Now().Add(d), time.Now(); spell.err == nil && last.Before(end); last = time.Now() {
			backoff.Sleep(ctx, interval)
			for _, f := range w.fleets() {
				h, err := w.holding(ctx, f)
				if err != nil {
					spell.err = err
					return
				}
				if before, ok := seen[f]; ok && h != before {
					spell.changes = append(spell.changes, fmt.Sprintf("the Lease %s went from %q in term %d to %q in term %d", f.lock.Name, before.holder, before.term, h.holder, h.term))
				}
				seen[f] = h
			}
			spell.slowestRead = max(spell.slowestRead, time.Since(last)-interval)
		}
	}

	w.journal.note("slow Lease writes alone")
	healReference, healNaive := w.reference.inEveryProxy(delayLeaseReplies), w.naive.inEveryProxy(delayLeaseReplies)
	observe(leaseDuration * 5 / 4)
	referenceHit, naiveHit := healReference(), healNaive()
	spell.hit = referenceHit && naiveHit
	observe(leaseDuration / 4) // a holder that gave up its term shows it by taking another
	if len(spell.changes) > 0 {
		backoff.Sleep(ctx, leaseDuration) // so that the next attempt begins with settled elections
	}
	return spell
}
