// Package controllers is Tenure's reference operator.
//
// An ordinary reconciler, in this file, owns a Rotation's finalizer. A timer, in rotate.go, owns its
// Secret and its status. Neither knows of elections or tokens: cmd/main.go wires those in.
package controllers

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/api/v1alpha1"
	"github.com/tenure-operator/tenure/pkg/await"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/timers"
)

// secretDeletionWait keeps a Secret that something else holds from taking a worker for ever. The
// reconcile then fails, and is retried with backoff.
const secretDeletionWait = 15 * time.Second

// RotationReconciler looks after Rotations.
type RotationReconciler struct {
	client.Client
	// Selected is false for a namespace that is only watched so that it can be cleaned up.
	Selected func(namespace string) bool

	live   client.Reader
	timer  *timers.Timer[*v1alpha1.Rotation]
	waiter *await.Waiter
}

// +kubebuilder:rbac:groups=tenure.dev,resources=rotations,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=tenure.dev,resources=rotations/status,verbs=get;patch
// +kubebuilder:rbac:groups=tenure.dev,resources=rotations/finalizers,verbs=update
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get;list;watch;create;update;delete

// SetupWithManager adds the timer, the waiter and the controller to mgr.
func (r *RotationReconciler) SetupWithManager(mgr ctrl.Manager) (err error) {
	r.live = mgr.GetAPIReader()
	r.waiter, err = await.New(mgr)
	if err != nil {
		return err
	}
	r.timer, err = timers.New(mgr, &v1alpha1.Rotation{}, r.rotate, timerOptions())
	if err != nil {
		return err
	}
	return errors.Join(
		mgr.Add(r.timer),
		mgr.AddHealthzCheck("rotation", r.timer.LivenessCheck()),
		ctrl.NewControllerManagedBy(mgr).
			For(&v1alpha1.Rotation{}).
			Watches(&corev1.Secret{}, &handler.EnqueueRequestForObject{}). // it has its Rotation's name
			WithOptions(controller.Options{MaxConcurrentReconciles: 16}).
			Complete(reconcile.AsReconciler(r.Client, r)),
	)
}

// Reconcile keeps the finalizer, and asks the timer for a run when something cannot wait for a slot.
func (r *RotationReconciler) Reconcile(ctx context.Context, rotation *v1alpha1.Rotation) (ctrl.Result, error) {
	if !rotation.DeletionTimestamp.IsZero() {
		return ctrl.Result{}, r.finalize(ctx, rotation)
	}
	if !r.Selected(rotation.Namespace) {
		return ctrl.Result{}, nil
	}
	logWork(ctx, "Checking the Rotation", rotation)
	if !hasFinalizer(rotation) {
		return ctrl.Result{}, r.editFinalizers(ctx, rotation, controllerutil.AddFinalizer)
	}

	key, secret := client.ObjectKeyFromObject(rotation), &corev1.Secret{}
	if err := r.Get(ctx, key, secret); client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	ready := meta.FindStatusCondition(rotation.Status.Conditions, v1alpha1.ConditionReady)
	edited := ready == nil || ready.ObservedGeneration != rotation.Generation
	if !edited && (rotation.Spec.Suspend || owns(rotation, secret) && isFilled(secret)) {
		return ctrl.Result{}, nil
	}

	// The timer has an event handler of its own, which may be a moment behind this one.
	if err := r.timer.RunNow(key); err != nil {
		return ctrl.Result{RequeueAfter: 100 * time.Millisecond}, nil
	}
	// A paused timer keeps the run for later.
	if task, _ := r.timer.Task(key); edited && !task.Paused {
		return ctrl.Result{RequeueAfter: 5 * time.Second}, nil
	}
	return ctrl.Result{}, nil
}

// finalize carries out the deletion policy, and then lets the Rotation go.
func (r *RotationReconciler) finalize(ctx context.Context, rotation *v1alpha1.Rotation) error {
	if !hasFinalizer(rotation) {
		return nil
	}
	logWork(ctx, "Carrying out the deletion policy", rotation)
	secret := &corev1.Secret{}
	err := r.live.Get(ctx, client.ObjectKeyFromObject(rotation), secret)
	switch {
	case err != nil || !owns(rotation, secret):
	case rotation.Spec.DeletionPolicy == v1alpha1.DeletionPolicyRetain:
		disown(rotation, secret)
		err = r.Update(ctx, secret)
	default:
		err = r.deleteSecret(ctx, secret)
	}
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	return r.editFinalizers(ctx, rotation, controllerutil.RemoveFinalizer)
}

func (r *RotationReconciler) deleteSecret(ctx context.Context, secret *corev1.Secret) error {
	if err := r.Delete(ctx, secret, client.Preconditions{UID: &secret.UID}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, secretDeletionWait)
	defer cancel()
	return await.Deleted(ctx, r.waiter, secret)
}

// editFinalizers treats a conflict as done: the change behind it brings another reconcile.
func (r *RotationReconciler) editFinalizers(ctx context.Context, rotation *v1alpha1.Rotation, edit func(client.Object, string) bool) error {
	patch := client.MergeFromWithOptions(rotation.DeepCopy(), client.MergeFromWithOptimisticLock{})
	edit(rotation, v1alpha1.Finalizer)
	if err := r.Patch(ctx, rotation, patch); !apierrors.IsConflict(err) {
		return client.IgnoreNotFound(err)
	}
	return nil
}

func hasFinalizer(rotation *v1alpha1.Rotation) bool {
	return controllerutil.ContainsFinalizer(rotation, v1alpha1.Finalizer)
}

// logWork says who worked on what, and in which term of the election.
func logWork(ctx context.Context, message string, rotation *v1alpha1.Rotation, keysAndValues ...any) {
	term, _ := peering.TermFrom(ctx)
	ctrl.LoggerFrom(ctx).V(1).Info(message, append(keysAndValues, "uid", rotation.UID, "term", term)...)
}
