package election

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
)

// These keys are stored in clusters and read by other versions. Add to them; never change one.
const (
	// Label is on every Lease of an election, so it finds all the elections in a namespace.
	Label = "tenure.dev/election"

	roleLabel      = "tenure.dev/role"
	roleLock       = "lock"
	roleCandidate  = "candidate"
	roleAssignment = "assignment"

	electionKey = "tenure.dev/election"
	holderKey   = "tenure.dev/holder"
	instanceKey = "tenure.dev/instance"
	priorityKey = "tenure.dev/priority"
	notReadyKey = "tenure.dev/not-ready"
	freezeKey   = "tenure.dev/freeze"
	claimKey    = "tenure.dev/claim"
	// marksKey is only ever removed. An earlier release left up to 32 KiB there.
	marksKey = "tenure.dev/marks"

	followsKey       = "tenure.dev/follows"
	assignmentUIDKey = "tenure.dev/assignment-uid"
	heartbeatKey     = "tenure.dev/heartbeat"
	assignmentKey    = "tenure.dev/assignment"
)

// claimFormat is the holder's instance, term, lease duration in seconds, and the serial of the write.
// The spec has the term and the duration too, but a stock replica overwrites that.
const claimFormat = "%s %d %d %d"

// CandidateSelector selects the candidate Leases of an election.
func CandidateSelector(election string) labels.Selector {
	return labels.SelectorFromValidatedSet(labelsFor(election, roleCandidate))
}

// CandidateName names the candidate Lease of one process.
func CandidateName(election, instance string) string {
	return shorten(election, validation.DNS1123SubdomainMaxLength-len(instance)-1) + "-" + instance
}

func labelsFor(election, role string) map[string]string {
	return map[string]string{Label: shorten(election, validation.LabelValueMaxLength), roleLabel: role}
}

// shorten fits a DNS subdomain into limit bytes and keeps different names different.
func shorten(name string, limit int) string {
	if len(name) <= limit {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	suffix := fmt.Sprintf("-%x", sum[:8])
	return strings.TrimRight(name[:limit-len(suffix)], ".-") + suffix
}

// DecodeLock reads a lock, whoever wrote it. The Lock is usable even with an error, which says
// what is odd about the Lease.
func DecodeLock(lease *coordinationv1.Lease) (*Lock, error) {
	lock := &Lock{
		UID:      string(lease.UID),
		Version:  lease.ResourceVersion,
		Holder:   ptr.Deref(lease.Spec.HolderIdentity, ""),
		Duration: durationOf(lease),
		Term:     max(ptr.Deref(lease.Spec.LeaseTransitions, 0), 0),
		Acquired: timeOf(lease.Spec.AcquireTime),
		Renewed:  timeOf(lease.Spec.RenewTime),
		stored:   lease,
	}
	// A stock replica replaces the spec and keeps the annotations, so they count only for the
	// holder that they name.
	switch claim, serial := decodeClaim(lease); {
	case lock.Holder != "" && claim.Holder == lock.Holder:
		lock.Instance, lock.Serial = claim.Instance, serial
		lock.Reason, lock.Frozen = lease.Annotations[freezeKey]
		if lock.Holder == GroupHolder {
			lock.Follows, lock.AssignmentUID = lease.Annotations[followsKey], lease.Annotations[assignmentUIDKey]
		}
	case claim.Holder != "" && claim.Instance != "":
		lock.Former = &claim
		if lock.Evicted() && claim.Term != 0 {
			lock.Term = claim.Term // an older client-go writes its own last term
			lock.Reason, lock.Frozen = lease.Annotations[freezeKey]
		}
	}

	switch {
	case lease.Labels[roleLabel] == roleCandidate:
		return lock, fmt.Errorf("the Lease %q is a candidate of another election; choose another name", lease.Name)
	case lock.Holder != "" && lock.Duration == 0:
		return lock, fmt.Errorf("the Lease %q is held by %q and has no spec.leaseDurationSeconds; each peer assumes its own", lease.Name, lock.Holder)
	}
	return lock, nil
}

// decodeClaim reads the annotations that describe a holder, and the serial of its write.
func decodeClaim(lease *coordinationv1.Lease) (Claim, uint64) {
	claim := Claim{Holder: lease.Annotations[holderKey], Instance: lease.Annotations[instanceKey]}
	var (
		instance      string
		term, seconds int32
		serial        uint64
	)
	// An older peer keeps its predecessor's claimKey, which then names another instance.
	_, err := fmt.Sscanf(lease.Annotations[claimKey], claimFormat, &instance, &term, &seconds, &serial)
	if err != nil || instance != claim.Instance || term <= 0 || seconds <= 0 {
		return claim, 0
	}
	claim.Term, claim.Duration = term, time.Duration(seconds)*time.Second
	return claim, serial
}

// Encode returns the Lease that stores l, with extra among its labels.
func (l *Lock) Encode(key types.NamespacedName, extra map[string]string, now time.Time) *coordinationv1.Lease {
	lease := &coordinationv1.Lease{}
	if l.stored != nil {
		l.stored.ObjectMeta.DeepCopyInto(&lease.ObjectMeta)
		lease.ManagedFields = nil // the server keeps them
	}
	// The server creates a missing Lease on update, whatever the version. Only the UID stops that.
	lease.Namespace, lease.Name, lease.UID, lease.ResourceVersion = key.Namespace, key.Name, types.UID(l.UID), l.Version
	lease.Labels = labels.Merge(labels.Merge(lease.Labels, extra), labelsFor(key.Name, roleLock))

	maps.DeleteFunc(lease.Annotations, func(key, _ string) bool {
		return key == holderKey || key == instanceKey || key == freezeKey || key == claimKey || key == marksKey ||
			key == followsKey || key == assignmentUIDKey
	})
	if l.Instance != "" {
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, holderKey, l.Holder)
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, instanceKey, l.Instance)
	}
	if l.Serial != 0 {
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, claimKey, fmt.Sprintf(claimFormat, l.Instance, l.Term, WholeSeconds(l.Duration)/time.Second, l.Serial))
	}
	if l.Frozen {
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, freezeKey, l.Reason)
	}
	if l.Follows != "" {
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, followsKey, l.Follows)
		// A stock replica compares times in whole seconds, and must see every renewal as one, whichever member's clock it shows.
		if next := l.Renewed.Add(time.Second); now.Before(next) && next.Sub(now) < time.Hour {
			now = next
		}
	}
	if l.AssignmentUID != "" {
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, assignmentUIDKey, l.AssignmentUID)
	}

	lease.Spec = spec(l.Holder, l.Duration, l.Acquired, now)
	lease.Spec.LeaseTransitions = new(l.Term)
	return lease
}

