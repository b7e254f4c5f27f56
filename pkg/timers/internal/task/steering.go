package task

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/tenure-operator/tenure/pkg/timers/internal/schedule"
)

// Settings are what a timer's options say of one state of an object.
type Settings struct {
	// Delay is the initial delay.
	Delay time.Duration
	// Windows and Limiter are nil for none.
	Windows *schedule.Windows
	Limiter *rate.Limiter
}

// steering has what delays a run or brings it forward, other than the schedule and failures. Most tasks have
// none, so the methods that only read it accept nil.
//
// Deadlines count from the epoch of the caller's clock.
type steering struct {
	settings Settings
	// editedAt is when the object was last edited, and releasedAt when it last stopped waiting for a pause or a window.
	editedAt, releasedAt time.Duration
	// held is the slot that an initial delay or Idle has put off, or zero.
	held time.Time
	// These are nil until they are needed.
	control *control
	next    *nextRun
}

// Settings returns the settings.
func (s *steering) Settings() Settings {
	if s == nil {
		return Settings{}
	}
	return s.settings
}

// edited begins a new quiet spell.
func (s *steering) edited(now time.Duration) {
	if s != nil {
		s.editedAt = now
	}
}

// lastEdit returns when the quiet spell began.
func (s *steering) lastEdit() time.Duration {
	if s == nil {
		return 0
	}
	return s.editedAt
}

func (s *steering) heldBack() time.Time {
	if s == nil {
		return time.Time{}
	}
	return s.held
}

// ReleasedAt returns when a pause or a closed window last ended. A run is not late before then.
func (s *steering) ReleasedAt() time.Duration {
	if s == nil {
		return 0
	}
	return s.releasedAt
}

// Release notes that the task no longer waits for a window.
func (s *steering) Release(now time.Duration) {
	if s != nil {
		s.releasedAt = now
	}
}

// opening returns the first time from at on at which the windows are open, or zero if none is known.
func (s *steering) opening(at time.Time) time.Time {
	set := s.Settings().Windows
	if set == nil || at.IsZero() {
		return at
	}
	if span := set.At(at); span.Closes.After(span.Opens) {
		return span.Opens
	}
	return time.Time{}
}

// WindowCloses returns when the windows close, or zero if there are none or they are closed now.
func (s *steering) WindowCloses(now time.Time) time.Time {
	if set := s.Settings().Windows; set != nil {
		if span := set.At(now); !span.Opens.After(now) {
			return span.Closes
		}
	}
	return time.Time{}
}
