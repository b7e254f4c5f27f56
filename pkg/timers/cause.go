package timers

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Cause says why a [Run] was made.
type Cause string

const (
	// CauseSlot is a slot of the schedule, a next run that was set, or the start of a daemon. A slot that
	// comes before the retry of a failure takes its place.
	CauseSlot Cause = "slot"
	// CauseRetry follows a failure.
	CauseRetry Cause = "retry"
	// CauseCatchUp makes up for a slot that came before this replica served the object, during a pause, or
	// outside the windows.
	CauseCatchUp Cause = "catch-up"
	// CauseRequest is [Timer.RunNow] or [RunNowAnnotation], also if a slot is due too.
	CauseRequest Cause = "request"
	// CauseDeletion is a call of [Options.OnDelete].
	CauseDeletion Cause = "deletion"
)

// runIDKey is the key of [Run.ID] in log lines.
const runIDKey = "runID"

// runID is formatted only on demand, since a UUID would cost a good part of a short run.
type runID uint64

func newRunID() runID { return runID(rand.Uint64()) }

func (id runID) String() string {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], uint64(id))
	return hex.EncodeToString(raw[:]) // with Sprintf, RunFrom would be a tenth of an empty run
}

// causeOf is for a run that has been claimed, and has found its slot if one is due.
func causeOf[T client.Object](r *run[T], forced, retry bool, now instant) Cause {
	switch t := r.task; {
	case forced:
		return CauseRequest
	case retry && !r.servesSlot:
		return CauseRetry
	case now.Deadline(r.scheduled) < max(t.Seen(), t.ReleasedAt()):
		return CauseCatchUp
	default:
		return CauseSlot
	}
}
