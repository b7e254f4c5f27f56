package task

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/checkpoint"
	"github.com/tenure-operator/tenure/internal/controls"
	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
)

// maxAnswers is how many of an object's requests are remembered, in case a tool brings an old one back.
const maxAnswers = 8

// Controls are what an object's annotations tell one timer.
type Controls struct {
	paused bool
	// pausedUntil is zero for a pause with no end.
	pausedUntil time.Time
	request     string
	// keepRequest is true if the request is malformed, or for other timers.
	keepRequest bool

	// record is the timer's own annotation, and recorded the request that it is about. That has a result if
	// finished, and waits for one if unfinished.
	record, recorded     string
	finished, unfinished bool

	// These say what is wrong with each annotation.
	pauseProblem, requestProblem error
}

// ReadControls reads the annotations for a timer. exists reports whether the operator has a timer of some name.
func ReadControls(annotations map[string]string, timer string, exists func(string) bool) (o Controls) {
	checkNames := func(key string, names []string) error {
		if len(names) == 0 || slices.ContainsFunc(names, exists) {
			return nil
		}
		return fmt.Errorf("%s names %.200s, but no timer with Controls has such a name, so it has no effect; this timer is %q", key, fmt.Sprintf("%q", names), timer)
	}
	pauses, err := controls.ReadPauses(annotations)
	pause, paused := pauses.Of(timer)
	o.paused, o.pausedUntil = paused, pause.Until
	o.pauseProblem = cmp.Or(err, checkNames(controls.PausedKey, pauses.Pause().Timers))

	o.request = annotations[controls.RunNowKey]
	request, err := controls.ParseRequest(o.request)
	o.keepRequest = err != nil || !request.Covers(timer)
	o.requestProblem = cmp.Or(err, checkNames(controls.RunNowKey, request.Timers))
	if record, ok := controls.LastRecord(annotations, timer); ok {
		o.record, o.recorded = annotations[controls.RecordKey(timer)], record.Request
		o.unfinished = record.Result == controls.Accepted
		o.finished = record.Result.HasRun()
	}
	return o
}

// at returns the controls without a pause that is over.
func (o Controls) at(now time.Time) Controls {
	if (controls.PauseEntry{Until: o.pausedUntil}).IsOver(now) {
		o.paused, o.pausedUntil = false, time.Time{}
	}
	return o
}

// control is what a task has made of its controls.
type control struct {
	paused      bool
	pausedUntil time.Time
	// seen is the last request for this timer, and pending the one that waits for its run.
	seen, pending string
	// accepted is true once the task has answered pending. From then on it trusts itself over the record.
	accepted bool
	// answers is never modified, since snapshots share it. restores counts the times that one was put back.
	answers  []answer
	restores int
	// These have the problems that were last reported.
	pauseProblem, requestProblem string
}

// answer is a request that has had its run. record is empty unless the object has shown it in this term.
type answer struct {
	request checkpoint.ID
	record  string
	// stored is true if it has shown it in any term.
	stored bool
}

func requestID(request string) checkpoint.ID { return checkpoint.IDOf(controls.Shorten(request)) }

func (c *control) answerTo(request string) (_ answer, ok bool) {
	id := requestID(request)
	if i := slices.IndexFunc(c.answers, func(a answer) bool { return a.request == id }); i >= 0 {
		return c.answers[i], true
	}
	return answer{}, false
}

// noteAnswer reports whether that changes what a checkpoint says.
func (c *control) noteAnswer(a answer) (changed bool) {
	c.answers = slices.Clone(c.answers)
	if i := slices.IndexFunc(c.answers, func(other answer) bool { return other.request == a.request }); i >= 0 {
		changed = a.stored && !c.answers[i].stored
		if a.stored {
			c.answers[i] = a
		}
		return changed
	}
	c.answers = append(c.answers[max(len(c.answers)-maxAnswers+1, 0):], a)
	return a.stored
}

func (s *steering) ensureControl() *control {
	if s.control == nil {
		s.control = &control{}
	}
	return s.control
}

// ControlChange is what new controls mean for a task.
type ControlChange struct {
	Paused, Unpaused, Requested bool
	// Withdrawn is a request that was accepted and will have no run.
	Withdrawn string
	// Answered is true if the object's record has told of one more request that has had its run.
	Answered bool
	// Missing is the record of the present request, if the object no longer shows it.
	Missing string
	// Problems has those that are new.
	Problems []error
}

