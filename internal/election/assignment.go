package election

import (
	"fmt"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/shard"
)

// AssignmentLease is one version of the Lease that stores the assignment. It is never changed once made.
type AssignmentLease struct {
	// UID and Version are the server's, and both are empty if the Lease does not exist. In a
	// write they are the precondition.
	UID, Version string
	// Plan is nil if the Lease does not exist or cannot be read.
	Plan *shard.Assignment

	// stored carries what others keep on the Lease through a write.
	stored *coordinationv1.Lease
}

// Exists reports whether the Lease does.
func (a *AssignmentLease) Exists() bool { return a.Version != "" }

// IsInForce reports whether the assignment is that of the group that holds the lock.
func (a *AssignmentLease) IsInForce(lock *Lock) bool {
	return a.Plan != nil && lock.Holder == GroupHolder && lock.Instance == a.Plan.Group && lock.UID == a.Plan.LockUID &&
		(lock.AssignmentUID == "" || lock.AssignmentUID == a.UID)
}

func (a *AssignmentLease) highestTerm() int64 {
	if a.Plan == nil {
		return 0
	}
	return a.Plan.Term
}

// AssignmentName names the Lease that stores the assignment of an election.
func AssignmentName(election string) string { return CandidateName(election, "shard-assignment") }

// MemberSelector selects the candidate Leases of an election, and its assignment.
func MemberSelector(election string) labels.Selector {
	// The values are constants, so there is no error.
	roles, _ := labels.NewRequirement(roleLabel, selection.In, []string{roleCandidate, roleAssignment})
	return labels.SelectorFromValidatedSet(labels.Set{Label: labelsFor(election, "")[Label]}).Add(*roles)
}

// IsAssignment reports whether the Lease has the name and the labels of the election's assignment.
func IsAssignment(election string, lease *coordinationv1.Lease) bool {
	return lease.Name == AssignmentName(election) && labels.SelectorFromValidatedSet(labelsFor(election, roleAssignment)).Matches(labels.Set(lease.Labels))
}

// IsCandidate reports whether the Lease has the labels of a candidate of the election.
func IsCandidate(election string, lease *coordinationv1.Lease) bool {
	return CandidateSelector(election).Matches(labels.Set(lease.Labels))
}

// DecodeAssignment reads the Lease. The result is usable even with an error, and then has no Plan.
func DecodeAssignment(lease *coordinationv1.Lease) (*AssignmentLease, error) {
	plan, err := shard.DecodeAssignment(lease.Annotations[assignmentKey])
	if err != nil {
		err = fmt.Errorf("the annotation %s of the Lease %q cannot be read, and is replaced once the lock is free: %w", assignmentKey, lease.Name, err)
	}
	return &AssignmentLease{UID: string(lease.UID), Version: lease.ResourceVersion, Plan: plan, stored: lease}, err
}

// Encode returns the Lease that stores a for the lock at key.
func (a *AssignmentLease) Encode(key types.NamespacedName) *coordinationv1.Lease {
	lease := &coordinationv1.Lease{}
	if a.stored != nil {
		a.stored.ObjectMeta.DeepCopyInto(&lease.ObjectMeta)
		lease.ManagedFields = nil // the server keeps them
	}
	lease.Namespace, lease.Name, lease.UID, lease.ResourceVersion = key.Namespace, AssignmentName(key.Name), types.UID(a.UID), a.Version
	lease.Labels = labels.Merge(lease.Labels, labelsFor(key.Name, roleAssignment))
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, electionKey, key.Name)
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, assignmentKey, a.Plan.Encode())
	return lease
}
