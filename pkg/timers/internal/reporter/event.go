package reporter

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The API server refuses an Event with longer fields.
const (
	maxAction = 128
	maxNote   = 1024
)

const (
	// handful is how many held Events are still sent one by one.
	handful = 7
	// maxWarned bounds the memory of objects that got a warning and were deleted without recovering.
	maxWarned = 1024
)

// Event is a change in the state of one object's task.
type Event struct {
	Object metav1.Object
	// Reason must be a constant, since Events are summarized by it.
	Reason string
	// Err makes the Event a warning. It is nil for a recovery.
	Err error
}

// Record sends the Event, or counts it towards a summary. Nothing may depend on its arrival: a
// Terminating namespace accepts no Events.
func (r *Reporter) Record(event Event) {
	if r.opts.Recorder != nil && r.admitEvent(event) {
		r.record(event, "")
	}
}

// admitEvent reports whether the Event may be sent at once. If not, it keeps it for the summary.
func (r *Reporter) admitEvent(event Event) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.mayGoAtOnceLocked(event) && r.allowEventLocked(event, false) {
		return true
	}
	r.heldEvents.add(event, r.urgencyLocked(event))
	r.scheduleSummaryLocked()
	return false
}

// mayGoAtOnceLocked lets only the first few Events of an incident through. The others wait until it is
// clear whether they are a handful or a flood.
func (r *Reporter) mayGoAtOnceLocked(event Event) bool {
	key := keyOf(event.Object)
	switch {
	case r.heldEvents.has(key):
		return false // it must not overtake an older Event of its object
	case event.Err == nil:
		return r.warned[key]
	default:
		return r.heldEvents.urgency < newWarning && r.opts.Budget.atOnce.Allow() || r.events.isFirst(event.Reason)
	}
}

// urgency decides which of several held Events carries their summary.
type urgency uint8

const (
	recovery urgency = iota
	repeatedWarning
	newWarning
)

func (r *Reporter) urgencyLocked(event Event) urgency {
	switch {
	case event.Err == nil:
		return recovery
	case r.events.objects[keyOf(event.Object)]:
		return repeatedWarning
	default:
		return newWarning
	}
}

// allowEventLocked takes a token for an Event that is then sent.
func (r *Reporter) allowEventLocked(event Event, isSummary bool) bool {
	key := keyOf(event.Object)
	if !r.events.allow(event.Reason, key, isSummary) {
		return false
	}
	if len(r.warned) >= maxWarned {
		clear(r.warned)
	}
	if event.Err != nil {
		r.warned[key] = true
	} else {
		delete(r.warned, key)
	}
	return true
}

// releaseEventsLocked returns the held Events that may now be sent one by one, if they are a handful,
// and the rest if their summary may be sent.
func (r *Reporter) releaseEventsLocked() (singly []Event, summarized heldEvents) {
	if held := r.heldEvents; held.count <= handful {
		r.heldEvents = heldEvents{}
		for _, event := range held.first {
			if r.heldEvents.count == 0 && r.allowEventLocked(event, false) {
				singly = append(singly, event)
			} else {
				r.heldEvents.add(event, r.urgencyLocked(event))
			}
		}
	}
	if r.heldEvents.count > 0 && r.allowEventLocked(r.heldEvents.example, true) {
		summarized, r.heldEvents = r.heldEvents, heldEvents{}
	}
	return singly, summarized
}

func (r *Reporter) record(event Event, suffix string) {
	if !r.opts.MayRecord(keyOf(event.Object)) {
		return
	}
	eventType, note := corev1.EventTypeNormal, r.opts.Name+" has recovered"
	if event.Err != nil {
		eventType, note = corev1.EventTypeWarning, r.opts.Name+": "+event.Err.Error()
	}
	obj := event.Object
	regarding := &corev1.ObjectReference{
		APIVersion: r.opts.Type.APIVersion, Kind: r.opts.Type.Kind,
		Namespace: obj.GetNamespace(), Name: obj.GetName(), UID: obj.GetUID(), ResourceVersion: obj.GetResourceVersion(),
	}
	// The recorder folds Events that differ only in their note, so the action keeps two timers' apart.
	r.opts.Recorder.Eventf(regarding, nil, eventType, event.Reason, clip(r.opts.Name, maxAction), "%s", clip(note, maxNote-len(suffix))+suffix)
}

// heldEvents are the Events that have not been sent.
type heldEvents struct {
	// first has the oldest ones, up to a handful.
	first []Event
	// example is the newest of the most urgent. It carries the summary, since a timer has no object
	// of its own.
	example  Event
	urgency  urgency
	count    int
	byReason map[string]int
}

func (h *heldEvents) add(event Event, urgency urgency) {
	if h.count == 0 {
		h.byReason = map[string]int{}
	}
	if h.count < handful {
		h.first = append(h.first, event)
	}
	if urgency >= h.urgency || keyOf(h.example.Object) == keyOf(event.Object) {
		h.example, h.urgency = event, urgency
	}
	h.count++
	h.byReason[event.Reason]++
}

// has reports whether an Event of this object may yet be sent.
func (h *heldEvents) has(key types.NamespacedName) bool {
	if h.count > handful {
		return keyOf(h.example.Object) == key
	}
	return slices.ContainsFunc(h.first, func(event Event) bool { return keyOf(event.Object) == key })
}

// summary returns what is added to the example's note.
func (h *heldEvents) summary() string {
	if h.count == 1 {
		return ""
	}
	var counts []string
	for _, reason := range slices.Sorted(maps.Keys(h.byReason)) {
		counts = append(counts, fmt.Sprint(h.byReason[reason], " ", reason))
	}
	return " (stands for this timer's suppressed Events: " + strings.Join(counts, ", ") + ")"
}

func clip(text string, bytes int) string {
	return strings.ToValidUTF8(text[:min(len(text), bytes)], "")
}
