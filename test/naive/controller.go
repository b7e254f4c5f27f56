package naive

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/peering"
)

type reconciler struct {
	client client.Client
	opts   Options
	// awaited maps the UID of a parent whose new child the cache has yet to show to the term that
	// created it. An entry counts only in that term, as a stock leader's memory does. A child that is
	// deleted before the cache has shown it is never replaced in that term, so tests delete only a
	// child that the status names.
	awaited sync.Map
}

func addController(mgr ctrl.Manager, opts Options) error {
	return ctrl.NewControllerManagedBy(mgr).
		For(&testapi.Widget{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Owns(&testapi.Gadget{}).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: 4,
			// The default backoff would outlast a test's patience after an outage.
			RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](20*time.Millisecond, time.Second),
		}).
		Complete(&reconciler{client: mgr.GetClient(), opts: opts})
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	parent := &testapi.Widget{}
	if err := r.client.Get(ctx, req.NamespacedName, parent); err != nil || parent.DeletionTimestamp != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	r.opts.report(ctx, Event{Kind: Reconciling, Parent: parent.UID, Generation: parent.Generation})

	var children testapi.GadgetList
	if err := r.client.List(ctx, &children, client.InNamespace(parent.Namespace)); err != nil {
		return ctrl.Result{}, err
	}
	i := slices.IndexFunc(children.Items, func(child testapi.Gadget) bool { return metav1.IsControlledBy(&child, parent) })
	term, _ := peering.TermFrom(ctx)
	switch createdIn, _ := r.awaited.Load(parent.UID); {
	case i >= 0:
		r.awaited.Delete(parent.UID)
		return r.step(ctx, parent, children.Items[i].Name)
	case createdIn == term:
		return ctrl.Result{}, nil // the child's event brings the next reconcile
	default:
		return ctrl.Result{}, r.createChild(ctx, parent, term)
	}
}

func (r *reconciler) createChild(ctx context.Context, parent *testapi.Widget, term int64) error {
	child := &testapi.Gadget{ObjectMeta: metav1.ObjectMeta{
		Namespace: parent.Namespace, GenerateName: parent.Name + "-", Labels: parent.Labels,
		Annotations: map[string]string{MakerAnnotation: r.opts.Identity, TermAnnotation: strconv.FormatInt(term, 10)},
	}}
	if err := ctrl.SetControllerReference(parent, child, r.client.Scheme()); err != nil {
		return err
	}
	if err := r.client.Create(ctx, child); err != nil {
		return err
	}
	r.awaited.Store(parent.UID, term)
	r.opts.report(ctx, Event{Kind: Created, Parent: parent.UID, Child: child.Name})
	return nil
}

// step finishes work that is half done, and otherwise starts it again. Only the requeue, which is in
// memory, leads from the first step to the second.
func (r *reconciler) step(ctx context.Context, parent *testapi.Widget, child string) (ctrl.Result, error) {
	if isBulk(parent) && parent.Status.Message == Done(child) && parent.Status.ObservedGeneration == parent.Generation {
		return ctrl.Result{}, nil
	}
	// As with Status().Update, a former leader's late write cannot undo its successor's.
	patch := client.MergeFromWithOptions(parent.DeepCopy(), client.MergeFromWithOptimisticLock{})
	var result ctrl.Result
	if parent.Status.Message == HalfDone || isBulk(parent) {
		parent.Status.Message, parent.Status.ObservedGeneration = Done(child), parent.Generation
	} else {
		parent.Status.Message, result.RequeueAfter = HalfDone, r.opts.StepGap
	}
	if err := r.client.Status().Patch(ctx, parent, patch); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	return result, nil
}
