package rig

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/tenure-operator/tenure/api/v1alpha1"
)

// Patience is how long [WaitFor] waits. Only a failure, or a very busy machine, takes that long.
const Patience = 45 * time.Second

// WaitFor polls until done. It does not use Tenure's own waits, which are among what is checked.
func WaitFor(ctx context.Context, what string, done func() (bool, error)) error {
	var last error
	if err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, Patience, true, func(context.Context) (bool, error) {
		var ok bool
		ok, last = done()
		return ok && last == nil, nil
	}); err != nil {
		return fmt.Errorf("waiting for %s: %w", what, errors.Join(err, last))
	}
	return nil
}

// Every returns a Rotation with an interval.
func Every(namespace, name string, interval time.Duration) *v1alpha1.Rotation {
	return &v1alpha1.Rotation{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       v1alpha1.RotationSpec{Interval: &metav1.Duration{Duration: interval}},
	}
}

// SecretOf names the Secret of a Rotation.
func SecretOf(rotation *v1alpha1.Rotation) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: rotation.Namespace, Name: rotation.Name}}
}

// Get reads obj anew.
func (r *Rig) Get(ctx context.Context, obj client.Object) error {
	return r.Client.Get(ctx, client.ObjectKeyFromObject(obj), obj)
}

// WaitForRotations waits until the status counts at least that many, and fills rotation.
func (r *Rig) WaitForRotations(ctx context.Context, rotation *v1alpha1.Rotation, count int64) error {
	return WaitFor(ctx, fmt.Sprintf("rotation %d of %s", count, rotation.Name), func() (bool, error) {
		err := r.Get(ctx, rotation)
		return rotation.Status.Rotations >= count, err
	})
}

// WaitUntilGone waits until obj is not found.
func (r *Rig) WaitUntilGone(ctx context.Context, obj client.Object) error {
	return WaitFor(ctx, fmt.Sprintf("%T %s to go", obj, obj.GetName()), func() (bool, error) {
		err := r.Get(ctx, obj)
		return apierrors.IsNotFound(err), client.IgnoreNotFound(err)
	})
}

const foreignFinalizer = "example.com/hold"

// Hold puts the finalizer of some other controller on obj.
func (r *Rig) Hold(ctx context.Context, obj client.Object) error {
	return r.Edit(ctx, obj, func() { controllerutil.AddFinalizer(obj, foreignFinalizer) })
}

// Release removes the finalizer of [Rig.Hold].
func (r *Rig) Release(ctx context.Context, obj client.Object) error {
	return r.Edit(ctx, obj, func() { controllerutil.RemoveFinalizer(obj, foreignFinalizer) })
}

// Edit reads obj, calls change and writes it, again after a conflict.
func (r *Rig) Edit(ctx context.Context, obj client.Object, change func()) error {
	return retry.RetryOnConflict(wait.Backoff{Steps: 50, Duration: 10 * time.Millisecond, Jitter: 1}, func() error {
		if err := r.Get(ctx, obj); err != nil {
			return err
		}
		change()
		return r.Client.Update(ctx, obj)
	})
}
