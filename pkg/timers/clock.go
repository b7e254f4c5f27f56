package timers

import "github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"

// instant is one reading of a clock.
type instant = duequeue.Instant

// farFuture stands in for any longer wait, so that sums of durations cannot overflow.
const farFuture = duequeue.FarFuture
