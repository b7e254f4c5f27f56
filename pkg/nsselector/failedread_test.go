package nsselector_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

var _ = inBothModes("An event whose map function fails to list, because one tenant's RoleBinding is late,", func() {
	var (
		healthy, late string
		gadget        *testapi.Gadget
	)
	BeforeEach(func() {
		watchMode = byMode(watchMode, nsselector.WatchAuto)
		healthy, late = newNamespace(), newUnselectedNamespace()
		gadget = &testapi.Gadget{ObjectMeta: objectMeta(healthy, "config")}
		Expect(admin.Create(ctx, gadget)).To(Succeed())
		newWidget(healthy, "user")
	})

	DescribeTable("is delivered again", func(kind client.Object, filter predicate.Predicate, change func(), grants bool) {
		user := newUser(tenuretest.Grant{Rules: namespaceRules}, tenuretest.Grant{Namespace: healthy, Rules: operatorRules})
		op := newOperator(user.Config(), nsselector.Options{Labels: inGroup()})
		var outcomes journal
		toUsers := func(ctx context.Context, obj client.Object) (requests []reconcile.Request) {
			if obj.GetName() != "config" && obj.GetName() != healthy {
				return nil
			}
			var users testapi.WidgetList
			if err := op.cache.List(ctx, &users); errors.Is(err, nsselector.ErrIncomplete) {
				outcomes.add("failed")
			}
			for _, each := range users.Items {
				requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&each)})
			}
			return requests
		}
		Expect(builder.ControllerManagedBy(op.mgr).Named(group).Watches(kind, handler.EnqueueRequestsFromMapFunc(toUsers), builder.WithPredicates(filter)).
			Complete(reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
				outcomes.add("reconciled")
				return reconcile.Result{}, nil
			}))).To(Succeed())
		op.start()
		Eventually(outcomes.all).Should(ConsistOf("reconciled"))
		label(late)
		Eventually(op.statusOf(late)).Should(beIn(nsselector.StateDegraded, nsselector.ReasonForbidden))

		outcomes.reset()
		change()
		Eventually(outcomes.all).Should(ContainElement("failed"))
		Consistently(outcomes.all, pastSettling).Should(And(HaveEach("failed"), WithTransform(func(all []string) int { return len(all) }, BeNumerically("<=", 2))))
		if grants {
			Expect(user.Grant(ctx, tenuretest.Grant{Namespace: late, Rules: operatorRules})).To(Succeed())
		} else {
			unlabel(late)
		}
		Eventually(outcomes.all, "20s").Should(ContainElement("reconciled"))
	},
		Entry("after the grant, as the edit that it was", &testapi.Gadget{}, predicate.GenerationChangedPredicate{}, func() { setValue(gadget, "edited") }, true),
		Entry("after the tenant has left, as a deletion", &testapi.Gadget{}, predicate.Funcs{}, func() { Expect(admin.Delete(ctx, gadget)).To(Succeed()) }, false),
		Entry("for a cluster-scoped kind", &corev1.Namespace{}, predicate.LabelChangedPredicate{}, func() {
			patch(namespace(healthy), `{"metadata":{"labels":{"edited":"yes"}}}`)
		}, true),
	)

	It("is delivered again if it is a namespace's change of state", func() {
		user := newUser(tenuretest.Grant{Rules: namespaceRules}, tenuretest.Grant{Namespace: healthy, Rules: operatorRules})
		label(late)
		op := newOperator(user.Config(), nsselector.Options{Labels: inGroup()})
		op.listen(&testapi.Widget{})
		var outcomes journal
		states := op.Source(func(ctx context.Context, status nsselector.NamespaceStatus) []reconcile.Request {
			if status.Name == healthy {
				outcomes.add(fmt.Sprint("listed ", op.cache.List(ctx, &testapi.WidgetList{}) == nil))
			}
			return nil
		})
		Expect(builder.ControllerManagedBy(op.mgr).Named(group).WatchesRawSource(states).Complete(reconcile.Func(nil))).To(Succeed())
		op.start()
		Eventually(outcomes.all).Should(ContainElement("listed false"))
		unlabel(late)
		Eventually(outcomes.all, "20s").Should(ContainElement("listed true"))
	})
})

var _ = Describe("An event whose map function reads a namespace that is not selected", func() {
	It("is delivered again once that has been deleted", func() {
		other := newUnselectedNamespace()
		newWidget(newNamespace(), "a")
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup()})
		var outcomes journal
		read := func(ctx context.Context, _ client.Object) []reconcile.Request {
			outcomes.add(fmt.Sprint("listed ", op.cache.List(ctx, &testapi.WidgetList{}, client.InNamespace(other)) == nil))
			return nil
		}
		Expect(builder.ControllerManagedBy(op.mgr).Named(group).Watches(&testapi.Widget{}, handler.EnqueueRequestsFromMapFunc(read)).
			Complete(reconcile.Func(nil))).To(Succeed())
		op.start()
		Eventually(outcomes.all).Should(ConsistOf("listed false"))
		Expect(admin.Delete(ctx, namespace(other))).To(Succeed())
		Eventually(isGone(namespace(other))).Should(BeTrue())
		Eventually(outcomes.all, "10s").Should(HaveExactElements("listed false", "listed true"))
	})
})

var _ = Describe("A client that reads its own writes", func() {
	var (
		selector *nsselector.Selector
		mgr      manager.Manager
		refused  = MatchError(ContainSubstring("EnableReadYourWritesConsistency"))
	)
	BeforeEach(func() {
		selector = newSelector(nsselector.Options{Labels: inGroup()})
		options := testkit.ManagerOptions(scheme)
		options.NewCache, options.Client.Cache = selector.NewCache, &client.CacheOptions{}
		option := reflect.ValueOf(options.Client.Cache).Elem().FieldByName("EnableReadYourWritesConsistency")
		if !option.IsValid() {
			Skip("controller-runtime has that option from v0.25")
		}
		option.Set(reflect.ValueOf(new(true)))
		mgr = must(manager.New(everywhere.Config(), options))
	})

	It("fails the setup", func() { Expect(selector.SetupWithManager(mgr)).To(refused) })

	It("stops a manager that was not set up, at its first use", func() {
		running, cancel := context.WithCancel(ctx)
		DeferCleanup(cancel)
		stopped := inBackground(func() error { return mgr.Start(running) })
		Eventually(mgr.Elected()).Should(BeClosed())
		Expect(mgr.GetClient().List(ctx, &testapi.WidgetList{})).To(refused)
		Eventually(stopped).Should(Receive(refused))
	})
})
