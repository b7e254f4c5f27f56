package election_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/shard"
)

// memberState is the part of a replica that does for a Member what the peering package does.
type memberState struct {
	member *election.Member
	// tasks has the work under way, by shard.
	tasks map[int]*task
	// longWork has the work that takes long, by shard.
	longWork map[int]struct{ began, ends time.Duration }
	// failsUntil is when its cache can catch up again. barriers counts its attempts, of which the last begins at lastBarrier.
	failsUntil, lastBarrier time.Duration
	barriers                int
}

// task is the work of one shard's term.
type task struct {
	ending, aborted bool
	// began is true once the cache has caught up.
	began bool
}

func settingsOf(count int) shard.Settings {
	return shard.Settings{Layout: shard.Layout{Count: count, By: shard.ByNamespace}}
}

func (r *replica) becomeMember(timing election.Timing) {
	r.member, r.tasks = election.NewMember(r.self, timing, settingsOf(r.shards), r.askedBusyFor), map[int]*task{}
	r.longWork = map[int]struct{ began, ends time.Duration }{}
	r.machine = r.member.Machine
}

func (r *replica) stepMember() {
	r.applyFlaw()
	actions := r.member.Step(r.clock())
	for _, term := range actions.Begin {
		r.tasks[term.Shard] = &task{}
		r.beginTerm(r, term)
	}
	if len(actions.Begin) > 0 || actions.Rehearse {
		r.catchUp(actions.Begin)
	}
	if len(actions.Retire) > 0 {
		r.drains++
		r.logf("retires %v", actions.Retire)
		r.retire(actions.Retire)
	}
	for _, number := range slices.Concat(actions.Abort, actions.Drain) {
		if r.busyFor(number) > 0 {
			r.cancellations++
			delete(r.longWork, number)
		}
	}
	for _, number := range actions.Abort {
		r.tasks[number].aborted = true
	}
	if len(actions.Abort) > 0 {
		r.fences++
		r.logf("aborts %v", actions.Abort)
		r.drainShards(actions.Abort)
	}
	if len(actions.Drain) > 0 {
		r.drains++
		r.logf("drains %v", actions.Drain)
		r.drainShards(actions.Drain)
	}

	if actions.Heartbeat != nil {
		r.sendHeartbeat(actions.Heartbeat)
	}
	if actions.FenceHeartbeat != nil {
		r.sendFence(actions.FenceHeartbeat)
	}
	if actions.WriteAssignment != nil {
		r.sendAssignment(actions.WriteAssignment)
	}
	r.perform(actions.Actions)
}

// catchUp is the barrier. One that fails gives its terms up after a lease duration, and goes on trying.
func (r *replica) catchUp(terms []election.ShardTerm) {
	// One barrier runs at a time, and serves every wait that came before it began.
	if r.lastBarrier < r.now || r.barriers == 0 {
		r.lastBarrier = max(r.now, r.lastBarrier+r.barrier)
		r.barriers++
	}
	r.slowBarriers += min(int(r.barrier), 1)
	waiting := map[int]*task{}
	for _, term := range terms {
		waiting[term.Shard] = r.tasks[term.Shard]
	}
	stillWaiting := func() (numbers []int) {
		for _, term := range terms {
			if task := waiting[term.Shard]; r.tasks[term.Shard] == task && !task.ending {
				numbers = append(numbers, term.Shard)
			}
		}
		return numbers
	}
	stalls := r.failsUntil > r.now+lease
	if stalls {
		r.tell(r.now+lease, func(election.Instant) {
			r.stalls++
			r.member.SetNotReady("the cache cannot catch up")
			r.member.SetStalled(true)
			r.drainShards(stillWaiting())
		})
	}
	r.tell(max(r.lastBarrier+r.barrier, r.failsUntil), func(now election.Instant) {
		if stalls {
			r.member.SetNotReady("")
			r.member.SetStalled(false)
		}
		numbers := stillWaiting()
		for _, number := range numbers {
			waiting[number].began = true
			if r.chance(0.1) && r.now < calm {
				r.workUntil(number, r.faultEnd(3*lease))
			}
		}
		if len(numbers) > 0 || len(terms) == 0 {
			r.member.CaughtUp(now, numbers)
		}
	})
}

func (r *replica) workUntil(number int, ends time.Duration) {
	r.longWork[number] = struct{ began, ends time.Duration }{r.now, ends}
}

func (r *replica) askedBusyFor(number int) time.Duration {
	if r.tasks[number] == nil {
		r.fail("%s was asked about the work in shard %d, before it was told of the term", r, number)
	}
	return r.busyFor(number)
}

func (r *replica) busyFor(number int) time.Duration {
	if work := r.longWork[number]; r.now < work.ends {
		return r.now - work.began + 1
	}
	return 0
}

// retire waits for long work.
func (r *replica) retire(numbers []int) {
	var idle []int
	for _, number := range numbers {
		if r.busyFor(number) == 0 {
			idle = append(idle, number)
			continue
		}
		retiring := r.tasks[number]
		r.tell(r.longWork[number].ends, func(election.Instant) {
			if r.tasks[number] == retiring {
				r.drainShards([]int{number})
			}
		})
	}
	r.drainShards(idle)
}

func (r *replica) logf(format string, args ...any) {
	if r.trace != nil {
		r.log(r, fmt.Sprintf(format, args...))
	}
}

