package await

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// commonStatus is the part of a status that any kind may have. Real kinds depart from the API
// conventions in many ways, so it is read leniently.
type commonStatus struct {
	phase              string
	observedGeneration int64 // zero if not reported
	conditions         []statusCondition
	// parents has the conditions that a Gateway API route or policy reports for each of its parents.
	parents [][]statusCondition
}

type statusCondition struct {
	conditionType, status, reason string
	observedGeneration            int64     // zero if not reported
	changed                       time.Time // zero if not reported
}

type jsonObject = map[string]any

// statusOf skips the fields that it cannot interpret.
func statusOf(obj client.Object) (commonStatus, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if err != nil {
		return commonStatus{}, fmt.Errorf("reading the status of %T: %w", obj, err)
	}
	status := field[jsonObject](content, "status")
	return commonStatus{
		phase:              field[string](status, "phase"),
		observedGeneration: observedGenerationIn(status),
		conditions:         conditionsIn(status),
		parents:            parentConditions(field[jsonObject](content, "spec"), status, obj.GetNamespace()),
	}, nil
}

func field[T any](fields jsonObject, name string) T {
	value, _ := fields[name].(T)
	return value
}

// objectsIn returns the objects in the list of that name.
func objectsIn(fields jsonObject, name string) []jsonObject {
	var objects []jsonObject
	for _, entry := range field[[]any](fields, name) {
		if object, ok := entry.(jsonObject); ok {
			objects = append(objects, object)
		}
	}
	return objects
}

var wholeNumber = regexp.MustCompile(`^(-?\d+)(\.0+)?$`)

// observedGenerationIn accepts a number of any type, or one in a string, as Argo Rollouts writes it.
// Anything else, such as a hash of the spec, cannot be compared with the generation and gives zero.
func observedGenerationIn(fields jsonObject) int64 {
	value := fields["observedGeneration"]
	if number, ok := value.(float64); ok {
		return int64(number)
	}
	if match := wholeNumber.FindStringSubmatch(fmt.Sprint(value)); match != nil {
		if generation, err := strconv.ParseInt(match[1], 10, 64); err == nil {
			return generation
		}
	}
	return 0
}

// conditionsIn accepts a list of conditions, or a map from the type to a condition or to its status.
func conditionsIn(status jsonObject) []statusCondition {
	var conditions []statusCondition
	for _, entry := range objectsIn(status, "conditions") {
		conditions = append(conditions, conditionFrom(field[string](entry, "type"), entry))
	}
	byType := field[jsonObject](status, "conditions")
	for _, key := range slices.Sorted(maps.Keys(byType)) {
		entry, ok := byType[key].(jsonObject)
		if !ok {
			entry = jsonObject{"status": byType[key]}
		}
		conditions = append(conditions, conditionFrom(cmp.Or(field[string](entry, "type"), key), entry))
	}
	return conditions
}

func conditionFrom(conditionType string, entry jsonObject) statusCondition {
	condition := statusCondition{
		conditionType: conditionType, status: field[string](entry, "status"), reason: field[string](entry, "reason"),
		observedGeneration: observedGenerationIn(entry),
	}
	if status, ok := entry["status"].(bool); ok {
		condition.status = strconv.FormatBool(status)
	}
	condition.changed, _ = time.Parse(time.RFC3339, cmp.Or(field[string](entry, "lastUpdateTime"), field[string](entry, "lastTransitionTime")))
	return condition
}

// parentConditions reads the status of a Gateway API route or policy. A parent that the spec names
// and that has not reported yet gets an empty list. One that the spec no longer names is left out.
func parentConditions(spec, status jsonObject, namespace string) [][]statusCondition {
	var parents [][]statusCondition
	reports, wanted := objectsIn(status, "parents"), objectsIn(spec, "parentRefs")
	if len(wanted) == 0 || len(reports) == 0 {
		for _, report := range slices.Concat(reports, objectsIn(status, "ancestors")) {
			parents = append(parents, conditionsIn(report))
		}
		return parents
	}
	for _, ref := range wanted {
		before := len(parents)
		for _, report := range reports {
			if sameParent(ref, field[jsonObject](report, "parentRef"), namespace) {
				parents = append(parents, conditionsIn(report))
			}
		}
		if len(parents) == before {
			parents = append(parents, nil)
		}
	}
	if len(reports) < len(wanted) { // one that leaves out the port has matched several parents
		parents = append(parents, nil)
	}
	return parents
}

// sameParent allows for the fields that a controller fills in, or leaves out, when it copies a reference to the status.
func sameParent(wanted, reported jsonObject, namespace string) bool {
	equal := func(name, fallback string) bool {
		return cmp.Or(field[string](wanted, name), fallback) == cmp.Or(field[string](reported, name), fallback)
	}
	agree := func(name string) bool {
		a, b := cmp.Or[any](wanted[name], ""), cmp.Or[any](reported[name], "")
		return a == "" || b == "" || fmt.Sprint(a) == fmt.Sprint(b)
	}
	return agree("group") && agree("port") && equal("name", "") && equal("namespace", namespace) && equal("kind", "Gateway") &&
		equal("sectionName", field[string](reported, "sectionName"))
}

// has reports whether the condition has that status, and is not known to be about an older generation.
func (s commonStatus) has(conditionType, status string, generation int64) bool {
	matches := func(conditions []statusCondition) bool {
		condition, found := newest(conditions, conditionType)
		observed := cmp.Or(condition.observedGeneration, s.observedGeneration)
		return found && strings.EqualFold(condition.status, status) && (observed == 0 || observed >= generation)
	}
	if _, found := newest(s.conditions, conditionType); found || len(s.parents) == 0 {
		return matches(s.conditions)
	}
	return !slices.ContainsFunc(s.parents, func(conditions []statusCondition) bool { return !matches(conditions) })
}

// newest returns the latest condition of a type, because some controllers keep the earlier ones in
// the list. Like kubectl wait it ignores letter case, but it prefers an exact match.
func newest(conditions []statusCondition, conditionType string) (latest statusCondition, found bool) {
	exact := slices.ContainsFunc(conditions, func(c statusCondition) bool { return c.conditionType == conditionType })
	for _, c := range conditions {
		matches := c.conditionType == conditionType || !exact && strings.EqualFold(c.conditionType, conditionType)
		if matches && (!found || cmp.Or(cmp.Compare(c.observedGeneration, latest.observedGeneration), c.changed.Compare(latest.changed)) >= 0) {
			latest, found = c, true
		}
	}
	return latest, found
}
