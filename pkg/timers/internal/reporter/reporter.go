package reporter

import (
	"sync"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
)

// summaryDelay is how long suppressed reports wait for their summary.
const summaryDelay = 5 * time.Second

// Options configure a [Reporter].
type Options struct {
	// Name is the timer's.
	Name string
	// Type is that of the timer's objects.
	Type   metav1.TypeMeta
	Budget *Budget
	// Logger returns the logger for an object.
	Logger func(metav1.Object) logr.Logger
	// Recorder is nil if there are to be no Events.
	Recorder events.EventRecorder
	// MayRecord is asked just before each Event is sent.
	MayRecord func(types.NamespacedName) bool
}

// Reporter logs and records for one timer. It is safe for concurrent use. It keeps the objects that it
// is given until the next summary, so they must not be modified.
type Reporter struct {
	opts Options

	mu           sync.Mutex
	logs, events throttle
	// suppressedLines has an entry for each message.
	suppressedLines map[string]suppressedLines
	heldEvents      heldEvents
	// warned has the objects whose last Event was a warning. Their recovery is sent at once.
	warned map[types.NamespacedName]bool
	// summaryTimer is nil while nothing is suppressed.
	summaryTimer *time.Timer
}

// New returns a Reporter.
func New(opts Options) *Reporter {
	return &Reporter{
		opts: opts, warned: map[types.NamespacedName]bool{},
		logs: throttle{bucket: &opts.Budget.logs}, events: throttle{bucket: &opts.Budget.events},
	}
}

// Flush sends the summaries now, for a timer that is stopping. An Event for which the budget has no room
// is dropped.
func (r *Reporter) Flush() { r.summarize(true) }

func (r *Reporter) scheduleSummaryLocked() {
	if r.summaryTimer == nil {
		r.summaryTimer = time.AfterFunc(summaryDelay, func() { r.summarize(false) })
	}
}

func (r *Reporter) summarize(final bool) {
	r.mu.Lock()
	if r.summaryTimer != nil {
		r.summaryTimer.Stop()
		r.summaryTimer = nil
	}
	// Log summaries need no token: there is at most one for each message in each summaryDelay.
	lines := r.suppressedLines
	r.suppressedLines = nil
	singly, summarized := r.releaseEventsLocked()
	if r.heldEvents.count > 0 && !final {
		r.scheduleSummaryLocked()
	}
	r.mu.Unlock()

	for _, suppressed := range lines {
		r.log(suppressed.summary())
	}
	for _, event := range singly {
		r.record(event, "")
	}
	if summarized.count > 0 {
		r.record(summarized.example, summarized.summary())
	}
}

func keyOf(obj metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}
