package peering

import (
	"context"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/tenure-operator/tenure/internal/election"
)

// pollInterval is for what sends no signal: a cache's ability to serve, and the wall clock.
const pollInterval = 250 * time.Millisecond

// campaign gives an election.Machine its I/O. One goroutine calls step and wait in turn and owns
// all the fields. Requests run on others and post their results to it, so it never waits on the network.
type campaign struct {
	machine  *election.Machine
	store    *store
	name     string
	problems problems
	// renewed is the machine's Renewed, with its wall clock reading.
	renewed time.Time

	ctx              context.Context
	cancel           context.CancelFunc
	epoch            time.Time
	inbox            chan func()
	timer            *time.Timer
	lock, candidates *feed
}

// newCandidate returns the record of a process that joins now.
func newCandidate(electionName, identity string) election.Candidate {
	instance := newInstance()
	return election.Candidate{Name: election.CandidateName(electionName, instance), Identity: identity, Instance: instance, Joined: time.Now()}
}

// startCampaign starts the watches. They outlive ctx, so that the peer can leave, and end with close.
func startCampaign(ctx context.Context, store *store, machine *election.Machine, self election.Candidate) *campaign {
	c := &campaign{machine: machine, store: store, name: self.Name, epoch: time.Now(), inbox: make(chan func()), timer: time.NewTimer(pollInterval)}
	c.ctx, c.cancel = context.WithCancel(context.WithoutCancel(ctx))
	c.lock = c.follow(lockWatch, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", store.key.Name).String()}, c.listedLock, c.sawLock)
	c.candidates = c.follow(candidateWatch, metav1.ListOptions{LabelSelector: election.CandidateSelector(store.key.Name).String()}, c.listedCandidates, c.sawCandidate)
	return c
}

// close does not wait for requests: a credential plugin may ignore their context.
func (c *campaign) close() {
	c.cancel()
	c.store.connections.CloseAll()
}

func (c *campaign) now() election.Instant { return time.Since(c.epoch) }

func (c *campaign) post(input func()) {
	select {
	case c.inbox <- input:
	case <-c.ctx.Done():
	}
}

// wait returns when the machine has a new input, at wake, or when poked.
func (c *campaign) wait(wake election.Instant, poked <-chan struct{}) {
	c.timer.Reset(min(wake-c.now(), pollInterval))
	select {
	case input := <-c.inbox:
		input()
	case <-c.timer.C:
	case <-poked:
	}
}

// step steps the machine and starts the requests that it asks for.
func (c *campaign) step() election.Actions {
	now := time.Now()
	actions := c.machine.Step(now.Sub(c.epoch))
	if actions.WriteLock != nil {
		go c.writeLock(actions.WriteLock, now)
	}
	if actions.Announce != nil || actions.Withdraw {
		go c.writeCandidate(actions.Announce)
	}
	if actions.Remove != nil {
		go c.remove(actions.Remove)
	}
	if actions.RereadLock {
		signal(c.lock.reread)
	}
	if actions.RereadCandidates {
		signal(c.candidates.reread)
	}
	return actions
}

func (c *campaign) writeLock(lock *election.Lock, sent time.Time) {
	stored, err := c.store.writeLock(c.ctx, lock)
	c.post(func() {
		c.machine.LockWritten(c.now(), c.outcome(lockWrite, err), stored)
		if c.machine.Renewed() == sent.Sub(c.epoch) {
			c.renewed = sent
		}
	})
}

// writeCandidate withdraws if candidate is nil.
func (c *campaign) writeCandidate(candidate *election.Candidate) {
	var version string
	var err error
	if candidate != nil {
		version, err = c.store.announce(c.ctx, candidate)
	} else {
		err = c.store.remove(c.ctx, c.name, nil)
	}
	c.post(func() { c.machine.CandidateWritten(c.now(), c.outcome(candidateWrite, err), version) })
}

func (c *campaign) remove(dead *election.Candidate) {
	err := c.store.remove(c.ctx, dead.Name, &dead.Version)
	c.post(func() { c.machine.Removed(c.now(), c.outcome(cleanup, err)) })
}

// outcome records a failure. A conflict is none: it is how the protocol settles a race.
func (c *campaign) outcome(from source, err error) election.Outcome {
	outcome := outcomeOf(err)
	if outcome == election.Conflicted {
		err = nil
	}
	c.problems.set(from, "", err)
	return outcome
}

func (c *campaign) follow(from source, selector metav1.ListOptions, listed func([]coordinationv1.Lease), changed func(*coordinationv1.Lease, bool)) *feed {
	f := &feed{
		store:    c.store,
		selector: selector,
		reread:   make(chan struct{}, 1),
		listed:   func(leases []coordinationv1.Lease) { c.post(func() { listed(leases) }) },
		changed:  func(lease *coordinationv1.Lease, deleted bool) { c.post(func() { changed(lease, deleted) }) },
		report:   func(err error) { c.post(func() { c.problems.set(from, "", err) }) },
	}
	go f.run(c.ctx)
	return f
}

func (c *campaign) listedLock(leases []coordinationv1.Lease) {
	if len(leases) == 0 {
		c.sawLock(nil, true)
	} else {
		c.sawLock(&leases[0], false)
	}
}

func (c *campaign) sawLock(lease *coordinationv1.Lease, deleted bool) {
	lock := &election.Lock{}
	var err error
	if !deleted {
		lock, err = election.DecodeLock(lease)
	}
	c.problems.set(malformed, c.store.key.Name, err)
	if old := c.machine.View(c.now()).Lock; lock.Holder != "" && old != nil && old.Version != lock.Version {
		c.problems.set(lockWrite, "", nil) // the write that failed is no longer wanted
	}
	c.machine.SawLock(c.now(), lock)
}

func (c *campaign) listedCandidates(leases []coordinationv1.Lease) {
	c.problems.keepMalformed(func(name string) bool {
		return name == c.store.key.Name || slices.ContainsFunc(leases, func(lease coordinationv1.Lease) bool { return lease.Name == name })
	})
	var all []*election.Candidate
	for i := range leases {
		if candidate := c.decode(&leases[i]); candidate != nil {
			all = append(all, candidate)
		}
	}
	c.machine.SawCandidates(c.now(), all)
}

func (c *campaign) sawCandidate(lease *coordinationv1.Lease, deleted bool) {
	if deleted {
		c.problems.set(malformed, lease.Name, nil)
		c.problems.set(cleanup, "", nil)
	} else if candidate := c.decode(lease); candidate != nil {
		c.machine.SawCandidate(c.now(), candidate)
		return
	}
	c.machine.SawCandidateGone(lease.Name)
}

// decode reports a malformed candidate and returns nil for it.
func (c *campaign) decode(lease *coordinationv1.Lease) *election.Candidate {
	candidate, err := election.DecodeCandidate(c.store.key.Name, lease)
	c.problems.set(malformed, lease.Name, err)
	return candidate
}
