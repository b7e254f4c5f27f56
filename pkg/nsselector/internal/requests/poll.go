package requests

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/tenure-operator/tenure/internal/backoff"
)

// Poll schedules a request that one namespace repeats. It never blocks, so its owner can go on
// reacting to events. The zero value is due at once.
type Poll struct {
	count    int
	next     time.Time
	reserved bool
}

// Due reports whether to send the request now. Every request but the first also needs a token from
// budget, which all namespaces share.
func (p *Poll) Due(budget *rate.Limiter) bool {
	now := time.Now()
	if p.count > 0 && !p.reserved && !now.Before(p.next) {
		p.reserved, p.next = true, now.Add(budget.ReserveN(now, 1).DelayFrom(now))
	}
	return !now.Before(p.next)
}

// Postpone sets the time of the next request. The delay grows with each call.
func (p *Poll) Postpone(delays backoff.Exponential) {
	p.count++
	p.reserved, p.next = false, time.Now().Add(delays.Jittered(p.count))
}

// Next is when to call Due again. It is zero before the first Postpone.
func (p *Poll) Next() time.Time { return p.next }
