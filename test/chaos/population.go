package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/api/v1alpha1"
	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/testing/rig"
)

// The stable namespaces stay as they are, and are the population at which resources are measured.
// Everything that changes is in the churn namespaces.
const (
	servedLabel = "served"
	churnPrefix = "churn-"

	stableNamespaces, mostChurnNamespaces = 2, 6
	rotationsPerNamespace                 = 3
)

func changes() []action {
	return []action{
		{"namespace creation", (*world).createNamespace},
		{"namespace creation", (*world).createNamespace},
		{"namespace deletion", (*world).deleteNamespace},
		{"relabelling", (*world).relabel},
		{"relabelling", (*world).relabel},
		{"object creation", (*world).createRotation},
		{"object creation", (*world).createRotation},
		{"object deletion", (*world).deleteRotation},
		{"object recreation", (*world).recreateRotation},
		{"parent creation", (*world).createParent},
		{"parent edit", (*world).editParent},
		{"parent deletion", (*world).deleteParent},
		{"child deletion", (*world).deleteChild},
	}
}

func (w *world) populate(ctx context.Context) error {
	for i := range stableNamespaces {
		if err := w.fillNamespace(ctx, fmt.Sprint("stable-", i)); err != nil {
			return err
		}
	}
	if finding := w.checkTicking(ctx, ""); len(finding.violations) > 0 {
		return fmt.Errorf("the operator does not work without faults: %s", finding.violations[0])
	}
	return nil
}

func (w *world) fillNamespace(ctx context.Context, name string) error {
	err := w.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{servedLabel: "yes"}}})
	for i := uint32(0); err == nil && i < rotationsPerNamespace; i++ {
		err = w.Client.Create(ctx, newRotation(name, fmt.Sprint("first-", i), i))
	}
	return err
}

func newRotation(namespace, name string, die uint32) *v1alpha1.Rotation {
	rotation := rig.Every(namespace, name, pick(die, time.Second, 2*time.Second, 3*time.Second))
	if die%4 == 2 {
		rotation.Spec.DeletionPolicy = v1alpha1.DeletionPolicyRetain
	}
	return rotation
}

// createNamespace draws from a few names, so that a name comes back as a new namespace.
func (w *world) createNamespace(ctx context.Context, s step) (bool, error) {
	return true, w.fillNamespace(ctx, fmt.Sprint(churnPrefix, s.dice[0]%mostChurnNamespaces))
}

func (w *world) churnNamespaces(ctx context.Context) ([]corev1.Namespace, error) {
	var list corev1.NamespaceList
	err := w.Client.List(ctx, &list)
	return slices.DeleteFunc(list.Items, func(n corev1.Namespace) bool { return !strings.HasPrefix(n.Name, churnPrefix) }), err
}

// withNamespace calls do with a churn namespace, if there is one.
func (w *world) withNamespace(ctx context.Context, s step, do func(*corev1.Namespace) error) (bool, error) {
	namespaces, err := w.churnNamespaces(ctx)
	if err != nil || len(namespaces) == 0 {
		return false, err
	}
	namespace := pick(s.dice[0], namespaces...)
	w.journal.note("%s in %s, with the labels %v", s.name, namespace.Name, namespace.Labels)
	return true, do(&namespace)
}

func (w *world) deleteNamespace(ctx context.Context, s step) (bool, error) {
	return w.withNamespace(ctx, s, func(namespace *corev1.Namespace) error { return w.Client.Delete(ctx, namespace) })
}

func (w *world) relabel(ctx context.Context, s step) (bool, error) {
	return w.withNamespace(ctx, s, func(namespace *corev1.Namespace) error {
		if metav1.HasLabel(namespace.ObjectMeta, servedLabel) {
			delete(namespace.Labels, servedLabel)
		} else {
			metav1.SetMetaDataLabel(&namespace.ObjectMeta, servedLabel, "yes")
		}
		return w.Client.Update(ctx, namespace)
	})
}

func (w *world) createRotation(ctx context.Context, s step) (bool, error) {
	return w.withNamespace(ctx, s, func(namespace *corev1.Namespace) error {
		return w.Client.Create(ctx, newRotation(namespace.Name, fmt.Sprint("later-", w.created.Add(1)), s.dice[1]))
	})
}

// withRotation calls do with a Rotation in a churn namespace, if there is one.
func (w *world) withRotation(ctx context.Context, s step, do func(*v1alpha1.Rotation) error) (bool, error) {
	var list v1alpha1.RotationList
	err := w.Client.List(ctx, &list)
	rotations := slices.DeleteFunc(list.Items, func(r v1alpha1.Rotation) bool { return !strings.HasPrefix(r.Namespace, churnPrefix) })
	if err != nil || len(rotations) == 0 {
		return false, err
	}
	rotation := pick(s.dice[0], rotations...)
	w.journal.note("%s of %s/%s %s", s.name, rotation.Namespace, rotation.Name, rotation.UID)
	return true, do(&rotation)
}

// deleteRotation holds the Secret, so that the Rotation lingers and a timer has time to go wrong.
func (w *world) deleteRotation(ctx context.Context, s step) (bool, error) {
	return w.withRotation(ctx, s, func(rotation *v1alpha1.Rotation) error {
		secret := rig.SecretOf(rotation)
		err := errors.Join(client.IgnoreNotFound(w.Hold(ctx, secret)), w.Client.Delete(ctx, rotation))
		backoff.Sleep(ctx, s.lasts)
		return errors.Join(err, w.persist(ctx, func() error { return client.IgnoreNotFound(w.Release(ctx, secret)) }))
	})
}

// recreateRotation first takes a retained Secret away, which the new Rotation would not own.
func (w *world) recreateRotation(ctx context.Context, s step) (bool, error) {
	return w.withRotation(ctx, s, func(rotation *v1alpha1.Rotation) error {
		if err := w.Client.Delete(ctx, rotation); err != nil {
			return err
		}
		if err := w.persist(ctx, func() error {
			if err := w.Get(ctx, rotation.DeepCopy()); !apierrors.IsNotFound(err) {
				return errors.Join(errors.New("it is still there"), err)
			}
			return client.IgnoreNotFound(w.Client.Delete(ctx, rig.SecretOf(rotation)))
		}); err != nil {
			return err
		}
		return w.Client.Create(ctx, newRotation(rotation.Namespace, rotation.Name, s.dice[1]))
	})
}

// persist tries for about as long as a fault lasts.
func (w *world) persist(ctx context.Context, try func() error) error {
	deadline := time.Now().Add(2 * leaseDuration)
	for {
		if err := try(); err == nil || time.Now().After(deadline) || !backoff.Sleep(ctx, 100*time.Millisecond) {
			return err
		}
	}
}
