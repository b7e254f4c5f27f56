package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/shard"
)

// state is the state of one peer. An election has the state of its holder.
type state string

const (
	stateActive   state = "Active"
	stateFrozen   state = "Frozen"
	stateExpired  state = "Expired"
	stateEvicted  state = "Evicted"
	stateVacant   state = "Vacant"
	stateStandby  state = "Standby"
	stateFreezing state = "Freezing"
	stateSilent   state = "Silent"
)

type electionsReport struct {
	Items []electionStatus `json:"items"`

	now           time.Time
	showNamespace bool
}

type electionStatus struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	State     state  `json:"state"`
	Holder    string `json:"holder,omitempty"`
	Term      int32  `json:"term"`
	// Since is when the holder took the lock.
	Since  time.Time     `json:"since,omitzero"`
	Freeze *freezeStatus `json:"freeze,omitempty"`
	// Shards is the count in the assignment, if sharded replicas hold the lock.
	Shards   int          `json:"shards,omitempty"`
	Peers    []peerStatus `json:"peers"`
	Problems []string     `json:"problems,omitempty"`
}

type freezeStatus struct {
	Reason string    `json:"reason"`
	Until  time.Time `json:"until,omitzero"`
}

type peerStatus struct {
	Identity string `json:"identity"`
	State    state  `json:"state"`
	// Priority is absent for a freeze, and for a holder that has no candidate Lease.
	Priority *int32 `json:"priority,omitempty"`
	Reason   string `json:"reason,omitempty"`
	// Shards is how many the peer has, and Leader is true if it also runs what only one replica does.
	Shards  *int      `json:"shards,omitempty"`
	Leader  bool      `json:"leader,omitempty"`
	Lease   string    `json:"lease"`
	Joined  time.Time `json:"joined,omitzero"`
	Renewed time.Time `json:"renewed,omitzero"`
}

// electionStatuses returns the status of each election in leases. Given a name, it returns only that
// one, even if no Tenure peer has ever taken part in it.
func electionStatuses(leases []coordinationv1.Lease, name string, now time.Time) []electionStatus {
	byNamespace := map[string][]coordinationv1.Lease{}
	for _, lease := range leases {
		byNamespace[lease.Namespace] = append(byNamespace[lease.Namespace], lease)
	}
	statuses := []electionStatus{}
	for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
		for _, e := range electionsIn(byNamespace[namespace], name) {
			statuses = append(statuses, statusOf(namespace, e, now))
		}
	}
	return statuses
}

func electionsIn(leases []coordinationv1.Lease, name string) []*election.Election {
	found := election.Survey(leases)
	if name == "" {
		return found
	}
	if i := slices.IndexFunc(found, func(e *election.Election) bool { return e.Name == name }); i >= 0 {
		return found[i : i+1]
	}
	i := slices.IndexFunc(leases, func(lease coordinationv1.Lease) bool { return lease.Name == name })
	if i < 0 {
		return nil
	}
	lock, err := election.DecodeLock(&leases[i])
	stock := &election.Election{Name: name, Lock: lock}
	if err != nil {
		stock.Problems = []error{err}
	}
	return []*election.Election{stock}
}

// overdue reports whether a Lease has expired. It compares two machines' clocks, which the election
// never does, so it is for display only.
func overdue(renewed time.Time, lasts time.Duration, now time.Time) bool {
	return !renewed.IsZero() && lasts > 0 && now.Sub(renewed) > lasts
}

