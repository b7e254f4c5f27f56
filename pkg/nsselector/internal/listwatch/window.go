package listwatch

import "time"

const (
	// baseWidth is the width for a server that answers at once, and for one that does not answer.
	baseWidth = 16
	maxWidth  = 1024
	// minWidth is as far as 429s narrow the window.
	minWidth = 4
	// targetRate is the requests per second that the window is sized for.
	targetRate = 2000
	// toleratedShare is the share of 429s that does not narrow the window, so that a single
	// throttled namespace does not slow the others.
	toleratedShare = 0.1
	// failuresUntilDown is how many requests must fail in a row before the server counts as down.
	failuresUntilDown = 16
	// longestSample keeps a request that was stalled from inflating the mean latency.
	longestSample = 5 * time.Second
)

// outcome is how a request ended.
type outcome int

const (
	unsent    outcome = iota // it was cancelled or not needed, which says nothing of the server
	answered                 // includes errors about the request itself, such as 403 and 404
	throttled                // 429
	failed                   // 401, 5xx, a broken connection, or no answer in time
)

// window works out how many requests may await an answer. It does no I/O and has no lock.
type window struct {
	latency        time.Duration // a moving mean
	throttledShare float64       // a moving mean
	narrowedBy     int           // what 429s have taken off maxWidth
	failures       int           // in a row
}

// width follows Little's law: to keep up a rate, a server that is slower needs more requests at once.
func (w *window) width() int {
	wanted := baseWidth
	if !w.isDown() {
		wanted = max(baseWidth, int(w.latency.Seconds()*targetRate))
	}
	return min(wanted, maxWidth-w.narrowedBy)
}

func (w *window) isDown() bool { return w.failures >= failuresUntilDown }

// patience is how long a request counts against the width, so that stalled ones do not shut out the rest.
func (w *window) patience() time.Duration { return max(time.Second, 4*w.latency) }

// observeLatency rises faster than it falls. Where answers differ the quick ones come back first,
// and would otherwise close the window on the slow ones.
func (w *window) observeLatency(took time.Duration) {
	if change := min(took, longestSample) - w.latency; change > 0 {
		w.latency += change / 8
	} else {
		w.latency += change / 64
	}
}

// observe takes the outcome of one of inFlight requests.
func (w *window) observe(result outcome, inFlight int) {
	const weight = 1.0 / 32
	switch result {
	case answered:
		w.failures = 0
		if w.throttledShare -= weight * w.throttledShare; w.throttledShare < toleratedShare {
			w.narrowedBy = max(0, w.narrowedBy-1)
		}
	case throttled:
		if w.throttledShare += weight * (1 - w.throttledShare); w.throttledShare >= toleratedShare {
			w.narrowedBy = maxWidth - max(minWidth, min(maxWidth-w.narrowedBy, inFlight)-1)
		}
	case failed:
		w.failures++
	case unsent:
	}
}
