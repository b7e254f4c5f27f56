package timers_test

import (
	"context"
	"errors"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/timers"
)

// startOn runs a fast timer for any kind, and returns the objects that it was called with.
func startOn[T client.Object](s *site, kind T, opts timers.Options[T], fn timers.Func[T]) *journal[T] {
	GinkgoHelper()
	calls := &journal[T]{}
	opts.Name, opts.Schedule = s.name, timers.Every(tick)
	s.start(must(timers.New(s.mgr, kind, func(ctx context.Context, obj T) error {
		calls.add(obj.DeepCopyObject().(T))
		return fn(ctx, obj)
	}, opts)))
	return calls
}

func reread[T client.Object](obj T) func() T {
	return func() T {
		fresh := obj.DeepCopyObject().(T)
		return must(fresh, cluster.Client().Get(context.Background(), client.ObjectKeyFromObject(obj), fresh))
	}
}

var _ = Describe("A timer", func() {
	It("runs on Secrets with only list and watch, and writes nothing", func(ctx context.Context) {
		s := newSite(testkit.Rule(corev1.Resource("secrets"), "list", "watch"))
		secret := &corev1.Secret{ObjectMeta: s.meta("a")}
		Expect(cluster.Client().Create(ctx, secret)).To(Succeed())
		calls := startOn(s, &corev1.Secret{}, timers.Options[*corev1.Secret]{}, nothing)
		Eventually(calls.count).Should(BeNumerically(">", 5))
		Expect(s.proxy.Count(anyWrite)).To(BeZero())
		Expect(reread(secret)().ResourceVersion).To(Equal(secret.ResourceVersion))
	})

	It("writes a status that is not a subresource, and does not take that for an edit", func(ctx context.Context) {
		s := newSite(testkit.Rule(testapi.Gadgets, "list", "watch", "patch"))
		gadget := &testapi.Gadget{ObjectMeta: s.meta("a")}
		Expect(cluster.Client().Create(ctx, gadget)).To(Succeed())
		opts := timers.Options[*testapi.Gadget]{PatchStatus: true, Finalizer: finalizer, DisableEvents: true}
		calls := startOn(s, &testapi.Gadget{}, opts, func(_ context.Context, obj *testapi.Gadget) error {
			obj.Status.Count++
			return reconcile.TerminalError(errBroken)
		})
		Eventually(reread(gadget)).Should(And(counted(1), HaveField("Generation", BeEquivalentTo(2))))
		Consistently(calls.count).Should(Equal(1))
	})

	It("writes the status of a built-in kind with no generation, and stays parked", func() {
		s := newSite(testkit.Rule(corev1.Resource("namespaces"), "list", "watch"), testkit.Rule(corev1.Resource("namespaces/status"), "patch"))
		opts := timers.Options[*corev1.Namespace]{
			PatchStatus: true, DisableEvents: true, When: func(obj *corev1.Namespace) bool { return obj.Name == s.namespace },
		}
		calls := startOn(s, &corev1.Namespace{}, opts, func(_ context.Context, obj *corev1.Namespace) error {
			obj.Status.Conditions = append(obj.Status.Conditions, corev1.NamespaceCondition{Type: "Checked", Status: corev1.ConditionFalse})
			return reconcile.TerminalError(errBroken)
		})
		Eventually(reread(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.namespace}})).Should(HaveField("Status.Conditions", HaveLen(1)))
		Consistently(calls.count).Should(Equal(1))
	})

	It("works on unstructured objects, whatever is in their keys", func() {
		s := newSite(mayWatch, mayPatch, mayPatchStatus)
		s.create("a")
		kind := &unstructured.Unstructured{}
		kind.SetGroupVersionKind(testapi.GroupVersion.WithKind("Widget"))
		conflict := statusWrites
		conflict.Times = 1
		calls := startOn(s, kind, timers.Options[*unstructured.Unstructured]{PatchStatus: true, Finalizer: finalizer},
			func(_ context.Context, obj *unstructured.Unstructured) error {
				obj.Object["status"] = map[string]any{"count": 1, "a/b~c": []string{obj.GetLabels()["timer"]}}
				return nil
			})
		Eventually(s.stored("a")).Should(counted(1))

		fault := s.proxy.Fail(conflict, 409)
		s.patch("a", `{"metadata":{"labels":{"timer":"on"}}}`)
		Eventually(reread(calls.all()[0])).Should(HaveField("Object", HaveKeyWithValue("status", HaveKeyWithValue("a/b~c", ConsistOf("on")))))
		Expect(fault.Hits()).To(Equal(1))
		s.delete("a")
		Eventually(s.stored("a")).Should(BeNil())
	})

	It("works on metadata alone", func() {
		s := newSite(mayWatch, mayPatch)
		s.create("a")
		kind := &metav1.PartialObjectMetadata{}
		kind.SetGroupVersionKind(testapi.GroupVersion.WithKind("Widget"))
		conflict := patches
		conflict.Times = 1
		fault := s.proxy.Fail(conflict, 409)
		calls := startOn(s, kind, timers.Options[*metav1.PartialObjectMetadata]{Finalizer: finalizer}, nothing)
		Eventually(calls.all).Should(ContainElement(And(HaveField("Kind", "Widget"), HaveField("Finalizers", ConsistOf(finalizer)))))
		Expect(fault.Hits()).To(Equal(1))
		s.delete("a")
		Eventually(s.stored("a")).Should(BeNil())
	})

	It("records Events, however long the error", func(ctx context.Context) {
		s := newSite(mayWatch, mayRecord)
		s.create("a")
		s.timer(options{}, func(_ context.Context, obj *widget) error {
			switch {
			case s.calls.count() < 3:
				return errors.New("100%s " + strings.Repeat("é", 1000))
			case obj.Spec.Value == "":
				return reconcile.TerminalError(errBroken)
			}
			return nil
		})
		events := func() []eventsv1.Event {
			list := &eventsv1.EventList{}
			return must(list, cluster.Client().List(ctx, list, client.InNamespace(s.namespace))).Items
		}
		Eventually(events).Should(HaveLen(2))
		s.patch("a", `{"spec":{"value":"fixed"}}`)
		Eventually(events).Should(ConsistOf(
			And(HaveField("Reason", "TaskFailing"), HaveField("Note", HavePrefix(s.name+": 100%s éé"))),
			HaveField("Reason", "TaskParked"),
			And(HaveField("Reason", "TaskRecovered"), HaveField("Regarding.UID", s.stored("a")().UID)),
		))
	})

	It("ticks an unchanged reconciler as a source", func() {
		s := newSite(mayWatch)
		s.create("a")
		var requests journal[reconcile.Request]
		Expect(builder.ControllerManagedBy(s.mgr).For(&widget{}).
			WatchesRawSource(must(timers.NewSource(s.mgr, &widget{}, options{Name: s.name, Schedule: timers.Every(tick)}))).
			Complete(reconcile.Func(func(_ context.Context, req reconcile.Request) (reconcile.Result, error) {
				requests.add(req)
				return reconcile.Result{}, nil
			}))).To(Succeed())
		s.start()
		Eventually(requests.count).Should(BeNumerically(">", 5))
		Expect(requests.all()).To(HaveEach(HaveField("NamespacedName", s.key("a"))))
		s.delete("a")
		Eventually(s.metric).WithArguments("tasks").Should(BeZero())
	})
})
