package naive

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
)

// Snapshot is the parents and children that the server has. It is for checks, not for the operator.
type Snapshot struct {
	Parents  []testapi.Widget
	Children []testapi.Gadget
}

// Read takes a Snapshot.
func Read(ctx context.Context, c client.Reader, opts ...client.ListOption) (Snapshot, error) {
	var parents testapi.WidgetList
	var children testapi.GadgetList
	if err := c.List(ctx, &parents, opts...); err != nil {
		return Snapshot{}, err
	}
	err := c.List(ctx, &children, opts...)
	return Snapshot{Parents: parents.Items, Children: children.Items}, err
}

// FinishedChild returns the child that the parent's status names as done, or nil if none exists.
func (s Snapshot) FinishedChild(parent *testapi.Widget) *testapi.Gadget {
	for i := range s.Children {
		if child := &s.Children[i]; metav1.IsControlledBy(child, parent) && parent.Status.Message == Done(child.Name) {
			return child
		}
	}
	return nil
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
	default:
		return ""
	}
}
