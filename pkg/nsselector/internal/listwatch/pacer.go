package listwatch

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/tenure-operator/tenure/internal/channels"
)

const (
	// retriesPerSecond is the rate of a pacer.
	retriesPerSecond = 20
	// turnsPerRecovery is how many others may retry at once when one retry has worked.
	turnsPerRecovery = 8
)

// pacer bounds the rate of retries. Only the first in line holds a reservation, so an urgent retry
// can overtake the others, and one that is cancelled wastes no turn.
type pacer struct {
	line  prioritySemaphore
	limit *rate.Limiter
	extra chan struct{} // has an item for each turn beyond the rate
}

func newPacer() *pacer {
	return &pacer{line: prioritySemaphore{size: 1}, limit: rate.NewLimiter(retriesPerSecond, 1), extra: make(chan struct{}, maxInFlight)}
}

// wait returns nil when the caller's turn has come.
func (p *pacer) wait(ctx context.Context, priority Priority) error {
	if err := p.line.acquire(ctx, priority); err != nil {
		return err
	}
	defer p.line.release()
	turn := p.limit.Reserve()
	select {
	case <-time.After(turn.Delay()):
	case <-p.extra:
		turn.Cancel()
	case <-ctx.Done():
		turn.Cancel()
	}
	return context.Cause(ctx)
}

// onRecovered gives turns beyond the rate, so that thousands of watches recover in a few round trips
// once their common cause has gone.
func (p *pacer) onRecovered() {
	for range turnsPerRecovery {
		channels.Signal(p.extra)
	}
}
