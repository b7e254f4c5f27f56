package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/test/naive"
)

// The naive operator's population. Nothing touches a stable parent, so no event can remind a
// replica of one that was left half done.
const (
	parentNamespace                 = "naive"
	stablePrefix                    = "stable-"
	stableParents, mostChurnParents = 4, 12
)

func (w *world) populateParents(ctx context.Context) error {
	err := w.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: parentNamespace}})
	for i := 0; err == nil && i < stableParents; i++ {
		err = w.addParent(ctx, stablePrefix)
	}
	if err == nil {
		err = w.populateBulk(ctx)
	}
	if err != nil {
		return err
	}
	if finding := w.checkFinished(ctx, ""); len(finding.violations) > 0 {
		return fmt.Errorf("the naive operator does not work without faults: %s", finding.violations[0])
	}
	return nil
}

func (w *world) addParent(ctx context.Context, prefix string) error {
	return w.parents.Create(ctx, &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: parentNamespace, Name: fmt.Sprint(prefix, w.created.Add(1))}})
}

func (w *world) readChurnParents(ctx context.Context) (naive.Snapshot, error) {
	snapshot, err := naive.Read(ctx, w.parents, client.InNamespace(parentNamespace))
	snapshot.Parents = slices.DeleteFunc(snapshot.Parents, func(p testapi.Widget) bool { return !strings.HasPrefix(p.Name, churnPrefix) })
	return snapshot, err
}

// createParent deletes one as well if there are many, so that a long run does not grow.
func (w *world) createParent(ctx context.Context, s step) (bool, error) {
	if err := w.addParent(ctx, churnPrefix); err != nil {
		return false, err
	}
	snapshot, err := w.readChurnParents(ctx)
	if err == nil && len(snapshot.Parents) > mostChurnParents {
		_, err = w.deleteParent(ctx, s)
	}
	return true, err
}

// withParent calls do with a churn parent, if there is one.
func (w *world) withParent(ctx context.Context, s step, do func(naive.Snapshot, *testapi.Widget) (bool, error)) (bool, error) {
	snapshot, err := w.readChurnParents(ctx)
	if err != nil || len(snapshot.Parents) == 0 {
		return false, err
	}
	parent := pick(s.dice[0], snapshot.Parents...)
	w.journal.note("%s: %s %s", s.name, parent.Name, parent.UID)
	return do(snapshot, &parent)
}

func (w *world) editParent(ctx context.Context, s step) (bool, error) {
	return w.withParent(ctx, s, func(_ naive.Snapshot, parent *testapi.Widget) (bool, error) {
		return true, w.parents.Patch(ctx, parent, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"value":"%d"}}`, s.dice[1])))
	})
}

func (w *world) deleteParent(ctx context.Context, s step) (bool, error) {
	return w.withParent(ctx, s, func(_ naive.Snapshot, parent *testapi.Widget) (bool, error) {
		return true, w.parents.Delete(ctx, parent)
	})
}

// deleteChild takes only a child that the operator has seen. It would wait for ever for any other.
func (w *world) deleteChild(ctx context.Context, s step) (bool, error) {
	return w.withParent(ctx, s, func(snapshot naive.Snapshot, parent *testapi.Widget) (bool, error) {
		child := snapshot.FinishedChild(parent)
		if child == nil {
			return false, nil
		}
		return true, w.parents.Delete(ctx, child)
	})
}
