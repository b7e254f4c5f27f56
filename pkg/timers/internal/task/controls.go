package task

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/tenure-operator/tenure/internal/controls"
)

// Controls are what an object's annotations tell one timer.
type Controls struct {
	paused bool
	// keepPause and keepRequest are true if an annotation is malformed, or the request is for other timers.
	keepPause, keepRequest bool
	request                string
	// handled is true if the timer's record has the request's result.
	handled bool
	// With keepRequest, recorded is the request in the timer's record, and unfinished whether that has no result.
	recorded   string
	unfinished bool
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
	pause, err := controls.ParsePause(annotations[controls.PausedKey])
	o.paused, o.keepPause = pause.Covers(timer), err != nil
	o.pauseProblem = cmp.Or(err, checkNames(controls.PausedKey, pause.Timers))

	o.request = annotations[controls.RunNowKey]
	request, err := controls.ParseRequest(o.request)
	o.keepRequest = err != nil || !request.Covers(timer)
	o.requestProblem = cmp.Or(err, checkNames(controls.RunNowKey, request.Timers))
	if o.request != "" && !o.keepRequest {
		record, answered := controls.Answer(annotations, timer, o.request)
		o.handled = answered && record.Result != controls.Accepted && record.Result != controls.Withdrawn
	} else if o.keepRequest {
		if record, ok := controls.LastRecord(annotations, timer); ok {
			o.recorded, o.unfinished = record.Request, record.Result == controls.Accepted
		}
	}
	return o
}

// control is what a task has made of its controls.
type control struct {
	paused bool
	// seen is the last request for this timer, and pending the one that waits for its run.
	seen, pending string
	// accepted is true once the task has answered pending. From then on it trusts itself over the record.
	accepted bool
	// These have the problems that were last reported.
	pauseProblem, requestProblem string
}

// ControlChange is what new controls mean for a task.
type ControlChange struct {
	Paused, Unpaused, Requested bool
	// Withdrawn is a request that was accepted and will have no run.
	Withdrawn string
	// Problems has those that are new.
	Problems []error
}

// obey takes in the controls of a new state of the object.
func (s *steering) obey(o Controls, now time.Duration) (change ControlChange) {
	if s.control == nil {
		if o == (Controls{}) {
			return change
		}
		s.control = &control{}
	}
	c := s.control
	change.noteProblem(&c.pauseProblem, o.pauseProblem)
	change.noteProblem(&c.requestProblem, o.requestProblem)
	if !o.keepPause && o.paused != c.paused {
		c.paused, s.postponedUntil = o.paused, now
		change.Paused, change.Unpaused = o.paused, !o.paused
	}

	switch {
	case o.unfinished && c.seen == "" && !c.accepted:
		// An earlier owner accepted it, before a request for other timers took its place.
		c.seen, c.pending, c.accepted = o.recorded, o.recorded, false
		change.Requested = true
	case o.keepRequest && !o.unfinished && o.recorded == c.pending && !c.accepted:
		c.pending = "" // the cache has shown its result late
	case o.keepRequest:
	case o.request == "" && c.pending != "":
		if c.accepted {
			change.Withdrawn = c.pending
		}
		c.seen, c.pending = "", ""
	case o.request == "":
	case o.handled && (c.seen == "" || c.pending == o.request && !c.accepted):
		c.seen, c.pending = o.request, "" // by an earlier owner, whose record the cache may have shown late
	case o.request != c.seen:
		c.seen, c.pending, c.accepted = o.request, o.request, false
		change.Requested = true
	}
	return change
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
