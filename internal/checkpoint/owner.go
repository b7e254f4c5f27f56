package checkpoint

import (
	"strconv"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Selector finds the Leases of timers.
const Selector = roleLabel + "=" + role

const (
	timerKey, kindKey, typeKey = "tenure.dev/timer", "tenure.dev/kind", "tenure.dev/type"
	controlsKey, electionKey   = "tenure.dev/controls", "tenure.dev/election"
)

// Type tells the constructors of package timers apart.
type Type string

// The values of Type.
const (
	Timer  Type = "timer"
	Daemon Type = "daemon"
	Source Type = "source"
)

// Owner is what a Lease says of its timer, for the kubectl plugin.
type Owner struct {
	// Kind has the group too.
	Name, Kind string
	Type       Type
	Controls   bool
	// Election is zero if the operator has none.
	Election types.NamespacedName
}

func (o Owner) annotations() map[string]string {
	return map[string]string{
		timerKey: o.Name, kindKey: o.Kind, typeKey: string(o.Type),
		controlsKey: strconv.FormatBool(o.Controls), electionKey: strings.Trim(o.Election.String(), "/"),
	}
}

// OwnerOf reads a timer's Lease.
func OwnerOf(lease *coordinationv1.Lease) Owner {
	a := lease.Annotations
	namespace, name, _ := strings.Cut(a[electionKey], "/")
	return Owner{
		Name: a[timerKey], Kind: a[kindKey], Type: Type(a[typeKey]), Controls: a[controlsKey] == "true",
		Election: types.NamespacedName{Namespace: namespace, Name: name},
	}
}

// Lookup returns what a timer's Lease has stored for an object: the time up to which nothing else is owed,
// which is zero if that is unknown, and the object's exception.
func Lookup(lease *coordinationv1.Lease, key types.NamespacedName, uid types.UID) (through Time, e Exception) {
	record, _ := decode(lease.Annotations[recordKey]) // one that is malformed says nothing
	newest, ok := record.Index().newest(key)
	if !ok {
		return 0, e
	}
	for _, exception := range newest.exceptions[IDOf(uid)] {
		if exception.Answered == 0 {
			e = *exception
		}
	}
	return record[newest.position].Through, e
}
