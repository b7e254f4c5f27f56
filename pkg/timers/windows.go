package timers

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
	"github.com/tenure-operator/tenure/pkg/timers/internal/schedule"
)

// sharedWindows is how many different results of WindowsFor a timer keeps parsed.
const sharedWindows = 1024

// Window is a recurring period in which runs may start or, with Deny, may not.
//
// Windows that overlap or touch join. Where clocks change, a start that is skipped comes later, as in [Cron],
// and a Deny window opens both times that its start occurs.
type Window struct {
	// Start is when each period begins, in the form of [Cron] or [CronWithSeconds], but not @every.
	Start string
	// Length is real time, also across a change of the clocks.
	Length time.Duration
	// Zone is that of Start. Default: UTC.
	Zone *time.Location
	// Deny keeps runs from starting, also within another window.
	Deny bool
}

// parseWindows returns nil for no windows. An error begins with the index of the one at fault.
func parseWindows(list []Window) (*schedule.Windows, error) {
	var parsed []schedule.Window
	for i, w := range list {
		window, err := schedule.ParseWindow(w.Start, w.Length, cmp.Or(w.Zone, time.UTC), w.Deny)
		if err != nil {
			return nil, fmt.Errorf("[%d].%w", i, err)
		}
		parsed = append(parsed, window)
	}
	return schedule.NewWindows(parsed), nil
}

// windowsOf is parseWindows. Objects with the same windows share the result, and so its searches.
func (e *engine[T]) windowsOf(list []Window) (*schedule.Windows, error) {
	var key []byte
	for _, w := range list {
		key = fmt.Appendf(key, "%q %d %q %t,", w.Start, w.Length, schedule.ZoneName(cmp.Or(w.Zone, time.UTC)), w.Deny)
	}
	if known, ok := e.knownWindows.Get(string(key)); ok {
		return known.(*schedule.Windows), nil
	}
	parsed, err := parseWindows(list)
	if err == nil {
		e.knownWindows.Add(string(key), parsed)
	}
	return parsed, err
}

// opening has the tasks that are due and wait for windows that open at one time. They enter the pool together,
// in the order in which they became due, so that what was left over from the last window goes first.
type opening[T client.Object] struct {
	at    int64
	alarm *duequeue.Alarm
	due   map[*taskEntry[T]]time.Duration
}

func (s *scheduler[T]) awaitOpeningLocked(t *taskEntry[T], due time.Duration, at time.Time, now instant) {
	o := s.openings[at.UnixNano()]
	if o == nil {
		o = &opening[T]{at: at.UnixNano(), due: map[*taskEntry[T]]time.Duration{}}
		o.alarm = duequeue.NewAlarm(s.clock, func() { s.open(o) })
		s.openings[o.at] = o
	}
	o.due[t], s.openingOf[t] = due, o
	o.alarm.Set(now.Deadline(at))
}

func (s *scheduler[T]) leaveOpeningLocked(t *taskEntry[T], o *opening[T]) {
	delete(s.openingOf, t)
	delete(o.due, t)
	if len(o.due) == 0 {
		o.alarm.Stop()
		delete(s.openings, o.at)
	}
}

func (s *scheduler[T]) open(o *opening[T]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.clock.Now()
	byDue := func(a, b *taskEntry[T]) int { return cmp.Compare(o.due[a], o.due[b]) }
	for _, t := range slices.SortedFunc(maps.Keys(o.due), byDue) {
		s.advanceLocked(t, now)
	}
}