// drainShards ends the work of some shards soon, and sometimes that of the first much later.
func (r *replica) drainShards(numbers []int) {
	var fresh []int
	for _, number := range numbers {
		if task := r.tasks[number]; !task.ending {
			task.ending, fresh = true, append(fresh, number)
		}
	}
	if len(fresh) > 0 && r.chance(0.3) {
		r.finishAt(r.faultEnd(2*lease), fresh[:1])
		fresh = fresh[1:]
	}
	if len(fresh) > 0 {
		r.finishAt(r.faultEnd(50*time.Millisecond), fresh)
	}
}

func (r *replica) finishAt(over time.Duration, numbers []int) {
	finish := func(election.Instant) {
		for _, number := range numbers {
			delete(r.tasks, number)
		}
		r.member.Drained(numbers)
	}
	rest := func() {
		for _, number := range numbers {
			r.endShardWork(r, number)
		}
	}
	if r.flaw == noDrain && !r.tasks[numbers[0]].aborted {
		r.tell(r.now, finish)
		r.at(over, rest)
		return
	}
	r.tell(over, func(now election.Instant) {
		rest()
		finish(now)
	})
}

// resumeShards follows a pause: work counts again if its term is still good.
func (r *replica) resumeShards() {
	for number := shard.Leader; number < r.shards; number++ {
		if task := r.tasks[number]; task != nil && !task.aborted {
			r.beginShardWork(r, number)
		}
	}
}

// decline is what a member does with new shards when its cache cannot catch up.
func (r *replica) decline() {
	var numbers []int
	for number := shard.Leader; number < r.shards; number++ {
		if task := r.tasks[number]; task != nil && !task.ending && r.chance(0.5) {
			numbers = append(numbers, number)
			r.endShardWork(r, number)
			delete(r.tasks, number)
		}
	}
	r.resignations += min(len(numbers), 1)
	r.member.Drained(numbers)
}

// sendHeartbeat reads the Lease after a conflict, as the peering package does.
func (r *replica) sendHeartbeat(write *election.Candidate) {
	r.sendTwice(func() (election.Outcome, func(election.Instant, election.Outcome)) {
		stored := r.writeCandidate(write)
		if stored == nil {
			return election.Conflicted, nil
		}
		return election.Written, func(now election.Instant, outcome election.Outcome) { r.member.HeartbeatWritten(now, outcome, stored) }
	}, func(now election.Instant, outcome election.Outcome) {
		if outcome != election.Conflicted {
			r.member.HeartbeatWritten(now, outcome, nil)
			return
		}
		r.request(func() func(election.Instant) {
			found := &election.Candidate{Heartbeat: &election.Heartbeat{}}
			if i := r.findCandidate(write.Name); i >= 0 {
				found = r.candidates[i]
			}
			return func(now election.Instant) { r.member.HeartbeatWritten(now, outcome, found) }
		}, func(now election.Instant) { r.member.HeartbeatWritten(now, outcome, nil) })
	})
}

// sendTwice sends a write, and again if no reply comes in time. It gives the first success to the function
// that serve returns with it. Otherwise it calls failed once both have ended, with a conflict if either had one.
func (r *replica) sendTwice(serve func() (election.Outcome, func(election.Instant, election.Outcome)), failed func(election.Instant, election.Outcome)) {
	pending, done, worst := 0, false, election.Failed
	answer := func(outcome election.Outcome, succeeded func(election.Instant, election.Outcome)) func(election.Instant) {
		return func(now election.Instant) {
			worst = min(worst, outcome)
			pending--
			switch {
			case done:
			case outcome == election.Written:
				done = true
				succeeded(now, outcome)
			case pending == 0:
				done = true
				failed(now, worst)
			}
		}
	}
	send := func() {
		pending++
		r.request(func() func(election.Instant) { return answer(serve()) }, answer(election.Failed, nil))
	}
	send()
	resend := r.when(r.clock() + r.machine.Patience())
	r.at(resend, func() {
		if !done {
			r.tell(resend, func(election.Instant) {
				if !done {
					r.resentWrites++
					send()
				}
			})
		}
	})
}

func (r *replica) sendFence(write *election.Candidate) {
	r.request(func() func(election.Instant) {
		outcome := election.Conflicted
		if r.flaw == noHeartbeatFence {
			// The fencer believes it, but the victim's next heartbeat will succeed.
			return func(now election.Instant) {
				r.member.HeartbeatFenced(now, election.Written)
				r.machine.SawCandidate(now, write.WithVersion("0"))
			}
		}
		if r.writeCandidate(write) != nil {
			r.fencedHeartbeats++
			outcome = election.Written
		}
		return func(now election.Instant) { r.member.HeartbeatFenced(now, outcome) }
	}, func(now election.Instant) { r.member.HeartbeatFenced(now, election.Failed) })
}

func (r *replica) sendAssignment(write *election.AssignmentLease) {
	r.request(func() func(election.Instant) {
		stored, outcome := r.writeAssignment(write), election.Written
		if stored == nil {
			outcome = election.Conflicted
		}
		return func(now election.Instant) { r.member.AssignmentWritten(now, outcome, stored) }
	}, func(now election.Instant) { r.member.AssignmentWritten(now, election.Failed, nil) })
}

func (r *replica) applyFlaw() {
	switch r.flaw {
	case noLockDeadline:
		r.member.AssumeLockRenewed(r.clock())
	case noWaitForMissing:
		r.member.AssumeMissingHaveStopped()
	case noTermMemory:
		r.member.ForgetFinishedTerms()
	default:
	}
}
