package await

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const nothingRead = "nothing, as no read has succeeded"

// commonStatus is what the API conventions put in the status of any kind.
type commonStatus struct {
	phase              string
	observedGeneration int64 // zero if not reported
	conditions         []statusCondition
}

type statusCondition struct {
	kind, status, reason, message string
	observedGeneration            int64 // zero if not reported
}

// statusOf skips fields that have another type than the conventions give them.
func statusOf(obj client.Object) (commonStatus, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if err != nil {
		return commonStatus{}, fmt.Errorf("reading the status of %T: %w", obj, err)
	}
	fields := field[map[string]any](content, "status")
	status := commonStatus{phase: field[string](fields, "phase"), observedGeneration: field[int64](fields, "observedGeneration")}
	for _, entry := range field[[]any](fields, "conditions") {
		if fields, ok := entry.(map[string]any); ok {
			status.conditions = append(status.conditions, statusCondition{
				kind: field[string](fields, "type"), status: field[string](fields, "status"),
				reason: field[string](fields, "reason"), message: field[string](fields, "message"),
				observedGeneration: field[int64](fields, "observedGeneration"),
			})
		}
	}
	return status, nil
}

func field[T any](fields map[string]any, name string) T {
	value, _ := fields[name].(T)
	return value
}

// current returns the condition of that type, unless it is known to be about an older generation.
func (s commonStatus) current(kind string, generation int64) (statusCondition, bool) {
	for _, condition := range s.conditions {
		if condition.kind == kind {
			observed := cmp.Or(condition.observedGeneration, s.observedGeneration)
			return condition, observed == 0 || observed >= generation
		}
	}
	return statusCondition{}, false
}

// describe sums up obj for an error message. It leaves out spec and data, which may be secret.
func describe(obj client.Object) string {
	parts := []string{"resourceVersion " + obj.GetResourceVersion()}
	add := func(when bool, format string, args ...any) {
		if when {
			parts = append(parts, fmt.Sprintf(format, args...))
		}
	}
	status, _ := statusOf(obj) // the metadata alone is still worth having
	add(obj.GetGeneration() != 0, "generation %d", obj.GetGeneration())
	add(status.observedGeneration != 0, "observedGeneration %d", status.observedGeneration)
	add(status.phase != "", "phase %s", printable(status.phase))
	for _, c := range status.conditions {
		text := printable(c.kind + "=" + c.status)
		if c.reason != "" {
			text += " (" + printable(c.reason) + ")"
		}
		if c.observedGeneration != 0 {
			text += fmt.Sprintf(" at observedGeneration %d", c.observedGeneration)
		}
		parts = append(parts, text)
	}
	add(obj.GetDeletionTimestamp() != nil, "being deleted")
	add(len(obj.GetFinalizers()) > 0, "finalizers %q", obj.GetFinalizers())
	return strings.Join(parts, ", ")
}

// printable escapes what could act on a terminal or forge a log line.
func printable(text string) string {
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}
