package timers

import (
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
)

// runList has the runs that are under way, oldest first, and one watchdog for those that take too long. The
// links are fields of the runs, so adding one allocates nothing. The scheduler's lock guards it.
type runList[T client.Object] struct {
	oldest, newest *run[T]
	size           int

	// limit is how long a run may take, or zero for ever. Whatever the watchdog calls must call overdue.
	limit    time.Duration
	watchdog *duequeue.Alarm
	// ringsAt is the watchdog's deadline on the real clock, or zero. It is cheaper to ask than the alarm.
	ringsAt time.Duration
}

func (l *runList[T]) add(r *run[T]) {
	r.older = l.newest
	if l.newest == nil {
		l.oldest = r
	} else {
		l.newest.newer = r
	}
	l.newest = r
	l.size++
	if l.ringsAt == 0 && l.limit > 0 {
		l.setWatchdog(r.started + l.limit)
	}
}

// remove leaves the watchdog set. See rest.
func (l *runList[T]) remove(r *run[T]) {
	if r.older == nil {
		l.oldest = r.newer
	} else {
		r.older.newer = r.newer
	}
	if r.newer == nil {
		l.newest = r.older
	} else {
		r.newer.older = r.older
	}
	r.older, r.newer = nil, nil
	l.size--
}

// rest stops the watchdog of an empty list, so that it does not wake an idle process. If the next run is
// known to be due before the watchdog rings, it stays set, which is cheaper than setting it for each run.
func (l *runList[T]) rest(nextRun time.Duration, known bool) {
	if l.size == 0 && (!known || nextRun > l.ringsAt) {
		l.ringsAt = 0
		l.watchdog.Stop()
	}
}

func (l *runList[T]) all(yield func(*run[T]) bool) {
	for r := l.oldest; r != nil; r = r.newer {
		if !yield(r) {
			return
		}
	}
}

// stop turns the watchdog off for good. The runs stay in the list.
func (l *runList[T]) stop() {
	l.limit = 0
	l.watchdog.Stop()
}

// overdue returns the runs that have reached the limit, and sets the watchdog for the oldest that has not.
func (l *runList[T]) overdue(now time.Duration) (runs []*run[T]) {
	if l.limit == 0 {
		return nil
	}
	l.ringsAt = 0
	for r := range l.all {
		if at := r.started + l.limit; at > now {
			l.setWatchdog(at)
			break
		}
		runs = append(runs, r)
	}
	return runs
}

func (l *runList[T]) setWatchdog(at time.Duration) {
	l.ringsAt = at
	l.watchdog.Set(at)
}
