package wallclock

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
	"github.com/tenure-operator/tenure/pkg/timers/internal/schedule"
)

// pollInterval is how often the wall clock is read while a slot depends on it.
const pollInterval = 45 * time.Second

// Monitor compares a clock's wall time with its monotonic time. It is safe for concurrent use.
type Monitor struct {
	clock *duequeue.Clock
	alarm *duequeue.Alarm
	// pollPending is true while the alarm is set. It is cheaper to ask than the alarm.
	pollPending atomic.Bool

	mu sync.Mutex
	// baseline is a reading of the clock from after its last jump.
	baseline time.Time
}

// NewMonitor returns a Monitor that calls poll, with no lock held, when a poll is due.
func NewMonitor(clock *duequeue.Clock, poll func()) *Monitor {
	m := &Monitor{clock: clock, baseline: clock.Now().Time}
	m.alarm = duequeue.NewAlarm(clock, func() {
		m.pollPending.Store(false)
		poll()
	})
	return m
}

// RequestPoll schedules one poll, unless one is pending.
func (m *Monitor) RequestPoll(now duequeue.Instant) {
	if !m.pollPending.Load() && m.pollPending.CompareAndSwap(false, true) {
		m.alarm.Set(now.Elapsed + pollInterval)
	}
}

// Jumped reports whether the wall clock has jumped. It reports each jump once.
func (m *Monitor) Jumped() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.clock.Now().Time
	if schedule.WallStep(m.baseline, now) == 0 {
		return false
	}
	m.baseline = now
	return true
}

// Stop cancels the pending poll. RequestPoll must not be called afterwards.
func (m *Monitor) Stop() { m.alarm.Stop() }