func statusOf(namespace string, e *election.Election, now time.Time) electionStatus {
	status := electionStatus{Namespace: namespace, Name: e.Name, State: stateVacant, Term: e.Lock.Term, Peers: []peerStatus{}}
	for _, problem := range e.Problems {
		status.Problems = append(status.Problems, problem.Error())
	}

	// The peers ignore a candidate that has stopped renewing, so it must not appear in their reasons.
	silent := func(c *election.Candidate) bool { return overdue(c.Renewed, c.Duration, now) }
	live := &election.Election{Name: e.Name, Lock: e.Lock, Assignment: e.Assignment, Candidates: slices.DeleteFunc(slices.Clone(e.Candidates), silent)}

	// Among candidates of equal priority, put the holder first, so that the others' reasons name it.
	for i := slices.IndexFunc(live.Candidates, holds(e.Lock)); i > 0 && !live.Candidates[i-1].Outranks(live.Candidates[i]); i-- {
		live.Candidates[i-1], live.Candidates[i] = live.Candidates[i], live.Candidates[i-1]
	}

	lock := withFormerHolder(e.Lock)
	if e.Lock.Evicted() && !lock.Frozen && overdue(lock.Renewed, lock.Duration, now) {
		lock = e.Lock // the former holder has had to stop by now
	}
	if lock.Holder != "" {
		holder := holderOf(e, live, lock, now)
		status.State, status.Holder, status.Since = holder.State, holder.Identity, timestamp(lock.Acquired)
		if e.Assignment == nil {
			status.Peers = append(status.Peers, holder)
		} else {
			status.Shards = e.Assignment.Count
		}
	}
	if lock.Frozen {
		status.Freeze = freezeOf(lock)
	}
	for _, c := range e.Candidates {
		peer := peerOf(c)
		switch {
		case c.Holds(lock):
			continue
		case silent(c):
			peer.State, peer.Reason = stateSilent, "has stopped renewing its Lease, and is probably gone"
		case c.Freeze:
			peer.State, peer.Reason = stateFreezing, live.Why(c)
		default:
			peer.State, peer.Reason = stateStandby, live.Why(c)
		}
		if e.Assignment != nil {
			peer.addShare(e.Assignment, c)
		}
		status.Peers = append(status.Peers, peer)
	}
	return status
}

func (p *peerStatus) addShare(assignment *shard.Assignment, c *election.Candidate) {
	p.Shards, p.Leader = &assignment.Shares([]string{c.Instance})[0], assignment.Grant(shard.Leader).Owner == c.Instance
	if p.State != stateStandby || *p.Shards == 0 && !p.Leader {
		return
	}
	p.State = stateActive
	if assignment.Member(c.Instance).Available {
		p.Reason = ""
	} else {
		p.Reason = "handing over its shards: " + p.Reason
	}
}

func holds(lock *election.Lock) func(*election.Candidate) bool {
	return func(c *election.Candidate) bool { return c.Holds(lock) }
}

func freezeOf(lock *election.Lock) *freezeStatus {
	freeze := &freezeStatus{Reason: lock.Reason}
	if !lock.Renewed.IsZero() && lock.Duration > 0 {
		freeze.Until = timestamp(lock.Renewed.Add(lock.Duration))
	}
	return freeze
}

// withFormerHolder undoes a release of the lock by someone other than its holder. The peers do not
// take such a release for the end of the holder's work or of a freeze, so the plugin must not either.
func withFormerHolder(lock *election.Lock) *election.Lock {
	if !lock.Evicted() {
		return lock
	}
	held := *lock
	held.Holder, held.Instance = lock.Former.Holder, lock.Former.Instance
	held.Duration = cmp.Or(lock.Former.Duration, election.Timing{}.WithDefaults().LeaseDuration)
	return &held
}

func peerOf(c *election.Candidate) peerStatus {
	peer := peerStatus{Identity: c.Identity, Lease: c.Name, Joined: timestamp(c.Joined), Renewed: timestamp(c.Renewed)}
	if !c.Freeze {
		peer.Priority = new(c.Priority)
	}
	return peer
}

