package await

import (
	"cmp"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Options configure waits. Pass them to [Waiter.With].
type Options struct {
	// MaxSilence is how long a request may receive no data before it is cancelled and retried. It
	// therefore limits how long a dead connection can hide a change. Watches are renewed within this
	// time, so halving it doubles the requests of an idle wait. It defaults to 45 seconds and must be at
	// least 2 seconds.
	MaxSilence time.Duration

	// RefusalTimeout is how long the server must keep answering 401, 403, or 404 for the kind, before
	// the wait ends with that error. Any other answer or an outage restarts the count, and the time that
	// requests take is not counted. It defaults to 5 seconds.
	RefusalTimeout time.Duration

	// PollInterval is the longest pause between reads when the wait has permission to read but not to
	// watch. It defaults to 1 second.
	PollInterval time.Duration

	// Progress, if set, is called for each state seen and each reconnect. It runs on the goroutine of
	// the wait and must not block. A panic in it ends the wait with an error.
	Progress func(Progress)
}

// ProgressType says what a [Progress] reports.
type ProgressType string

const (
	// ProgressSeen reports a new state of an object, before the condition is tested on it.
	ProgressSeen ProgressType = "Seen"
	// ProgressGone reports that an object is absent, was deleted, or no longer matches.
	ProgressGone ProgressType = "Gone"
	// ProgressReconnecting reports a request that failed, or a watch that ended early.
	ProgressReconnecting ProgressType = "Reconnecting"
)

// Progress is one step of a wait.
type Progress struct {
	Type ProgressType
	// Object is the state seen, or the last one of an object that is gone. It must not be changed.
	// It is nil for a reconnect, and for an object that the wait has never seen.
	Object client.Object
	// Err is why the wait reconnects.
	Err error
	// Delay is the pause before the reconnect.
	Delay time.Duration
}

// minSilence is one second more than the shortest watch that the server can be asked for.
const minSilence = 2 * time.Second

func defaultOptions() Options {
	return Options{
		MaxSilence:     45 * time.Second, // what client-go's HTTP/2 health check allows a connection
		RefusalTimeout: 5 * time.Second,  // longer than a new RoleBinding takes to reach the authorizer
		PollInterval:   time.Second,
	}
}

// over returns o with its zero fields taken from base.
func (o Options) over(base Options) Options {
	o.MaxSilence = cmp.Or(o.MaxSilence, base.MaxSilence)
	o.RefusalTimeout = cmp.Or(o.RefusalTimeout, base.RefusalTimeout)
	o.PollInterval = cmp.Or(o.PollInterval, base.PollInterval)
	if o.Progress == nil {
		o.Progress = base.Progress
	}
	return o
}

func (o Options) validate() error {
	switch {
	case o.MaxSilence < minSilence:
		return fmt.Errorf("await: Options.MaxSilence is %s; set it to %s or more, or to zero for the default", o.MaxSilence, minSilence)
	case o.RefusalTimeout < 0:
		return fmt.Errorf("await: Options.RefusalTimeout is %s; make it positive, or zero for the default", o.RefusalTimeout)
	case o.PollInterval < 0:
		return fmt.Errorf("await: Options.PollInterval is %s; make it positive, or zero for the default", o.PollInterval)
	}
	return nil
}