// obey takes in the controls of a new state of the object.
func (s *steering) obey(o Controls, now time.Duration) (change ControlChange) {
	if s.control == nil && o == (Controls{}) {
		return change
	}
	c := s.ensureControl()
	change.noteProblem(&c.pauseProblem, o.pauseProblem)
	change.noteProblem(&c.requestProblem, o.requestProblem)
	c.pausedUntil = o.pausedUntil
	if o.paused != c.paused {
		c.paused, s.releasedAt = o.paused, now
		change.Paused, change.Unpaused = o.paused, !o.paused
	}

	isPending := o.recorded == controls.Shorten(c.pending)
	if o.finished && (!isPending || !c.accepted) {
		change.Answered = c.noteAnswer(answer{request: requestID(o.recorded), record: o.record, stored: true})
		if isPending {
			c.pending = "" // the cache has shown an earlier owner's result late
		}
	}
	c.obeyRequest(o, &change)
	return change
}

func (c *control) obeyRequest(o Controls, change *ControlChange) {
	present, isAnswered := c.answerTo(o.request)
	_, recordIsOld := c.answerTo(o.recorded)
	isSpent := o.keepRequest || isAnswered

	switch {
	case isSpent && o.unfinished && !recordIsOld && c.seen == "" && !c.accepted:
		// An earlier owner accepted it, before a request that asks for nothing took its place.
		c.seen, c.pending, c.accepted = o.recorded, o.recorded, false
		change.Requested = true
	case isSpent:
		if c.pending == "" && present.record != o.record {
			change.Missing = present.record
		}
	case o.request == "" && c.pending != "":
		if c.accepted {
			change.Withdrawn = c.pending
		}
		c.seen, c.pending = "", ""
	case o.request != "" && o.request != c.seen:
		c.seen, c.pending, c.accepted = o.request, o.request, false
		change.Requested = true
	}
}

// RequestAnswered remembers that a request has had its run.
func (s *steering) RequestAnswered(request string) {
	s.ensureControl().noteAnswer(answer{request: requestID(request)})
}

// RecordStored takes the request of a result that has been written. It reports whether that changes what a checkpoint says.
func (s *steering) RecordStored(request string) (changed bool) {
	if s == nil || s.control == nil {
		return false
	}
	known, ok := s.control.answerTo(request)
	return ok && !known.stored && s.control.noteAnswer(answer{request: known.request, stored: true})
}

// RestoreDelay returns how long to wait before putting a record back. It grows, in case another writer insists.
func (s *steering) RestoreDelay() time.Duration {
	s.control.restores++
	return backoff.Slow.Delay(s.control.restores) - backoff.Slow.Initial
}

func (c *ControlChange) noteProblem(reported *string, problem error) {
	if problem == nil {
		*reported = ""
	} else if text := problem.Error(); text != *reported {
		*reported, c.Problems = text, append(c.Problems, problem)
	}
}

// Paused reports whether only a request may start a run.
func (s *steering) Paused() bool { return s != nil && s.control != nil && s.control.paused }

// PausedUntil returns when the pause ends by itself, or zero.
func (s *steering) PausedUntil() time.Time {
	if !s.Paused() {
		return time.Time{}
	}
	return s.control.pausedUntil
}

// EndPauseIfOver reports whether it has ended a pause.
func (s *steering) EndPauseIfOver(now duequeue.Instant) bool {
	if !(controls.PauseEntry{Until: s.PausedUntil()}).IsOver(now.Time) {
		return false
	}
	s.control.paused, s.releasedAt = false, now.Elapsed
	return true
}

// Requested reports whether a request waits for its run.
func (s *steering) Requested() bool { return s != nil && s.control != nil && s.control.pending != "" }

// AcceptRequest returns the waiting request, unless it has done so before. Call it only if the cache is current.
func (s *steering) AcceptRequest() (request string, ok bool) {
	if !s.Requested() || s.control.accepted {
		return "", false
	}
	s.control.accepted = true
	return s.control.pending, true
}

// TakeRequest returns the request that a run serves, or nothing.
func (s *steering) TakeRequest() (request string) {
	if s.Requested() {
		request, s.control.pending = s.control.pending, ""
	}
	return request
}

// RequestInterrupted makes a request whose run gave no result wait for another, unless a newer one does.
func (s *steering) RequestInterrupted(request string) {
	if s != nil && s.control != nil && s.control.seen == request {
		s.control.pending = request
	}
}
