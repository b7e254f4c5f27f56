package await_test

import (
	"context"
	"errors"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/await"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

func typedObject(gvk schema.GroupVersionKind) client.Object {
	return must(scheme.New(gvk)).(client.Object)
}

func unstructuredObject(gvk schema.GroupVersionKind) client.Object {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(gvk)
	return obj
}

func metadataObject(gvk schema.GroupVersionKind) client.Object {
	obj := &metav1.PartialObjectMetadata{}
	obj.SetGroupVersionKind(gvk)
	return obj
}

func isLabelled(obj client.Object) (bool, error) { return obj.GetLabels()["done"] == "yes", nil }

var _ = Describe("A wait for one object", func() {
	var f *fixture
	BeforeEach(func(ctx SpecContext) { f = newFixture(ctx, "list", "watch") })

	DescribeTable("follows it to its state and to its deletion", func(ctx SpecContext, represent func(schema.GroupVersionKind) client.Object) {
		clusterRoles := rbacv1.SchemeGroupVersion.WithResource("clusterroles").GroupResource()
		f.grant(ctx, testkit.Rule(schema.GroupResource{Resource: "configmaps"}, "list", "watch"))
		Expect(f.user.Grant(ctx, tenuretest.Grant{Rules: []rbacv1.PolicyRule{testkit.Rule(clusterRoles, "list", "watch")}})).To(Succeed())

		for gvk, name := range map[schema.GroupVersionKind]string{
			testapi.GroupVersion.WithKind("Widget"):           "w",
			corev1.SchemeGroupVersion.WithKind("ConfigMap"):   "w",
			rbacv1.SchemeGroupVersion.WithKind("ClusterRole"): f.namespace + `:a,b=c\d &?#`,
		} {
			stored, awaited := typedObject(gvk), represent(gvk)
			for _, obj := range []client.Object{stored, awaited} {
				obj.SetName(name)
				obj.SetNamespace(f.namespace) // ignored for the cluster-scoped kind, as by a client
			}
			Expect(cluster.Client().Create(ctx, stored)).To(Succeed())
			kind := awaited.GetObjectKind().GroupVersionKind()
			result := background(func() error { return await.Until(ctx, f.waiter, awaited, isLabelled) })
			f.watching()
			stored.SetLabels(map[string]string{"done": "yes"})
			Expect(cluster.Client().Update(ctx, stored)).To(Succeed())
			Eventually(result).Should(Receive(Succeed()))
			Expect(awaited.GetResourceVersion()).To(Equal(stored.GetResourceVersion()))
			Expect(awaited.GetObjectKind().GroupVersionKind()).To(Equal(kind))
			Eventually(f.proxy.Open).WithArguments(watches).Should(BeZero())

			result = background(func() error { return await.Deleted(ctx, f.waiter, awaited) })
			f.watching()
			Expect(cluster.Client().Delete(ctx, stored)).To(Succeed())
			Eventually(result).Should(Receive(Succeed()))
			Eventually(f.proxy.Open).WithArguments(watches).Should(BeZero())
		}
		Expect(f.reconnects()).To(BeEmpty())
	}, Entry("typed", typedObject), Entry("unstructured", unstructuredObject), Entry("metadata-only", metadataObject))

	It("needs one read if the condition holds already, and replaces all of the object", func(ctx SpecContext) {
		widget := f.create(ctx, "w")
		widget.Spec.Schedule = "never stored"
		f.set(ctx, "w", "done")
		Expect(await.Until(ctx, f.waiter, widget, isDone)).To(Succeed())
		Expect(widget.Spec).To(Equal(testapi.Spec{Value: "done"}))
		Expect(f.proxy.Count(tenuretest.Match{Path: "/widgets"})).To(Equal(1))
	})

	It("waits for it to exist, ignores its neighbours, and reports each state", func(ctx SpecContext) {
		open, met := growth("tenure_await_open_waits"), growth("tenure_await_waits_total", "outcome", "met")
		result := f.untilDone(ctx, f.named("w"))
		f.watching()
		Expect(open()).To(Equal(1.0))
		Expect(f.waiter.Status()).To(Equal(await.Status{State: await.StateActive, Open: 1}))
		Expect(f.gone()).To(HaveExactElements(HaveField("Object", BeNil())))

		f.create(ctx, "other")
		f.set(ctx, "other", "done")
		f.create(ctx, "w")
		f.set(ctx, "w", "half")
		f.set(ctx, "w", "done")
		Eventually(result).Should(Receive(Succeed()))
		value := func(want string) OmegaMatcher { return HaveField("Object.Spec.Value", want) }
		Expect(f.seen()).To(HaveExactElements(value(""), value("half"), value("done")))
		Expect([]float64{open(), met()}).To(Equal([]float64{0, 1}))
	})

	It("tests the last state of a deleted object before it fails", func(ctx SpecContext) {
		widget := f.create(ctx, "w")
		var tested []string
		result := background(func() error {
			return await.Until(ctx, f.waiter, widget, func(w *testapi.Widget) (bool, error) {
				tested = append(tested, w.Spec.Value)
				return false, nil
			})
		})
		f.watching()
		f.set(ctx, "w", "last")
		f.delete(ctx, "w")
		Eventually(result).Should(Receive(MatchError(await.ErrDeleted)))
		Expect(tested).To(Equal([]string{"", "last", "last"}))
		Expect(widget.Spec.Value).To(Equal("last"))
	})

	It("succeeds if the state came and the object went while it was disconnected", func(ctx SpecContext) {
		result := f.untilDone(ctx, f.create(ctx, "w"))
		f.watching()
		cut := f.proxy.Cut(tenuretest.Match{})
		Eventually(f.reconnects).ShouldNot(BeEmpty())
		f.set(ctx, "w", "done")
		f.delete(ctx, "w")
		cut.Heal()
		Eventually(result).Should(Receive(Succeed()))
	})

	It("does not take a replacement for the object", Serial, func(ctx SpecContext) {
		original := f.create(ctx, "w")
		unbound := f.untilDone(ctx, f.named("w"))
		f.watching()
		Expect(f.proxy.ExpireWatches(ctx, watches, func() {
			f.delete(ctx, "w")
			f.create(ctx, "w")
			f.set(ctx, "w", "done")
		})).To(Succeed())
		Eventually(unbound).Should(Receive(MatchError(await.ErrDeleted)))

		Expect(await.Until(ctx, f.waiter, original, isDone)).To(MatchError(await.ErrDeleted))
		Expect(original.Spec.Value).To(BeEmpty())
		Expect(await.Deleted(ctx, f.waiter, original)).To(Succeed())
	})

	It("knows at once that an object has gone", func(ctx SpecContext) {
		widget := f.create(ctx, "w")
		f.delete(ctx, "w")
		Expect(await.Deleted(ctx, f.waiter, widget)).To(Succeed())
		Expect(await.Deleted(ctx, f.waiter, f.named("never"))).To(Succeed())
		Expect(await.Until(ctx, f.waiter, widget, isDone)).To(MatchError(await.ErrDeleted))
		Expect(f.proxy.Count(watches)).To(BeZero())
	})

	It("does not report a held object as deleted, not even before its first read", func(ctx SpecContext) {
		f.create(ctx, "w", "example.com/hold")
		f.delete(ctx, "w")
		stall := f.proxy.Stall(lists)
		result := background(func() error { return await.Deleted(ctx, f.waiter, f.named("w")) })
		Eventually(stall.Hits).Should(Equal(1))
		Consistently(result).ShouldNot(Receive())
		stall.Heal()
		f.watching()
		Consistently(result).ShouldNot(Receive())
		f.patch(ctx, "w", `{"metadata":{"finalizers":null}}`)
		Eventually(result).Should(Receive(Succeed()))
	})

	It("does not take Ready from an earlier generation, and says so when it gives up", func(ctx SpecContext) {
		widget := f.create(ctx, "w")
		markReady := func() {
			meta.SetStatusCondition(&widget.Status.Conditions, metav1.Condition{
				Type: "Ready", Status: metav1.ConditionTrue, Reason: "Fine", ObservedGeneration: widget.Generation,
			})
			Expect(cluster.Client().Status().Update(ctx, widget)).To(Succeed())
		}
		markReady()
		widget.Spec.Value = "changed"
		Expect(cluster.Client().Update(ctx, widget)).To(Succeed())
		ready := await.HasCondition(widget, "Ready", metav1.ConditionTrue)

		Eventually(func() error { // again if the deadline came before the first read
			brief, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
			defer cancel()
			return await.Until(brief, f.waiter, f.named("w"), ready)
		}).Should(And(
			MatchError(context.DeadlineExceeded),
			MatchError(ContainSubstring("generation 2, Ready=True (Fine) at observedGeneration 1")),
		))

		result := background(func() error { return await.Until(ctx, f.waiter, f.named("w"), ready) })
		Consistently(result).ShouldNot(Receive())
		markReady()
		Eventually(result).Should(Receive(Succeed()))
	})

	It("ends with the error or the panic of the caller's code", func(ctx SpecContext) {
		widget, broken := f.create(ctx, "w"), errors.New("broken")
		failed := growth("tenure_await_waits_total", "outcome", "failed")
		Expect(await.Until(ctx, f.waiter, widget, func(*testapi.Widget) (bool, error) { return true, broken })).To(MatchError(broken))
		Expect(await.Until(ctx, f.waiter, widget, func(*testapi.Widget) (bool, error) { panic("in the condition") })).
			To(MatchError(ContainSubstring("panic: in the condition")))
		Expect(await.Deleted(ctx, f.waiter.With(await.Options{Progress: func(await.Progress) { panic("in the callback") }}), widget)).
			To(MatchError(ContainSubstring("panic: in the callback")))
		Expect(failed()).To(Equal(3.0))
	})

	It("fails at once for a kind that is not served, or without a namespace", func(ctx SpecContext) {
		for _, gvk := range []schema.GroupVersionKind{testapi.GroupVersion.WithKind("Nothing"), {Group: "absent.example.com", Version: "v1", Kind: "Nothing"}} {
			obj := unstructuredObject(gvk)
			obj.SetName("w")
			err := await.Deleted(ctx, f.waiter, obj)
			Expect(err).To(And(MatchError(meta.IsNoMatchError, "IsNoMatchError"), MatchError(ContainSubstring(`no matches for kind "Nothing"`))))
			Expect(apierrors.IsNotFound(err)).To(BeFalse())
		}
		Expect(await.Deleted(ctx, f.waiter, &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Name: "w"}})).
			To(MatchError(ContainSubstring("set metadata.namespace")))
		Expect(f.reconnects()).To(BeEmpty())
	})

	It("sees a CRD become established, and does not take its removal for that of an object", func(ctx SpecContext) {
		crd := testapi.CRDs()[0]
		crd.Name, crd.Spec.Group = "widgets.late.example.com", "late.example.com"
		f.grant(ctx, testkit.Rule(schema.GroupResource{Group: crd.Spec.Group, Resource: "widgets"}, "list", "watch"))
		crdRule := testkit.Rule(apiextensionsv1.Resource("customresourcedefinitions"), "list", "watch")
		crdRule.ResourceNames = []string{crd.Name}
		Expect(f.user.Grant(ctx, tenuretest.Grant{Rules: []rbacv1.PolicyRule{crdRule}})).To(Succeed())
		obj := unstructuredObject(schema.GroupVersionKind{Group: crd.Spec.Group, Version: "v1", Kind: "Widget"})
		obj.SetNamespace(f.namespace)
		obj.SetName("w")
		impatient := f.waiter.With(await.Options{RefusalTimeout: 200 * time.Millisecond})
		deleted := func() error { return await.Deleted(ctx, impatient, obj) }
		Expect(deleted()).To(MatchError(meta.IsNoMatchError, "IsNoMatchError"))

		Expect(cluster.Client().Create(ctx, crd)).To(Succeed())
		Expect(await.Until(ctx, f.waiter, crd, await.CRDEstablished(crd))).To(Succeed())
		Eventually(deleted).Should(Succeed())

		Expect(cluster.Client().Delete(ctx, crd)).To(Succeed())
		Expect(await.Deleted(ctx, f.waiter, crd)).To(Succeed())
		Eventually(deleted).Should(MatchError(meta.IsNoMatchError, "IsNoMatchError"))
	})
})

