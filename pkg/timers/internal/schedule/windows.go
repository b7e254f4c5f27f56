package schedule

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
)

// maxSteps bounds one search, since windows can follow one another without end.
const maxSteps = 2000

// longestJump is more than any zone sets its clocks back by.
const longestJump = 3 * time.Hour

// Window is each period that begins at a slot of a calendar and has a fixed length.
type Window struct {
	starts *calendar
	length time.Duration
	deny   bool
}

// ParseWindow returns a Window. start has five fields, or six with the second first. An error begins with the
// name of the public field.
func ParseWindow(start string, length time.Duration, zone *time.Location, deny bool) (Window, error) {
	parse := ParseCron
	if len(strings.Fields(start)) == 6 {
		parse = ParseCronWithSeconds
	}
	parsed, err := parse(start, zone)
	starts, isCalendar := parsed.(*calendar)
	if err == nil && !isCalendar {
		err = errors.New(`a period has no fixed times; give those, as in "0 2 * * SAT"`)
	}
	switch {
	case err != nil:
		return Window{}, fmt.Errorf("%s is %q: %w", "Start", start, err)
	case length < time.Second:
		return Window{}, fmt.Errorf("%s is %v; set it to a second or more, such as 4 * time.Hour", "Length", length)
	}
	// A window is a stretch of time, and not one run: it must not vanish with a local time that is skipped, and
	// one that denies must hold both times that its start occurs.
	starts.skips, starts.repeats = false, starts.repeats || deny
	return Window{starts: starts, length: min(length, duequeue.FarFuture), deny: deny}, nil
}

// endOfLatest returns the end of the last period that began no later than at, if that is after at.
func (w Window) endOfLatest(at time.Time) (end time.Time, covered bool) {
	began := func(start time.Time) bool { return !start.IsZero() && !start.After(at) }
	latest := w.starts.Next(at.Add(-w.length))
	if !began(latest) {
		return end, false
	}
	// Bisect, because thousands of periods may overlap. None begins between limit and at.
	for limit := at; began(w.starts.Next(latest)); {
		middle := latest.Add(limit.Sub(latest) / 2)
		if start := w.starts.Next(middle); began(start) {
			latest = start
		} else {
			limit = middle
		}
	}
	return latest.Add(w.length), true
}

// group is the union of some windows.
type group []Window

// coversUntil returns a time until which the group covers all from at on. That is at if it does not cover at.
func (g group) coversUntil(at time.Time) time.Time {
	until := at
	for _, w := range g {
		if end, covered := w.endOfLatest(at); covered && end.After(until) {
			until = end
		} else if next := g.acrossSeam(w, at); next.After(until) {
			until = next
		}
	}
	return until
}

// acrossSeam joins periods that touch by the wall clock, but lie apart because that was set back during the
// first. It returns the start of the second if at lies between one of w and another, and else the zero time.
func (g group) acrossSeam(w Window, at time.Time) time.Time {
	changed, _ := at.In(w.starts.zone).ZoneBounds()
	if changed.IsZero() || at.Sub(changed) > w.length+longestJump {
		return time.Time{}
	}
	setBack := time.Duration(-zoneSpanAt(at.Unix(), w.starts.zone).jump) * time.Second
	end, covered := w.endOfLatest(changed.Add(-1))
	if !covered || setBack <= 0 || at.Before(end) {
		return time.Time{}
	}
	if next := g.nextStart(end.Add(-1)); next.After(at) && !next.After(end.Add(setBack)) {
		return next
	}
	return time.Time{}
}

// nextStart returns the zero time for an empty group.
func (g group) nextStart(after time.Time) (first time.Time) {
	for _, w := range g {
		if start := w.starts.Next(after); first.IsZero() || start.Before(first) {
			first = start
		}
	}
	return first
}

// Windows is open while no deny window covers the time, and an allow window does or there is none.
// It remembers its last few answers, and is safe for concurrent use.
type Windows struct {
	allow, deny group
	// Tasks ask about the present, and about slots that they missed in earlier windows.
	answers  [4]atomic.Pointer[answer]
	searches atomic.Uint32
}

// answer holds for every time from asked until its span closes.
type answer struct {
	asked time.Time
	Span
}

// Span is a time during which runs may start. The search gives up after thousands of windows. Closes is then too
// early or, if no opening was found, equal to Opens, which says only that no run may start before then.
type Span struct{ Opens, Closes time.Time }

// NewWindows returns nil for no windows.
func NewWindows(windows []Window) *Windows {
	if len(windows) == 0 {
		return nil
	}
	return &Windows{
		allow: slices.DeleteFunc(slices.Clone(windows), func(w Window) bool { return w.deny }),
		deny:  slices.DeleteFunc(slices.Clone(windows), func(w Window) bool { return !w.deny }),
	}
}

// At returns the span that contains at, or else the next one. It opens no earlier than at.
func (s *Windows) At(at time.Time) Span {
	at = at.Round(0)
	span := s.recall(at)
	if at.After(span.Opens) {
		span.Opens = at
	}
	return span
}

func (s *Windows) recall(at time.Time) Span {
	for i := range s.answers {
		if known := s.answers[i].Load(); known != nil && !at.Before(known.asked) && at.Before(known.Closes) {
			return known.Span
		}
	}
	found := &answer{asked: at, Span: s.search(at)}
	s.answers[int(s.searches.Add(1))%len(s.answers)].Store(found)
	return found.Span
}

func (s *Windows) search(at time.Time) Span {
	for range maxSteps {
		if until := s.deny.coversUntil(at); until.After(at) {
			at = until
		} else if len(s.allow) > 0 && !s.allow.coversUntil(at).After(at) {
			at = s.allow.nextStart(at)
		} else {
			return Span{Opens: at, Closes: s.closing(at)}
		}
	}
	return Span{Opens: at, Closes: at}
}

func (s *Windows) closing(at time.Time) time.Time {
	denied := s.deny.nextStart(at)
	if len(s.allow) == 0 {
		return denied
	}
	for range maxSteps {
		until := s.allow.coversUntil(at)
		if !denied.IsZero() && !until.Before(denied) {
			return denied
		}
		if !until.After(at) {
			break
		}
		at = until
	}
	return at
}
