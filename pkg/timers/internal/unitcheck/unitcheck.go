package unitcheck

import (
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
)

// Checker logs warnings. It is safe for concurrent use.
type Checker struct {
	log logr.Logger
	// warned has the names of the options that a warning was logged for.
	warned sync.Map
}

// New returns a Checker that writes to log.
func New(log logr.Logger) *Checker { return &Checker{log: log} }

// Check logs at most once for each option, since some give a duration for every object.
func (c *Checker) Check(option string, d time.Duration) {
	if hint := unitHint(d); hint != "" {
		if _, warned := c.warned.LoadOrStore(option, true); !warned {
			c.log.Info("Warning: a duration seems to have the wrong unit", "option", option, "duration", d.String(), "hint", hint)
		}
	}
}

// unitHint names the likely mistake in d, or returns "".
func unitHint(d time.Duration) string {
	const secondTimesMillisecond, decade = 1e15, 10 * 365 * 24 * time.Hour
	switch {
	case d > 0 && d < time.Millisecond:
		return fmt.Sprintf("a time.Duration counts nanoseconds; did you mean %d*time.Second?", int64(d))
	case d > decade && d%secondTimesMillisecond == 0:
		return fmt.Sprintf("a time.Duration may have been multiplied by time.Second again; did you mean %v?", d/time.Second)
	default:
		return ""
	}
}
