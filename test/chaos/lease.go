package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// slowLeaseReply is below the third of the lease duration that a stock election gives a request,
// and above half the time from a renewal to its deadline.
const slowLeaseReply = leaseDuration * 9 / 40

func delayLeaseReplies(proxy *tenuretest.Proxy) *tenuretest.Fault {
	return proxy.DelayReply(tenuretest.Match{Verbs: []string{"create", "update"}, Path: "/leases"}, slowLeaseReply)
}

// holding is who holds a lock, or leads the shards, and in which term.
type holding struct {
	holder string
	term   int32
}

func (w *world) holding(ctx context.Context, f *fleet) (holding, error) {
	var lease coordinationv1.Lease
	err := w.Client.Get(ctx, f.lock, &lease)
	if ptr.Deref(lease.Spec.HolderIdentity, "") == election.GroupHolder {
		plan, err := w.Assignment(ctx, f.lock.Name)
		if err != nil {
			return holding{}, err
		}
		return holding{rig.OwnerOf(plan, shard.Leader), int32(plan.Grant(shard.Leader).Term)}, nil
	}
	return holding{ptr.Deref(lease.Spec.HolderIdentity, ""), ptr.Deref(lease.Spec.LeaseTransitions, 0)}, err
}

// awaitLeader waits until one of the pods holds the lock.
func (w *world) awaitLeader(ctx context.Context, f *fleet, pods ...*pod) error {
	return rig.WaitFor(ctx, "another pod to hold the Lease "+f.lock.Name, func() (bool, error) {
		h, err := w.holding(ctx, f)
		return slices.ContainsFunc(pods, func(p *pod) bool {
			proc := p.current()
			return proc != nil && strings.HasPrefix(h.holder, proc.Name)
		}), err
	})
}

// checkSlowLeaseWrites runs before any other fault.
func (w *world) checkSlowLeaseWrites(ctx context.Context) finding {
	return judgeTrials(func() trial {
		return w.runTrial(ctx, "Slow Lease writes alone cost no term", func(f *finding) {
			healReference, healNaive := w.reference.inEveryProxy(delayLeaseReplies), w.naive.inEveryProxy(delayLeaseReplies)
			backoff.Sleep(ctx, leaseDuration*5/4)
			if referenceHit, naiveHit := healReference(), healNaive(); !referenceHit || !naiveHit {
				f.violate("no Lease write was delayed")
			}
			f.covered = fmt.Sprintf("replies %s late in both elections", slowLeaseReply)
		})
	})
}
