package main

import (
	"bufio"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/tenure-operator/tenure/api/v1alpha1"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
)

const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitManagedFields: true
rules:
# The arrival of a delete is logged before it takes effect, so a crash of the server cannot hide it.
- level: Metadata
  verbs: [delete]
  resources:
  - {group: test.tenure.dev, resources: [gadgets, widgets]}
- level: RequestResponse
  omitStages: [RequestReceived]
  verbs: [create, patch]
  resources:
  - {group: test.tenure.dev, resources: [gadgets, widgets, widgets/status]}
- level: RequestResponse
  omitStages: [RequestReceived]
  verbs: [create, update, delete]
  resources:
  - {group: coordination.k8s.io, resources: [leases]}
  - {group: "", resources: [secrets]}
  - {group: tenure.dev, resources: [rotations]}
- level: Metadata
  omitStages: [RequestReceived]
  verbs: [create, update, patch, delete]
  resources:
  - {group: "", resources: [namespaces, configmaps]}
  - {group: tenure.dev, resources: [rotations]}
`

// auditLog is the API server's own account of the writes that matter.
type auditLog struct{ policy, path string }

func newAuditLog(dir string) (auditLog, error) {
	a := auditLog{policy: filepath.Join(dir, "audit-policy.yaml"), path: filepath.Join(dir, "audit.log")}
	return a, os.WriteFile(a.policy, []byte(auditPolicy), 0o600)
}

func (a auditLog) configure(env *envtest.Environment) {
	env.ControlPlane.GetAPIServer().Configure().
		Set("audit-policy-file", a.policy).
		Set("audit-log-path", a.path).
		Set("audit-log-maxsize", "100000") // megabytes: never rotate
}

// history is what the audit log says.
type history struct {
	lockWrites []lockWrite
	values     []secretValue
	slots      map[types.UID]slots
	naive      naiveHistory
	// assignments are the writes of each election's assignment, by the name of its lock.
	assignments map[string][]assignmentWrite
	// keys has those of the objects whose creation the server answered.
	keys map[types.UID]types.NamespacedName
}

// lockWrite is a write of the election's Lease that the server did not refuse.
type lockWrite struct {
	holder string
	term   int64
	span
	// landed is false if the server gave up or was left by the client, and the write may have landed.
	landed bool
}

// secretValue is a value that a Rotation's Secret was stored with.
type secretValue struct {
	secret, owner types.UID
	value         string
	rotatedAt     time.Time
}

// slots are the times at which a Rotation is due.
type slots struct {
	start    time.Time
	interval time.Duration
}

type auditEvent struct {
	Verb                          string
	ObjectRef                     struct{ Resource, Name string }
	ResponseStatus                struct{ Code int }
	RequestObject, ResponseObject json.RawMessage
	RequestReceivedTimestamp      metav1.MicroTime
	StageTimestamp                metav1.MicroTime
}

func (a auditLog) read() (history, error) {
	file, err := os.Open(a.path)
	if err != nil {
		return history{}, err
	}
	defer func() { _ = file.Close() }()

	h := history{
		slots: map[types.UID]slots{}, assignments: map[string][]assignmentWrite{}, keys: map[types.UID]types.NamespacedName{},
		naive: naiveHistory{deleted: map[string]time.Time{}, recorded: map[types.UID]time.Time{}},
	}
	lines := bufio.NewScanner(file)
	lines.Buffer(nil, 1<<24)
	for lines.Scan() {
		var event auditEvent
		// A killed server may leave half a line.
		if json.Unmarshal(lines.Bytes(), &event) == nil && (event.Verb != "delete" || event.ObjectRef.Resource == "gadgets") {
			h.add(event)
		}
	}
	return h, lines.Err()
}

func (h *history) add(e auditEvent) {
	code := e.ResponseStatus.Code
	landed := code == http.StatusOK || code == http.StatusCreated
	refused := code >= http.StatusBadRequest && code < http.StatusInternalServerError
	if landed && e.Verb == "create" {
		if obj, ok := decode[metav1.PartialObjectMetadata](e.ResponseObject); ok {
			h.keys[obj.UID] = types.NamespacedName{Namespace: obj.Namespace, Name: obj.Name}
		}
	}
	switch e.ObjectRef.Resource {
	case "leases":
		if lease, ok := decode[coordinationv1.Lease](e.RequestObject); ok && !refused {
			write := lockWrite{
				holder: ptr.Deref(lease.Spec.HolderIdentity, ""), term: int64(ptr.Deref(lease.Spec.LeaseTransitions, 0)), landed: landed,
				span: span{e.RequestReceivedTimestamp.Time, e.StageTimestamp.Time},
			}
			switch lease.Name {
			case referenceLock.Name:
				h.lockWrites = append(h.lockWrites, write)
			case naiveLock.Name:
				h.naive.lockWrites = append(h.naive.lockWrites, write)
			default:
				h.addAssignment(&lease, write)
			}
		}
	case "gadgets", "widgets":
		h.naive.add(e, landed)
	case "secrets":
		if secret, ok := decode[corev1.Secret](e.ResponseObject); ok && landed {
			rotatedAt, _ := time.Parse(time.RFC3339Nano, secret.Annotations[v1alpha1.RotatedAtAnnotation])
			h.values = append(h.values, secretValue{
				secret: secret.UID, owner: types.UID(secret.Labels[v1alpha1.OwnerLabel]),
				value: string(secret.Data[v1alpha1.CurrentKey]), rotatedAt: rotatedAt,
			})
		}
	case "rotations":
		if rotation, ok := decode[v1alpha1.Rotation](e.ResponseObject); ok && landed && rotation.Spec.Interval != nil {
			h.slots[rotation.UID] = slots{start: rotation.CreationTimestamp.Time, interval: rotation.Spec.Interval.Duration}
		}
	}
}

func (h *naiveHistory) add(e auditEvent, landed bool) {
	switch {
	case e.Verb == "delete":
		if _, again := h.deleted[e.ObjectRef.Name]; !again {
			h.deleted[e.ObjectRef.Name] = e.RequestReceivedTimestamp.Time
		}
	case !landed:
	case e.ObjectRef.Resource == "widgets":
		if widget, ok := decode[testapi.Widget](e.ResponseObject); ok && widget.Status.LastRun != nil && h.recorded[widget.UID].IsZero() {
			h.recorded[widget.UID] = e.StageTimestamp.Time
		}
	case e.Verb == "create":
		if gadget, ok := decode[testapi.Gadget](e.ResponseObject); ok {
			h.addChild(&gadget, e.StageTimestamp.Time)
		}
	}
}

func decode[T any](data json.RawMessage) (value T, ok bool) {
	err := json.Unmarshal(data, &value)
	return value, err == nil
}
