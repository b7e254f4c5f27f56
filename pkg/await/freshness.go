package await

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/tenure-operator/tenure/internal/versions"
)

// When etcd is restored from a backup, objects change without any event and resource versions go
// back. The server then accepts a watch from a version that it has lost, and sends nothing on it.
// This file has the two things that a wait does about that.

// resync is the progress of the read that follows a failed request, or a watch that brought nothing.
// A restore shows as one of those, and only a read shows its effect. A broken watch is resumed first,
// because only it can deliver the states that came and went during an ordinary outage.
type resync int

const (
	resyncNone     resync = iota
	resyncReplay          // the next watch is short, and delivers the missed events
	resyncReadNext        // that watch has ended, and the read is next
)

// replayLength is how long the watch before the read lasts. It varies to spread out the reads.
func replayLength() time.Duration { return time.Duration(2+rand.N(3)) * time.Second }

// staleLimit is how long the server must keep answering with older versions than the caller's
// before a wait concludes that the caller's version was lost in a restore.
const staleLimit = 5 * time.Second

// versionFloor rejects answers that are older than the object that the caller passed in. They can
// come from a proxy or an aggregated server that answers a consistent read from a cache.
type versionFloor struct {
	version    string
	staleSince time.Time // zero if the last read was accepted
}

// check returns errStale for an older version. Versions that are not numbers have no order, and pass.
func (f *versionFloor) check(version string) error {
	if !versions.IsOlder(version, f.version) {
		return nil
	}
	if f.staleSince.IsZero() {
		f.staleSince = time.Now()
	}
	if time.Since(f.staleSince) >= staleLimit {
		f.version = ""
		return nil
	}
	return fmt.Errorf("%w: resourceVersion %s, not %s", errStale, version, f.version)
}

// reached records that a whole read has passed the check.
func (f *versionFloor) reached() { f.staleSince = time.Time{} }
