package listwatch

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// longestQueueing is under a controller's two-minute CacheSyncTimeout, which would end the manager.
const longestQueueing = 90 * time.Second

// deadline reports a timeout to the Sink if a ListWatcher goes too long without a list or a watch.
// The request itself goes on.
type deadline struct {
	answers *atomic.Int64 // the Group's
	sink    Sink

	// sentAt has its own lock, because a list may be sent while a timeout is being reported.
	sentMu sync.Mutex
	sentAt time.Time // when the first list was sent

	mu        sync.Mutex
	timer     *time.Timer // nil while nothing is awaited
	firstList bool        // whether that is what the timer is for
}

// awaitFirstList does not count the time spent in a queue that moves.
func (d *deadline) awaitFirstList(timeout time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	began, answers := time.Now(), d.answers.Load()
	d.startLocked(timeout, "the first list had no answer within %s", func() time.Duration {
		d.sentMu.Lock()
		defer d.sentMu.Unlock()
		if !d.sentAt.IsZero() {
			return timeout - time.Since(d.sentAt)
		}
		before := answers
		answers = d.answers.Load()
		if answers == before {
			return 0
		}
		return min(timeout, longestQueueing-time.Since(began))
	})
	d.firstList = true
}

func (d *deadline) noteSent() {
	d.sentMu.Lock()
	defer d.sentMu.Unlock()
	if d.sentAt.IsZero() {
		d.sentAt = time.Now()
	}
}

// notePage starts the first list's time again, since a list of the whole cluster may have many pages.
func (d *deadline) notePage() {
	d.sentMu.Lock()
	defer d.sentMu.Unlock()
	d.sentAt = time.Now()
}

// awaitFirstWatch follows each list that was stored. It does nothing unless that was the first, in time.
func (d *deadline) awaitFirstWatch(timeout time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.firstList {
		d.startLocked(timeout, "the watch did not open within %s", nil)
	}
}

func (d *deadline) awaitWatch(timeout time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.startLocked(timeout, "the watch has ended, and no new one opened within %s", nil)
}

// startLocked replaces the timer. extension, if set, says how much longer to wait when it fires.
func (d *deadline) startLocked(timeout time.Duration, format string, extension func() time.Duration) {
	d.stopLocked()
	var timer *time.Timer
	timer = time.AfterFunc(timeout, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.timer != timer {
			return
		}
		if extension != nil {
			if longer := extension(); longer > 0 {
				timer.Reset(longer)
				return
			}
		}
		d.stopLocked()
		// The lock keeps this report from overtaking that of a watch which opens just now.
		d.sink.Report(apierrors.NewTimeoutError(fmt.Sprintf(format, timeout), 0))
	})
	d.timer = timer
}

func (d *deadline) stop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopLocked()
}

func (d *deadline) stopLocked() {
	if d.timer != nil {
		d.timer.Stop()
	}
	d.timer, d.firstList = nil, false
}
