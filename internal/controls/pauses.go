package controls

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

// PauseDetailsKey has the ends and the reasons of what [PausedKey] pauses. They are kept apart because the
// first release ignores a pause that it cannot parse.
const PauseDetailsKey = "tenure.dev/pause-details"

// detailedSuffix ends the value of [PausedKey] if it was written with details. Every release trims it. Whoever
// later sets the plain value makes a new pause, which details that were left behind must not end.
const detailedSuffix = " "

// PauseEntry pauses one timer, or all of them if Timer is empty.
type PauseEntry struct {
	Timer string `json:"timer,omitempty"`
	// Until is zero for a pause with no end.
	Until  time.Time `json:"until,omitzero"`
	Reason string    `json:"reason,omitempty"`
}

// IsOver reports whether the pause has ended by itself.
func (e PauseEntry) IsOver(now time.Time) bool { return !e.Until.IsZero() && !now.Before(e.Until) }

// HasDetails reports whether [PausedKey] alone cannot say it.
func (e PauseEntry) HasDetails() bool { return !e.Until.IsZero() || e.Reason != "" }

// Details returns the end and the reason, to follow the word "paused".
func (e PauseEntry) Details() (text string) {
	if !e.Until.IsZero() {
		text = " until " + e.Until.UTC().Format(time.RFC3339)
	}
	if e.Reason != "" {
		text += fmt.Sprintf(" (%.400q)", e.Reason)
	}
	return text
}

// Sentence tells a person of the pause.
func (e PauseEntry) Sentence() string {
	return "It is paused" + e.Details() + "; `kubectl tenure unpause` ends that."
}

// Pauses is what both annotations say together.
type Pauses []PauseEntry

// ReadPauses fails as [ParsePause] does. Details that are malformed or about another value are ignored, so
// the pause then has no end.
func ReadPauses(annotations map[string]string) (Pauses, error) {
	value := annotations[PausedKey]
	pause, err := ParsePause(value)
	if err == nil && strings.HasSuffix(value, detailedSuffix) {
		var detailed Pauses
		if json.Unmarshal([]byte(annotations[PauseDetailsKey]), &detailed) == nil && detailed.Pause().String()+detailedSuffix == value {
			return detailed, nil
		}
	}
	if pause.All {
		return Pauses{{}}, err
	}
	var plain Pauses
	for _, timer := range pause.Timers {
		plain = append(plain, PauseEntry{Timer: timer})
	}
	return plain, nil
}

// Pause returns the timers that have an entry, whether or not that is over.
func (p Pauses) Pause() (pause Pause) {
	for _, entry := range p {
		if entry.Timer == "" {
			return Pause{All: true}
		}
		pause.Timers = append(pause.Timers, entry.Timer)
	}
	return pause
}

// Of returns the entry that pauses a timer for longest. It may be over.
func (p Pauses) Of(timer string) (longest PauseEntry, ok bool) {
	for _, entry := range p {
		outlasts := !ok || entry.Until.IsZero() || !longest.Until.IsZero() && entry.Until.After(longest.Until)
		if outlasts && (entry.Timer == "" || strings.EqualFold(entry.Timer, timer)) {
			longest, ok = entry, true
		}
	}
	return longest, ok
}

// Annotations returns the values of both keys. An empty one is to be removed.
func (p Pauses) Annotations() map[string]string {
	value := p.Pause().String()
	if !slices.ContainsFunc(p, PauseEntry.HasDetails) {
		return map[string]string{PausedKey: value, PauseDetailsKey: ""}
	}
	details, _ := json.Marshal(p) // only a year above 9999 cannot be encoded
	return map[string]string{PausedKey: value + detailedSuffix, PauseDetailsKey: string(details)}
}
