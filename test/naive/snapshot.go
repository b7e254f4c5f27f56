package naive

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
)

// Snapshot is the parents and children that the server has. It is for checks, not for the operator.
type Snapshot struct {
	Parents  []testapi.Widget
	Children []testapi.Gadget

	finishing map[doneStatus]*testapi.Gadget
}

// doneStatus is a parent, and the message with which its status would name a child.
type doneStatus struct {
	parent  types.UID
	message string
}

// Read takes a Snapshot.
func Read(ctx context.Context, c client.Reader, opts ...client.ListOption) (Snapshot, error) {
	var parents testapi.WidgetList
	var children testapi.GadgetList
	if err := c.List(ctx, &parents, opts...); err != nil {
		return Snapshot{}, err
	}
	if err := c.List(ctx, &children, opts...); err != nil {
		return Snapshot{}, err
	}
	s := Snapshot{Parents: parents.Items, Children: children.Items, finishing: map[doneStatus]*testapi.Gadget{}}
	for i, child := range s.Children {
		if parent := metav1.GetControllerOf(&child); parent != nil {
			s.finishing[doneStatus{parent.UID, Done(child.Name)}] = &s.Children[i]
		}
	}
	return s, nil
}

// FinishedChild returns the child that the parent's status names as done, or nil if none exists.
func (s Snapshot) FinishedChild(parent *testapi.Widget) *testapi.Gadget {
	return s.finishing[doneStatus{parent.UID, parent.Status.Message}]
}

// Unfinished has a line for each parent that the operator still owes work.
func (s Snapshot) Unfinished() []string {
	var lines []string
	for _, parent := range s.Parents {
		if problem := s.problem(&parent); problem != "" {
			lines = append(lines, parent.Name+" "+problem)
		}
	}
	return lines
}

func (s Snapshot) problem(parent *testapi.Widget) string {
	switch {
	case parent.DeletionTimestamp != nil:
		return fmt.Sprintf("is deleted, but held by %v", parent.Finalizers)
	case parent.Status.Message == HalfDone:
		return "is half done"
	case s.FinishedChild(parent) == nil:
		return fmt.Sprintf("has no finished child; its status says %q", parent.Status.Message)
	case parent.Status.ObservedGeneration != parent.Generation:
		return fmt.Sprintf("is done for generation %d of %d", parent.Status.ObservedGeneration, parent.Generation)
	case !slices.Contains(parent.Finalizers, Finalizer):
		return "lacks the timer's finalizer"
	case parent.Status.LastRun == nil:
		return "records no run of the timer"
	case isBulk(parent) && !meta.IsStatusConditionTrue(parent.Status.Conditions, Reachable):
		return "does not show that the backend is reachable"
	default:
		return ""
	}
}
