package campaign

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/lease"
	"github.com/tenure-operator/tenure/internal/versions"
)

// pollInterval is the longest that the loop sleeps, so that it notices a jump of the wall clock.
const pollInterval = 250 * time.Millisecond

// campaign gives an election.Machine its I/O. One goroutine calls step and wait in turn and owns
// all the fields. Requests run on others and post their results to it, so it never waits on the network.
type campaign struct {
	machine  *election.Machine
	store    *lease.Store
	self     election.Candidate
	problems problems
	// renewed is the machine's Renewed, with its wall clock reading.
	renewed time.Time
	// sends has the times of the writes of the lock that are recent enough to renew a term.
	sends []time.Time
	// rewound is set when the lock's version goes back, which means that etcd was restored.
	rewound     bool
	lastVersion string

	ctx    context.Context
	cancel context.CancelFunc
	epoch  time.Time
	inbox  chan func()
	timer  *time.Timer
	// These make a watch start over.
	rereadLock, rereadCandidates func()
}

// NewCandidate returns the record of a process that joins now.
func NewCandidate(electionName, identity string) election.Candidate {
	instance := NewInstance()
	return election.Candidate{Name: election.CandidateName(electionName, instance), Identity: identity, Instance: instance, Joined: time.Now()}
}

// NewInstance returns 60 random bits that are valid in an object's name.
func NewInstance() string { return strings.ToLower(rand.Text()[:12]) }

// startCampaign starts the watches. They outlive ctx, so that the peer can leave, and end with close.
func startCampaign(ctx context.Context, store *lease.Store, machine *election.Machine, self election.Candidate) *campaign {
	c := newCampaign(ctx, store, machine, self)
	c.rereadLock, c.rereadCandidates = c.followLock(), store.Follow(c.ctx, c.candidateFollower())
	return c
}

func newCampaign(ctx context.Context, store *lease.Store, machine *election.Machine, self election.Candidate) *campaign {
	c := &campaign{machine: machine, store: store, self: self, epoch: time.Now(), inbox: make(chan func()), timer: time.NewTimer(pollInterval)}
	c.ctx, c.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return c
}

// close does not wait for requests: a credential plugin may ignore their context.
func (c *campaign) close() {
	c.cancel()
	c.store.Close()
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
		c.trackRenewal()
	case <-c.timer.C:
	case <-poked:
	}
}

// step steps the machine and starts the requests that it asks for.
func (c *campaign) step() election.Actions {
	now := time.Now()
	actions := c.machine.Step(now.Sub(c.epoch))
	if actions.WriteLock != nil {
		c.sends = slices.DeleteFunc(c.sends, func(sent time.Time) bool { return now.Sub(sent) > c.store.Timing.Deadline() })
		c.sends = append(c.sends, now)
	}
	c.perform(actions)
	return actions
}

func (c *campaign) perform(actions election.Actions) {
	if actions.WriteLock != nil {
		go c.writeLock(actions.WriteLock, c.machine.Patience())
	}
	if actions.GetLock {
		go c.getLock()
	}
	if actions.Announce != nil {
		go c.announce(actions.Announce, actions.OnlyIfDeletable)
	}
	if actions.Withdraw {
		go c.withdraw()
	}
	if actions.Remove != nil {
		go c.remove(actions.Remove)
	}
	if actions.RereadLock {
		c.rereadLock()
	}
	if actions.RereadCandidates {
		c.rereadCandidates()
	}
}

// trackRenewal keeps renewed in step with the machine, for which any reading may confirm a write.
func (c *campaign) trackRenewal() {
	for _, sent := range c.sends {
		if sent.Sub(c.epoch) == c.machine.Renewed() {
			c.renewed = sent
		}
	}
}

func (c *campaign) writeLock(lock *election.Lock, patience time.Duration) {
	stored, err := c.store.WriteLock(c.ctx, lock, patience, func() { c.reportHung(lockWrite, c.store.Key.Name) })
	c.post(func() { c.machine.LockWritten(c.now(), c.outcome(lockWrite, err), stored) })
}

func (c *campaign) reportHung(from Source, name string) {
	c.post(func() {
		c.problems.set(from, "", fmt.Errorf("a write of the Lease %s/%s has no reply yet, and was sent again", c.store.Key.Namespace, name))
	})
}

func (c *campaign) announce(candidate *election.Candidate, onlyIfDeletable bool) {
	var version string
	var err error
	if onlyIfDeletable {
		err = c.store.CheckDeletable(c.ctx, candidate.Name)
	}
	if err == nil {
		version, err = c.store.Announce(c.ctx, candidate)
	}
	c.post(func() { c.machine.CandidateWritten(c.now(), c.outcome(candidateWrite, err), version) })
}

func (c *campaign) withdraw() {
	retired, err := c.store.Withdraw(c.ctx, c.self)
	c.post(func() {
		outcome := c.outcome(candidateWrite, err)
		if retired {
			outcome = election.Written // it blocks nobody, and a holder deletes it when it expires
		}
		c.machine.CandidateWritten(c.now(), outcome, "")
	})
}

func (c *campaign) remove(dead *election.Candidate) {
	err := c.store.Delete(c.ctx, dead.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &dead.Version}})
	c.post(func() { c.machine.Removed(c.now(), c.outcome(cleanup, err)) })
}

