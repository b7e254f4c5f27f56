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
		}
	}
	return until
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
// It remembers its last answer, and is safe for concurrent use.
type Windows struct {
	allow, deny group
	last        atomic.Pointer[answer]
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
	last := s.last.Load()
	if last == nil || at.Before(last.asked) || !at.Before(last.Closes) {
		last = &answer{asked: at, Span: s.search(at)}
		s.last.Store(last)
	}
	if span := last.Span; span.Opens.After(at) {
		return span
	}
	return Span{Opens: at, Closes: last.Closes}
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
