package nsselector_test

import (
	"context"
	"fmt"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

var _ = inBothModes("A namespace that is deleted", func() {
	It("stays watched until a slow cleanup has ended and the namespace is gone", func() {
		name := newNamespace()
		widget := newWidget(name, "slow", cleanupFinalizer)
		proxy, began, finish := proxyFor(everywhere), make(chan struct{}, 10), make(chan struct{})
		// No Hold: being deleted is enough.
		op := newOperator(proxy.Config(), nsselector.Options{Labels: inGroup()}).finalize(func(ctx context.Context) {
			began <- struct{}{}
			until(finish)(ctx)
		})
		heard := op.listen(&testapi.Widget{})
		op.start()

		Expect(admin.Delete(ctx, namespace(name))).To(Succeed())
		Eventually(began).Should(Receive())
		Expect(op.Selected(name)).To(BeTrue())
		Consistently(op.statusOf(name)).Should(beIn(nsselector.StateDraining, nsselector.ReasonTerminating))
		Expect(proxy.Open(widgetsIn(name, "watch"))).To(Equal(1))

		close(finish)
		Eventually(isGone(widget)).Should(BeTrue())
		Eventually(op.Namespaces).Should(BeEmpty())
		Expect(isGone(namespace(name))()).To(BeTrue())
		Eventually(open(proxy, widgetsIn(name))).Should(BeZero())
		Eventually(heard.all).Should(HaveExactElements("add slow", "update slow", "delete slow", "deselected "+name, "dropped "+name))
	})

	It("is finished by an operator that starts afterwards, even if a Pod holds up the rest or the label goes", func() {
		plain, withPod := newNamespace(), newNamespace()
		first, second := newWidget(plain, "first", cleanupFinalizer), newWidget(withPod, "second", cleanupFinalizer)
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: withPod, Name: "slow", Finalizers: []string{"example.com/slow"}},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "none"}}},
		}
		Expect(admin.Create(ctx, pod)).To(Succeed())
		Expect(admin.Delete(ctx, namespace(plain))).To(Succeed())
		Expect(admin.Delete(ctx, namespace(withPod))).To(Succeed())
		Eventually(isBeingDeleted(first)).Should(BeTrue())
		Eventually(isBeingDeleted(pod)).Should(BeTrue())

		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup()}).finalize(atOnce).start()
		var changes journal
		subscribed, unsubscribe := context.WithCancel(ctx)
		defer unsubscribe()
		Expect(op.Source(func(_ context.Context, status nsselector.NamespaceStatus) []reconcile.Request {
			changes.add(fmt.Sprint(status.Name, " ", status.Reason, " ", status.Selected))
			return nil
		}).Start(subscribed, nil)).To(Succeed())
		Eventually(isGone(first)).Should(BeTrue())
		unlabel(withPod)
		Eventually(changes.all).Should(ContainElements(withPod+" Terminating true", withPod+" Terminating false"))
		Consistently(op.statusOf(withPod)).Should(beIn(nsselector.StateDraining, nsselector.ReasonTerminating))
		Expect(isBeingDeleted(second)()).To(BeFalse(), "the Pod should be holding up the Widget")

		release(pod)
		Eventually(isGone(namespace(plain))).Should(BeTrue())
		Eventually(isGone(namespace(withPod))).Should(BeTrue())
		Eventually(op.Namespaces).Should(BeEmpty())
	})

	It("is a new one when made again, and delivers its last Delete events, however its watches lag", func() {
		again, lagging := newNamespace(), newNamespace()
		newWidget(again, "old")
		newWidget(lagging, "last")
		blinkered, slow := proxyFor(everywhere), proxyFor(everywhere)
		op := newOperator(blinkered.Config(), nsselector.Options{Patterns: []string{again}})
		other := newOperator(slow.Config(), nsselector.Options{Patterns: []string{lagging}})
		heard, otherHeard := op.listen(&testapi.Widget{}), other.listen(&testapi.Widget{})
		oldUID := op.start().statusOf(again)().UID
		other.start()
		Eventually(open(slow, widgetsIn(lagging, "watch"))).Should(Equal(1))

		stall, lag := blinkered.Stall(tenuretest.Match{Path: "/api/v1/namespaces?"}), slow.Stall(feedOf(lagging))
		Expect(admin.Delete(ctx, namespace(again))).To(Succeed())
		Expect(admin.Delete(ctx, namespace(lagging))).To(Succeed())
		Eventually(isGone(namespace(lagging))).Should(BeTrue())
		lag.Heal()
		Eventually(otherHeard.all).Should(HaveExactElements("add last", "delete last", "deselected "+lagging, "dropped "+lagging))

		Eventually(isGone(namespace(again))).Should(BeTrue())
		createAgain(again)
		Expect(op.statusOf(again)().UID).To(Equal(oldUID))
		stall.Heal()
		Eventually(op.statusOf(again)).Should(And(beActive(), HaveField("UID", Not(Equal(oldUID)))))
		fresh := newWidget(again, "new")
		Eventually(heard.all).Should(HaveExactElements("add old", "delete old", "deselected "+again, "dropped "+again, "add new"))
		Expect(op.cache.Get(ctx, client.ObjectKeyFromObject(fresh), fresh)).To(Succeed())
		Expect(min(stall.Hits(), lag.Hits())).To(BeNumerically(">", 0))
	})

	itPerNamespace("names lost access as the cause when its RoleBinding goes first, and finishes once rights return", func() {
		seen, unseen := newNamespace(), newNamespace()
		widgets := []*testapi.Widget{newWidget(seen, "stuck", cleanupFinalizer), newWidget(unseen, "stuck", cleanupFinalizer)}
		sighted := newUser(tenuretest.Grant{Rules: namespaceRules}, tenuretest.Grant{Namespace: seen, Rules: operatorRules})
		blind := newUser(tenuretest.Grant{Namespace: unseen, Rules: operatorRules})
		finish := make(chan struct{})
		op := newOperator(sighted.Config(), nsselector.Options{Patterns: []string{seen}, Hold: widgetHold}).finalize(until(finish)).start()
		blindOp := newOperator(blind.Config(), nsselector.Options{Patterns: []string{unseen}}).finalize(until(finish)).start()
		Eventually(op.statusOf(seen)).Should(beActive())
		Eventually(blindOp.statusOf(unseen)).Should(beActive())
		Expect(slices.Concat(must(op.list()), must(blindOp.list()))).To(HaveLen(2))

		Expect(admin.Delete(ctx, namespace(seen))).To(Succeed())
		Expect(admin.Delete(ctx, namespace(unseen))).To(Succeed())
		lost := And(beIn(nsselector.StateDegraded, nsselector.ReasonAccessLost), failWith("ClusterRoleBinding"), failWith("Options.Guard"))
		Eventually(op.statusOf(seen)).Should(And(lost, HaveField("Holders", ConsistOf(HaveField("Name", "stuck")))))
		Eventually(blindOp.statusOf(unseen)).Should(lost)

		Expect(sighted.Grant(ctx, tenuretest.Grant{Rules: operatorRules})).To(Succeed())
		Expect(blind.Grant(ctx, tenuretest.Grant{Rules: operatorRules})).To(Succeed())
		close(finish)
		for _, widget := range widgets {
			Eventually(isGone(widget)).Should(BeTrue())
		}
		Eventually(blindOp.statusOf(unseen)).Should(beActive())
		Eventually(op.statusOf(seen)).ShouldNot(HaveField("State", nsselector.StateDegraded))
	})
})