// outcome records a failure. A conflict is none: it is how the protocol settles a race.
func (c *campaign) outcome(from Source, err error) election.Outcome {
	outcome := lease.OutcomeOf(err)
	if outcome == election.Conflicted {
		err = nil
	}
	c.problems.set(from, "", err)
	return outcome
}

func (c *campaign) followLock() (reread func()) {
	return c.store.Follow(c.ctx, lease.Follower{
		Selector: metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", c.store.Key.Name).String()},
		Retry:    c.store.WatchRetry(),
		Refused:  func(string) backoff.Exponential { return c.store.Timing.Refused() },
		OnList: func(sent time.Time, leases []coordinationv1.Lease) {
			var stored *coordinationv1.Lease
			if len(leases) > 0 {
				stored = &leases[0]
			}
			c.postLock(stored, func(lock *election.Lock) { c.machine.ListedLock(c.now(), sent.Sub(c.epoch), lock) })
		},
		OnChange: func(stored *coordinationv1.Lease, deleted bool) {
			version := stored.ResourceVersion
			if deleted {
				stored = nil
			}
			c.postLock(stored, func(lock *election.Lock) { c.machine.WatchedLock(c.now(), lock, version) })
		},
		OnError: func(err error) {
			c.post(func() {
				c.problems.set(lockWatch, "", err)
				if err == nil {
					c.machine.LockWatchOpened()
				}
			})
		},
		OnUnavailable: func(string) { c.post(c.machine.LockWatchDown) },
	})
}

func (c *campaign) candidateFollower() lease.Follower {
	return lease.Follower{
		Selector: metav1.ListOptions{LabelSelector: election.CandidateSelector(c.store.Key.Name).String()},
		Retry:    c.store.WatchRetry(),
		Refused: func(verb string) backoff.Exponential {
			pace := c.store.Timing.Refused()
			if verb == "watch" {
				pace.Max /= 4 // the lists are then the only news, and must come before a candidate expires
			}
			return pace
		},
		OnList:   func(_ time.Time, leases []coordinationv1.Lease) { c.post(func() { c.listedCandidates(leases) }) },
		OnChange: func(stored *coordinationv1.Lease, deleted bool) { c.post(func() { c.sawCandidate(stored, deleted) }) },
		OnError:  func(err error) { c.post(func() { c.problems.set(candidateWatch, "", err) }) },
		OnUnavailable: func(verb string) {
			if verb == "list" {
				c.post(c.machine.CannotListCandidates)
			}
		},
	}
}

func (c *campaign) getLock() {
	stored, err := c.store.Get(c.ctx, c.store.Key.Name)
	if apierrors.IsNotFound(err) {
		stored, err = nil, nil
	}
	if err != nil {
		c.post(func() {
			c.problems.set(lockWatch, c.store.Key.Name, err)
			c.machine.GotLock(c.now(), nil)
		})
		return
	}
	c.postLock(stored, func(lock *election.Lock) { c.machine.GotLock(c.now(), lock) })
}

// postLock has give pass a reading of the lock to the machine. stored is nil if it does not exist.
func (c *campaign) postLock(stored *coordinationv1.Lease, give func(*election.Lock)) {
	lock := &election.Lock{}
	var oddity error
	if stored != nil {
		lock, oddity = election.DecodeLock(stored)
	}
	c.post(func() {
		c.problems.set(lockWatch, c.store.Key.Name, nil) // any reading makes up for a failed get
		old := c.machine.View(c.now()).Lock
		give(lock)
		if c.machine.View(c.now()).Lock == old {
			return
		}
		c.rewound = c.rewound || versions.IsOlder(lock.Version, c.lastVersion)
		c.lastVersion = cmp.Or(lock.Version, c.lastVersion)
		c.problems.set(malformed, c.store.Key.Name, oddity)
		if lock.Holder != "" && old != nil {
			c.problems.set(lockWrite, "", nil) // the write that failed is no longer wanted
		}
	})
}

func (c *campaign) listedCandidates(leases []coordinationv1.Lease) {
	c.problems.keepMalformed(func(name string) bool {
		return name == c.store.Key.Name || slices.ContainsFunc(leases, func(stored coordinationv1.Lease) bool { return stored.Name == name })
	})
	var all []*election.Candidate
	for i := range leases {
		if candidate := c.decode(&leases[i]); candidate != nil {
			all = append(all, candidate)
		}
	}
	c.machine.SawCandidates(c.now(), all)
}

func (c *campaign) sawCandidate(stored *coordinationv1.Lease, deleted bool) {
	if deleted {
		c.problems.set(malformed, stored.Name, nil)
		c.problems.set(cleanup, "", nil)
	} else if candidate := c.decode(stored); candidate != nil {
		c.machine.SawCandidate(c.now(), candidate)
		return
	}
	c.machine.SawCandidateGone(stored.Name)
}

// decode reports a malformed candidate and returns nil for it.
func (c *campaign) decode(stored *coordinationv1.Lease) *election.Candidate {
	candidate, err := election.DecodeCandidate(c.store.Key.Name, stored)
	c.problems.set(malformed, stored.Name, err)
	return candidate
}
