package statusedit

import "maps"

// conditionFields together describe one observation, so they are never taken from different writers.
var conditionFields = []string{
	"status", "reason", "message", "severity", "observedGeneration",
	"lastTransitionTime", "lastUpdateTime", "lastProbeTime", "lastHeartbeatTime",
}

// merger replays the change from base to ours onto theirs.
type merger struct {
	// sameVersion is true if base is a Go type's view of theirs, so that they differ by no one's change.
	sameVersion bool
}

func (m merger) value(base, ours, theirs any, schema *Schema) any {
	switch {
	case equal(base, ours), equal(ours, theirs):
		return theirs
	case equal(base, theirs), ours == nil && m.sameVersion:
		return ours
	case schema.strategy() == atomic && !m.sameVersion:
		return ours
	}

	// omitempty turns an emptied list or map into an absent one, which must not take the other's entries with it.
	keepEmpty := ours != nil && (theirs != nil || m.sameVersion)
	if baseObject, ourObject, theirObject, ok := all[Fields](base, ours, theirs); ok {
		switch {
		case m.sameVersion:
		case isCondition(ourObject) || isCondition(theirObject):
			if ours == nil || theirs == nil {
				return ours
			}
			return m.conditions(baseObject, ourObject, theirObject, schema)
		case theirs == nil && overwrites(baseObject, ourObject):
			return ours
		}
		return orAbsent(m.objects(baseObject, ourObject, theirObject, schema), keepEmpty)
	}
	if baseList, ourList, theirList, ok := all[[]any](base, ours, theirs); ok {
		return orAbsent(m.lists(baseList, ourList, theirList, schema), keepEmpty)
	}
	return ours
}

func (m merger) objects(base, ours, theirs Fields, schema *Schema) Fields {
	merged := make(Fields, len(theirs))
	maps.Copy(merged, theirs)
	for _, key := range changedKeys(base, ours) {
		merged[key] = m.value(base[key], ours[key], theirs[key], schema.field(key))
		if merged[key] == nil {
			delete(merged, key)
		}
	}
	return merged
}

// conditions takes one writer's observation whole. That is ours, unless only they changed the
// status: our reason and message then describe a state that is over.
func (m merger) conditions(base, ours, theirs Fields, schema *Schema) Fields {
	winner := ours
	overtaken := equal(base["status"], ours["status"]) && !equal(base["status"], theirs["status"])
	if overtaken || equalFields(withFields(base, ours, conditionFields), base) {
		winner = theirs
	}
	return withFields(m.objects(base, ours, theirs, schema), winner, conditionFields)
}

func isCondition(object Fields) bool {
	status, hasStatus := object["status"].(string)
	_, hasType := object["type"].(string)
	_, hasReason := object["reason"].(string)
	return hasStatus && (hasType && hasReason || status == "True" || status == "False" || status == "Unknown")
}

// overwrites reports whether ours has a new value for one of base's plain fields. If they removed such an
// object, both changed that value. It then comes back whole, since a part of it may not be valid.
func overwrites(base, ours Fields) bool {
	for key, old := range base {
		if value := ours[key]; old != nil && value != nil && !isComposite(value) && !equal(value, old) {
			return true
		}
	}
	return false
}

func orAbsent[V Fields | []any](value V, keepEmpty bool) any {
	if len(value) == 0 && !keepEmpty {
		return nil
	}
	return value
}