func holderOf(e, live *election.Election, lock *election.Lock, now time.Time) peerStatus {
	peer := peerStatus{Identity: lock.Holder, Joined: timestamp(lock.Acquired)}
	var successor *election.Candidate
	if i := slices.IndexFunc(e.Candidates, holds(lock)); i >= 0 {
		peer = peerOf(e.Candidates[i])
		if j := slices.IndexFunc(live.Candidates, func(c *election.Candidate) bool { return c.Outranks(e.Candidates[i]) }); j >= 0 {
			successor = live.Candidates[j]
		}
	}
	peer.State, peer.Lease, peer.Renewed = stateActive, e.Name, timestamp(lock.Renewed)

	switch expired := overdue(lock.Renewed, lock.Duration, now); {
	case lock.Frozen && expired:
		peer.State, peer.Reason = stateFrozen, "past its end, but a replica counts a freeze from when it first saw it; `kubectl tenure resume` ends it now"
	case lock.Frozen && freezeOf(lock).Until.IsZero():
		peer.State, peer.Reason = stateFrozen, "the Lease does not say until when"
	case lock.Frozen:
		peer.State, peer.Reason = stateFrozen, "until "+freezeOf(lock).Until.Format(time.RFC3339)
	case e.Lock.Evicted():
		peer.State, peer.Reason = stateEvicted, "someone else freed its lock, and it may still be working"
	case expired:
		peer.State, peer.Reason = stateExpired, "has stopped renewing the lock, and nobody has taken it"
	case lock.Holder == election.UnknownHolder:
		peer.State, peer.Reason = stateVacant, "the lock was deleted and put back, and has yet to expire"
	case lock.Holder == election.GroupHolder && e.Assignment == nil:
		peer.State, peer.Reason = stateVacant, "the lock is held for shards, but their assignment is missing or unreadable"
	case lock.Instance == "":
		peer.Reason = "not a Tenure peer: it has no priority and does not hand over"
	case successor != nil:
		peer.Reason = fmt.Sprintf("asked to hand over to %q", successor.Identity)
	}
	if lock.Frozen && lock.Reason != "" {
		peer.Reason = fmt.Sprintf("%q, %s", lock.Reason, peer.Reason)
	}
	return peer
}

func (p *peerStatus) share(of int) string {
	switch {
	case p.Shards == nil:
		return "-"
	case p.Leader:
		return fmt.Sprintf("%d/%d,leader", *p.Shards, of)
	default:
		return fmt.Sprintf("%d/%d", *p.Shards, of)
	}
}

func (r electionsReport) describe(to *page) {
	if len(r.Items) == 0 {
		return
	}
	var rows [][]string
	sharded := slices.ContainsFunc(r.Items, func(e electionStatus) bool { return e.Shards > 0 })
	add := func(namespace string, usual []string, share string, wide []string, reason string) {
		if sharded {
			usual = append(usual, share)
		}
		if r.showNamespace {
			usual = slices.Insert(usual, 0, namespace)
		}
		if to.wide {
			usual = append(usual, wide...)
		}
		rows = append(rows, append(usual, abridge(reason, maxSentence)))
	}
	add("NAMESPACE", []string{"ELECTION", "PEER", "STATE", "PRIORITY", "AGE"}, "SHARDS", []string{"TERM", "HELD", "RENEWED", "LEASE"}, "REASON")
	for _, e := range r.Items {
		none := func(reason string) {
			add(e.Namespace, []string{e.Name, "<none>", string(e.State), "-", "-"}, "-", []string{"-", "-", "-", e.Name}, reason)
		}
		if e.Holder == "" {
			none("nobody holds the lock")
		} else if len(e.Peers) == 0 {
			none("the lock is held for shards, but no replica is left")
		}
		for i, peer := range e.Peers {
			priority, term, held := "-", "-", "-"
			if peer.Priority != nil {
				priority = strconv.Itoa(int(*peer.Priority))
			}
			if i == 0 && e.Holder != "" && e.Shards == 0 {
				term, held = strconv.Itoa(int(e.Term)), age(e.Since, r.now)
			}
			add(e.Namespace, []string{e.Name, peer.Identity, string(peer.State), priority, age(peer.Joined, r.now)}, peer.share(e.Shards),
				[]string{term, held, age(peer.Renewed, r.now), peer.Lease}, peer.Reason)
		}
	}
	to.table("", rows)
	for _, e := range r.Items {
		for _, problem := range e.Problems {
			to.line("Warning: in namespace %s, %s", e.Namespace, abridge(problem, maxSentence))
		}
	}
}
