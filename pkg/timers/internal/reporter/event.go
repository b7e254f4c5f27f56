package reporter

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The API server refuses an Event with longer fields.
const (
	maxAction = 128
	maxNote   = 1024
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

func (r *Reporter) admitEvent(event Event) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, key := &r.suppressedEvents, keyOf(event.Object)
	// An Event must not overtake an older one of its object, so it takes that one's place.
	supersedes := s.count > 0 && keyOf(s.example.Object) == key
	if !supersedes && r.events.allow(event.Reason, key, false) {
		return true
	}

	if s.count == 0 {
		s.byReason = map[string]int{}
	}
	if supersedes || event.Err != nil || s.example.Err == nil {
		s.example = event
	}
	s.count++
	s.byReason[event.Reason]++
	r.scheduleSummaryLocked()
	return false
}

func (r *Reporter) record(event Event, suffix string) {
	if !r.opts.MayRecord() {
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

// suppressedEvents are the Events that were not sent. A timer has no object of its own, so one of them
// carries the summary.
type suppressedEvents struct {
	// example is the newest warning, or else the newest Event.
	example  Event
	count    int
	byReason map[string]int
}

// summary returns what is added to the example's note.
func (s suppressedEvents) summary() string {
	if s.count == 1 {
		return ""
	}
	var counts []string
	for _, reason := range slices.Sorted(maps.Keys(s.byReason)) {
		counts = append(counts, fmt.Sprint(s.byReason[reason], " ", reason))
	}
	return " (stands for this timer's suppressed Events: " + strings.Join(counts, ", ") + ")"
}

func clip(text string, bytes int) string {
	return strings.ToValidUTF8(text[:min(len(text), bytes)], "")
}
