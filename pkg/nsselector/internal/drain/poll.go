package drain

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/tenure-operator/tenure/internal/backoff"
)

// poll schedules a request that one namespace repeats. It never blocks, so its owner can go on
// reacting to events. The zero value is due at once.
type poll struct {
	count    int
	next     time.Time // when to call due again; zero before the first postpone
	reserved bool
}

// due reports whether to send the request now. Every request but the first also needs a token from
// budget, which all namespaces share.
func (p *poll) due(budget *rate.Limiter) bool {
	now := time.Now()
	if p.count > 0 && !p.reserved && !now.Before(p.next) {
		p.reserved, p.next = true, now.Add(budget.ReserveN(now, 1).DelayFrom(now))
	}
	return !now.Before(p.next)
}

// postpone sets the time of the next request. The delay grows with each call.
func (p *poll) postpone(delays backoff.Exponential) {
	p.count++
	p.reserved, p.next = false, time.Now().Add(delays.Jittered(p.count))
}
