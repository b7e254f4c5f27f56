// Package nsrecord is the part of the record of namespaces that the kubectl plugin reads too. It is stored
// in clusters, so every later release must read it.
package nsrecord

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// Label is on each ConfigMap that has Notes.
	Label = "tenure.dev/namespace-record"
	// NotesKey is apart from the key of the namespaces, so that an older release leaves it as it is.
	NotesKey = "dormancy.json"
)

// Notes are what an operator with no Hold keeps beside its namespaces.
type Notes struct {
	// Selection is the writer's [SelectionID].
	Selection string `json:"selection"`
	// Kinds are those on which the operator has seen finalizers. A replica that has yet to start its
	// controllers would not know where to look.
	Kinds []metav1.GroupVersionKind `json:"kinds"`
	// Dormant are sorted names. Timers have taken their finalizers off there, and a later process does not do so again.
	Dormant []string `json:"dormant,omitempty"`
}

// ReadNotes takes a ConfigMap's data. Notes that are missing or malformed are empty, and the writer makes them again.
func ReadNotes(data map[string]string) (notes Notes) {
	if json.Unmarshal([]byte(data[NotesKey]), &notes) != nil {
		return Notes{}
	}
	return notes
}

// SelectionID is the same for two selections that are written alike.
func SelectionID(patterns, labels string, matchAny bool) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %t", patterns, labels, matchAny))
	return fmt.Sprintf("%x", sum[:8])
}