// Released returns the write that frees l, in the form that client-go uses.
func (l *Lock) Released() *Lock {
	return &Lock{UID: l.UID, Version: l.Version, Duration: time.Second, Term: l.Term, stored: l.stored}
}

// DecodeCandidate reads a candidate of the election.
func DecodeCandidate(election string, lease *coordinationv1.Lease) (*Candidate, error) {
	candidate := &Candidate{
		Name:     lease.Name,
		Version:  lease.ResourceVersion,
		Identity: ptr.Deref(lease.Spec.HolderIdentity, ""),
		Instance: lease.Annotations[instanceKey],
		NotReady: lease.Annotations[notReadyKey],
		Duration: durationOf(lease),
		Joined:   timeOf(lease.Spec.AcquireTime),
		Renewed:  timeOf(lease.Spec.RenewTime),
	}
	candidate.Reason, candidate.Freeze = lease.Annotations[freezeKey]
	priority, err := strconv.ParseInt(lease.Annotations[priorityKey], 10, 32)
	candidate.Priority = int32(priority)
	if beat := (Heartbeat{UID: string(lease.UID)}); json.Unmarshal([]byte(lease.Annotations[heartbeatKey]), &beat) == nil {
		candidate.Heartbeat = &beat
	}

	var flaw string
	switch {
	case lease.Annotations[electionKey] != election:
		flaw = "its annotation " + electionKey + " does not name this election"
	case err != nil:
		flaw = "its annotation " + priorityKey + " is not a 32-bit integer"
	case candidate.Instance == "":
		flaw = "it has no annotation " + instanceKey
	case candidate.Identity == "":
		flaw = "it has no spec.holderIdentity"
	case candidate.Duration == 0:
		flaw = "it has no spec.leaseDurationSeconds"
	default:
		return candidate, nil
	}
	return nil, fmt.Errorf("the Lease %q is labelled as a candidate but is ignored: %s; delete it or remove its label %s", lease.Name, flaw, Label)
}

// Encode returns the Lease that stores c as a candidate for the lock at key.
func (c *Candidate) Encode(key types.NamespacedName, now time.Time) *coordinationv1.Lease {
	annotations := map[string]string{
		electionKey: key.Name,
		instanceKey: c.Instance,
		priorityKey: strconv.Itoa(int(c.Priority)),
	}
	if c.NotReady != "" {
		annotations[notReadyKey] = c.NotReady
	}
	if c.Freeze {
		annotations[freezeKey] = c.Reason
	}
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   key.Namespace,
			Name:        c.Name,
			Labels:      labelsFor(key.Name, roleCandidate),
			Annotations: annotations,
		},
		Spec: spec(c.Identity, c.Duration, c.Joined, now),
	}
	if c.Heartbeat != nil {
		text, _ := json.Marshal(c.Heartbeat) //nolint:errchkjson // strings and integers always encode
		annotations[heartbeatKey] = string(text)
		lease.UID, lease.ResourceVersion = types.UID(c.Heartbeat.UID), c.Version
	}
	return lease
}

func spec(holder string, duration time.Duration, since, now time.Time) coordinationv1.LeaseSpec {
	if since.IsZero() {
		since = now
	}
	return coordinationv1.LeaseSpec{
		HolderIdentity:       &holder,
		LeaseDurationSeconds: new(int32(WholeSeconds(duration) / time.Second)),
		AcquireTime:          &metav1.MicroTime{Time: since},
		RenewTime:            &metav1.MicroTime{Time: now},
	}
}

func durationOf(lease *coordinationv1.Lease) time.Duration {
	return time.Duration(max(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0), 0)) * time.Second
}

func timeOf(stamp *metav1.MicroTime) time.Time {
	return ptr.Deref(stamp, metav1.MicroTime{}).Time
}