var _ = Describe("A wait with few rights", func() {
	DescribeTable("works on one resource name", func(ctx SpecContext, polls *tenuretest.Match, verbs ...string) {
		f := newFixture(ctx)
		rule := testkit.Rule(testapi.Widgets, verbs...)
		rule.ResourceNames = []string{"w"}
		f.grant(ctx, rule)
		settle := func() {
			if polls == nil {
				f.watching()
				return
			}
			Eventually(f.proxy.Count).WithArguments(*polls).Should(BeNumerically(">=", f.proxy.Count(*polls)+4))
		}

		widget := f.named("w")
		result := f.untilDone(ctx, widget)
		settle()
		f.create(ctx, "w")
		Eventually(f.seen).ShouldNot(BeEmpty())
		settle()
		f.set(ctx, "w", "done")
		Eventually(result).Should(Receive(Succeed()))
		Expect(f.seen()).To(HaveLen(2), "a poll that brings nothing new is no new state")

		result = background(func() error { return await.Deleted(ctx, f.waiter, widget) })
		Eventually(f.seen).Should(HaveLen(3))
		f.delete(ctx, "w")
		Eventually(result).Should(Receive(Succeed()))
		Expect(f.reconnects()).To(BeEmpty())
	},
		Entry("with list and watch", nil, "list", "watch"),
		Entry("by polling with only get", &gets, "get"),
		Entry("by polling with only list", &lists, "list"),
	)

	It("goes from polling to watching when it may", func(ctx SpecContext) {
		f := newFixture(ctx, "get")
		result := f.untilDone(ctx, f.create(ctx, "w"))
		Eventually(f.seen).ShouldNot(BeEmpty())
		f.grant(ctx, testkit.Rule(testapi.Widgets, "list", "watch"))
		f.watching()
		f.set(ctx, "w", "done")
		Eventually(result).Should(Receive(Succeed()))
	})

	It("fails with Forbidden if it has none, also for an absent object", func(ctx SpecContext) {
		f := newFixture(ctx)
		refused := growth("tenure_await_waits_total", "outcome", "refused")
		for _, result := range []<-chan error{
			f.untilDone(ctx, f.create(ctx, "w")),
			background(func() error { return await.Deleted(ctx, f.waiter, f.named("absent")) }),
		} {
			Eventually(result).Should(Receive(And(MatchError(apierrors.IsForbidden, "IsForbidden"), MatchError(ContainSubstring("cannot list")))))
		}
		Expect(refused()).To(Equal(2.0))
	})

	It("outlasts a refusal that ends in time", func(ctx SpecContext) {
		f := newFixture(ctx)
		f.waiter = f.waiter.With(await.Options{RefusalTimeout: time.Hour})
		result := background(func() error { return await.Deleted(ctx, f.waiter, f.named("absent")) })
		Eventually(f.reconnects).Should(ContainElement(HaveField("Err", MatchError(apierrors.IsForbidden, "IsForbidden"))))
		f.grant(ctx, testkit.Rule(testapi.Widgets, "list", "watch"))
		Eventually(result).Should(Receive(Succeed()))
	})
})
