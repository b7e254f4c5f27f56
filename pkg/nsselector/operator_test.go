package nsselector_test

import (
	"context"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
)

// operator is a manager with a Selector's cache.
type operator struct {
	*nsselector.Selector
	mgr   manager.Manager
	cache cache.Cache
	stop  func() error
}

// newStandby leaves out SetupWithManager, so that a test can run the leader's part, or not.
func newStandby(cfg *rest.Config, opts nsselector.Options, configure ...func(*cache.Options)) *operator {
	GinkgoHelper()
	selector := newSelector(opts)
	options := testkit.ManagerOptions(scheme)
	options.NewCache = selector.NewCache
	for _, apply := range configure {
		apply(&options.Cache)
	}
	mgr := must(manager.New(cfg, options))
	return &operator{Selector: selector, mgr: mgr, cache: mgr.GetCache()}
}

func newOperator(cfg *rest.Config, opts nsselector.Options, configure ...func(*cache.Options)) *operator {
	GinkgoHelper()
	o := newStandby(cfg, opts, configure...)
	Expect(o.SetupWithManager(o.mgr)).To(Succeed())
	return o
}

// launch returns at once.
func (o *operator) launch() *operator {
	GinkgoHelper()
	o.stop = testkit.Run(o.mgr)
	DeferCleanup(o.stop)
	return o
}

// start returns once the cache has synced.
func (o *operator) start() *operator {
	GinkgoHelper()
	Eventually(o.launch().mgr.Elected()).Should(BeClosed())
	return o
}

func (o *operator) statusOf(name string) func() nsselector.NamespaceStatus {
	return func() nsselector.NamespaceStatus {
		for _, status := range o.Status().Namespaces {
			if status.Name == name {
				return status
			}
		}
		return nsselector.NamespaceStatus{}
	}
}

func (o *operator) ready() error { return o.ReadinessCheck()(nil) }

func (o *operator) get(widget *testapi.Widget) error {
	return o.cache.Get(ctx, client.ObjectKeyFromObject(widget), &testapi.Widget{})
}

// list returns the names of the Widgets.
func (o *operator) list(opts ...client.ListOption) (names []string, err error) {
	var widgets testapi.WidgetList
	err = o.cache.List(ctx, &widgets, opts...)
	for _, widget := range widgets.Items {
		names = append(names, widget.Name)
	}
	return names, err
}

func (o *operator) reconcile(reconciler reconcile.Func) *operator {
	GinkgoHelper()
	Expect(builder.ControllerManagedBy(o.mgr).For(&testapi.Widget{}).Complete(reconciler)).To(Succeed())
	return o
}

// finalize adds a controller that removes cleanupFinalizer from a deleted Widget once cleanUp has returned.
func (o *operator) finalize(cleanUp func(context.Context)) *operator {
	GinkgoHelper()
	api := o.mgr.GetClient()
	Expect(builder.ControllerManagedBy(o.mgr).For(&testapi.Widget{}).WithOptions(controller.Options{MaxConcurrentReconciles: 8}).
		Complete(reconcile.AsReconciler(api, finalizer{api, cleanUp}))).To(Succeed())
	return o
}

type finalizer struct {
	client.Client
	cleanUp func(context.Context)
}

func (f finalizer) Reconcile(ctx context.Context, widget *testapi.Widget) (reconcile.Result, error) {
	before := widget.DeepCopy()
	if widget.DeletionTimestamp == nil || !controllerutil.RemoveFinalizer(widget, cleanupFinalizer) {
		return reconcile.Result{}, nil
	}
	f.cleanUp(ctx)
	if ctx.Err() != nil {
		return reconcile.Result{}, nil
	}
	// A real cleanup reads as it goes.
	if err := f.Get(ctx, client.ObjectKeyFromObject(widget), &testapi.Widget{}); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{}, f.Patch(ctx, widget, client.MergeFrom(before))
}

func atOnce(context.Context) {}

func until(done <-chan struct{}) func(context.Context) {
	return func(ctx context.Context) {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// events is a handler that writes down what it hears.
type events struct{ journal }

var _ nsselector.NamespaceHandler = (*events)(nil)

func (o *operator) listen(kind client.Object) *events {
	GinkgoHelper()
	heard := &events{}
	must(must(o.cache.GetInformer(ctx, kind, cache.BlockUntilSynced(false))).AddEventHandler(heard))
	return heard
}

func describe(item any) string {
	switch obj := item.(type) {
	case *testapi.Widget:
		if obj.Spec.Value != "" {
			return obj.Name + "=" + obj.Spec.Value
		}
	case toolscache.DeletedFinalStateUnknown:
		return describe(obj.Obj) + " unseen"
	}
	return item.(client.Object).GetName()
}

func (e *events) OnAdd(obj any, _ bool)             { e.add("add " + describe(obj)) }
func (e *events) OnUpdate(_, obj any)               { e.add("update " + describe(obj)) }
func (e *events) OnDelete(obj any)                  { e.add("delete " + describe(obj)) }
func (e *events) OnNamespaceDeselected(name string) { e.add(fmt.Sprint("deselected ", name)) }
func (e *events) OnNamespaceReselected(name string) { e.add(fmt.Sprint("reselected ", name)) }
func (e *events) OnNamespaceDropped(name string)    { e.add(fmt.Sprint("dropped ", name)) }
