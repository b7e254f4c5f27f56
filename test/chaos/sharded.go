package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/pkg/peering"
)

const shardCount = 12

// sharding is the value of --shards.
type sharding string

const followShards sharding = "follow"

func (s *sharding) set(text string) error {
	*s = sharding(text)
	if !slices.Contains([]sharding{"", sharding(shard.ByNamespace), sharding(shard.ByObject), followShards}, *s) {
		return errors.New("use namespace, object or follow")
	}
	return nil
}

func (s sharding) layout() shard.Layout {
	if s == followShards {
		return shard.Layout{Count: shardCount, By: shard.ByNamespace}
	}
	return shard.Layout{Count: shardCount, By: shard.Key(s)}
}

// apply gives each operator four pods of one priority. The naive one still mixes both ends of a term.
func (s sharding) apply(reference, naive deployment, population int) (_, _ deployment) {
	for _, d := range []*deployment{&reference, &naive} {
		d.sharded, d.templates = true, append(d.templates, d.templates[0])
		for i := range d.templates {
			d.templates[i].priority = basePriority
		}
		d.args = []string{fmt.Sprint("--peering-shards=", shardCount), fmt.Sprint("--peering-shard-by=", s.layout().By)}
		if s == followShards {
			d.args = append(d.args, "--namespace-follow-shards")
		}
	}
	if s == followShards {
		naive.args = append(naive.args, "--namespaces="+strings.Join(append(bulkNamespaces(population), parentNamespace), ","))
	}
	return reference, naive
}

// shardFaults has a visitor in place of a lasting change of priority, which would leave one process to work alone.
func shardFaults() []action {
	all := slices.DeleteFunc(faults(), func(a action) bool { return a.name == "priority change" })
	return append(all, action{"visitor", inEachFleet((*world).sendVisitor)}, action{"SIGTERM", inEachFleet((*world).terminate)})
}

// sendVisitor either joins for long enough to get a share, or outranks the others for a moment.
func (w *world) sendVisitor(ctx context.Context, f *fleet, s step) (bool, error) {
	template, stays := podTemplate{basePriority, peering.TermEndExit, f.templates[0].args}, 2*leaseDuration+s.lasts
	if s.dice[1]%2 == 0 {
		template.priority, stays = 2*basePriority, time.Second+s.lasts/2
	}
	visitor, leave := f.visit(ctx, w.Rig, template)
	defer leave()
	backoff.Sleep(ctx, stays)
	return !visitor.lastWork().IsZero(), nil
}

// playSharded is the rest of play for sharded operators. Its faults leave time for the shares to even out.
func (w *world) playSharded(ctx context.Context, audit auditLog, opts options) error {
	before := w.checkBalance(ctx, "Before the faults, the shares are even")
	baseline, err := w.measureBaseline(ctx)
	if err != nil {
		return err
	}
	slowLease := w.checkSlowLeaseWrites(ctx)
	massFailure := w.checkMassFailure(ctx)
	fmt.Println("The random faults begin")
	w.inject(ctx, planWith(shardFaults(), 5*time.Second, opts.seed, opts.duration))
	fmt.Println("The faults have stopped; waiting for the operators to settle")
	if err := w.heal(ctx); err != nil {
		return err
	}
	after := w.checkBalance(ctx, "and again after them")
	naiveEnding := make(chan ending, 1)
	go func() { naiveEnding <- w.endNaive(ctx) }()
	notTicking := w.checkTicking(ctx, "Once faults stop, every live object ticks again")
	stranded := w.checkDeletions(ctx)
	resources := w.checkResources(ctx, baseline)
	w.reference.leaveToVeteran()
	veteranNotTicking := w.checkTicking(ctx, "also under the oldest process")
	end := <-naiveEnding
	processes, naiveProcesses := w.reference.stop(), w.naive.stop()
	if ctx.Err() != nil {
		return ctx.Err()
	}

	history, err := audit.read()
	if err != nil {
		return err
	}
	layout, all := opts.sharding.layout(), slices.Concat(processes, naiveProcesses)
	terms := checkShardTerms(processes, history, referenceLock.Name, history.lockWrites, layout).
		and(checkShardTerms(naiveProcesses, history, naiveLock.Name, history.naive.lockWrites, layout).as("also in the naive operator"))
	history.naive.addUnaudited(end.children)
	history.naive.lockWrites = nil
	for number := shard.Leader; number < layout.Count; number++ {
		history.naive.lockWrites = append(history.naive.lockWrites, grantsOf(history.assignments[naiveLock.Name], number)...)
	}
	w.journal.printFaults(all)
	return printFindings(
		terms,
		before.and(after),
		checkRunsAfterDeletion(processes),
		notTicking.and(veteranNotTicking).and(checkSlots(history)),
		stranded,
		checkExits(all),
		resources,
		checkChildren(naiveProcesses, history.naive).and(checkRepeatedRuns(naiveProcesses, history.naive)),
		end.unfinished.and(checkDailySlots(naiveProcesses, end)),
		slowLease,
		massFailure,
		checkElectedCodeIfAny(naiveProcesses, grantsOf(history.assignments[naiveLock.Name], shard.Leader)),
	)
}

func (w *world) checkBalance(ctx context.Context, promise string) finding {
	start := time.Now()
	return w.settle(ctx, promise, func(f *finding) error {
		for _, fleet := range w.fleets() {
			var replicas []string
			for _, p := range fleet.running() {
				replicas = append(replicas, p.Name)
			}
			if err := w.CheckEvenShares(ctx, fleet.lock.Name, replicas...); err != nil || len(replicas) < len(fleet.pods) {
				f.violate("%d processes of %s run: %v", len(replicas), fleet.lock.Name, err)
			}
		}
		f.covered = fmt.Sprintf("after %s", time.Since(start).Round(100*time.Millisecond))
		return nil
	})
}
