package runlist

import (
	"sync"
	"time"

	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
)

// Entry is a run's place in a [List]. It is a field of the run, and the list's lock guards it.
type Entry[R any] struct {
	older, newer *Entry[R]
	run          R
	started      time.Duration
}

// List holds runs of type R. It is safe for concurrent use.
type List[R any] struct {
	clock    *duequeue.Clock
	limit    time.Duration
	overdue  func(R)
	watchdog *duequeue.Alarm

	mu             sync.Mutex
	oldest, newest *Entry[R]
	size           int
	// ringsAt is the watchdog's deadline, or zero if it is not set.
	ringsAt time.Duration
	stopped bool
}

// New returns an empty List. Unless limit is zero, it calls overdue for a run that has lasted that
// long. That call holds no lock, so the run may have just been removed, and it may be repeated.
func New[R any](clock *duequeue.Clock, limit time.Duration, overdue func(R)) *List[R] {
	l := &List[R]{clock: clock, limit: limit, overdue: overdue}
	l.watchdog = duequeue.NewAlarm(clock, l.ring)
	return l
}

// Add appends a run that started at this reading of the list's clock.
func (l *List[R]) Add(e *Entry[R], run R, started time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	*e = Entry[R]{older: l.newest, run: run, started: started}
	if l.newest == nil {
		l.oldest = e
	} else {
		l.newest.newer = e
	}
	l.newest = e
	l.size++
	if l.ringsAt == 0 && l.limit > 0 {
		l.setWatchdogLocked(started + l.limit)
	}
}

// Remove takes out a run that is in the list, and reports whether that is now empty. The watchdog stays
// set until [List.Rest].
func (l *List[R]) Remove(e *Entry[R]) (empty bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e.older == nil {
		l.oldest = e.newer
	} else {
		e.older.newer = e.newer
	}
	if e.newer == nil {
		l.newest = e.older
	} else {
		e.newer.older = e.older
	}
	e.older, e.newer = nil, nil
	l.size--
	return l.size == 0
}

// Rest stops the watchdog of an empty list, so that it does not wake an idle process. If the next run is
// known to be due before the watchdog rings, it stays set, which is cheaper than setting it for each run.
func (l *List[R]) Rest(nextRun time.Duration, known bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.size == 0 && (!known || nextRun > l.ringsAt) {
		l.ringsAt = 0
		l.watchdog.Stop()
	}
}

// Len returns the number of runs.
func (l *List[R]) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.size
}

// All returns the runs, oldest first.
func (l *List[R]) All() []R {
	l.mu.Lock()
	defer l.mu.Unlock()
	runs := make([]R, 0, l.size)
	for e := l.oldest; e != nil; e = e.newer {
		runs = append(runs, e.run)
	}
	return runs
}

// Stop turns the watchdog off for good. The runs stay in the list.
func (l *List[R]) Stop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopped = true
	l.watchdog.Stop()
}

func (l *List[R]) setWatchdogLocked(at time.Duration) {
	if !l.stopped {
		l.ringsAt = at
		l.watchdog.Set(at)
	}
}

func (l *List[R]) ring() {
	for _, run := range l.findOverdue() {
		l.overdue(run)
	}
}

// findOverdue also sets the watchdog for the oldest run that is not overdue yet.
func (l *List[R]) findOverdue() (runs []R) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ringsAt = 0
	now := l.clock.Now().Elapsed
	for e := l.oldest; e != nil && !l.stopped; e = e.newer {
		if at := e.started + l.limit; at > now {
			l.setWatchdogLocked(at)
			break
		}
		runs = append(runs, e.run)
	}
	return runs
}
