package timers

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/text"
)

const (
	// The recorder does not say when an Event has landed, so the rate must be low enough even if every
	// request hangs for the API server's timeout of a minute.
	eventBurst    = 16
	eventInterval = 10 * time.Second
	// summaryDelay is how long suppressed Events wait for their summary.
	summaryDelay = 5 * time.Second
	// recentFor is how long an Event makes others with its reason, or of its object, less urgent.
	recentFor = time.Minute

	// The API server refuses an Event with longer fields.
	maxAction, maxNote = 128, 1024
)

// An Event must leave this many tokens in the bucket for more urgent ones. So one timer's flood does not hide
// another's first failure, and one flapping object does not hide the other objects.
const (
	reserveOfNewReason  = 0
	reserveOfSummary    = 2
	reserveOfNewObject  = 7
	reserveOfSameObject = 8
)

// eventBucket is the rate of Events that a manager's timers share. When one backend fails, every object fails
// with it, and client-go sends each Event on a goroutine of its own.
type eventBucket struct {
	// mu makes one step of looking at the tokens and taking one.
	mu      sync.Mutex
	limiter *rate.Limiter
}

func newEventBucket() *eventBucket {
	return &eventBucket{limiter: rate.NewLimiter(rate.Every(eventInterval), eventBurst)}
}

func (b *eventBucket) take(reserve int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.limiter.Tokens() >= float64(1+reserve) && b.limiter.Allow()
}

// event is a change in the state of one object's task.
type event struct {
	obj    client.Object
	reason string
	// err makes the Event a warning. It is nil for a recovery.
	err error
}

func (e event) key() types.NamespacedName { return client.ObjectKeyFromObject(e.obj) }

// eventSender sends the Events of one Start that the bucket allows, and one summary for the rest. It is safe for
// concurrent use, and holds no lock while it calls the recorder.
type eventSender struct {
	timerName string
	kind      metav1.TypeMeta
	bucket    *eventBucket
	// recorder is nil if there are to be no Events.
	recorder events.EventRecorder
	// leaseHeld is asked just before each Event is sent.
	leaseHeld func(types.NamespacedName) bool

	mu sync.Mutex
	// recentReasons and recentObjects have what was sent after since, so the rate bounds their size.
	since         time.Time
	recentReasons map[string]bool
	recentObjects map[types.NamespacedName]bool
	// suppressed counts the unsent Events by reason. example is the one that will carry their summary, since a
	// timer has no object of its own. These and summaryTimer are zero while nothing is suppressed.
	suppressed   map[string]int
	example      event
	summaryTimer *time.Timer
}

// record sends the Event, or counts it towards a summary. Nothing may depend on its arrival: a Terminating
// namespace accepts no Events.
func (s *eventSender) record(e event) {
	if s.recorder != nil && s.admit(e) {
		s.send(e, "")
	}
}

// admit reports whether the Event may be sent at once. If not, it counts it.
func (s *eventSender) admit(e event) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	// An Event must not overtake an older one of its object.
	followsExample := s.suppressed != nil && s.example.key() == e.key()
	if !followsExample && s.takeTokenLocked(e, reserveOfNewObject) {
		return true
	}

	if s.suppressed == nil {
		s.suppressed = map[string]int{}
		s.summaryTimer = time.AfterFunc(summaryDelay, func() { s.summarize(true) })
	}
	s.suppressed[e.reason]++
	if followsExample || s.isBetterExampleLocked(e) {
		s.example = e
	}
	return false
}

// isBetterExampleLocked prefers a warning to a recovery, and an object that has had no Event lately to one that has.
func (s *eventSender) isBetterExampleLocked(e event) bool {
	if s.example.err == nil {
		return true
	}
	return e.err != nil && (!s.recentObjects[e.key()] || s.recentObjects[s.example.key()])
}

func (s *eventSender) takeTokenLocked(e event, reserve int) bool {
	if time.Since(s.since) >= recentFor {
		s.since = time.Now()
		s.recentReasons, s.recentObjects = map[string]bool{}, map[types.NamespacedName]bool{}
	}
	switch {
	case !s.recentReasons[e.reason]:
		reserve = reserveOfNewReason
	case s.recentObjects[e.key()]:
		reserve = reserveOfSameObject
	}
	if !s.bucket.take(reserve) {
		return false
	}
	s.recentReasons[e.reason], s.recentObjects[e.key()] = true, true
	return true
}

// flush is for a timer that is stopping. It drops the summary if the bucket has no room for it.
func (s *eventSender) flush() { s.summarize(false) }

func (s *eventSender) summarize(mayRetry bool) {
	example, suppressed := s.takeSummary(mayRetry)
	var counts []string
	for _, reason := range slices.Sorted(maps.Keys(suppressed)) {
		counts = append(counts, fmt.Sprint(suppressed[reason], " ", reason))
	}
	switch {
	case len(counts) == 0:
	case len(counts) == 1 && suppressed[example.reason] == 1:
		s.send(example, "")
	default:
		s.send(example, " (stands for this timer's suppressed Events: "+strings.Join(counts, ", ")+")")
	}
}

// takeSummary returns no counts if there is nothing to send yet.
func (s *eventSender) takeSummary(mayRetry bool) (example event, suppressed map[string]int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.suppressed == nil:
		return event{}, nil
	case s.takeTokenLocked(s.example, reserveOfSummary):
		example, suppressed = s.example, s.suppressed
	case mayRetry:
		s.summaryTimer.Reset(summaryDelay)
		return event{}, nil
	}
	s.summaryTimer.Stop()
	s.example, s.suppressed, s.summaryTimer = event{}, nil, nil
	return example, suppressed
}

func (s *eventSender) send(e event, suffix string) {
	if !s.leaseHeld(e.key()) {
		return
	}
	eventType, note := corev1.EventTypeNormal, s.timerName+" has recovered"
	if e.err != nil {
		eventType, note = corev1.EventTypeWarning, s.timerName+": "+e.err.Error()
	}
	regarding := &corev1.ObjectReference{
		APIVersion: s.kind.APIVersion, Kind: s.kind.Kind,
		Namespace: e.obj.GetNamespace(), Name: e.obj.GetName(), UID: e.obj.GetUID(), ResourceVersion: e.obj.GetResourceVersion(),
	}
	// The recorder folds Events that differ only in their note, so the action keeps two timers' apart.
	action := text.Clip(s.timerName, maxAction)
	s.recorder.Eventf(regarding, nil, eventType, e.reason, action, "%s", text.Clip(note, maxNote-len(suffix))+suffix)
}
