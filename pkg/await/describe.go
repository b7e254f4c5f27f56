package await

import (
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/text"
)

const nothingRead = "nothing, as no read has succeeded"

// describe summarizes obj for an error message. It leaves out spec and data, which may be secret.
func describe(obj client.Object) string {
	parts := []string{"resourceVersion " + obj.GetResourceVersion()}
	add := func(when bool, format string, args ...any) {
		if when {
			parts = append(parts, fmt.Sprintf(format, args...))
		}
	}
	status, _ := statusOf(obj) // the metadata is useful even if the status cannot be read
	add(obj.GetGeneration() != 0, "generation %d", obj.GetGeneration())
	add(status.observedGeneration != 0, "observedGeneration %d", status.observedGeneration)
	add(status.phase != "", "phase %s", text.Printable(status.phase))
	for _, c := range append(status.conditions, slices.Concat(status.parents...)...) {
		part := text.Printable(c.conditionType + "=" + c.status)
		if c.reason != "" {
			part += " (" + text.Printable(c.reason) + ")"
		}
		if c.observedGeneration != 0 {
			part += fmt.Sprintf(" at observedGeneration %d", c.observedGeneration)
		}
		parts = append(parts, part)
	}
	add(obj.GetDeletionTimestamp() != nil, "being deleted")
	add(len(obj.GetFinalizers()) > 0, "finalizers %q", obj.GetFinalizers())
	return strings.Join(parts, ", ")
}
