package steering

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
	"github.com/tenure-operator/tenure/pkg/timers/internal/windows"
)

// Settings are what a timer's options say of one state of an object.
type Settings struct {
	// Delay is the initial delay.
	Delay time.Duration
	// Windows and Limiter are nil for none.
	Windows *windows.Set
	Limiter *rate.Limiter
}

// State steers the task of one UID. Most tasks have none, so the methods that only ask, and those that
// follow from an answer, accept a nil State.
//
// Deadlines count from the epoch of the caller's clock.
type State struct {
	settings Settings
	// editedAt is when the object was last edited, and heldUntil when a pause or a window last let go of it.
	editedAt, heldUntil time.Duration
	// These are nil until they are needed.
	control *control
	next    *nextRun
}

// Configure replaces the settings.
func (s *State) Configure(settings Settings) { s.settings = settings }

// Settings returns the settings.
func (s *State) Settings() Settings {
	if s == nil {
		return Settings{}
	}
	return s.settings
}

// Edited begins a new quiet spell.
func (s *State) Edited(now time.Duration) {
	if s != nil {
		s.editedAt = now
	}
}

// EditedAt returns when the quiet spell began.
func (s *State) EditedAt() time.Duration {
	if s == nil {
		return 0
	}
	return s.editedAt
}

// FollowsWallClock reports whether a jump of the wall clock may move the task's next run.
func (s *State) FollowsWallClock() bool {
	return s != nil && (s.settings.Windows != nil || !s.NextRun().IsZero())
}

// Hold returns when to look again at a slot or a retry that is due then. That is put off while the windows
// are closed. Afterwards it is when they opened or the pause ended, so that the run does not count as late.
func (s *State) Hold(due time.Duration, now duequeue.Instant) time.Duration {
	if s == nil {
		return due
	}
	s.heldUntil = min(s.heldUntil, now.Elapsed)
	if set := s.settings.Windows; set != nil {
		if opens := set.At(now.Time).Opens; opens.After(now.Time) {
			s.heldUntil = now.Deadline(opens)
		}
	}
	return max(due, s.heldUntil)
}

// Opening returns the first time from at on at which the windows are open, or zero if none is known.
func (s *State) Opening(at time.Time) time.Time {
	set := s.Settings().Windows
	if set == nil || at.IsZero() {
		return at
	}
	if span := set.At(at); span.Closes.After(span.Opens) {
		return span.Opens
	}
	return time.Time{}
}

// Closing returns when the windows close, or zero if there are none or they are closed now.
func (s *State) Closing(now time.Time) time.Time {
	if set := s.Settings().Windows; set != nil {
		if span := set.At(now); !span.Opens.After(now) {
			return span.Closes
		}
	}
	return time.Time{}
}
