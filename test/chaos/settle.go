package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/api/v1alpha1"
	"github.com/tenure-operator/tenure/internal/backoff"
)

const (
	// settleTime is longer than the operator's longest backoff after a short outage, and than the
	// namespace controller's.
	settleTime = 90 * time.Second
	// settleTimePerParent is enough for all the writes of one bulk parent.
	settleTimePerParent = 100 * time.Millisecond
)

// settle repeats a check until it finds nothing wrong, or its time is up. It rests for longer than
// the check takes, so that its own lists of a large population do not slow the server.
func (w *world) settle(ctx context.Context, promise string, check func(*finding) error) finding {
	deadline := time.Now().Add(settleTime + time.Duration(w.population)*settleTimePerParent)
	for {
		f, began := finding{promise: promise}, time.Now()
		if err := check(&f); err != nil {
			f.violate("cannot check: %v", err)
		}
		if len(f.violations) == 0 || time.Now().After(deadline) || !backoff.Sleep(ctx, max(250*time.Millisecond, 3*time.Since(began))) {
			return f
		}
	}
}

// checkTicking wants two new values in each Secret, and a status that has caught up with the first.
func (w *world) checkTicking(ctx context.Context, promise string) finding {
	start, values := time.Now(), map[types.UID]sets.Set[string]{}
	return w.settle(ctx, promise, func(f *finding) error {
		rotations, err := w.liveRotations(ctx)
		if err != nil {
			return err
		}
		var secrets corev1.SecretList
		if err := w.Client.List(ctx, &secrets); err != nil {
			return err
		}
		for _, secret := range secrets.Items {
			owner := types.UID(secret.Labels[v1alpha1.OwnerLabel])
			values[owner] = values[owner].Union(sets.New(string(secret.Data[v1alpha1.CurrentKey])))
		}
		for _, rotation := range rotations {
			if last := rotation.Status.LastRotationTime; values[rotation.UID].Len() < 3 || last == nil || last.Time.Before(start) {
				f.violate("%s/%s (%s) has had %d values since; its status is %+v", rotation.Namespace, rotation.Name, rotation.UID, values[rotation.UID].Len(), rotation.Status)
			}
		}
		f.covered = fmt.Sprintf("%d objects, each twice within %s", len(rotations), time.Since(start).Round(100*time.Millisecond))
		return nil
	})
}

// liveRotations are those that the operator has to rotate.
func (w *world) liveRotations(ctx context.Context) ([]v1alpha1.Rotation, error) {
	var namespaces corev1.NamespaceList
	var rotations v1alpha1.RotationList
	if err := w.Client.List(ctx, &namespaces, client.HasLabels{servedLabel}); err != nil {
		return nil, err
	}
	if err := w.Client.List(ctx, &rotations); err != nil {
		return nil, err
	}
	served := sets.New[string]()
	for _, namespace := range namespaces.Items {
		if namespace.DeletionTimestamp == nil {
			served.Insert(namespace.Name)
		}
	}
	var live []v1alpha1.Rotation
	for _, rotation := range rotations.Items {
		if served.Has(rotation.Namespace) && rotation.DeletionTimestamp == nil {
			live = append(live, rotation)
		}
	}
	return live, nil
}

// checkDeletions deletes every churn namespace, selected or not, which puts each finalizer to the test.
func (w *world) checkDeletions(ctx context.Context) finding {
	start := time.Now()
	return w.settle(ctx, "Every deleted namespace goes, and no finalizer is stranded", func(f *finding) error {
		var rotations v1alpha1.RotationList
		if err := w.Client.List(ctx, &rotations); err != nil {
			return err
		}
		for _, rotation := range rotations.Items {
			if rotation.DeletionTimestamp != nil {
				f.violate("%s/%s (%s) is held by %v", rotation.Namespace, rotation.Name, rotation.UID, rotation.Finalizers)
			}
		}
		namespaces, err := w.churnNamespaces(ctx)
		for _, namespace := range namespaces {
			f.violate("namespace %s (%s, served: %t) is still there", namespace.Name, namespace.UID, metav1.HasLabel(namespace.ObjectMeta, servedLabel))
			if namespace.DeletionTimestamp == nil {
				err = errors.Join(err, w.Client.Delete(ctx, &namespace))
			}
		}
		f.covered = fmt.Sprintf("the rest were deleted too, and checked for %s", time.Since(start).Round(100*time.Millisecond))
		return err
	})
}
