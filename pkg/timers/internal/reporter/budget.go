package reporter

import (
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// The recorder does not say when an Event has landed, so the rate must be low enough even if every
	// request hangs for the API server's timeout of a minute.
	eventBurst    = 16
	eventInterval = 10 * time.Second
	// Only this many warnings go out together, without waiting to see how many follow.
	atOnceBurst    = 3
	atOnceInterval = time.Second

	logBurst    = 48
	logInterval = 500 * time.Millisecond

	// recentFor is how long a report makes others of its kind, or of its object, less urgent.
	recentFor = time.Minute
)

// reserve is the share of a bucket that a report must leave for more urgent ones.
type reserve float64

const (
	// firstOfKind is for a timer's first report with some message or reason, which another timer's
	// flood must not hide.
	firstOfKind reserve = 0
	summary     reserve = 1.0 / 8
	newObject   reserve = 3.0 / 8
	// sameObject keeps one flapping object from hiding the others.
	sameObject reserve = 1.0 / 2
)

// Budget is the rate of Events and log lines that several Reporters share. It is safe for concurrent use.
type Budget struct {
	events, logs bucket
	atOnce       *rate.Limiter
}

// NewBudget returns a full budget.
func NewBudget() *Budget {
	return &Budget{
		events: bucket{limiter: rate.NewLimiter(rate.Every(eventInterval), eventBurst)},
		logs:   bucket{limiter: rate.NewLimiter(rate.Every(logInterval), logBurst)},
		atOnce: rate.NewLimiter(rate.Every(atOnceInterval), atOnceBurst),
	}
}

type bucket struct {
	// mu makes one step of looking at the tokens and taking one.
	mu      sync.Mutex
	limiter *rate.Limiter
}

func (b *bucket) take(leave reserve) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	return b.limiter.TokensAt(now) >= 1+float64(leave)*float64(b.limiter.Burst()) && b.limiter.AllowN(now, 1)
}

// throttle draws one Reporter's Events, or its log lines, from a bucket. The Reporter's lock guards it.
type throttle struct {
	bucket *bucket
	// kinds and objects hold what was sent since the given time, so the rate bounds their size.
	since   time.Time
	kinds   map[string]bool
	objects map[types.NamespacedName]bool
}

// isFirst reports whether nothing with this message or reason was sent recently.
func (t *throttle) isFirst(kind string) bool {
	if t.kinds == nil || time.Since(t.since) >= recentFor {
		t.since, t.kinds, t.objects = time.Now(), map[string]bool{}, map[types.NamespacedName]bool{}
	}
	return !t.kinds[kind]
}

// allow takes a token for a report, if it may be sent now. kind is its message or reason.
func (t *throttle) allow(kind string, object types.NamespacedName, isSummary bool) bool {
	leave := newObject
	switch {
	case t.isFirst(kind):
		leave = firstOfKind
	case t.objects[object]:
		leave = sameObject
	case isSummary:
		leave = summary
	}
	if !t.bucket.take(leave) {
		return false
	}
	t.kinds[kind], t.objects[object] = true, true
	return true
}
